"""What a measure is given beside the examples, and what it gives back."""

import math
from collections.abc import Sequence
from itertools import accumulate, takewhile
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
    unknown: float = 0.0  # the share of the loss that is charged for unknown words
    noise: float = 0.0  # a standard error, for the measures whose examples may be very few


def first_texts(texts: Sequence[str], characters: int) -> list[str]:
    """As many as start within so many characters."""
    ends = accumulate(map(len, texts))
    return list(texts[: 1 + len(list(takewhile(lambda end: end < characters, ends)))])
