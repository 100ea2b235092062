"""Measures how near a string is to each entity's names, by its characters and by a name encoder."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array

from ...kernels.arrays import Ragged, column, look_up, offsets_of, pc, spread_ranges
from ...knowledge.base import KnowledgeBase, hash_keys
from ..config import LinkerConfig
from ..words.folding import concatenated, fold_words

# The factor on the similarity of names that differ in a number or a negation, as M6 and M8 do.
OTHER_NUMBERS = 0.75
_NUMBER_FACTORS = (np.float32(1), np.float32(OTHER_NUMBERS))

# Gives plain names their vectors of length 1, as [name, width].
NameVectors = Callable[[pa.Array], np.ndarray]


def plain_names(names: pa.Array, config: LinkerConfig) -> pa.Array:
    """Reduces each name to its folded words, with single spaces between them."""
    lowered = names.cast(pa.large_string())
    for capital, small in config.words.orthography.special_capitals.items():
        lowered = pc.replace_substring(lowered, capital, small)
    lowered = pc.replace_substring_regex(pc.utf8_lower(lowered), "['\u2019]s\\b|\\p{Cf}", "")
    lists = pc.split_pattern_regex(lowered, r"[^\pL\pM\pN+#]+")
    words = lists.flatten()
    is_word = np.asarray(pc.binary_length(words)) > 0
    encoded = words.filter(is_word).dictionary_encode()
    folded = fold_words(encoded.dictionary, config.language).take(encoded.indices)
    owners = np.asarray(pc.list_parent_indices(lists))[is_word]
    offsets = offsets_of(np.bincount(owners, minlength=len(names)))
    space = pa.scalar(" ", pa.large_string())
    return pc.binary_join(pa.LargeListArray.from_arrays(offsets, folded), space)


def word_hashes(plain: pa.Array) -> tuple[np.ndarray, pa.Array, np.ndarray]:
    """For each word of these plain names: its name's index, the word, and its hash."""
    lists = pc.split_pattern(plain, " ")
    words = lists.flatten()
    return np.asarray(pc.list_parent_indices(lists)), words, hash_keys(words)


def _summed(hashes: np.ndarray, owners: np.ndarray, count: int) -> np.ndarray:
    """A key for each name's set of words, whatever their order."""
    sums = np.zeros(count, np.uint64)
    np.add.at(sums, owners, hashes)
    return sums


class NameList(NamedTuple):
    """Plain names sorted by entity. Those with the same words in another order are listed once."""

    plain: pa.Array
    entity: np.ndarray
    uses: np.ndarray  # how often each was listed

    @classmethod
    def of(cls, plain: pa.Array, entities: np.ndarray) -> "NameList":
        owners, _, hashes = word_hashes(plain)
        keys = _summed(hashes, owners, len(plain)) + entities.astype(np.uint64)
        _, firsts, counts = np.unique(keys, return_index=True, return_counts=True)
        order = np.lexsort((firsts, entities[firsts]))
        order = order[np.asarray(pc.binary_length(plain))[firsts[order]] > 0]
        return cls(plain.take(firsts[order]), entities[firsts[order]], counts[order])

    def none(self) -> "NameList":
        return self.where(np.zeros(len(self.entity), np.bool_))

    def where(self, is_kept: np.ndarray) -> "NameList":
        return NameList(self.plain.filter(is_kept), self.entity[is_kept], self.uses[is_kept])

    @classmethod
    def of_table(cls, base: KnowledgeBase, config: LinkerConfig) -> "NameList":
        """Each entity's name comes before its aliases."""
        names = []
        entities = []
        first = 0
        for block in base.blocks:
            aliases = column(block, "aliases")
            names += [column(block, "name"), aliases.flatten()]
            owners = np.append(np.arange(len(block)), pc.list_parent_indices(aliases))
            entities.append(first + owners)
            first += len(block)
        return cls.of(plain_names(pa.concat_arrays(names), config), np.concatenate(entities))


