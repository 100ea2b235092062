"""A language model's loss in bits per byte, which does not depend on the tokenizer."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ...schemas.workspace.artifacts import Manifest, Part
from ...transforms.text.tokenizers.shards import token_frequencies
from ..language.model import LanguageModel, TextScore
from ..loading import load
from .gains import PairedLosses
from .score import MIN_WORDS, UNKNOWN_NATS, GateScore, ScoringContext, first_texts, score_per_byte

CHARACTERS_PER_TOKEN = 4
# A comparison runs on the CPU, so a larger model reads less: the characters that it is given,
# times the bytes of its weights, stay below this. That is 2,000 characters for GPT-2.
COMPARISON_BUDGET = 10**12
MIN_CHARACTERS = 1_000
MAX_CHARACTERS = 1 << 15
PASSAGES = 32  # The characters are spread over this many, if there are as many.


def bits_per_byte(folder: Path, texts: list[str], _: ScoringContext) -> GateScore | None:
    model = load(folder)
    texts = first_texts(texts, CHARACTERS_PER_TOKEN * model.scored_tokens)
    total = TextScore.total(model.score(texts))
    if total.tokens < MIN_WORDS:
        return None
    uniform_nats = total.tokens * math.log(len(model.tokens))
    return score_per_byte(total.loss, uniform_nats, total.unknown, total.bytes)


def paired_bits(
    folder: Path, start: Manifest | None, texts: list[str], shards: Sequence[Part]
) -> PairedLosses | None:
    """The bits for the openings of the first texts, beside `start`'s or a unigram model's."""
    if not texts:
        return None
    weight_bytes = sum(path.stat().st_size for path in folder.glob("*.safetensors"))
    characters = np.clip(COMPARISON_BUDGET // max(1, weight_bytes), MIN_CHARACTERS, MAX_CHARACTERS)
    length = int(characters) // min(PASSAGES, len(texts))
    openings = first_texts([_opening(text, length) for text in texts], int(characters))
    model = load(folder)
    ids = [text.ids[:-1] for text in model.tokenize(openings)]
    if sum(map(len, ids)) < MIN_WORDS:
        return None
    if start:
        from ..language.neural import NeuralModel

        reference = _bits(NeuralModel.from_files(start.local_files()), openings)
    else:
        counts = token_frequencies(shards)
        counts = np.pad(counts, (0, max(0, len(model.tokens) - len(counts)))) + 1
        log_probs = np.log(counts / counts.sum())
        reference = np.array([_text_bits(model, each, log_probs[each]) for each in ids])
    sizes = np.array([len(text.encode()) for text in openings])
    return PairedLosses(_bits(model, openings), reference, sizes, unit="passages")


def _opening(text: str, length: int) -> str:
    """Ends at a space, where there is one."""
    if len(text) <= length:
        return text
    return text[:length].rpartition(" ")[0] or text[:length]


def _bits(model: LanguageModel, texts: list[str]) -> np.ndarray:
    """The end token is left out, since a passage may stop anywhere."""
    tokenized = model.tokenize(texts)
    scored = zip(tokenized, model.token_log_probs(tokenized), strict=True)
    return np.array([_text_bits(model, text.ids[:-1], logs[:-1]) for text, logs in scored])


def _text_bits(model: LanguageModel, ids: np.ndarray, log_probs: np.ndarray) -> float:
    unknown = np.count_nonzero(ids == model.tokens.id("unk"))
    return float(UNKNOWN_NATS * unknown - log_probs.sum(dtype=np.float64)) / math.log(2)
