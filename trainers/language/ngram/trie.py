"""`ngrams.safetensors`: a tree of histories, each with the tokens that were seen after it."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ....transforms.text.kernels.jit import kernel
from ...tensors import Outline, map_tensors, write_header
from .smoothing import Smoothed

FILE = "ngrams.safetensors"
TOGETHER = 256  # searches


class Tier(NamedTuple):
    """The histories of one length, and their n-grams. Logarithms are to the base 10."""

    children: np.ndarray  # where the histories start that extend each of the tier before
    oldest: np.ndarray  # the token by which they do
    backoffs: np.ndarray
    starts: np.ndarray  # of each history's n-grams
    tokens: np.ndarray
    chances: np.ndarray

    def extend(self, histories: np.ndarray, tokens: np.ndarray) -> np.ndarray:
        """From histories of the tier before to those with an older token too. -1 is none."""
        return _find(self.children, self.oldest, histories, tokens.astype(np.uint32, copy=False))

    def follow(self, histories: np.ndarray, tokens: np.ndarray) -> np.ndarray:
        return _find(self.starts, self.tokens, histories, tokens.astype(np.uint32, copy=False))


def read_tiers(path: Path) -> list[Tier]:
    arrays = map_tensors(path)
    orders = range(1, 1 + len(arrays) // len(Tier._fields))
    return [Tier(*(arrays[f"{name}-{order}"] for name in Tier._fields)) for order in orders]


def tier_of(found: Smoothed, parents: np.ndarray) -> Tier:
    """A range's share of a tier, with sizes in place of starts. `parents` says which stay."""
    level, stays = found.level, found.sizes > 0
    return Tier(
        np.bincount(level.parent[stays], minlength=len(parents))[parents],
        level.oldest[stays],
        np.log10(found.backoffs[stays].astype(np.float32)),
        found.sizes[stays],
        level.token[found.kept],
        np.log10(found.chances[found.kept].astype(np.float32)),
    )


def write_tiers(path: Path, sizes: np.ndarray, shares: Iterable[Mapping[int, Tier]]) -> None:
    """`sizes` has each order's histories and n-grams. The shares come in turn, by their order."""
    place, outlines = np.dtype(np.uint32 if sizes.max() < 2**32 else np.int64), {}
    kinds = (place, np.dtype(np.uint32), np.dtype(np.float32)) * 2
    for order, (histories, ngrams) in enumerate(sizes.tolist(), 1):
        parents = int(sizes[order - 2, 0]) if order > 1 else 0
        lengths = parents + 1, histories, histories, histories + 1, ngrams, ngrams
        for name, length, kind in zip(Tier._fields, lengths, kinds, strict=True):
            outlines[f"{name}-{order}"] = Outline((length,), kind)
    sums = {name: 0 for name in outlines if name.startswith(("children", "starts"))}
    with path.open("wb") as file:
        places = write_header(file, outlines, {})

        def append(name: str, values: np.ndarray) -> None:
            file.seek(places[name])
            places[name] += file.write(values.astype(outlines[name].dtype, copy=False).data)

        for name in sums:
            append(name, np.zeros(1))
        if len(sizes) > 1:  # all extend the empty history, which is in no range
            append("children-2", sizes[1, :1])
        for order, tier in (each for share in shares for each in share.items()):
            for field, values in tier._asdict().items():
                if (name := f"{field}-{order}") in sums and len(values):
                    sums[name] = (values := sums[name] + values.cumsum())[-1]
                append(name, values)


@kernel
def _find(
    starts: np.ndarray, values: np.ndarray, owners: np.ndarray, wanted: np.ndarray
) -> np.ndarray:
    """Many binary searches go in step, so that they wait for memory together."""
    found = np.full(len(owners), -1, np.int64)
    lows, sizes = np.zeros(TOGETHER, np.int64), np.zeros(TOGETHER, np.int64)
    for first in range(0, len(owners), TOGETHER):
        count = min(TOGETHER, len(owners) - first)
        for n in range(count):
            owner = owners[first + n]
            lows[n] = starts[max(owner, 0)]
            sizes[n] = (np.int64(starts[owner + 1]) - lows[n]) * (owner >= 0)
        going = np.flatnonzero(sizes[:count] > 1)
        left = len(going)
        while left:
            kept = 0
            for turn in range(left):
                own = going[turn]
                half = sizes[own] >> 1
                lows[own] += half * (values[lows[own] + half] <= wanted[first + own])
                sizes[own] -= half
                going[kept] = own
                kept += sizes[own] > 1
            left = kept
        for n in range(count):
            if sizes[n] and values[lows[n]] == wanted[first + n]:
                found[first + n] = lows[n]
    return found
