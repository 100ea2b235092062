"""Entity vectors from names, types and descriptions alone: a random projection of TF-IDF."""

import numpy as np
from scipy.sparse import csr_array

from ....transforms.text.kernels.random import seeds_of, uniforms
from ....transforms.text.knowledge.base import KnowledgeBase
from ....transforms.text.linking.choice.profiles import BINS, count_pairs
from ....transforms.text.linking.words.atoms import Atoms
from ...vectors.model import unit_rows

ENTITIES_PER_BLOCK = 50_000


def vectors_from_descriptions(base: KnowledgeBase, dim: int, seed: int) -> np.ndarray:
    """Terms are hashed to bins. Each entity also has a term of its own, so no two are the same."""
    blocks = np.split(
        np.arange(len(base)), range(ENTITIES_PER_BLOCK, len(base), ENTITIES_PER_BLOCK)
    )
    document_frequencies = np.zeros(BINS, np.int64)
    for entities in blocks:
        _, terms, _ = _term_counts(base, entities)
        document_frequencies += np.bincount(terms, minlength=BINS)
    idf = np.log1p(len(base) / np.maximum(document_frequencies, 1))

    vectors = np.empty((len(base), dim), np.float32)
    for entities in blocks:
        rows, terms, counts = _term_counts(base, entities)
        distinct_terms, columns = np.unique(terms, return_inverse=True)
        weights = (1 + np.log(counts)) * idf[terms]
        tf_idf = csr_array((weights, (rows, columns)), (len(entities), len(distinct_terms)))
        projected = tf_idf @ _random_signs(distinct_terms, dim, seed)
        vectors[entities] = unit_rows(projected + _random_signs(BINS + entities, dim, seed))
    return vectors


def _term_counts(base: KnowledgeBase, entities: np.ndarray) -> tuple[np.ndarray, ...]:
    """Returns the rows, the terms and the counts of a sparse matrix of [entity, term]."""
    atoms = Atoms.of(base.texts(entities))
    rows = np.arange(len(entities)).repeat(np.diff(atoms.offsets))
    return count_pairs(rows, atoms.bin)


def _random_signs(terms: np.ndarray, dim: int, seed: int) -> np.ndarray:
    """Returns [term, dim] of 1 and -1. A row depends only on its term and the seed."""
    draws = uniforms(seeds_of(terms, seed, 0), np.arange(len(terms)).repeat(dim))
    return np.sign(draws - 0.5).astype(np.float32).reshape(-1, dim)
