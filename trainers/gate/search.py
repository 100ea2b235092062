"""An embedder's error in finding the rest of a passage from one of its sentences."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ...transforms.text.retrieval.passages import sentences_of, shortened
from ..retrieval.embedders import Embedder, open_embedder
from .score import GateScore, ScoringContext, first_texts

MAX_CHARACTERS = 1 << 18
MIN_PASSAGES = 5
SHOWN_CHARACTERS = 1_000  # of each passage


def search_error(folder: Path, texts: list[str], _: ScoringContext) -> GateScore | None:
    embedder = open_embedder({path.name: path for path in folder.iterdir()}, str(folder))
    errors = cloze_errors(embedder, texts)
    if len(errors) < MIN_PASSAGES:
        return None
    chance = 1 - np.mean(1 / np.arange(1, len(errors) + 1))
    noise = errors.std() / np.sqrt(len(errors))
    return GateScore(loss=float(errors.mean()), chance=float(chance), noise=float(noise))


def cloze_errors(embedder: Embedder, texts: Sequence[str]) -> np.ndarray:
    """For each passage, 1 minus the mean reciprocal rank of its second half among all such halves.

    The queries are the parts of its first half. So unlike those of training, none is a quotation.
    """
    shown = first_texts([text[:SHOWN_CHARACTERS] for text in texts], MAX_CHARACTERS)
    halves = [_halves(text) for text in shown if len(text.strip()) > 1]
    if not halves:
        return np.zeros(0)
    queries = [shortened(query) for first_half, _ in halves for query in first_half]
    answers = np.arange(len(halves)).repeat([len(first_half) for first_half, _ in halves])
    documents = embedder.search_vectors([second_half for _, second_half in halves], "document")
    scores = embedder.search_vectors(queries, "query") @ documents.T
    is_ahead = ~(scores < scores[np.arange(len(queries)), answers, None])  # as is a tie, or a NaN
    return 1 - np.bincount(answers, 1 / is_ahead.sum(axis=1)) / np.bincount(answers)


def _halves(text: str) -> tuple[list[str], str]:
    """The sentences of the first half, and the second as a whole. One sentence is cut in two."""
    sentences = sentences_of(text)
    if middle := len(sentences) // 2:
        return sentences[:middle], " ".join(sentences[middle:])
    middle = max(text.rfind(" ", 0, len(text) // 2 + 1), 0) or len(text) // 2
    return [text[:middle]], text[middle:]
