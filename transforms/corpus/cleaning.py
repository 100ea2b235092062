"""The steps that decide what each document is for. None reads the text of two partitions.

Each partition is surveyed alone. The keys of all are then matched a range at a time, and each
partition's selection is written from the matches that its documents lost.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ...schemas.arrow import tables
from ...schemas.arrow.tables import Split
from ...schemas.config.corpus import Filters, MinHash
from ...schemas.errors import TextmillError
from ...schemas.workspace.artifacts import TEXT_DIGEST, Part
from ..engine.store import PartWriter
from ..text.cleaning import minhash, selection
from ..text.cleaning.quality import find_faults
from ..text.cleaning.shingles import find_shingles
from ..text.kernels.arrays import Ragged, column, numbers, offsets_of, pc
from ..text.kernels.disk_shuffle import bucket_order, read_range
from .upserts import losers_of, write_names

PAIRS_AT_ONCE = 200_000
_SURVEYED = ("survey", "keys", "names")
_HELD_OUT = [Split.VALIDATION, Split.TEST, Split.EVALUATION]


class Cleaning(NamedTuple):
    validation: float
    test: float
    filters: Filters
    dedup: str
    minhash: MinHash | None
    overlap_words: int


def number_documents(partitions: list[Part]) -> list[Part]:
    """Gives each partition the number of its `first` document among all."""
    firsts = offsets_of(np.array([part.counters["documents"] for part in partitions])).tolist()
    return [
        replace(part, counters=part.counters | {"first": first})
        for part, first in zip(partitions, firsts, strict=False)
    ]


def index_held_out(partitions: list[Part], words: int, out: PartWriter) -> Iterator[Part]:
    """The runs of words in the files that are listed for evaluation."""
    keys, documents = [np.zeros(0, np.uint64)], [np.zeros(0, np.int64)]
    for part in number_documents(partitions):
        listed = numbers(part.columns("documents", "listed"), "listed")
        if len(rows := np.flatnonzero(np.isin(listed, _HELD_OUT))):
            shingles = find_shingles(_texts(part, rows), words)
            keys.append(shingles.values)
            documents.append(part.counters["first"] + rows.repeat(shingles.lengths))
    distinct, firsts = np.unique(np.concatenate(keys), return_index=True)
    yield Part(
        files=out.table("shingles", tables.SHINGLES, distinct, np.concatenate(documents)[firsts])
    )


def survey(
    partition: Part, how: Cleaning, held_out: Part | None, out: PartWriter
) -> Iterator[Part]:
    table = partition.table("documents")
    hashes = _hashes(table)
    sizes, listed = numbers(table, "size"), numbers(table, "listed")
    splits = selection.choose_splits(hashes, sizes, listed, how.validation, how.test)
    if how.filters != Filters():
        faults = find_faults(column(table, "text"), how.filters)
        splits = np.where((listed == Split.TRAIN) & (sizes > 0) & (faults > 0), faults, splits)

    rows = np.flatnonzero(selection.competes(splits) & (how.dedup != "none"))
    keys, bands = hashes[rows, 1], np.zeros(len(rows), np.uint8)
    signed, signatures = rows[:0], np.zeros((0, 0), np.uint16)
    if near := how.minhash:
        signed = rows[sizes[rows] >= selection.SHORTEST_DUPLICATE_BYTES]
        shingles = find_shingles(_texts(partition, signed), near.shingle, whole=True)
        least = minhash.sign(shingles, near.bands * near.rows)[shingles.lengths > 0]
        signed = signed[shingles.lengths > 0]
        signatures = least.astype(np.uint16)  # enough to tell whether two agree
        keys = np.concatenate([keys, minhash.band_keys(least, near.bands).ravel()])
        bands = np.concatenate(
            [bands, np.tile(np.arange(near.bands, dtype=np.uint8) + 1, len(signed))]
        )
        rows = np.concatenate([rows, signed.repeat(near.bands)])
    ranks = selection.rank_documents(hashes, sizes, splits, numbers(table, "batch"))[rows]

    twins = np.full(len(table), -1)
    if held_out:
        training, listed_runs = np.flatnonzero(splits == Split.TRAIN), held_out.table("shingles")
        shingles = find_shingles(_texts(partition, training), how.overlap_words)
        known = numbers(listed_runs, "key"), numbers(listed_runs, "document")
        twins[training] = selection.find_overlaps(shingles, *known)
    lengths = np.zeros(len(table), np.int64)
    lengths[signed] = signatures.shape[1]
    lists = Ragged(offsets_of(lengths), signatures.ravel()).as_lists()
    buckets, order = bucket_order(keys)
    columns = keys[order], bands[order], rows[order], ranks[order]
    files = out.table("survey", tables.SURVEY, splits, twins, lists)
    files |= out.table("keys", tables.KEYS, buckets, *columns)
    yield replace(partition, files=partition.files | files | write_names(table, out))


def match_range(
    edges: tuple[int, int],
    partitions: list[Part],
    replaced: list[Part],
    near: MinHash | None,
    out: PartWriter,
) -> Iterator[Part]:
    """A document that has been replaced keeps no copy of itself out."""
    slices = list(read_range(partitions, "keys", edges))
    keys, firsts = pa.concat_tables(slices), [part.counters["first"] for part in partitions]
    documents = numbers(keys, "row") + np.repeat(firsts, [len(table) for table in slices])
    stands = ~np.isin(documents, losers_of(replaced))
    hashes, bands, ranks = (numbers(keys, name)[stands] for name in ("key", "band", "rank"))
    same, similar = selection.pair_up(hashes, bands, ranks, documents[stands])
    if near and len(similar):
        similar = np.unique(similar, axis=0)
        groups = np.split(similar, range(PAIRS_AT_ONCE, len(similar), PAIRS_AT_ONCE))
        shares = [_agreement(pairs, partitions, near.bands * near.rows) for pairs in groups]
        similar = similar[np.concatenate(shares) >= near.threshold]
    pairs, exact = np.concatenate([same, similar]), np.arange(len(same) + len(similar)) < len(same)
    order = np.argsort(pairs[:, 0], kind="stable")
    files = out.table("matches", tables.MATCHES, pairs[order, 0], pairs[order, 1], exact[order])
    yield Part(index=edges[0], files=files)


def _agreement(pairs: np.ndarray, partitions: list[Part], hashes: int) -> np.ndarray:
    """The share of its hashes that each pair has in common."""
    wanted, places = np.unique(pairs, return_inverse=True)
    signatures = np.empty((len(wanted), hashes), np.uint16)
    for part in partitions:
        first = part.counters["first"]
        start, end = np.searchsorted(wanted, [first, first + part.counters["documents"]])
        if start < end:
            found = column(part.table("survey"), "signature").take(wanted[start:end] - first)
            signatures[start:end] = Ragged.of(found).values.reshape(-1, hashes)
    places = places.reshape(-1, 2)
    return (signatures[places[:, 0]] == signatures[places[:, 1]]).mean(axis=1)


def select(
    partition: Part, matches: list[Part], replaced: list[Part], excluded: list[str], out: PartWriter
) -> Iterator[Part]:
    """`excluded` has the hashes of the texts that any partition has excluded."""
    table, counters = partition.table("survey"), dict(partition.counters)
    splits, twins = numbers(table, "split").copy(), numbers(table, "twin").copy()
    splits[twins >= 0] = Split.OVERLAP
    first = counters.pop("first")
    own = first, first + len(table)
    lost = pa.concat_tables(read_range(matches, "matches", own, "loser"))
    losers, winners = numbers(lost, "loser") - first, numbers(lost, "winner")
    exact = column(lost, "exact").to_numpy(zero_copy_only=False)
    order = np.lexsort((winners, ~exact))
    rows, best = np.unique(losers[order], return_index=True)
    twins[rows] = winners[order[best]]
    splits[rows] = np.where(exact[order[best]], Split.DUPLICATE, Split.NEAR_DUPLICATE)
    for lost in read_range(replaced, "matches", own, "loser"):
        rows = numbers(lost, "loser") - first
        twins[rows], splits[rows] = numbers(lost, "winner"), Split.REPLACED
    documents = partition.columns("documents", "hash", "listed")
    digests = pa.array(map(bytes.fromhex, excluded), pa.binary(16))
    is_excluded = np.asarray(pc.is_in(documents["hash"], digests), bool)
    is_excluded |= numbers(documents, "listed") == Split.EXCLUDED
    twins[is_excluded], splits[is_excluded] = -1, Split.EXCLUDED

    counts = np.bincount(splits, minlength=len(Split)).tolist()
    counters |= {split.label: counts[split] for split in Split}
    hashes = _hashes(documents)[splits == Split.TRAIN, 0]
    counters[TEXT_DIGEST] = int((hashes >> np.uint64(24)).sum())
    files = {name: f for name, f in partition.files.items() if name not in _SURVEYED}
    files |= out.table("selection", tables.SELECTION, splits)
    if len(rows := np.flatnonzero(twins >= 0)):
        files |= out.table("twins", tables.TWINS, rows, twins[rows])
    kept = {name: count for name, count in counters.items() if count or name == "documents"}
    notes = [*partition.notes, *{note for part in replaced for note in part.notes}]
    yield replace(partition, files=files, counters=kept, notes=notes)


def require_training_text(partitions: list[Part], _: PartWriter) -> list[Part]:
    totals = {split: sum(p.counters.get(split.label, 0) for p in partitions) for split in Split}
    if totals[Split.TRAIN]:
        return partitions
    if sum(totals.values()) == totals[Split.EMPTY]:
        raise TextmillError(f"{partitions[0].source} has no text, and nor has any other source.")
    found = ", ".join(f"{count:,} {split.label}" for split, count in totals.items() if count)
    advice = "Add text, or hold out and drop less: see corpus.validation, test, where and filters."
    if broken := next((part for part in partitions if part.counters.get("broken")), None):
        rows = numbers(broken.table("selection"), "split") == Split.BROKEN
        row = broken.table("documents").slice(int(rows.argmax()), 1).to_pylist()[0]
        advice = f"{row['source']}, line {row['line']}: {row['detail']}"
    raise TextmillError(f"No document is left to train on. There are {found}.\n{advice}")


def _hashes(documents: pa.Table) -> np.ndarray:
    data = column(documents, "hash").buffers()[1] or b""
    return np.frombuffer(data, "<u8", 2 * len(documents)).reshape(-1, 2)


def _texts(partition: Part, rows: np.ndarray) -> Ragged:
    texts = column(partition.table("documents"), "text")
    return Ragged.of(texts if len(rows) == len(texts) else texts.take(rows))
