"""A language model's loss in bits per byte, which does not depend on the tokenizer."""

import math
from pathlib import Path

from ..language.model import TextScore
from ..loading import load
from .score import MIN_WORDS, GateScore, ScoringContext, first_texts, score_per_byte

CHARACTERS_PER_TOKEN = 4


def bits_per_byte(folder: Path, texts: list[str], _: ScoringContext) -> GateScore | None:
    model = load(folder)
    texts = first_texts(texts, CHARACTERS_PER_TOKEN * model.scored_tokens)
    total = TextScore.total(model.score(texts))
    if total.tokens < MIN_WORDS:
        return None
    uniform_nats = total.tokens * math.log(len(model.tokens))
    return score_per_byte(total.loss, uniform_nats, total.unknown, total.bytes)
