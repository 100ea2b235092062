"""The `masks` stream as a language model reads it: each slot holds the token before its target."""

from functools import lru_cache

import numpy as np

from ...transforms.text.kernels.arrays import Ragged, column
from ...transforms.text.masking.mention_offsets import Placed
from ...transforms.text.tokenizers.tokenizer import SpecialTokens, TextTokenizer
from ..job import Job
from ..neural.batches import Batch, Layout, Mentions, Targets
from ..neural.examples import Examples

GAP = -1  # the position of a slot that belongs to no text, and at which a state is forgotten


class Sequences(Examples):
    """A stored row lasts a `period` of training steps, each of which reads the next part of it.

    A batch's labels are its rows' places in the step, by which their states are kept.
    """

    def __init__(self, job: Job, stream: str, tokens: TextTokenizer, has_gaps: bool):
        shards, how, end = job.inputs["shards"].parts, job.settings, tokens.id("sep")
        super().__init__(job.inputs["masks"].parts, shards, stream, SpecialTokens(end, end, end))
        self._how, self._end, self._gap, self._is_cut = how, end, int(has_gaps), stream == "train"
        self._start = tokens.start
        self._shards = shards if "mentions" in job.inputs else None
        self._documents = lru_cache(4096)(
            lambda number: Ragged.of(column(shards[number].table("shard"), "tokens"))
        )
        self._laid_out = lru_cache(1 + how.batch // min(how.batch, how.micro_batch))(self._lay_out)

    def batch(self, rows: range) -> Batch:
        how, lanes, slots = self._how, np.zeros(0, np.int64), slice(None)
        if self._is_cut:
            step, lane = divmod(rows.start, how.batch)
            (turn, part), lanes = divmod(step, how.period), lane + np.arange(len(rows))
            rows = range(turn * how.batch + lane, turn * how.batch + lane + len(rows))
            slots = slice(part * how.length, (part + 1) * how.length)
        grid, mentions = self._laid_out(rows)
        ids, answers, positions = grid[:, :, slots]
        layout = Layout(ids, np.full(len(ids), ids.shape[1]), positions, mentions=mentions)
        return Batch(layout, Targets.of(answers, positions != GAP), lanes)

    def _lay_out(self, rows: range) -> tuple[np.ndarray, Mentions | None]:
        """Inputs, answers and positions, as [3, row, slot]."""
        length, (offsets, segments) = self._how.period * self._how.length, self.segments(rows)
        grid = np.full((3, len(rows), length), self._end)
        grid[2] = GAP
        for row, own in enumerate(np.split(segments, offsets[1:-1])):
            slot = self._gap
            for shard, start, end in own.tolist():
                edges, tokens = self._documents(shard)
                first, last = edges[np.searchsorted(edges, start, "right") - 1 :][:2]
                before = self._start if start == first else tokens[start - 1]
                text = np.r_[before, tokens[start:end], [self._end] * int(end == last)]
                size = min(len(text) - 1, length - slot)
                grid[:, row, slot : slot + size] = text[:size], text[1 : size + 1], np.arange(size)
                slot += size + self._gap
        if not (shards := self._shards):
            return grid, None
        placed = Placed.read(lambda number: shards[number].table("mentions"), offsets, *segments.T)
        slots = (at + 1 + 2 * placed.segment for at in (placed.start, placed.end))
        return grid, Mentions.listed(placed.table, placed.row, *slots)
