"""The steps that assign each document to a split or drop it. None reads two partitions' text.

Each partition is surveyed alone. The keys of all are then matched a range at a time, and each
partition's selection is written from those matches. Of two documents that match, the `winner` is
kept and the `loser` is dropped.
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
from ..engine.shuffle import RangeTask, corpus_numbers
from ..engine.store import PartWriter
from ..text.cleaning import minhash, selection
from ..text.cleaning.quality import drop_reasons
from ..text.cleaning.shingles import find_shingles
from ..text.kernels.arrays import Ragged, column, numbers, offsets_of, pc
from ..text.kernels.disk_shuffle import (
    KeyRange,
    bucket_order,
    read_covering,
    read_range,
    span_counters,
)
from .near_duplicates import verified_pairs, write_candidates
from .upserts import losers_of, write_names

_SURVEY_FILES = ("survey", "keys", "names")
_HELD_OUT = [Split.VALIDATION, Split.TEST, Split.EVALUATION]


class CleaningSettings(NamedTuple):
    validation_share: float
    test_share: float
    filters: Filters
    dedup: str
    minhash: MinHash | None  # set only if near duplicates are to be found
    overlap_words: int


def number_documents(partitions: list[Part]) -> list[Part]:
    """Gives each partition a counter `first`, the corpus-wide number of its first document."""
    firsts = offsets_of(np.array([part.counters["documents"] for part in partitions])).tolist()
    return [
        replace(part, counters=part.counters | {"first": first})
        for part, first in zip(partitions, firsts, strict=False)
    ]


def count_documents(numbered: list[Part]) -> int:
    """At least 1, so that their numbers make a range."""
    return max(1, numbered[-1].counters["first"] + numbered[-1].counters["documents"])


def index_held_out(partitions: list[Part], shingle_words: int, out: PartWriter) -> Iterator[Part]:
    """Lists the shingles of the held-out files, each with the first document that has it."""
    keys = [np.zeros(0, np.uint64)]
    documents = [np.zeros(0, np.int64)]
    for part in number_documents(partitions):
        listed = numbers(part.columns("documents", "listed"), "listed")
        rows = np.flatnonzero(np.isin(listed, _HELD_OUT))
        if len(rows):
            shingles = find_shingles(_texts(part, rows), shingle_words)
            keys.append(shingles.values)
            documents.append(part.counters["first"] + rows.repeat(shingles.lengths))
    distinct, firsts = np.unique(np.concatenate(keys), return_index=True)
    first_documents = np.concatenate(documents)[firsts]
    yield Part(files=out.table("shingles", tables.SHINGLES, distinct, first_documents))


def survey(
    partition: Part, settings: CleaningSettings, held_out: Part | None, out: PartWriter
) -> Iterator[Part]:
    """Gives each document a provisional split, and the keys by which its duplicates are found."""
    table = partition.table("documents")
    hashes = _hashes(table)
    sizes = numbers(table, "size")
    splits = _provisional_splits(table, hashes, settings)

    # Band 0 has the hash of the whole text, and the bands after it are those of MinHash.
    rows = np.flatnonzero(selection.is_deduplicated(splits) & (settings.dedup != "none"))
    keys = hashes[rows, 1]
    bands = np.zeros(len(rows), np.uint8)
    signed_rows = rows[:0]
    signatures = np.zeros((0, 0), np.uint16)
    if settings.minhash:
        band_count = settings.minhash.bands
        long_rows = rows[sizes[rows] >= selection.MIN_DUPLICATE_BYTES]
        signed_rows, min_hashes = _min_hashes(partition, long_rows, settings.minhash)
        signatures = min_hashes.astype(np.uint16)  # enough to tell whether two agree
        band_numbers = np.arange(band_count, dtype=np.uint8) + 1
        keys = np.concatenate([keys, minhash.band_keys(min_hashes, band_count).ravel()])
        bands = np.concatenate([bands, np.tile(band_numbers, len(signed_rows))])
        rows = np.concatenate([rows, signed_rows.repeat(band_count)])
    ranks = selection.rank_documents(hashes, sizes, splits, numbers(table, "batch"))[rows]

    overlaps = _find_overlaps(partition, splits, held_out, settings.overlap_words)
    signature_lengths = np.zeros(len(table), np.int64)
    signature_lengths[signed_rows] = signatures.shape[1]
    signature_lists = Ragged(offsets_of(signature_lengths), signatures.ravel()).as_lists()
    buckets, order = bucket_order(keys)

    files = out.table("survey", tables.DEDUP_INPUTS, splits, overlaps, signature_lists)
    files |= out.table(
        "keys", tables.DEDUP_KEYS, buckets, keys[order], bands[order], rows[order], ranks[order]
    )
    files |= write_names(table, out)
    yield replace(partition, files=partition.files | files)


def _provisional_splits(
    documents: pa.Table, hashes: np.ndarray, settings: CleaningSettings
) -> np.ndarray:
    """Each document's split, or the quality filter that drops it."""
    sizes = numbers(documents, "size")
    listed = numbers(documents, "listed")
    splits = selection.choose_splits(
        hashes, sizes, listed, settings.validation_share, settings.test_share
    )
    if settings.filters == Filters():
        return splits
    faults = drop_reasons(column(documents, "text"), settings.filters)
    return np.where((listed == Split.TRAIN) & (sizes > 0) & (faults > 0), faults, splits)


