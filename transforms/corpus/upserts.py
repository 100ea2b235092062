"""The steps by which a later record takes the place of an earlier one with the same id."""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from ...schemas.arrow import tables
from ...schemas.workspace.artifacts import File, Part
from ..engine.store import PartWriter
from ..text.kernels.arrays import column, numbers
from ..text.kernels.disk_shuffle import bucket_order, read_range
from ..text.knowledge.base import keys_of

SHARED_IDS = (
    "Some records have the same id, and all of them are kept. If a later record should replace "
    "an earlier one, set corpus.id_field."
)


def write_names(documents: pa.Table, out: PartWriter) -> dict[str, File]:
    """A wiki's page goes by its title too, since two wikis number theirs alike."""
    ids, batches = column(documents, "id"), numbers(documents, "batch")
    rows = np.flatnonzero(np.asarray(ids.is_valid(), bool) & (batches > 0))
    titles = keys_of(column(documents, "title").take(rows).fill_null(""))
    keys = keys_of(ids.take(rows)) + np.uint64(3) * titles
    buckets, order = bucket_order(keys)
    rows = rows[order]
    place = column(documents, "source").take(rows), numbers(documents, "line")[rows]
    return out.table("names", tables.NAMES, buckets, keys[order], rows, batches[rows], *place)


def natural_order(path: str) -> list[str | int]:
    """A key by which `export-10` comes after `export-9`."""
    pieces = re.split(r"([0-9]+)", path)
    return [int(piece) if number % 2 else piece for number, piece in enumerate(pieces)]


def match_names(
    edges: tuple[int, int], partitions: list[Part], replacing: list[str] | None, out: PartWriter
) -> Iterator[Part]:
    """Only the records of the files in `replacing` take part. With None, those of all do."""
    slices = list(read_range(partitions, "names", edges))
    firsts = [part.counters["first"] for part in partitions]
    names = pa.concat_tables(slices).unify_dictionaries()
    documents = numbers(names, "row") + np.repeat(firsts, [len(table) for table in slices])
    keys, batches, lines = (numbers(names, name) for name in ("key", "batch", "line"))
    sources = column(names, "source")
    paths, files = sources.dictionary.to_pylist(), sources.indices.to_numpy()
    by_name = sorted(range(len(paths)), key=lambda file: (natural_order(paths[file]), paths[file]))
    ranks = np.argsort(np.array(by_name, np.int64))[files]

    def losers_among(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each with its winner. The pieces of one long record have one file and line."""
        rows = rows[np.lexsort((lines[rows], ranks[rows], batches[rows], keys[rows]))]
        lasts = rows[np.searchsorted(keys[rows], keys[rows], "right") - 1]
        is_lost = (files[rows] != files[lasts]) | (lines[rows] != lines[lasts])
        return documents[rows[is_lost]], documents[lasts[is_lost]]

    asked = set(paths if replacing is None else replacing)
    takes_part = np.array([path in asked for path in paths], bool)[files]
    losers, winners = losers_among(np.flatnonzero(takes_part))
    order = np.argsort(losers)
    columns = losers[order], winners[order], np.ones(len(losers), np.bool_)
    has_shared_ids = len(losers_among(np.flatnonzero(~takes_part))[0]) > 0
    yield Part(
        index=edges[0],
        files=out.table("matches", tables.MATCHES, *columns),
        notes=[SHARED_IDS] if has_shared_ids else [],
    )


def losers_of(matches: list[Part]) -> np.ndarray:
    return np.concatenate(
        [np.zeros(0, int), *(numbers(p.table("matches"), "loser") for p in matches)]
    )
