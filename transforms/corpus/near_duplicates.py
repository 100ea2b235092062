"""Checks the pairs that share a band of MinHash against their whole signatures.

The two documents may lie in any two partitions. So the pairs go first to the winner's partition,
which adds its signature, and then to the loser's. No step opens another partition.
"""

from collections.abc import Iterator

import numpy as np

from ...schemas.arrow import tables
from ...schemas.config.corpus import MinHash
from ...schemas.workspace.artifacts import File, Part
from ..engine.store import PartWriter
from ..text.kernels.arrays import Ragged, column, numbers
from ..text.kernels.disk_shuffle import KeyRange, read_covering, span_counters


def write_candidates(pairs: np.ndarray, out: PartWriter) -> dict[str, File]:
    """`pairs` is [pairs, (loser, winner)]."""
    winners, losers = np.unique(pairs[:, ::-1], axis=0).T
    return out.table("candidates", tables.MATCHES, losers, winners)


def sign_winners(
    partition: Part, candidates: list[Part], document_count: int, out: PartWriter
) -> Iterator[Part]:
    documents = _documents_of(partition)
    table = read_covering(candidates, "candidates", documents, "winner", tables.MATCHES)
    pairs = np.column_stack([numbers(table, "loser"), numbers(table, "winner")])
    losers, winners = np.unique(pairs, axis=0).T  # A pair may share several bands.
    signatures = column(partition.table("survey"), "signature").take(winners - documents[0])
    files = out.table("signed", tables.SIGNED_MATCHES, losers, winners, signatures)
    yield partition.with_files(files, **span_counters((0, document_count)))


def verified_pairs(
    partition: Part, signed: list[Part], settings: MinHash | None
) -> tuple[np.ndarray, np.ndarray]:
    """The partition's documents that are near-duplicates, and the winners that they resemble."""
    documents = _documents_of(partition)
    table = read_covering(signed, "signed", documents, "loser", tables.SIGNED_MATCHES)
    losers, winners = numbers(table, "loser"), numbers(table, "winner")
    if not settings:
        return losers, winners
    loser_signatures = column(partition.table("survey"), "signature").take(losers - documents[0])
    winner_signatures = column(table, "signature")
    agrees = Ragged.of(loser_signatures).values == Ragged.of(winner_signatures).values
    jaccard = agrees.reshape(-1, settings.bands * settings.rows).mean(axis=1)
    is_similar = jaccard >= settings.threshold
    return losers[is_similar], winners[is_similar]


def _documents_of(partition: Part) -> KeyRange:
    first = partition.counters["first"]
    return first, first + partition.counters["documents"]
