"""Context error: how often a random word is nearer than the true one to the words around it."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from ...schemas.config.settings import Words
from ...transforms.text.kernels.arrays import Ragged, pc
from ...transforms.text.words.splitter import Splitter, split_words
from ..loading import load, load_kind
from ..vectors.model import WordVectors, unit_rows
from .gains import PairedLosses
from .score import MIN_WORDS, GateScore, ScoringContext

WINDOW = 5  # words on each side
COMMON_SHARE = 1e-3  # Words that make up more of the text than this are subsampled.
MAX_WORDS = 60_000
CHANCE = 0.5
NEGATIVES = 512  # the random words that each true word is compared with


def context_error(folder: Path, texts: list[str], context: ScoringContext) -> GateScore | None:
    """The words that are scored depend on the texts alone. One that the model lacks counts 0.5."""
    words, text_ids = _sample_words(texts, context.words)
    if len(words) < MIN_WORDS:
        return None
    model = load(folder)
    errors = _word_errors(model, _rows_of(words, model), text_ids)
    # Neighbouring words share their contexts, so only one in a window is independent.
    standard_error = errors.std() / np.sqrt(len(errors) / WINDOW)
    return GateScore(float(errors.mean()), chance=CHANCE - 2 * float(standard_error))


def paired_context_errors(
    folder: Path, start: str | None, texts: list[str], settings: Words
) -> PairedLosses | None:
    """Each text's errors under the model, and under the vectors at `start` or else by chance."""
    if not texts:
        return None
    words, text_ids = _sample_words(texts, settings)
    if len(words) < MIN_WORDS:
        return None
    model = load(folder)
    errors = _word_errors(model, _rows_of(words, model), text_ids)
    reference_errors = np.full(len(words), CHANCE)
    if start:
        pretrained = load_kind(start, "vectors")
        rows = _rows_of(words, pretrained).copy()
        # A warm start also finds a word in another letter case.
        missing = np.flatnonzero(rows < 0)
        spellings = map(pretrained.orthography.spell, words.take(missing).to_pylist())
        rows[missing] = [pretrained.folded_ids.get(spelling, -1) for spelling in spellings]
        reference_errors = _word_errors(pretrained, rows, text_ids)
    return PairedLosses(
        model=np.bincount(text_ids, errors, minlength=len(texts)),
        reference=np.bincount(text_ids, reference_errors, minlength=len(texts)),
        sizes=np.bincount(text_ids, minlength=len(texts)),
        unit="passages",
    )


def _rows_of(words: pa.Array, model: WordVectors) -> np.ndarray:
    return np.asarray(pc.index_in(words, pa.array(model.words, words.type)).fill_null(-1))


def _word_errors(model: WordVectors, rows: np.ndarray, text_ids: np.ndarray) -> np.ndarray:
    known = np.flatnonzero(rows >= 0)
    errors = np.full(len(rows), CHANCE)
    if len(known):
        errors[known] = _errors(model.vectors[rows[known]], rows[known], text_ids[known])
    return errors


def _sample_words(texts: list[str], settings: Words) -> tuple[pa.Array, np.ndarray]:
    """Words in reading order, and the index of each one's text."""
    ragged = Ragged.of(pa.array(texts, pa.large_string()))
    words, offsets = split_words(ragged, Splitter.of(settings), settings.lowercase)
    text_ids = np.arange(len(texts)).repeat(np.diff(offsets))
    ids = words.dictionary_encode().indices.to_numpy()
    counts = np.bincount(ids, minlength=1)[ids]
    threshold = max(COMMON_SHARE * len(ids), 50)
    is_kept = np.random.default_rng(0).random(len(ids)) < np.sqrt(threshold / counts)
    is_kept &= np.asarray(pc.not_equal(words, "\n"), bool)
    kept = np.flatnonzero(is_kept)[:MAX_WORDS]
    return words.take(kept), text_ids[kept]


def _errors(vectors: np.ndarray, rows: np.ndarray, text_ids: np.ndarray) -> np.ndarray:
    """For each word, the share of random words nearer to its context. A tie counts half."""
    words = unit_rows(vectors - vectors.mean(axis=0))
    contexts = np.zeros_like(words)
    for step in range(1, WINDOW + 1):
        in_same_text = text_ids[step:] == text_ids[:-step]
        is_neighbour = (in_same_text & (rows[step:] != rows[:-step]))[:, None]
        contexts[step:] += np.where(is_neighbour, words[:-step], 0)
        contexts[:-step] += np.where(is_neighbour, words[step:], 0)

    random = np.random.default_rng(0)
    errors = np.empty(len(words))
    for start in range(0, len(words), NEGATIVES):
        batch = slice(start, start + NEGATIVES)
        negatives = random.integers(len(words), size=NEGATIVES)
        true_scores = np.einsum("ij,ij->i", contexts[batch], words[batch])[:, None]
        outcomes = np.sign(contexts[batch] @ words[negatives].T - true_scores)
        outcomes[rows[batch, None] == rows[negatives]] = 0
        errors[batch] = (1 + outcomes.mean(axis=1)) / 2
    return errors