def _min_hashes(
    partition: Part, rows: np.ndarray, settings: MinHash
) -> tuple[np.ndarray, np.ndarray]:
    """The rows that have any shingle, and their signatures as [rows, hashes]."""
    shingles = find_shingles(_texts(partition, rows), settings.shingle, whole=True)
    signatures = minhash.minhash_signatures(shingles, settings.bands * settings.rows)
    has_shingles = shingles.lengths > 0
    return rows[has_shingles], signatures[has_shingles]


def _find_overlaps(
    partition: Part, splits: np.ndarray, held_out: Part | None, shingle_words: int
) -> np.ndarray:
    """For each training document, a held-out one that shares a shingle with it, or else -1."""
    overlaps = np.full(len(splits), -1)
    if held_out:
        training = np.flatnonzero(splits == Split.TRAIN)
        index = held_out.table("shingles")
        shingles = find_shingles(_texts(partition, training), shingle_words)
        overlaps[training] = selection.find_overlaps(
            shingles, numbers(index, "key"), numbers(index, "document")
        )
    return overlaps


def match_range(
    task: RangeTask, document_count: int, replaced: list[Part], out: PartWriter
) -> Iterator[Part]:
    """Pairs each duplicate with the document that is kept. Replaced documents take no part.

    Documents that only share a band of MinHash are `candidates`, which are sorted by their winner.
    """
    bucket_range, with_keys = task
    slices = list(read_range(with_keys, "keys", bucket_range))
    keys = pa.concat_tables(slices)
    documents = corpus_numbers(keys, slices, with_keys)
    is_current = ~np.isin(documents, losers_of(replaced))
    hashes, bands, ranks = (numbers(keys, name)[is_current] for name in ("key", "band", "rank"))
    exact, similar = selection.duplicate_pairs(hashes, bands, ranks, documents[is_current])
    exact = exact[np.argsort(exact[:, 0], kind="stable")]  # [pairs, (loser, winner)]
    files = out.table("matches", tables.MATCHES, *exact.T)
    files |= write_candidates(similar, out)
    yield Part(index=bucket_range[0], files=files, counters=span_counters((0, document_count)))


