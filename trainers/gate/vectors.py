"""Context error: how often a random word is nearer than the true one to the words around it."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from ...transforms.text.kernels.arrays import Ragged, pc
from ...transforms.text.words.splitter import Splitter, split_words
from ..loading import load
from ..vectors.model import unit_rows
from .score import MIN_WORDS, GateScore, ScoringContext

REACH = 5  # words on each side
COMMON_SHARE = 1e-3  # words with more of the text than this are thinned out
MOST_WORDS, RIVALS = 60_000, 512


def context_error(folder: Path, texts: list[str], context: ScoringContext) -> GateScore | None:
    """The questions depend on the texts alone. One about a word that the model lacks counts 0.5."""
    words, owners = _questions(texts, context)
    if len(words) < MIN_WORDS:
        return None
    model = load(folder)
    rows = np.asarray(pc.index_in(words, pa.array(model.words, words.type)).fill_null(-1))
    known = np.flatnonzero(rows >= 0)
    errors = np.full(len(words), 0.5)
    if len(known):
        errors[known] = _errors(model.vectors[rows[known]], rows[known], owners[known])
    # Neighbouring questions share their words, so only one in a window is independent.
    standard_error = errors.std() / np.sqrt(len(errors) / REACH)
    return GateScore(float(errors.mean()), chance=0.5 - 2 * float(standard_error))


def _questions(texts: list[str], context: ScoringContext) -> tuple[pa.Array, np.ndarray]:
    """Words in reading order, and the number of each one's text."""
    ragged, settings = Ragged.of(pa.array(texts, pa.large_string())), context.words
    words, offsets = split_words(ragged, Splitter.of(settings), settings.lowercase)
    owners = np.arange(len(texts)).repeat(np.diff(offsets))
    ids = words.dictionary_encode().indices.to_numpy()
    counts, usual = np.bincount(ids, minlength=1)[ids], max(COMMON_SHARE * len(ids), 50)
    is_kept = np.random.default_rng(0).random(len(ids)) < np.sqrt(usual / counts)
    is_kept &= np.asarray(pc.not_equal(words, "\n"), bool)
    kept = np.flatnonzero(is_kept)[:MOST_WORDS]
    return words.take(kept), owners[kept]


def _errors(vectors: np.ndarray, rows: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """For each word, the share of its rivals that beat it. A tie counts half."""
    words = unit_rows(vectors - vectors.mean(axis=0))
    contexts = np.zeros_like(words)
    for step in range(1, REACH + 1):
        near = ((owners[step:] == owners[:-step]) & (rows[step:] != rows[:-step]))[:, None]
        contexts[step:] += words[:-step] * near
        contexts[:-step] += words[step:] * near
    random, errors = np.random.default_rng(0), np.empty(len(words))
    for start in range(0, len(words), RIVALS):
        asked, rivals = slice(start, start + RIVALS), random.integers(len(words), size=RIVALS)
        true = np.einsum("ij,ij->i", contexts[asked], words[asked])[:, None]
        leads = np.sign(contexts[asked] @ words[rivals].T - true)
        leads[rows[asked, None] == rows[rivals]] = 0
        errors[asked] = (1 + leads.mean(axis=1)) / 2
    return errors
