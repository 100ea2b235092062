"""The context words that are evidence for an entity, and the score of a mention's context.

An entity's profile is a unigram model of its description, its neighbours' names and the text
around its links. Mixed with the corpus's own model, it gives each word a likelihood ratio. Words
are represented by their hash bins.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ...kernels.arrays import Ragged, column, numbers, offsets_of, spread_ranges
from ...kernels.jit import bare_kernel
from ...kernels.search import lower_bound
from ...knowledge.base import KnowledgeBase
from ...words.orthography import Orthography
from ..words.atoms import BIN_BITS, AtomRanges, Atoms
from ..words.common_words import MAX_ZIPF, common_words

BINS = 1 << BIN_BITS
MENTION_WINDOW = 100  # atoms on each side of a mention that is scored
LINK_WINDOW = 20  # atoms on each side of a link that is learned from
MAX_PROFILE_WORDS = 64
MAX_NEIGHBOURS = 40
ENTITY_WORD_ODDS = 0.05  # that a word near a mention comes from its entity's model
PROFILE_SMOOTHING = 20  # unseen words added to each profile, so that a short one is not too sure
CORPUS_SMOOTHING = 20_000  # words of the language at large added to the corpus's
LINK_WEIGHT = 0.5  # of a word near a link, where a word of the description has 1

# Parallel arrays of entities, word bins and counts.
WordCounts = tuple[np.ndarray, np.ndarray, np.ndarray]


class Profiles(NamedTuple):
    entities: np.ndarray
    bins: Ragged
    weights: np.ndarray

    @classmethod
    def of(cls, table: pa.Table) -> "Profiles":
        return cls(
            entities=numbers(table, "entity"),
            bins=Ragged.of(column(table, "bins")),
            weights=Ragged.of(column(table, "weights")).values,
        )


def word_chances(counts: np.ndarray, language: str) -> np.ndarray:
    """The corpus's unigram model: the smoothed probability of each bin."""
    common = common_words(language)
    pseudo_counts = CORPUS_SMOOTHING * 10 ** (common.zipf - MAX_ZIPF)
    counts = counts + np.bincount(common.bins, pseudo_counts, BINS)
    return np.maximum(counts / max(counts.sum(), CORPUS_SMOOTHING), 1e-5).astype(np.float32)


def count_pairs(
    entities: np.ndarray, bins: np.ndarray, weights: np.ndarray | None = None
) -> WordCounts:
    """Counts the distinct pairs of an entity and a word, and returns them sorted."""
    pairs, pair_ids = np.unique(entities.astype(np.int64) << BIN_BITS | bins, return_inverse=True)
    counts = np.bincount(pair_ids, weights, len(pairs))
    is_word = pairs % BINS > 0
    return pairs[is_word] >> BIN_BITS, pairs[is_word] % BINS, counts[is_word]


def words_near(
    atoms: Atoms, texts: np.ndarray, ranges: AtomRanges
) -> tuple[np.ndarray, np.ndarray]:
    """For every atom near one of the ranges, returns the range's index and the atom's bin."""
    firsts, lasts = ranges
    window_starts = np.maximum(firsts - LINK_WINDOW, atoms.offsets[texts])
    window_ends = np.minimum(lasts + LINK_WINDOW, atoms.offsets[texts + 1])
    sides, positions = spread_ranges(
        np.concatenate([window_starts, lasts]), np.concatenate([firsts, window_ends])
    )
    return sides % max(1, len(texts)), atoms.bin[positions]


def build_profiles(
    base: KnowledgeBase,
    entities: np.ndarray,
    contexts: Sequence[pa.Table],
    word_probabilities: np.ndarray,
    orthography: Orthography,
) -> list[pa.Array | np.ndarray]:
    """The columns of `PROFILES`, for these sorted entities."""
    owners, neighbours = _neighbours(base, entities)
    neighbour_names = column(base.take(neighbours, "name"), "name")
    sources = [
        _words_of_texts(entities, base.texts(entities), orthography),
        _words_of_texts(owners, neighbour_names, orthography),
    ]
    if len(entities):
        sources += [_words_near_links(entities, table) for table in contexts]
    word_entities, bins, counts = count_pairs(*map(np.concatenate, zip(*sources, strict=True)))

    rows = np.searchsorted(entities, word_entities)
    probabilities = counts / (np.bincount(rows, counts)[rows] + PROFILE_SMOOTHING)
    weights = np.log1p(ENTITY_WORD_ODDS * probabilities / word_probabilities[bins])
    kept = _first_of_each(rows, np.lexsort((-counts * weights, rows)), MAX_PROFILE_WORDS)
    offsets = offsets_of(np.bincount(rows[kept], minlength=len(entities)))
    return [
        entities,
        Ragged(offsets, bins[kept].astype(np.int32)).as_lists(),
        Ragged(offsets, weights[kept].astype(np.float32)).as_lists(),
    ]


