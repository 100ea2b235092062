"""What every published language model offers. It takes raw text."""

import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from ...schemas.methods.language import DecodingSettings
from ...transforms.text.tokenizers.tokenizer import TextTokenizer
from ..neural.batches import Mentions
from .decoding import Reader, repeats, spelled, write, write_greedily

PROMPT_TOKENS, WRITTEN_TOKENS, PROMPTS = 50, 100, 64  # of the test for repetition


class Text(NamedTuple):
    """The tokens that are to be predicted. A whole text's last is the end token."""

    ids: np.ndarray
    mentions: Mentions | None = None  # their slots count the ids


class TextScore(NamedTuple):
    """Of one text, or of several added up."""

    loss: float = 0.0  # in nats, over all tokens
    tokens: int = 0  # with the end
    unknown: int = 0
    bytes: int = 0

    @classmethod
    def total(cls, scores: Sequence["TextScore"]) -> "TextScore":
        return cls(*map(sum, zip(*scores, strict=True)))

    @property
    def perplexity(self) -> float:
        return math.exp(min(700, self.loss / max(1, self.tokens)))

    @property
    def bits_per_byte(self) -> float:
        return self.loss / math.log(2) / max(1, self.bytes)


class TextGenerator:
    """A model that goes on with a text, or answers it."""

    def generate(self, prompt: str = "", **how: Any) -> str:
        """What it writes. The keys are max_tokens, beams, length_penalty, temperature, top_k,
        top_p and seed.
        """
        return "".join(self.stream(prompt, **how))

    def stream(self, prompt: str = "", **how: Any) -> Iterator[str]:
        """The same, in pieces as they are written."""
        return self._write(prompt, DecodingSettings.checked(how))

    def _write(self, prompt: str, how: DecodingSettings) -> Iterator[str]:
        raise NotImplementedError


class LanguageModel(TextGenerator):
    scored_tokens = 1 << 16  # of the validation text, when it is published

    def __init__(self, tokens: TextTokenizer):
        self.tokens, self.end = tokens, tokens.id("sep")

    @classmethod
    def open(cls, folder: Path, about: dict[str, Any]) -> Self:
        return cls.of({path.name: path for path in folder.iterdir()})

    @classmethod
    def of(cls, files: Mapping[str, Path]) -> Self:
        raise NotImplementedError

    def log_chances(self, texts: Sequence[Text]) -> list[np.ndarray]:
        """Of each token, after the start token and those before it."""
        raise NotImplementedError

    def reader(self, prompt: str = "") -> Reader:
        """A new one. It is still to be given the prompt's ids."""
        raise NotImplementedError

    def read(self, texts: Sequence[str]) -> list[Text]:
        return [Text(np.array([*self.tokens.ids(text), self.end])) for text in texts]

    def score(self, texts: str | Sequence[str]) -> list[TextScore]:
        """One for each text. A score has a `perplexity` and `bits_per_byte`."""
        texts = [texts] if isinstance(texts, str) else texts
        read, unknown = self.read(texts), self.tokens.id("unk")
        sizes = (len(text.encode()) for text in texts)
        return [
            TextScore(
                -float(logs.sum(dtype=np.float64)), len(ids), int((ids == unknown).sum()), size
            )
            for (ids, _), logs, size in zip(read, self.log_chances(read), sizes, strict=True)
        ]

    def perplexity(self, texts: str | Sequence[str]) -> float:
        return TextScore.total(self.score(texts)).perplexity

    def repetition(self, texts: Sequence[str]) -> dict[str, float]:
        """The share of 4-grams that repeat an earlier one, in what it writes greedily after
        stretches of these texts, and in what truly follows them. Nothing if they are too short.
        """
        start = self.tokens.start
        ids = np.concatenate([[self.end], *(text.ids for text in self.read(texts))])
        if start != self.end:
            ids = np.insert(ids, np.flatnonzero(ids == self.end) + 1, start)[1:-1]
        size = PROMPT_TOKENS + WRITTEN_TOKENS
        if not len(rows := ids[: len(ids) // size * size].reshape(-1, size)):
            return {}
        rows = rows[np.linspace(0, len(rows) - 1, min(len(rows), PROMPTS)).astype(int)]
        written = write_greedily(self.reader(), rows[:, :PROMPT_TOKENS], WRITTEN_TOKENS)
        both = {"greedy": written, "text": rows[:, PROMPT_TOKENS:]}
        return {name: float(repeats(own).mean()) for name, own in both.items()}

    def _write(self, prompt: str, how: DecodingSettings) -> Iterator[str]:
        ids = write(self.reader(prompt), self.tokens.prompt(prompt), how, self.end)
        return spelled(self.tokens, ids, opens=not prompt[-1:].strip())
