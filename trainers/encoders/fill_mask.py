"""Text with blanks in it, and a search for what fills them."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ...schemas.errors import TextmillError

LONGEST_BLANK = 16  # tokens
_BLANK = re.compile(r"\[MASK(?:\*(\d{1,9}))?\]")

Filling = tuple[list[int], float]  # tokens, and their probability


class Cloze(NamedTuple):
    pieces: list[str]  # the text around the words
    words: list[str]  # each with any space before it


class ClozeLoss(NamedTuple):
    nats: float  # summed over the words' tokens
    uniform_nats: float  # the same, had every token been as likely
    unknown: int  # of those tokens


def find_blanks(text: str) -> tuple[list[str], list[int | None]]:
    """The pieces of text around the blanks, and each blank's tokens if it says how many."""
    parts = _BLANK.split(text)
    pieces, sizes = parts[::2], [int(size) if size else None for size in parts[1::2]]
    if not sizes:
        raise TextmillError("Put [MASK] in the text where the blank is, or [MASK*3] for 3 tokens.")
    if any(size is not None and not 1 <= size <= LONGEST_BLANK for size in sizes):
        raise TextmillError(f"A blank has from 1 to {LONGEST_BLANK} tokens.")
    # The space before a blank belongs to the token that fills it.
    return [*(piece.rstrip() for piece in pieces[:-1]), pieces[-1]], sizes


def search(
    next_chances: Callable[[list[list[int]]], Tensor],
    size: int | None,
    count: int,
    barred: Tensor,
    ends: Sequence[int] = (),
) -> list[Filling]:
    """A beam search from left to right, for `size` tokens or else up to one of the `ends`."""
    beams: list[Filling] = [([], 1.0)]
    finished: list[Filling] = []
    for step in range(size or LONGEST_BLANK + 1):
        chances = next_chances([tokens for tokens, _ in beams]).double()
        chances *= torch.tensor([chance for _, chance in beams])[:, None]
        if step and not size:
            ending = chances[:, ends].sum(dim=1).tolist()
            finished += zip((tokens for tokens, _ in beams), ending, strict=True)
            finished = sorted(finished, key=lambda filling: -filling[1])[:count]
        best = (
            chances.masked_fill(barred, 0).flatten().topk(min(max(count, 8), int((~barred).sum())))
        )
        places = (divmod(place, chances.shape[1]) for place in best.indices.tolist())
        longer = ([*beams[beam][0], token] for beam, token in places)
        beams = list(zip(longer, best.values.tolist(), strict=True))
        if len(finished) == count and finished[-1][1] >= beams[0][1]:
            break
    return beams[:count] if size else finished