def select(
    partition: Part,
    matches: list[Part],
    signed: list[Part],
    minhash_settings: MinHash | None,
    replaced: list[Part],
    excluded_hashes: list[str],
    out: PartWriter,
) -> Iterator[Part]:
    """Writes each document's final split, and for a dropped one the document that displaced it.

    `excluded_hashes` are those of the texts that any partition has excluded. Where several reasons
    apply, exclusion comes first, then replacement, a copy, a near-duplicate and overlap.
    """
    surveyed = partition.table("survey")
    splits = numbers(surveyed, "split").copy()
    winners = numbers(surveyed, "twin").copy()
    splits[winners >= 0] = Split.OVERLAP

    first = partition.counters["first"]
    document_range = (first, first + len(surveyed))
    pairs = {
        Split.NEAR_DUPLICATE: verified_pairs(partition, signed, minhash_settings),
        Split.DUPLICATE: _read_matches(matches, document_range),
        Split.REPLACED: _read_matches(replaced, document_range),
    }
    for reason, (losers, rivals) in pairs.items():
        order = np.argsort(rivals)  # The winner that comes first in the corpus is named.
        rows, firsts = np.unique(losers[order] - first, return_index=True)
        winners[rows] = rivals[order[firsts]]
        splits[rows] = reason

    documents = partition.columns("documents", "hash", "listed")
    digests = pa.array(map(bytes.fromhex, excluded_hashes), pa.binary(16))
    is_excluded = np.asarray(pc.is_in(documents["hash"], digests), bool)
    is_excluded |= numbers(documents, "listed") == Split.EXCLUDED
    winners[is_excluded] = -1
    splits[is_excluded] = Split.EXCLUDED

    files = {name: file for name, file in partition.files.items() if name not in _SURVEY_FILES}
    files |= out.table("selection", tables.SELECTION, splits)
    displaced = np.flatnonzero(winners >= 0)
    if len(displaced):
        files |= out.table("twins", tables.DUPLICATES, displaced, winners[displaced])
    counters = _count_selection(partition, documents, splits)
    notes = [*partition.notes, *{note for part in replaced for note in part.notes}]
    yield replace(partition, files=files, counters=counters, notes=notes)


def _read_matches(matches: list[Part], documents: KeyRange) -> tuple[np.ndarray, np.ndarray]:
    """The losers among these documents, and their winners."""
    table = read_covering(matches, "matches", documents, "loser", tables.MATCHES)
    return numbers(table, "loser"), numbers(table, "winner")


def _count_selection(partition: Part, documents: pa.Table, splits: np.ndarray) -> dict[str, int]:
    counters = dict(partition.counters)
    del counters["first"]
    counts = np.bincount(splits, minlength=len(Split)).tolist()
    counters |= {split.label: counts[split] for split in Split}
    training_hashes = _hashes(documents)[splits == Split.TRAIN, 0]
    counters[TEXT_DIGEST] = int((training_hashes >> np.uint64(24)).sum())
    return {name: count for name, count in counters.items() if count or name == "documents"}


def require_training_text(partitions: list[Part], _: PartWriter) -> list[Part]:
    totals = {
        split: sum(part.counters.get(split.label, 0) for part in partitions) for split in Split
    }
    if totals[Split.TRAIN]:
        return partitions
    if sum(totals.values()) == totals[Split.EMPTY]:
        raise TextmillError(f"{partitions[0].source} has no text, and nor has any other source.")
    summary = ", ".join(f"{count:,} {split.label}" for split, count in totals.items() if count)
    advice = "Add text, or hold out and drop less: see corpus.validation, test, where and filters."
    if broken := [part for part in partitions if part.counters.get("broken")]:
        is_broken = numbers(broken[0].table("selection"), "split") == Split.BROKEN
        row = broken[0].table("documents").slice(int(is_broken.argmax()), 1).to_pylist()[0]
        advice = f"{row['source']}, line {row['line']}: {row['detail']}"
    raise TextmillError(f"No document is left to train on. There are {summary}.\n{advice}")


def _hashes(documents: pa.Table) -> np.ndarray:
    """Each text's 128-bit hash, as [documents, 2] words of 64 bits."""
    data = column(documents, "hash").buffers()[1] or b""
    return np.frombuffer(data, "<u8", 2 * len(documents)).reshape(-1, 2)


def _texts(partition: Part, rows: np.ndarray) -> Ragged:
    texts = column(partition.table("documents"), "text")
    return Ragged.of(texts if len(rows) == len(texts) else texts.take(rows))
