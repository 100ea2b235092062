"""Text with blanks in it, and a search for what fills them."""

import math
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...schemas.errors import TextmillError
from ..language.beam_search import beam_search

MAX_BLANK_TOKENS = 16
MIN_BEAMS = 8
_BLANK = re.compile(r"\[MASK(?:\*(\d{1,9}))?\]")

Filling = tuple[list[int], float]  # tokens, and their probability


class Cloze(NamedTuple):
    """A passage with some of its words taken out."""

    pieces: list[str]  # the text around the words
    words: list[str]  # each with any space before it


class ClozeLoss(NamedTuple):
    nats: float  # summed over the tokens of the masked words
    uniform_nats: float  # the same loss under a uniform distribution
    unknown: int  # how many of those tokens are the unknown token


def find_blanks(text: str) -> tuple[list[str], list[int | None]]:
    """Returns the text around the blanks, and each blank's length in tokens if it states one."""
    parts = _BLANK.split(text)
    pieces = parts[::2]
    sizes = [int(size) if size else None for size in parts[1::2]]
    if not sizes:
        raise TextmillError("Put [MASK] in the text where the blank is, or [MASK*3] for 3 tokens.")
    if any(size is not None and not 1 <= size <= MAX_BLANK_TOKENS for size in sizes):
        raise TextmillError(f"A blank has from 1 to {MAX_BLANK_TOKENS} tokens.")
    # The space before a blank belongs to the token that fills it.
    return [*(piece.rstrip() for piece in pieces[:-1]), pieces[-1]], sizes


def search_fillings(
    next_chances: Callable[[list[list[int]]], Tensor],
    size: int | None,
    count: int,
    barred: Tensor,
    ends: Sequence[int] = (),
) -> list[Filling]:
    """Finds the likeliest fillings that have `size` tokens, or else stop at any of the `ends`.

    `next_chances` gives the next token's probabilities after each prefix, as [prefix, vocabulary].
    `barred` flags the tokens that no filling may have.
    """
    end = len(barred)  # one more column stands for all of the `ends` together

    def extend(_: np.ndarray, prefixes: np.ndarray) -> np.ndarray:
        length = prefixes.shape[1]
        # The floor keeps a probability that has underflowed above those of the barred tokens.
        probabilities = next_chances(prefixes.tolist()).double().clamp(min=1e-300)
        log_probs = torch.full((len(prefixes), end + 1), -math.inf, dtype=torch.float64)
        if length < (size or MAX_BLANK_TOKENS):
            log_probs[:, :end] = probabilities.log().masked_fill(barred, -math.inf)
        if length and not size:
            log_probs[:, end] = probabilities[:, ends].sum(dim=1).log()
        return log_probs.numpy()

    hypotheses = beam_search(
        extend,
        end=end,
        width=min(max(count, MIN_BEAMS), int((~barred).sum())),
        count=count,
        max_length=size or MAX_BLANK_TOKENS + 1,
        keep_every_ending=True,
    )
    return [(tokens, math.exp(log_prob)) for tokens, log_prob in hypotheses]
