"""A language model's loss in bits per byte, which does not depend on how text is cut to tokens."""

import math
from pathlib import Path

from ..language.model import TextScore
from ..loading import load
from .score import MIN_WORDS, UNKNOWN_NATS, GateScore, ScoringContext, first_texts

CHARACTERS_PER_TOKEN = 4


def bits_per_byte(folder: Path, texts: list[str], _: ScoringContext) -> GateScore | None:
    model = load(folder)
    total = TextScore.total(
        model.score(first_texts(texts, CHARACTERS_PER_TOKEN * model.scored_tokens))
    )
    if total.tokens < MIN_WORDS:
        return None
    scale = 1 / math.log(2) / total.bytes
    unknown = total.unknown * UNKNOWN_NATS
    uniform = total.tokens * math.log(len(model.tokens))
    return GateScore(
        loss=scale * (total.loss + unknown),
        chance=scale * (uniform + unknown),
        unknown=scale * unknown,
    )
