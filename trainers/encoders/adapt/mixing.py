"""Replaces some of the corpus's passages by the tasks' text, and some by names from the table.

What becomes of a row depends only on the seed and the row's index.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle

import numpy as np

from ....schemas.arrow.knowledge_tables import NO_ENTITY
from ....schemas.methods.adaptation import AdaptSettings
from ....transforms.text.masking.passages import FRAME_TOKENS
from ....transforms.text.tokenizers.tokenizer import TextTokenizer
from ...neural.batches import Batch, BatchSource
from .rows import NO_ANSWER, Snippet, Span, batch_of, snippets_of
from .table_names import TableNames

CONTEXT_TOKENS = 20  # around a name, on both sides together
SWAP_PROBABILITY = 0.8
MASK_TOKEN_SHARE = 0.8  # of the tasks' tokens that are predicted. The others stay as they are.


@dataclass(frozen=True)
class MixedExamples:
    passages: BatchSource
    settings: AdaptSettings
    tokenizer: TextTokenizer
    seed: int
    task_texts: Sequence[np.ndarray]  # as token ids
    task_share: float
    names: TableNames | None

    def __len__(self) -> int:
        return len(self.passages)

    def batch(self, rows: range) -> Batch:
        passages = snippets_of(self.passages.batch(rows))
        return batch_of(list(map(self._row, rows, passages)), self.tokenizer.frame)

    def _row(self, index: int, passage: Snippet) -> list[Snippet]:
        rng = np.random.default_rng([self.seed, index])
        if rng.random() < self.task_share:
            return self._filled(self._masked_task_texts(rng))
        if rng.random() < self.settings.name_share:
            return self._filled(self._names_in_context(passage, rng)) or [passage]
        return [passage]

    def _filled(self, snippets: Iterator[Snippet]) -> list[Snippet]:
        """Takes snippets for as long as they fit into a row."""
        row: list[Snippet] = []
        room = self.settings.length
        for snippet in snippets:
            room -= len(snippet.ids) + FRAME_TOKENS
            if room < 0:
                break
            row.append(snippet)
        return row

    def _masked_task_texts(self, rng: np.random.Generator) -> Iterator[Snippet]:
        """Their tags are unknown, which a mention with no entity says of all its tokens."""
        while True:
            ids = self.task_texts[int(rng.integers(len(self.task_texts)))]
            draws = rng.random(len(ids)) / self.settings.mask_rate
            yield Snippet(
                ids=np.where(draws < MASK_TOKEN_SHARE, self.tokenizer.id("mask"), ids),
                answers=np.where(draws < 1, ids, NO_ANSWER),
                mentions=[(0, len(ids), NO_ENTITY)],
            )

    def _names_in_context(self, passage: Snippet, rng: np.random.Generator) -> Iterator[Snippet]:
        """The surroundings of the passage's links, again and again, each time with other names.

        A corpus mentions few of a table's entities, and by few of their names. This teaches the
        others, for a fraction of the tokens that whole passages would take.
        """
        ids = passage.unmasked
        links = [mention for mention in passage.mentions if mention[2] >= 0]
        for start, end, _ in cycle(rng.permutation(links).tolist()):
            before = int(rng.integers(CONTEXT_TOKENS + 1))
            first, last = max(0, start - before), min(len(ids), end + CONTEXT_TOKENS - before)
            for other_start, other_end, _ in passage.mentions:  # No mention may be cut.
                if other_start < first < other_end:
                    first = other_end
                if other_start < last < other_end:
                    last = other_start
            inside = [(a - first, b - first, entity) for a, b, entity in passage.mentions]
            inside = [span for span in inside if span[0] >= 0 and span[1] <= last - first]
            yield self._with_other_names(ids[first:last].tolist(), inside, rng)

    def _with_other_names(
        self, ids: list[int], mentions: list[Span], rng: np.random.Generator
    ) -> Snippet:
        assert self.names
        new_ids: list[int] = []
        new_mentions = []
        copied = 0
        for start, end, entity in mentions:
            is_swapped = entity >= 0 and rng.random() < SWAP_PROBABILITY
            other = self.names.draw_like(entity, rng) if is_swapped else None
            new_entity, name = other or (entity, ids[start:end])
            new_ids += ids[copied:start]
            new_mentions.append((len(new_ids), len(new_ids) + len(name), new_entity))
            new_ids += name
            copied = end
        new_ids += ids[copied:]
        return Snippet(np.array(new_ids), np.full(len(new_ids), NO_ANSWER), new_mentions)
