"""BERT's examples: a text A, and a text B that either follows it or is from another document."""

from collections.abc import Callable, Sequence

import numpy as np

from ....schemas.workspace.artifacts import Part
from ..kernels.jit import bare_kernel, helper
from ..kernels.random import uniform
from .passages import Passages, Segments, word_at

NEXT = 0
RANDOM = 1
SHORT_PAIR_PROBABILITY = 0.1
MAX_PAIR_DRAWS = 10  # attempts to draw a passage from another document


def draw_pairs(
    shards: Sequence[Part],
    anchors: Segments,
    draw_others: Callable[[int], Segments],
    length: int,
    ends_sentence: np.ndarray,
    seeds: np.ndarray,
) -> tuple[Segments, np.ndarray]:
    """Returns two segments for each anchor, of at most `length` tokens together, and the labels.

    `draw_others` takes the number of an attempt, and gives a random segment for each anchor.
    """
    others = _draw_from_other_documents(anchors, draw_others)
    # A random B starts anywhere in its passage, and reads on from there.
    others = others._replace(end=np.minimum(others.start + 2 * length, others.document_end))
    a = Passages.read(shards, anchors, length)
    b = Passages.read(shards, others, 2 * length)

    a_ends, b_starts, b_ends, labels = splits = np.empty((4, len(seeds)), np.int64)
    _split_pairs(
        a.lengths,
        a.word_starts,
        sentence_starts(a, ends_sentence),
        b.lengths,
        b.word_starts,
        sentence_starts(b, ends_sentence),
        anchors.end == anchors.document_end,
        seeds,
        splits,
    )

    is_next = labels == NEXT
    b_base = np.where(is_next, anchors.start, others.start)
    b_document_ends = np.where(is_next, anchors.document_end, others.document_end)
    pairs = Segments(
        offsets=2 * anchors.offsets,
        shard=_interleave(anchors.shard, np.where(is_next, anchors.shard, others.shard)),
        start=_interleave(anchors.start, b_base + b_starts),
        end=_interleave(anchors.start + a_ends, b_base + b_ends),
        document_end=_interleave(anchors.document_end, b_document_ends),
    )
    return pairs, labels


def sentence_starts(passages: Passages, ends_sentence: np.ndarray) -> np.ndarray:
    is_end = ends_sentence[passages.tokens]
    follows_end = np.roll(is_end, 1, axis=1)
    return passages.word_starts & follows_end & ~is_end


def _draw_from_other_documents(anchors: Segments, draw: Callable[[int], Segments]) -> Segments:
    others = draw(0)
    for attempt in range(1, MAX_PAIR_DRAWS):
        is_same = (others.shard == anchors.shard) & (others.document_end == anchors.document_end)
        if not is_same.any():
            break
        redrawn = draw(attempt)
        for field in ("shard", "start", "end", "document_end"):
            getattr(others, field)[is_same] = getattr(redrawn, field)[is_same]
    return others


def _interleave(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.stack([first, second], axis=1).ravel()


@helper
def _choose_position(flags: np.ndarray, row: int, end: int, seeds: np.ndarray) -> int:
    """Draws one of the flagged positions from 1 up to `end`, or gives 0 if there is none."""
    chosen = seen = 0
    for at in range(1, end):
        if flags[row, at]:
            seen += 1
            if uniform(seeds, row) * seen < 1:
                chosen = at
    return chosen


@helper
def _end_within(word_starts: np.ndarray, row: int, length: int, start: int, max_tokens: int) -> int:
    """The end of at most `max_tokens` from `start`, between two words if that is possible."""
    end = start + max_tokens
    if end >= length:
        return length
    word_start, _ = word_at(word_starts, row, length, end)
    return word_start if word_start > start else end


@bare_kernel
def _split_pairs(
    a_lengths: np.ndarray,
    a_words: np.ndarray,
    a_sentences: np.ndarray,
    b_lengths: np.ndarray,
    b_words: np.ndarray,
    b_sentences: np.ndarray,
    ends_document: np.ndarray,
    seeds: np.ndarray,
    splits: np.ndarray,
) -> None:
    """Fills `splits`, as [4, example], with the end of A, the start and end of B, and the label.

    A random B starts and ends as the true one would, so that only its meaning gives it away.
    """
    max_length = a_words.shape[1]
    for row in range(len(seeds)):
        target_length = max_length
        if uniform(seeds, row) < SHORT_PAIR_PROBABILITY:
            target_length = 2 + int(uniform(seeds, row) * (max_length - 1))
        end = _end_within(a_words, row, a_lengths[row], 0, target_length)
        reaches_document_end = ends_document[row] and end == a_lengths[row]

        a_end = _choose_position(a_sentences, row, end, seeds)
        random_start = 0
        if a_end:
            latest_start = min(max_length, b_lengths[row])
            random_start = _choose_position(b_sentences, row, latest_start, seeds)
            if reaches_document_end:
                target_length = end
        elif reaches_document_end and end < target_length:
            a_end = end  # This is a single sentence, which nothing follows.
        else:
            a_end = _choose_position(a_words, row, end, seeds) or max(1, end // 2)

        splits[0, row] = a_end
        if a_end < end and uniform(seeds, row) < 0.5:
            splits[1, row] = a_end
            splits[2, row] = end
            splits[3, row] = NEXT
        else:
            b_length = target_length - a_end
            splits[1, row] = random_start
            splits[2, row] = _end_within(b_words, row, b_lengths[row], random_start, b_length)
            splits[3, row] = RANDOM
