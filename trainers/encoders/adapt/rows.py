"""The rows of a batch as lists of separate texts, so that rows of several kinds can be mixed."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ....transforms.text.tokenizers.tokenizer import SpecialTokens
from ...neural.batches import Batch, Layout, Mentions, Targets

NO_ANSWER = -1
Span = tuple[int, int, int]  # a mention's first token, the one after its last, and its entity


class Snippet(NamedTuple):
    """A text without special tokens. Several may share a row, and do not attend to each other."""

    ids: np.ndarray
    answers: np.ndarray  # the original id of each masked token, and NO_ANSWER elsewhere
    mentions: list[Span]

    @property
    def unmasked(self) -> np.ndarray:
        return np.where(self.answers == NO_ANSWER, self.ids, self.answers)


def snippets_of(batch: Batch) -> list[Snippet]:
    """One for each row of a batch of single passages."""
    layout, targets, _ = batch
    answers = np.full_like(layout.ids, NO_ANSWER)
    answers[targets.row, targets.slot] = targets.token
    snippets = [
        Snippet(layout.ids[row, 1 : length - 1], answers[row, 1 : length - 1], mentions=[])
        for row, length in enumerate(layout.lengths)
    ]
    for row, start, end, entity in np.stack((layout.mentions or Mentions.none())[:4], 1).tolist():
        snippets[row].mentions.append((start - 1, end - 1, entity))
    return snippets


def batch_of(rows: Sequence[Sequence[Snippet]], special: SpecialTokens) -> Batch:
    lengths = np.array([sum(len(snippet.ids) + 2 for snippet in row) for row in rows])
    shape = (len(rows), lengths.max())
    ids, answers = np.full(shape, special.pad), np.full(shape, NO_ANSWER)
    positions = np.zeros(shape, np.int64)
    spans = []
    for row, snippets in enumerate(rows):
        start = 0
        for snippet in snippets:
            end = start + len(snippet.ids) + 2
            ids[row, start:end] = np.concatenate([[special.cls], snippet.ids, [special.sep]])
            answers[row, start + 1 : end - 1] = snippet.answers
            positions[row, start:end] = np.arange(end - start)
            shift = start + 1
            spans += [(row, shift + a, shift + b, entity) for a, b, entity in snippet.mentions]
            start = end

    mentions = Mentions.none(len(spans))
    for field, values in zip(mentions, np.array(spans, np.int64).reshape(-1, 4).T, strict=False):
        field[:] = values
    layout = Layout(ids, lengths, positions, mentions=mentions)
    return Batch(layout, Targets.of(answers, answers != NO_ANSWER))
