"""The steps by which a later record takes the place of an earlier one with the same id."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from ..schemas import tables
from ..schemas.artifacts import File, Part
from ..schemas.tables import Split
from .store import Writer
from .text.arrays import column, numbers
from .text.knowledge.base import keys_of
from .text.ranges import bucket_order, read_range

# Where so many of a batch's records would replace each other, a field that was only guessed to be
# the id is something else, such as a row's number in its file.
PLAIN_SHARE, PLAIN_COUNT = 0.25, 10
NOT_IDS = (
    "The ids repeat within one batch, so its records replace nothing. If they should, set "
    "corpus.id_field or corpus.replace."
)


def write_names(documents: pa.Table, out: Writer) -> dict[str, File]:
    """A wiki's page goes by its title too, since two wikis number theirs alike."""
    ids, batches = column(documents, "id"), numbers(documents, "batch")
    named = np.asarray(ids.is_valid(), bool) & (numbers(documents, "listed") != Split.EXCLUDED)
    rows, sources = np.flatnonzero(named & (batches > 0)), column(documents, "source")
    titles = keys_of(column(documents, "title").take(rows).fill_null(""))
    keys = keys_of(ids.take(rows)) + np.uint64(3) * titles
    places = keys_of(sources.dictionary)[sources.indices.to_numpy()[rows]]
    places += numbers(documents, "line")[rows].astype(np.uint64)
    buckets, order = bucket_order(keys)
    columns = keys[order], places[order], rows[order], batches[rows[order]]
    return out.table("names", tables.NAMES, buckets, *columns)


def match_names(
    edges: tuple[int, int], partitions: list[Part], trusted: bool, out: Writer
) -> Iterator[Part]:
    slices = list(read_range(partitions, "names", edges))
    names, firsts = pa.concat_tables(slices), [part.counters["first"] for part in partitions]
    documents = numbers(names, "row") + np.repeat(firsts, [len(table) for table in slices])
    keys, places, batches = (numbers(names, name) for name in ("key", "place", "batch"))
    order = np.lexsort((documents, batches, keys))
    doubted = [] if trusted else _repeating(keys[order], places[order], batches[order])
    order = order[~np.isin(batches[order], doubted)]
    keys, places, documents = keys[order], places[order], documents[order]
    lasts = np.searchsorted(keys, keys, "right") - 1
    lost = np.flatnonzero(places != places[lasts])
    lost = lost[np.argsort(documents[lost])]
    columns = documents[lost], documents[lasts[lost]], np.ones(len(lost), np.bool_)
    part = Part(index=edges[0], files=out.table("matches", tables.MATCHES, *columns))
    yield replace(part, notes=[NOT_IDS] * bool(len(doubted)))


def _repeating(keys: np.ndarray, places: np.ndarray, batches: np.ndarray) -> np.ndarray:
    """Of records that are sorted by key and batch."""
    again = (keys[1:] == keys[:-1]) & (batches[1:] == batches[:-1]) & (places[1:] != places[:-1])
    sizes = np.bincount(batches)
    repeats = np.bincount(batches[1:][again], minlength=len(sizes))
    return np.flatnonzero(repeats >= np.maximum(PLAIN_COUNT, PLAIN_SHARE * sizes))


def losers_of(matches: list[Part]) -> np.ndarray:
    return np.concatenate(
        [np.zeros(0, int), *(numbers(p.table("matches"), "loser") for p in matches)]
    )
