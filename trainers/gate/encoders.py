"""An encoder's loss on whole words that are masked, in bits per byte of those words."""

from collections.abc import Iterator
from pathlib import Path

import regex

from ..encoders.fill_mask import Cloze
from ..loading import load
from .score import MIN_WORDS, GateScore, ScoringContext, score_per_byte

PASSAGE_WORDS = 42
MASK_EVERY = 7  # Masking every seventh word comes to BERT's 15%.
MAX_MASKED_WORDS = 4_000
_WORD = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}]{1,2}|\w{1,24}")


def bits_per_masked_byte(folder: Path, texts: list[str], _: ScoringContext) -> GateScore | None:
    passages = []
    masked_words = 0
    for passage in _passages(texts):
        passages.append(passage)
        masked_words += len(passage.words)
        if masked_words >= MAX_MASKED_WORDS:
            break
    if masked_words < MIN_WORDS:
        return None
    loss = load(folder).cloze_loss(passages)
    byte_count = sum(len(word.encode()) for passage in passages for word in passage.words)
    return score_per_byte(loss.nats, loss.uniform_nats, loss.unknown, byte_count)


def _passages(texts: list[str]) -> Iterator[Cloze]:
    """Once all texts have been used, they come again with the next word masked."""
    for offset in range(MASK_EVERY):
        for text in texts:
            spans = [match.span() for match in _WORD.finditer(text)]
            for first in range(0, len(spans), PASSAGE_WORDS):
                words = spans[first : first + PASSAGE_WORDS]
                if masked := words[offset::MASK_EVERY]:
                    yield _cloze(text, words[0][0], words[-1][1], masked)


def _cloze(text: str, start: int, end: int, masked: list[tuple[int, int]]) -> Cloze:
    """Makes blanks of these spans of `text[start:end]`, each with any space before it."""
    pieces = []
    words = []
    for word_start, word_end in masked:
        if word_start > start and text[word_start - 1] == " ":
            word_start -= 1
        pieces.append(text[start:word_start])
        words.append(text[word_start:word_end])
        start = word_end
    return Cloze([*pieces, text[start:end]], words)
