"""Mixes the entries of `corpus.sources` by their weights."""

from collections.abc import Sequence

import numpy as np

from ...schemas.artifacts import Part
from ...schemas.errors import TextmillError
from ...schemas.settings import Mix
from .arrays import offsets_of
from .random import shuffled

PERIOD = 1 << 16  # rows after which the turns of the sources repeat


def scales_of(parts: Sequence[Part], counter: str, mix: Mix) -> dict[str, float]:
    """What each origin's text must count for, so that it has its share of an unchanged total."""
    sizes = _sizes(parts, counter, mix)
    whole = sum(sizes.values()) / (sum(mix.weights.values()) or 1)
    return {"": 1.0} | {name: whole * mix.weights[name] / size for name, size in sizes.items()}


def draw_rows(
    rows: np.ndarray, parts: Sequence[Part], counter: str, mix: Mix, seed: int
) -> np.ndarray:
    """Which item, numbered through all parts, stands at these rows of an endless stream.

    The origins take turns, evenly spread. Each goes through all its items before it repeats one.
    """
    counts = np.array([part.counters[counter] for part in parts])
    if not (sizes := _sizes(parts, counter, mix)):
        return shuffled(rows, counts.sum(), seed)
    weights = np.array([*mix.weights.values()])
    turns = np.maximum(1, np.rint(PERIOD * weights / weights.sum())).astype(np.int64)
    order = np.argsort(np.concatenate([(np.arange(n) + 0.5) / n for n in turns]), kind="stable")
    periods, places = np.divmod(rows, len(order))
    origins = np.searchsorted(np.cumsum(turns), order[places], "right")
    own_rows = periods * turns[origins] + order[places] - offsets_of(turns)[origins]
    items = np.empty(len(rows), np.int64)
    for number, (name, size) in enumerate(sizes.items()):
        own = shuffled(own_rows[origins == number], size, seed ^ number)
        before = offsets_of(counts * np.array([part.origin == name for part in parts]))
        homes = np.searchsorted(before, own, "right") - 1
        items[origins == number] = offsets_of(counts)[homes] + own - before[homes]
    return items


def _sizes(parts: Sequence[Part], counter: str, mix: Mix) -> dict[str, int]:
    sizes = {
        name: sum(p.counters[counter] for p in parts if p.origin == name) for name in mix.weights
    }
    if empty := [name for name, size in sizes.items() if not size]:
        raise TextmillError(
            f"{empty[0]} is to have a share of training, but none of its text is left for that. "
            "Take it out of corpus.sources."
        )
    return sizes