def _words_of_texts(entities: np.ndarray, texts: pa.Array, orthography: Orthography) -> WordCounts:
    atoms = Atoms.of(texts, orthography)
    return entities.repeat(np.diff(atoms.offsets)), atoms.bin, np.ones(len(atoms.bin))


def _words_near_links(entities: np.ndarray, contexts: pa.Table) -> WordCounts:
    targets, bins, counts = (numbers(contexts, name) for name in contexts.column_names)
    start, end = np.searchsorted(targets, [entities[0], entities[-1] + 1])
    return targets[start:end], bins[start:end], LINK_WEIGHT * counts[start:end]


def _neighbours(base: KnowledgeBase, entities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pairs each entity with some of those that share a triple with it, its tails first."""
    is_profiled = np.zeros(len(base), np.bool_)
    is_profiled[entities] = True
    head, tail = 0, 2
    blocks = [np.zeros((0, 2), np.int32)]
    for near, far in ((head, tail), (tail, head)):
        for triples in base.triple_blocks():
            blocks.append(triples[is_profiled[triples[:, near]]][:, [near, far]])
    owners, neighbours = np.concatenate(blocks).T
    kept = _first_of_each(owners, np.argsort(owners, kind="stable"), MAX_NEIGHBOURS)
    return owners[kept], neighbours[kept]


def _first_of_each(groups: np.ndarray, order: np.ndarray, limit: int) -> np.ndarray:
    """Cuts an `order` that sorts the groups to at most `limit` indices for each group."""
    sorted_groups = groups[order]
    ranks = np.arange(len(order)) - np.searchsorted(sorted_groups, sorted_groups)
    return order[ranks < limit]


def score_contexts(
    atoms: Atoms,
    profiles: Profiles,
    texts: np.ndarray,
    ranges: AtomRanges,
    candidates: Ragged,
    is_scored: np.ndarray,
) -> np.ndarray:
    """For each candidate of a scored mention, sums the weights of its words that stand near."""
    firsts, lasts = ranges
    window_starts = np.maximum(firsts - MENTION_WINDOW, atoms.offsets[texts])
    window_ends = np.minimum(lasts + MENTION_WINDOW, atoms.offsets[texts + 1])
    edges = np.stack([window_starts, firsts, lasts, window_ends], axis=1)
    in_window = np.zeros(BINS, np.uint8)
    scores = np.zeros(len(candidates.values))
    mentions = np.flatnonzero(is_scored)
    _score_windows(atoms.bin, profiles, edges, candidates, mentions, in_window, scores)
    return scores


@bare_kernel
def _score_windows(
    bins: np.ndarray,
    profiles: Profiles,
    edges: np.ndarray,
    candidates: Ragged,
    mentions: np.ndarray,
    in_window: np.ndarray,
    scores: np.ndarray,
) -> None:
    """`in_window` counts each bin in a window that slides from one mention to the next."""
    offsets, words = profiles.bins
    previous_start = previous_end = 0
    for mention in mentions:
        start, end = edges[mention, 0], edges[mention, 3]
        first, last = edges[mention, 1], edges[mention, 2]
        for at in range(previous_start, min(start, previous_end)):
            in_window[bins[at]] -= 1
        for at in range(max(start, previous_end), end):
            in_window[bins[at]] += 1
        previous_start, previous_end = start, end

        for at in range(first, last):  # A mention's own words are no evidence.
            in_window[bins[at]] -= 1
        for candidate in range(candidates.offsets[mention], candidates.offsets[mention + 1]):
            entity = candidates.values[candidate]
            row = lower_bound(profiles.entities, entity)
            if row < len(profiles.entities) and profiles.entities[row] == entity:
                for word in range(offsets[row], offsets[row + 1]):
                    # Multiplying saves a branch that would often be mispredicted.
                    scores[candidate] += profiles.weights[word] * (in_window[words[word]] > 0)
        for at in range(first, last):
            in_window[bins[at]] += 1
