"""What the gate's metrics take beside the examples, and what they return."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ...schemas.config.settings import Words
from ...schemas.workspace.artifacts import Part

# Fewer words or tokens than this cannot tell a good version from a ruined one.
MIN_WORDS = 100
# A model that predicts only "unknown" must still say which word it is: one of a million.
# Otherwise the smaller vocabulary would always win.
UNKNOWN_NATS = math.log(1e6)


class ScoringContext(NamedTuple):
    words: Words
    published: Path  # the folder of the version that would be replaced
    entities: Part | None  # today's knowledge base


class GateScore(NamedTuple):
    loss: float
    chance: float = math.inf  # a loss of this much or more could be had by guessing
    unknown: float = 0.0  # the part of the loss that is charged for unknown words
    noise: float = 0.0  # a standard error, for the metrics whose examples may be very few


def score_per_byte(
    nats: float, uniform_nats: float, unknown_tokens: int, byte_count: int
) -> GateScore:
    """Converts summed losses to bits per byte, with a charge for each unknown token."""
    scale = 1 / math.log(2) / byte_count
    unknown_nats = unknown_tokens * UNKNOWN_NATS
    return GateScore(
        loss=scale * (nats + unknown_nats),
        chance=scale * (uniform_nats + unknown_nats),
        unknown=scale * unknown_nats,
    )


def first_texts(texts: Sequence[str], characters: int) -> list[str]:
    """The texts up to and including the one that brings the total to this many characters."""
    taken = []
    total = 0
    for text in texts:
        taken.append(text)
        total += len(text)
        if total >= characters:
            break
    return taken
