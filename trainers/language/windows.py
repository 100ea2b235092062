"""Texts of any length as batches that a network can read, with each token a target once."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ...transforms.text.kernels.arrays import offsets_of, spread_ranges
from ..neural.batches import Batch, Layout, Mentions, Targets
from .model import Text

BATCH_TOKENS = 1 << 14


class _Window(NamedTuple):
    text: int
    start: int
    first: int  # of its targets
    stop: int


def windows(
    texts: Sequence[Text], start_token: int, reach: int, overlap: int
) -> Iterator[tuple[Batch, np.ndarray]]:
    """With each batch, the places of its targets among the tokens of all the texts."""
    before, cut = offsets_of(np.array([len(text.ids) for text in texts])), []
    for number, (ids, _) in enumerate(texts):
        cut.append(_Window(number, 0, 0, min(reach, len(ids))))
        for first in range(reach, len(ids), reach - overlap):
            cut.append(
                _Window(number, first - overlap, first, min(first + reach - overlap, len(ids)))
            )
    cut.sort(key=lambda window: window.stop - window.start)
    while cut:
        length = cut[-1].stop - cut[-1].start
        some = [cut.pop() for _ in range(min(len(cut), max(1, BATCH_TOKENS // length)))]
        grid = np.full((len(some), length + 1), start_token)
        wanted = np.zeros((len(some), length), np.bool_)
        for row, (number, start, first, stop) in enumerate(some):
            grid[row, (start == 0) : stop - start + 1] = texts[number].ids[max(0, start - 1) : stop]
            wanted[row, first - start : stop - start] = True
        layout = Layout.full(grid[:, :-1])._replace(mentions=_mentions(texts, some))
        numbers, _, firsts, stops = np.array(some).T
        places = spread_ranges(before[numbers] + firsts, before[numbers] + stops)[1]
        yield Batch(layout, Targets.of(grid[:, 1:], wanted)), places


def _mentions(texts: Sequence[Text], some: list[_Window]) -> Mentions | None:
    """Those that lie whole in a window, and wholly before its targets or among them."""
    found = []
    for row, (number, start, first, stop) in enumerate(some):
        if (own := texts[number].mentions) is None:
            return None
        is_whole = (own.start >= start) & (own.end <= stop)
        own = own.where(is_whole & ((own.start >= first) | (own.end <= first)))
        found.append(
            own._replace(row=own.row * 0 + row, start=own.start - start, end=own.end - start)
        )
    return Mentions.joined(found)
