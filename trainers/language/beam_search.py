"""Beam search from left to right, for generating text and for filling blanks."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

# Takes the beam of the last call that each beam extends, as [beam], and the beams' tokens so far,
# as [beam, length]. Returns the next token's log probabilities, as [beam, vocabulary].
ExtendBeams = Callable[[np.ndarray, np.ndarray], np.ndarray]


class Hypothesis(NamedTuple):
    tokens: list[int]  # without the end token
    score: float  # the log probability, divided by length ** length_penalty


def beam_search(
    extend: ExtendBeams,
    *,
    end: int,
    width: int,
    count: int,
    max_length: int,
    length_penalty: float = 0.0,
    keep_every_ending: bool = False,
) -> list[Hypothesis]:
    """Returns up to `count` finished hypotheses, the best first.

    A hypothesis finishes with the `end` token or at `max_length`. As in transformers, it must then
    be among the step's `width` best candidates, unless `keep_every_ending` is set. The search
    stops once the best open beam, as it stands, would not be among the best finished ones.
    """
    parents = np.zeros(1, np.int64)
    beams = np.zeros((1, 0), np.int64)
    log_probs = np.zeros(1, np.float32)
    finished: list[Hypothesis] = []
    for length in range(1, max_length + 1):
        totals = log_probs[:, None] + extend(parents, beams)  # [beam, vocabulary]
        divisor = np.float64(length) ** length_penalty
        # At most `width` candidates end, so twice as many leave enough that go on.
        parents, tokens = _best_candidates(totals, 2 * width)

        is_last_step = length == max_length
        is_ending = (tokens == end) | is_last_step
        if keep_every_ending and not is_last_step:
            endings = [(beam, end) for beam in range(len(beams))]
        else:
            endings = [(parents[rank], tokens[rank]) for rank in np.flatnonzero(is_ending[:width])]
        for beam, token in endings:
            if totals[beam, token] != -np.inf:
                text = beams[beam] if token == end else np.append(beams[beam], token)
                finished.append(Hypothesis(text.tolist(), float(totals[beam, token] / divisor)))
        finished = sorted(finished, key=lambda hypothesis: -hypothesis.score)[:count]

        survivors = np.flatnonzero(~is_ending)[:width]
        if not len(survivors):
            break
        parents, tokens = parents[survivors], tokens[survivors]
        log_probs = totals[parents, tokens]
        beams = np.column_stack([beams[parents], tokens])
        if len(finished) == count and log_probs[0] / divisor <= finished[-1].score:
            break
    return finished


def _best_candidates(totals: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the beams and the tokens of the `count` highest totals, the best first."""
    best = np.argpartition(-totals, min(count, totals.size) - 1, axis=None)[:count]
    return np.divmod(best[np.argsort(-totals.flat[best])], totals.shape[1])