class Trigrams:
    """TF-IDF vectors of character trigrams, which stop at the edges of words."""

    def __init__(self, plain: pa.Array):
        _, trigrams = _trigrams_of(plain)
        self._keys, counts = np.unique(trigrams, return_counts=True)
        self._idf = (
            np.log((1 + len(plain)) / (1 + np.append(counts, 0)).clip(max=1 + len(plain))) + 1
        )

    def vectors(self, plain: pa.Array) -> csr_array:
        """A trigram that no name has adds to a vector's length, and to no similarity."""
        owners, trigrams = _trigrams_of(plain)
        columns, is_known = look_up(self._keys, trigrams)
        shape = (len(plain), len(self._keys))
        entries = (np.ones(is_known.sum(), np.float32), (owners[is_known], columns[is_known]))
        matrix = csr_array(entries, shape=shape)
        matrix.data = (1 + np.log(matrix.data)) * self._idf[matrix.indices].astype(np.float32)
        unknown = np.bincount(owners[~is_known], minlength=len(plain)) * self._idf[-1] ** 2
        lengths = np.sqrt(matrix.power(2).sum(axis=1) + unknown)
        matrix.data /= lengths.repeat(np.diff(matrix.indptr)).astype(np.float32)
        return matrix


def _trigrams_of(plain: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Each trigram's name, and its three code points as one number."""
    space = pa.scalar(" ", pa.large_string())
    padded = pc.binary_join_element_wise(space, plain, space, pa.scalar("", space.type))
    points = np.frombuffer(concatenated(padded).encode("utf-32-le"), np.uint32).astype(np.int64)
    owners = np.arange(len(plain), dtype=np.int32).repeat(np.asarray(pc.utf8_length(padded)))
    middles = np.flatnonzero(points != ord(" "))
    return owners[middles], points[middles - 1] << 42 | points[middles] << 21 | points[middles + 1]


class Encoded(NamedTuple):
    """Plain names in the forms in which they are compared."""

    trigrams: csr_array
    vectors: np.ndarray | None
    numbers: np.ndarray  # a key for the words that have a digit, and the negations

    @classmethod
    def of(cls, plain: pa.Array, trigrams: Trigrams, encoder: NameVectors | None) -> "Encoded":
        owners, words, hashes = word_hashes(plain)
        is_number = np.asarray(pc.match_substring_regex(words, r"\pN|^(non|anti|pseudo)$"), bool)
        numbers = _summed(hashes[is_number], owners[is_number], len(plain))
        return cls(trigrams.vectors(plain), encoder(plain) if encoder else None, numbers)


class Similarities(NamedTuple):
    """Each field is [query, name]. Without an encoder, `meaning` is the same as `spelling`."""

    spelling: np.ndarray
    meaning: np.ndarray


class NameIndex:
    def __init__(self, names: NameList, trigrams: Trigrams, encoder: NameVectors | None):
        self.names = names
        self._encoded = Encoded.of(names.plain, trigrams, encoder)
        self._by_trigram = csr_array(self._encoded.trigrams.T)

    def __len__(self) -> int:
        return len(self.names.entity)

    def similarities(self, queries: Encoded) -> Similarities:
        factors = np.where(queries.numbers[:, None] == self._encoded.numbers, *_NUMBER_FACTORS)
        spelling = csr_array(queries.trigrams @ self._by_trigram).toarray() * factors
        if queries.vectors is None or self._encoded.vectors is None:
            return Similarities(spelling, spelling)
        return Similarities(spelling, queries.vectors @ self._encoded.vectors.T * factors)

    def rows_of(self, entities: Iterable[int]) -> Ragged:
        """The names of each of these entities, which may have none here."""
        wanted = np.fromiter(entities, np.int64)
        starts = np.searchsorted(self.names.entity, wanted)
        ends = np.searchsorted(self.names.entity, wanted, "right")
        return Ragged(offsets_of(ends - starts), spread_ranges(starts, ends)[1])

    def nearest_entities(self, scores: np.ndarray, count: int) -> np.ndarray:
        """The entities with the best of one query's scores, the best first."""
        depth = min(len(scores), 5 * count)
        rows = np.argpartition(-scores, depth - 1)[:depth] if depth else np.zeros(0, np.int64)
        entities = self.names.entity[rows[np.lexsort((rows, -scores[rows]))]]
        return entities[np.sort(np.unique(entities, return_index=True)[1])][:count]
