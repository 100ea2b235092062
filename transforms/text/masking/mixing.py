"""Mixes the entries of `corpus.sources` by their weights, and new text with old."""

from collections.abc import Sequence

import numpy as np

from ....schemas.config.refresh import Replay
from ....schemas.config.settings import Mix
from ....schemas.errors import TextmillError
from ....schemas.workspace.artifacts import Part
from ..kernels.arrays import offsets_of
from ..kernels.random import shuffled

PERIOD = 1 << 16  # rows after which the turns of the sources repeat
MOST_PASSES = 4  # over the old text or the new, unless their shares are given


def scales_of(parts: Sequence[Part], counter: str, mix: Mix) -> dict[str, float]:
    """What each origin's text must count for, so that it has its share of an unchanged total."""
    sizes = _sizes(parts, counter, mix)
    whole = sum(sizes.values()) / (sum(mix.weights.values()) or 1)
    return {"": 1.0} | {name: whole * mix.weights[name] / size for name, size in sizes.items()}


def strata_of(
    parts: Sequence[Part], counter: str, mix: Mix, replay: Replay | None = None
) -> list[tuple[np.ndarray, float]]:
    """Sets of parts, each with its share of training: by age, and within that by origin."""
    _sizes(parts, counter, mix)
    has_text = np.array([part.counters[counter] > 0 for part in parts])
    is_new = np.array([bool(replay) and part.batch > replay.since for part in parts])
    ages = [(has_text, 1.0)]
    if replay and (has_text & is_new).any() and (has_text & ~is_new).any():
        ages = [(has_text & is_new, 1 - (replay.share or 0)), (has_text & ~is_new, replay.share)]
    origins, strata = np.array([part.origin for part in parts]), []
    for members, share in (age for age in ages if age[1]):
        own = [(members & (origins == name), weight) for name, weight in mix.weights.items()]
        own = [each for each in own if each[0].any()] or [(members, 1.0)]
        strata += [(some, share * w / sum(weight for _, weight in own)) for some, w in own]
    return strata


def sizes_by_age(parts: Sequence[Part], counter: str, replay: Replay) -> tuple[int, int]:
    """Of the older text, and of the new."""
    new = sum(part.counters[counter] for part in parts if part.batch > replay.since)
    return sum(part.counters[counter] for part in parts) - new, new


def settled(replay: Replay, parts: Sequence[Part], counter: str, rows: int) -> Replay:
    """With its share of so many rows."""
    if replay.share is not None:
        return replay
    old, new = sizes_by_age(parts, counter, replay)
    if MOST_PASSES * (old + new) <= rows:
        return replay.model_copy(update={"share": old / max(1, old + new)})
    bounds = 1 - MOST_PASSES * new / max(1, rows), MOST_PASSES * old / max(1, rows)
    return replay.model_copy(update={"share": min(max(0.5, bounds[0]), bounds[1])})


def draw_rows(
    rows: np.ndarray,
    parts: Sequence[Part],
    counter: str,
    mix: Mix,
    seed: int,
    replay: Replay | None = None,
) -> np.ndarray:
    """Which item, numbered through all parts, stands at these rows of an endless stream.

    The strata take turns, evenly spread. Each goes through all its items before it repeats one.
    """
    counts = np.array([part.counters[counter] for part in parts])
    if not (mix.weights or replay):
        return shuffled(rows, counts.sum(), seed)
    strata = strata_of(parts, counter, mix, replay)
    turns = np.maximum(1, np.rint([PERIOD * share for _, share in strata])).astype(np.int64)
    order = np.argsort(np.concatenate([(np.arange(n) + 0.5) / n for n in turns]), kind="stable")
    periods, places = np.divmod(rows, len(order))
    turn = np.searchsorted(np.cumsum(turns), order[places], "right")
    own_rows = periods * turns[turn] + order[places] - offsets_of(turns)[turn]
    items = np.empty(len(rows), np.int64)
    for number, (members, _) in enumerate(strata):
        before = offsets_of(counts * members)
        own = shuffled(own_rows[turn == number], int(before[-1]), seed ^ number)
        homes = np.searchsorted(before, own, "right") - 1
        items[turn == number] = offsets_of(counts)[homes] + own - before[homes]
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
