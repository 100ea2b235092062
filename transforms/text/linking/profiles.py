"""The words that speak for an entity, and how loudly those around a mention do.

An entity's profile is a unigram model of its description, its neighbours' names and the text
around its links. Mixed with the corpus's own model, it gives each word a likelihood ratio.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ..kernels.arrays import Ragged, column, numbers, offsets_of, spread_ranges
from ..kernels.jit import kernel
from ..knowledge.base import KnowledgeBase
from ..words.orthography import Orthography
from .atoms import BIN_BITS, Atoms
from .common_words import common_words

BINS = 1 << BIN_BITS
WINDOW, LINK_WINDOW = (
    100,
    20,
)  # atoms on each side: of a mention, and of a link that is learned from
MOST_WORDS, MOST_NEIGHBOURS = 64, 40
OWN_ODDS = 0.05  # that a word near a mention comes from its entity's model
UNSEEN_WORDS = 20  # are added to each profile, so that a short one is not too sure
GENERAL_WORDS = 20_000  # of the language at large are added to the corpus's
LINK_WEIGHT = 0.5  # of a word near a link, beside one of the description


class Profiles(NamedTuple):
    entities: np.ndarray
    bins: Ragged
    weights: np.ndarray

    @classmethod
    def of(cls, table: pa.Table) -> "Profiles":
        bins, weights = (Ragged.of(column(table, name)) for name in ("bins", "weights"))
        return cls(numbers(table, "entity"), bins, weights.values)


def word_chances(counts: np.ndarray, language: str) -> np.ndarray:
    common = common_words(language)
    counts = counts + np.bincount(common.bins, GENERAL_WORDS * 10 ** (common.zipf - 9), BINS)
    return np.maximum(counts / max(counts.sum(), GENERAL_WORDS), 1e-5).astype(np.float32)


def count_pairs(
    entities: np.ndarray, bins: np.ndarray, weights: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each entity and word once, sorted, with its count."""
    pairs, numbers = np.unique(entities.astype(np.int64) << BIN_BITS | bins, return_inverse=True)
    counts, words = np.bincount(numbers, weights, len(pairs)), pairs % BINS > 0
    return pairs[words] >> BIN_BITS, pairs[words] % BINS, counts[words]


def words_near(
    atoms: Atoms, texts: np.ndarray, ranges: tuple[np.ndarray, np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """For every atom near one of the ranges: which range, and the atom's bin."""
    starts = np.maximum(ranges[0] - LINK_WINDOW, atoms.offsets[texts]), ranges[1]
    ends = ranges[0], np.minimum(ranges[1] + LINK_WINDOW, atoms.offsets[texts + 1])
    owners, places = spread_ranges(np.concatenate(starts), np.concatenate(ends))
    return owners % max(1, len(texts)), atoms.bin[places]


def build_profiles(
    base: KnowledgeBase,
    entities: np.ndarray,
    contexts: Sequence[pa.Table],
    chances: np.ndarray,
    orthography: Orthography,
) -> list[pa.Array | np.ndarray]:
    """The columns of `PROFILES`, for these sorted entities."""
    owners, neighbours = _neighbours(base, entities)
    names = column(base.take(neighbours, "name"), "name")
    found = []
    for own, texts in ((entities, base.texts(entities)), (owners, names)):
        atoms = Atoms.of(texts, orthography)
        found.append((own.repeat(np.diff(atoms.offsets)), atoms.bin, np.ones(len(atoms.bin))))
    for table in contexts if len(entities) else ():
        own, bins, counts = (numbers(table, name) for name in table.column_names)
        rows = slice(*np.searchsorted(own, [entities[0], entities[-1] + 1]))
        found.append((own[rows], bins[rows], LINK_WEIGHT * counts[rows]))
    own, bins, counts = count_pairs(*map(np.concatenate, zip(*found, strict=True)))
    own = np.searchsorted(entities, own)
    shares = counts / (np.bincount(own, counts)[own] + UNSEEN_WORDS)
    weights = np.log1p(OWN_ODDS * shares / chances[bins])
    kept = _firsts(own, np.lexsort((-counts * weights, own)), MOST_WORDS)
    offsets = offsets_of(np.bincount(own[kept], minlength=len(entities)))
    lists = bins[kept].astype(np.int32), weights[kept].astype(np.float32)
    return [entities, *(Ragged(offsets, values).as_lists() for values in lists)]


def _neighbours(base: KnowledgeBase, entities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    is_wanted, found = np.zeros(len(base), np.bool_), [np.zeros((0, 2), np.int32)]
    is_wanted[entities] = True
    for ends in ([0, 2], [2, 0]):
        found += (block[is_wanted[block[:, ends[0]]]][:, ends] for block in base.triple_blocks())
    pairs = np.concatenate(found)
    kept = _firsts(pairs[:, 0], np.argsort(pairs[:, 0], kind="stable"), MOST_NEIGHBOURS)
    return pairs[kept, 0], pairs[kept, 1]


def _firsts(owners: np.ndarray, order: np.ndarray, most: int) -> np.ndarray:
    """Of an `order` that sorts the owners, so many for each."""
    ranked = owners[order]
    return order[np.arange(len(order)) - np.searchsorted(ranked, ranked) < most]


@kernel
def score_contexts(
    atoms: Atoms,
    profiles: Profiles,
    texts: np.ndarray,
    firsts: np.ndarray,
    lasts: np.ndarray,
    candidates: Ragged,
    wanted: np.ndarray,
) -> np.ndarray:
    """For each candidate of the `wanted` mentions, the weights of its words that stand near."""
    entities, (offsets, words), weights = profiles
    scores, present = np.zeros(len(candidates.values)), np.zeros(BINS, np.uint8)
    bins, low, high = atoms.bin, 0, 0
    for number in wanted:
        start = max(firsts[number] - WINDOW, atoms.offsets[texts[number]])
        end = min(lasts[number] + WINDOW, atoms.offsets[texts[number] + 1])
        for at in range(low, min(start, high)):
            present[bins[at]] -= 1
        for at in range(max(start, high), end):
            present[bins[at]] += 1
        low, high = start, end
        for at in range(firsts[number], lasts[number]):
            present[bins[at]] -= 1
        for place in range(candidates.offsets[number], candidates.offsets[number + 1]):
            row = np.searchsorted(entities, candidates.values[place])
            if row < len(entities) and entities[row] == candidates.values[place]:
                for word in range(offsets[row], offsets[row + 1]):
                    scores[place] += weights[word] * (present[words[word]] > 0)
        for at in range(firsts[number], lasts[number]):
            present[bins[at]] += 1
    return scores
