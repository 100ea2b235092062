"""Entity vectors from names, types and descriptions alone: TF-IDF, projected at random."""

import numpy as np
from scipy.sparse import csr_array

from ....transforms.text.kernels.random import seeds_of, uniforms
from ....transforms.text.knowledge.base import KnowledgeBase
from ....transforms.text.linking.atoms import Atoms
from ....transforms.text.linking.profiles import BINS, count_pairs
from ...vectors.model import unit_rows

AT_ONCE = 50_000


def vectors_of_texts(base: KnowledgeBase, dim: int, seed: int) -> np.ndarray:
    """Each entity also has a word of its own, so that no two are the same."""
    blocks = np.split(np.arange(len(base)), range(AT_ONCE, len(base), AT_ONCE))

    def words_of(entities: np.ndarray) -> tuple[np.ndarray, ...]:
        atoms = Atoms.of(base.texts(entities))
        return count_pairs(np.arange(len(entities)).repeat(np.diff(atoms.offsets)), atoms.bin)

    def directions(numbers: np.ndarray) -> np.ndarray:
        draws = uniforms(seeds_of(numbers, seed, 0), np.arange(len(numbers)).repeat(dim))
        return np.sign(draws - 0.5).astype(np.float32).reshape(-1, dim)

    having = sum(np.bincount(words_of(entities)[1], minlength=BINS) for entities in blocks)
    rarity, vectors = np.log1p(len(base) / np.maximum(having, 1)), np.empty((len(base), dim), "f")
    for entities in blocks:
        rows, bins, counts = words_of(entities)
        used, places = np.unique(bins, return_inverse=True)
        weights = (1 + np.log(counts)) * rarity[bins]
        matrix = csr_array((weights, (rows, places)), (len(entities), len(used)))
        vectors[entities] = unit_rows(matrix @ directions(used) + directions(BINS + entities))
    return vectors
