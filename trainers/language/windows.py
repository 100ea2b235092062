"""Cuts texts of any length into overlapping windows, in which each token is a target once."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ...transforms.text.kernels.arrays import offsets_of, spread_ranges
from ..neural.batches import Batch, Layout, Mentions, Targets
from .model import TokenizedText

BATCH_TOKENS = 1 << 14


class _Window(NamedTuple):
    """The tokens from `start` to `first_target` are only context."""

    text: int
    start: int
    first_target: int
    stop: int

    @property
    def length(self) -> int:
        return self.stop - self.start


def sliding_windows(
    texts: Sequence[TokenizedText], start_token: int, size: int, overlap: int
) -> Iterator[tuple[Batch, np.ndarray]]:
    """Yields batches, each with the indices of its targets among the tokens of all the texts."""
    offsets = offsets_of(np.array([len(text.ids) for text in texts]))
    pending = sorted(_cut(texts, size, overlap), key=lambda window: window.length)
    while pending:
        rows = min(len(pending), max(1, BATCH_TOKENS // pending[-1].length))
        windows = [pending.pop() for _ in range(rows)]
        text_numbers, _, first_targets, stops = np.array(windows).T
        before = offsets[text_numbers]
        _, indices = spread_ranges(before + first_targets, before + stops)
        yield _batch_of(texts, windows, start_token), indices


def _cut(texts: Sequence[TokenizedText], size: int, overlap: int) -> Iterator[_Window]:
    stride = size - overlap
    for number, (ids, _) in enumerate(texts):
        yield _Window(number, start=0, first_target=0, stop=min(size, len(ids)))
        for first_target in range(size, len(ids), stride):
            stop = min(first_target + stride, len(ids))
            yield _Window(number, first_target - overlap, first_target, stop)


def _batch_of(texts: Sequence[TokenizedText], windows: list[_Window], start_token: int) -> Batch:
    """The first window is the longest."""
    length = windows[0].length
    tokens = np.full((len(windows), length + 1), start_token)  # with the token before a window
    is_target = np.zeros((len(windows), length), np.bool_)
    for row, (number, start, first_target, stop) in enumerate(windows):
        ids = texts[number].ids
        if start:
            tokens[row, 0] = ids[start - 1]
        tokens[row, 1 : stop - start + 1] = ids[start:stop]
        is_target[row, first_target - start : stop - start] = True
    layout = Layout.full(tokens[:, :-1])._replace(mentions=_mentions_in(texts, windows))
    return Batch(layout, Targets.of(tokens[:, 1:], is_target))


def _mentions_in(texts: Sequence[TokenizedText], windows: list[_Window]) -> Mentions | None:
    """Keeps the mentions that lie wholly in a window's context, or wholly among its targets."""
    by_row = []
    for row, (number, start, first_target, stop) in enumerate(windows):
        mentions = texts[number].mentions
        if mentions is None:
            return None
        in_window = (mentions.start >= start) & (mentions.end <= stop)
        on_one_side = (mentions.start >= first_target) | (mentions.end <= first_target)
        kept = mentions.where(in_window & on_one_side)
        rows = np.full_like(kept.row, row)
        by_row.append(kept._replace(row=rows, start=kept.start - start, end=kept.end - start))
    return Mentions.joined(by_row)
