"""The `masks` stream as a language model reads it: each slot holds the token before its target."""

from functools import lru_cache

import numpy as np

from ...schemas.methods.language import NeuralLanguageSettings
from ...transforms.text.kernels.arrays import Ragged, column
from ...transforms.text.masking.mention_offsets import ExampleMentions
from ...transforms.text.tokenizers.tokenizer import SpecialTokens, TextTokenizer
from ..job import Job
from ..neural.batches import Batch, Layout, Mentions, Targets
from ..neural.examples import OPEN_SHARDS, Examples

GAP = -1  # the position of a slot that belongs to no text. A recurrent state is reset there


class Sequences(Examples):
    """Serves rows for truncated backpropagation through time.

    A stored row lasts `period` training steps, each of which reads the next `length` slots of it.
    A batch's labels are the indices of its rows in the step, under which their states are carried.
    """

    def __init__(
        self,
        job: Job[NeuralLanguageSettings],
        stream: str,
        tokenizer: TextTokenizer,
        has_gaps: bool,
    ):
        shards = job.inputs["shards"].parts
        settings = job.settings
        end = tokenizer.id("sep")
        super().__init__(job.inputs["masks"].parts, shards, stream, SpecialTokens(end, end, end))
        self._settings = settings
        self._start_token = tokenizer.start
        self._end_token = end
        self._gap_slots = 1 if has_gaps else 0
        self._is_training = stream == "train"
        self._linked_shards = shards if "mentions" in job.inputs else None
        self._documents = lru_cache(OPEN_SHARDS)(
            lambda number: Ragged.of(column(shards[number].table("shard"), "tokens"))
        )
        micro_batches = settings.batch // min(settings.batch, settings.micro_batch)
        self._cached_rows = lru_cache(1 + micro_batches)(self._whole_rows)

    def batch(self, rows: range) -> Batch:
        settings = self._settings
        rows_in_step = np.zeros(0, np.int64)
        slots = slice(None)
        if self._is_training:
            step, first_in_step = divmod(rows.start, settings.batch)
            stored_batch, part = divmod(step, settings.steps_per_row)
            rows_in_step = first_in_step + np.arange(len(rows))
            first_stored = stored_batch * settings.batch + first_in_step
            rows = range(first_stored, first_stored + len(rows))
            slots = slice(part * settings.length, (part + 1) * settings.length)
        grid, mentions = self._cached_rows(rows)
        inputs, targets, positions = grid[:, :, slots]
        layout = Layout.full(inputs)._replace(positions=positions, mentions=mentions)
        return Batch(layout, Targets.of(targets, positions != GAP), rows_in_step)

    def _whole_rows(self, rows: range) -> tuple[np.ndarray, Mentions | None]:
        """Returns the inputs, targets and positions as [3, row, slot], and the mentions."""
        length = self._settings.steps_per_row * self._settings.length
        offsets, segments = self.segments(rows)
        grid = np.full((3, len(rows), length), self._end_token)
        inputs, targets, positions = grid
        positions[:] = GAP
        for row, row_segments in enumerate(np.split(segments, offsets[1:-1])):
            slot = self._gap_slots
            for shard, start, end in row_segments.tolist():
                text = self._segment_with_context(shard, start, end)
                size = min(len(text) - 1, length - slot)
                inputs[row, slot : slot + size] = text[:size]
                targets[row, slot : slot + size] = text[1 : size + 1]
                positions[row, slot : slot + size] = np.arange(size)
                slot += size + self._gap_slots

        shards = self._linked_shards
        if not shards:
            return grid, None
        placed = ExampleMentions.read(
            lambda number: shards[number].table("mentions"), offsets, *segments.T
        )
        # A row opens with a gap, and each earlier segment adds an end token and another gap.
        shift = 1 + 2 * placed.segment
        mentions = Mentions.listed(
            placed.table, placed.row, placed.start + shift, placed.end + shift
        )
        return grid, mentions

    def _segment_with_context(self, shard: int, start: int, end: int) -> np.ndarray:
        """Adds the token before the segment, and the end token if the document ends with it."""
        offsets, tokens = self._documents(shard)
        document = np.searchsorted(offsets, start, "right") - 1
        previous = self._start_token if start == offsets[document] else tokens[start - 1]
        ending = [self._end_token] if end == offsets[document + 1] else []
        return np.r_[previous, tokens[start:end], ending]
