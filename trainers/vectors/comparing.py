"""Compares two versions of word vectors. It needs no more than their published rows."""

import numpy as np
import pyarrow as pa

from ...schemas.settings import Words
from ...transforms.text.arrays import Ragged, pc
from ...transforms.text.words import Splitter, split_words
from .model import WordVectors, unit_rows

REACH = 5  # words on each side
COMMON_SHARE = 1e-3  # words with more of the text than this are thinned out
MOST_WORDS = 60_000
FREQUENT = 1000


def context_errors(
    last: WordVectors, new: WordVectors, texts: pa.Array, words: Words
) -> dict[str, float] | None:
    """How often a random word of the texts is nearer than the true one to the words around it.

    Both versions get the same questions, and `noise` is the standard error of their difference.
    """
    found, offsets = split_words(Ragged.of(texts), Splitter.of(words), words.lowercase)
    rows = np.stack([_rows_of(model, found) for model in (last, new)])
    owners = np.arange(len(texts)).repeat(np.diff(offsets))[known := (rows >= 0).all(axis=0)]
    rows, random = rows[:, known], np.random.default_rng(0)
    counts = np.bincount(rows[0], minlength=1)[rows[0]]
    usual = max(COMMON_SHARE * len(owners), 10)
    kept = np.flatnonzero(random.random(len(owners)) < np.sqrt(usual / counts))[:MOST_WORDS]
    if len(kept) < 2 * REACH:
        return None
    rivals = random.integers(len(kept), size=len(kept))
    before, after = (
        _errors(model.vectors, own[kept], owners[kept], rivals)
        for model, own in zip((last, new), rows, strict=True)
    )
    noise = (after - before).std() / np.sqrt(len(kept))
    return {"before": float(before.mean()), "after": float(after.mean()), "noise": float(noise)}


def frequent_cosine(last: WordVectors, new: WordVectors, words: int) -> float:
    """Over the commonest of the first so many rows, which are of the same words in both."""
    rows = slice(min(words, FREQUENT))
    return mean_cosine(last.vectors[rows], new.vectors[rows])


def mean_cosine(a: np.ndarray, b: np.ndarray) -> float:
    """Of the rows that are not zeros."""
    cosines = (unit_rows(a) * unit_rows(b)).sum(axis=1)[a.any(axis=1)]
    return float(cosines.mean()) if len(cosines) else 1.0


def _rows_of(model: WordVectors, words: pa.Array) -> np.ndarray:
    return np.asarray(pc.index_in(words, pa.array(model.words, words.type)).fill_null(-1))


def _errors(
    vectors: np.ndarray, rows: np.ndarray, owners: np.ndarray, rivals: np.ndarray
) -> np.ndarray:
    own = unit_rows(vectors[rows] - vectors[rows].mean(axis=0))
    contexts = np.zeros_like(own)
    for step in range(1, REACH + 1):
        near = ((owners[step:] == owners[:-step]) & (rows[step:] != rows[:-step]))[:, None]
        contexts[step:] += own[:-step] * near
        contexts[:-step] += own[step:] * near
    return (1 + np.sign(np.einsum("ij,ij->i", contexts, own[rivals] - own))) / 2
