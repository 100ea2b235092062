"""BERT's examples: a text A, and either what follows it or a text from another document."""

from collections.abc import Callable, Sequence

import numpy as np

from ....schemas.workspace.artifacts import Part
from ..kernels.jit import inlined, kernel
from ..kernels.random import uniform
from .passages import Passages, Segments, word_at

NEXT, RANDOM = 0, 1
SHORTENED = 0.1
TRIES = 10  # to find another document


def draw_pairs(
    shards: Sequence[Part],
    own: Segments,
    draw_others: Callable[[int], Segments],
    length: int,
    ends_sentence: np.ndarray,
    seeds: np.ndarray,
) -> tuple[Segments, np.ndarray]:
    """Two segments for each of one's `own`, of `length` tokens together at most, and the labels."""
    other = draw_others(0)
    for attempt in range(1, TRIES):
        if (same := (other.shard == own.shard) & (other.document_end == own.document_end)).any():
            for kept, new in zip(other[1:], draw_others(attempt)[1:], strict=True):
                kept[same] = new[same]
    # B starts anywhere in its passage, and reads on from there.
    other = other._replace(end=np.minimum(other.start + 2 * length, other.document_end))
    a, b = Passages.read(shards, own, length), Passages.read(shards, other, 2 * length)
    openings = [sentence_starts(passages, ends_sentence) for passages in (a, b)]
    cut, start, end, labels = _split(a, b, *openings, own.end == own.document_end, seeds)
    second = [np.where(labels == NEXT, *both) for both in zip(own[1:], other[1:], strict=True)]
    first = own.shard, own.start, own.start + cut, own.document_end
    second[1:3] = second[1] + start, second[1] + end
    fields = (np.stack(both, axis=1).ravel() for both in zip(first, second, strict=True))
    return Segments(2 * own.offsets, *fields), labels


def sentence_starts(passages: Passages, ends_sentence: np.ndarray) -> np.ndarray:
    ends = ends_sentence[passages.tokens]
    return passages.word_starts & np.roll(ends, 1, axis=1) & ~ends


@inlined
def _choose(flags: np.ndarray, row: int, end: int, seeds: np.ndarray) -> int:
    """One of the flagged places from 1 up to `end`, or 0 if there is none."""
    chosen = seen = 0
    for at in range(1, end):
        if flags[row, at]:
            seen += 1
            chosen = at if uniform(seeds, row) * seen < 1 else chosen
    return chosen


@inlined
def _stop(passages: Passages, row: int, start: int, most: int) -> int:
    """The end of at most so many tokens, at a word's end if there is one."""
    end, length = start + most, passages.lengths[row]
    if end >= length:
        return length
    edge = word_at(passages.word_starts, row, length, end)[0]
    return edge if edge > start else end


@kernel
def _split(
    a: Passages,
    b: Passages,
    a_sentences: np.ndarray,
    b_sentences: np.ndarray,
    ends_document: np.ndarray,
    seeds: np.ndarray,
) -> np.ndarray:
    """Where A ends, where B starts and ends, and the label.

    A random B starts and ends as the true one would, so that only its meaning gives it away.
    """
    out, room = np.empty((4, len(seeds)), np.int64), a.tokens.shape[1]
    for row in range(len(seeds)):
        most = (
            2 + int(uniform(seeds, row) * (room - 1)) if uniform(seeds, row) < SHORTENED else room
        )
        end = _stop(a, row, 0, most)
        is_last = ends_document[row] and end == a.lengths[row]
        cut, start = _choose(a_sentences, row, end, seeds), 0
        if cut:
            start = _choose(b_sentences, row, min(room, b.lengths[row]), seeds)
            most = end if is_last else most
        elif is_last and end < most:  # a single sentence, which nothing follows
            cut = end
        else:
            cut = _choose(a.word_starts, row, end, seeds) or max(1, end // 2)
        if cut < end and uniform(seeds, row) < 0.5:
            out[0, row], out[1, row], out[2, row], out[3, row] = cut, cut, end, NEXT
        else:
            end = _stop(b, row, start, most - cut)
            out[0, row], out[1, row], out[2, row], out[3, row] = cut, start, end, RANDOM
    return out
