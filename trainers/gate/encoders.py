"""An encoder's loss on whole words that are masked, in bits per byte of those words."""

import math
from collections.abc import Iterator
from pathlib import Path

import regex

from ..encoders.fill_mask import Cloze
from ..loading import load
from .score import MIN_WORDS, UNKNOWN_NATS, GateScore, ScoringContext

PASSAGE_WORDS, STRIDE = 42, 7  # every seventh word is masked, which is BERT's 15%
MOST_MASKED = 4_000
_WORD = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}]{1,2}|\w{1,24}")


def bits_per_masked_byte(folder: Path, texts: list[str], _: ScoringContext) -> GateScore | None:
    passages, masked = [], 0
    for passage in _passages(texts):
        passages.append(passage)
        if (masked := masked + len(passage.words)) >= MOST_MASKED:
            break
    if masked < MIN_WORDS:
        return None
    found = load(folder).cloze_loss(passages)
    size = sum(len(word.encode()) for passage in passages for word in passage.words)
    scale, unknown = 1 / math.log(2) / size, found.unknown * UNKNOWN_NATS
    return GateScore(
        loss=scale * (found.nats + unknown),
        chance=scale * (found.uniform_nats + unknown),
        unknown=scale * unknown,
    )


def _passages(texts: list[str]) -> Iterator[Cloze]:
    """Once all texts have been used, they come again with the next word masked."""
    for offset in range(STRIDE):
        for text in texts:
            spans = [match.span() for match in _WORD.finditer(text)]
            for first in range(0, len(spans), PASSAGE_WORDS):
                words = spans[first : first + PASSAGE_WORDS]
                if masked := words[offset::STRIDE]:
                    yield _cloze(text, words[0][0], words[-1][1], masked)


def _cloze(text: str, start: int, end: int, masked: list[tuple[int, int]]) -> Cloze:
    """The space before a word is masked with it."""
    pieces, words = [], []
    for word_start, word_end in masked:
        if word_start > start and text[word_start - 1] == " ":
            word_start -= 1
        pieces.append(text[start:word_start])
        words.append(text[word_start:word_end])
        start = word_end
    return Cloze([*pieces, text[start:end]], words)
