"""The steps by which a later record takes the place of an earlier one with the same id."""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from ...schemas.arrow import tables
from ...schemas.workspace.artifacts import File, Part
from ..engine.shuffle import RangeTask, corpus_numbers
from ..engine.store import PartWriter
from ..text.kernels.arrays import column, numbers
from ..text.kernels.disk_shuffle import bucket_order, read_range, span_counters
from ..text.knowledge.base import hash_keys

SHARED_IDS_NOTE = (
    "Some records have the same id, and all of them are kept. If a later record should replace "
    "an earlier one, set corpus.id_field."
)


def write_names(documents: pa.Table, out: PartWriter) -> dict[str, File]:
    """Writes a key for each id. A wiki page's has its title too, since two wikis share page ids."""
    ids = column(documents, "id")
    batches = numbers(documents, "batch")
    rows = np.flatnonzero(np.asarray(ids.is_valid(), bool) & (batches > 0))
    title_keys = hash_keys(column(documents, "title").take(rows).fill_null(""))
    keys = hash_keys(ids.take(rows)) + np.uint64(3) * title_keys
    buckets, order = bucket_order(keys)
    rows = rows[order]
    sources = column(documents, "source").take(rows)
    lines = numbers(documents, "line")[rows]
    return out.table(
        "names", tables.DOCUMENT_IDS, buckets, keys[order], rows, batches[rows], sources, lines
    )


def natural_order(path: str) -> list[str | int]:
    """A key by which `export-10` comes after `export-9`."""
    pieces = re.split(r"([0-9]+)", path)
    return [int(piece) if number % 2 else piece for number, piece in enumerate(pieces)]


def match_ids(
    task: RangeTask,
    document_count: int,
    replacing_paths: list[str] | None,
    out: PartWriter,
) -> Iterator[Part]:
    """Pairs each record with the last one of its id, among `replacing_paths` or else all files."""
    bucket_range, partitions = task
    slices = list(read_range(partitions, "names", bucket_range))
    names = pa.concat_tables(slices).unify_dictionaries()
    documents = corpus_numbers(names, slices, partitions)
    keys, batches, lines = (numbers(names, name) for name in ("key", "batch", "line"))
    sources = column(names, "source")
    paths = sources.dictionary.to_pylist()
    files = sources.indices.to_numpy()
    by_name = sorted(range(len(paths)), key=lambda file: (natural_order(paths[file]), paths[file]))
    file_ranks = np.argsort(np.array(by_name, np.int64))[files]

    def match_among(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The losers and their winners. The pieces of one long record share a file and a line."""
        rows = rows[np.lexsort((lines[rows], file_ranks[rows], batches[rows], keys[rows]))]
        latest = rows[np.searchsorted(keys[rows], keys[rows], "right") - 1]
        is_replaced = (files[rows] != files[latest]) | (lines[rows] != lines[latest])
        return documents[rows[is_replaced]], documents[latest[is_replaced]]

    replacing = set(paths if replacing_paths is None else replacing_paths)
    takes_part = np.array([path in replacing for path in paths], bool)[files]
    losers, winners = match_among(np.flatnonzero(takes_part))
    order = np.argsort(losers)
    unreplaced, _ = match_among(np.flatnonzero(~takes_part))
    yield Part(
        index=bucket_range[0],
        files=out.table("matches", tables.MATCHES, losers[order], winners[order]),
        counters=span_counters((0, document_count)),
        notes=[SHARED_IDS_NOTE] if len(unreplaced) else [],
    )


def losers_of(matches: list[Part]) -> np.ndarray:
    losers = (numbers(part.table("matches"), "loser") for part in matches)
    return np.concatenate([np.zeros(0, int), *losers])
