"""Mixes the entries of `corpus.sources` by their weights, and new text with replayed old text.

Throughout, `counter` names the counter that gives a part's size, such as its words or examples.
"""

import math
from collections.abc import Sequence

import numpy as np

from ....schemas.config.refresh import Replay
from ....schemas.config.settings import Mix
from ....schemas.errors import TextmillError
from ....schemas.workspace.artifacts import Part
from ..kernels.arrays import find_groups, offsets_of
from ..kernels.random import seeds_of, shuffled

PERIOD = 1 << 16  # The order in which the strata take turns repeats after about this many rows.
MAX_PASSES = 4  # over the old text or the new, unless the recipe sets their shares
WINDOW_PARTS = 256  # that the rows of a stratum come from at any time: about 4 GB of text
# A model that reads all of a window's text at a stretch fits those few documents. With more sweeps
# it leaves a window sooner, but a shard that a bucket's cache cannot keep is fetched more often.
SWEEPS = 8

# A boolean mask over the parts, and their share of training.
Stratum = tuple[np.ndarray, float]


def scales_of(parts: Sequence[Part], counter: str, mix: Mix) -> dict[str, float]:
    """The factor for each origin's counts that gives it its share of an unchanged total."""
    sizes = _sizes_by_origin(parts, counter, mix)
    size_per_weight = sum(sizes.values()) / (sum(mix.weights.values()) or 1)
    scales = {name: size_per_weight * mix.weights[name] / size for name, size in sizes.items()}
    return {"": 1.0} | scales


def strata_of(
    parts: Sequence[Part], counter: str, mix: Mix, replay: Replay | None = None
) -> list[Stratum]:
    """Divides the parts by age, and within each age by origin."""
    _sizes_by_origin(parts, counter, mix)  # This refuses an origin without text.
    origins = np.array([part.origin for part in parts])
    strata = []
    for of_age, share in _strata_by_age(parts, counter, replay):
        groups = [(of_age & (origins == name), weight) for name, weight in mix.weights.items()]
        groups = [(members, weight) for members, weight in groups if members.any()]
        if not groups:
            groups = [(of_age, 1.0)]
        total_weight = sum(weight for _, weight in groups)
        strata += [(members, share * weight / total_weight) for members, weight in groups]
    return strata


def _strata_by_age(parts: Sequence[Part], counter: str, replay: Replay | None) -> list[Stratum]:
    has_text = np.array([part.counters[counter] > 0 for part in parts])
    if not replay:
        return [(has_text, 1.0)]
    is_new = np.array([part.batch > replay.since for part in parts])
    old, new = has_text & ~is_new, has_text & is_new
    if not (old.any() and new.any()):
        return [(has_text, 1.0)]
    old_share = replay.share or 0
    return [
        (members, share) for members, share in ((new, 1 - old_share), (old, old_share)) if share
    ]


def sizes_by_age(parts: Sequence[Part], counter: str, replay: Replay) -> tuple[int, int]:
    """The size of the old text, and that of the new."""
    total = sum(part.counters[counter] for part in parts)
    new = sum(part.counters[counter] for part in parts if part.batch > replay.since)
    return total - new, new


def with_replay_share(replay: Replay, parts: Sequence[Part], counter: str, rows: int) -> Replay:
    """Fills in the old text's share of `rows` training rows, unless the recipe has set it.

    It is half, or as near to that as keeps both ages within `MAX_PASSES`. If no share does, each
    age gets its share of the text.
    """
    if replay.share is not None:
        return replay
    old, new = sizes_by_age(parts, counter, replay)
    if MAX_PASSES * (old + new) <= rows:
        share = old / max(1, old + new)
    else:
        min_share = 1 - MAX_PASSES * new / max(1, rows)
        max_share = MAX_PASSES * old / max(1, rows)
        share = min(max(0.5, min_share), max_share)
    return replay.model_copy(update={"share": share})


def draw_rows(
    rows: np.ndarray,
    parts: Sequence[Part],
    counter: str,
    mix: Mix,
    seed: int,
    replay: Replay | None = None,
    variant: int = 0,
) -> np.ndarray:
    """The item, numbered through all parts, at each of these rows of an endless stream.

    The strata take turns, evenly spread. Each goes through all its items before it repeats one.
    Another `variant` gives other items from the same windows of parts.
    """
    counts = np.array([part.counters[counter] for part in parts])
    if not (mix.weights or replay):
        return _shuffled_in_windows(rows, counts, seed, variant)
    strata = strata_of(parts, counter, mix, replay)
    stratum_of_row, row_in_stratum = _interleave(rows, [share for _, share in strata])

    items = np.empty(len(rows), np.int64)
    for stratum, (members, _) in enumerate(strata):
        selected = stratum_of_row == stratum
        own_counts = np.where(members, counts, 0)
        drawn = _shuffled_in_windows(row_in_stratum[selected], own_counts, seed ^ stratum, variant)
        part, index = find_groups(drawn, own_counts)
        items[selected] = offsets_of(counts)[part] + index
    return items


def has_windows(parts: Sequence[Part], counter: str) -> bool:
    return sum(part.counters[counter] > 0 for part in parts) > WINDOW_PARTS


def _shuffled_in_windows(
    rows: np.ndarray, counts: np.ndarray, seed: int, variant: int
) -> np.ndarray:
    """An epoch sweeps over the parts several times. Sweep s takes items s, s + SWEEPS, and so on.

    Each sweep deals the parts to windows anew, and goes through one shuffled window after another.
    Neighbouring parts tend to have like text, so a window gets one part from each run of
    neighbours. It is then a small copy of the whole.
    """
    filled = np.flatnonzero(counts)
    window_count = math.ceil(len(filled) / WINDOW_PARTS)
    item_seed = seed ^ variant << 48
    if window_count <= 1:
        return shuffled(rows, counts.sum(), item_seed)
    first_items = offsets_of(counts)[filled]
    # Items are numbered through all parts. Counted within each, short parts would miss late sweeps.
    skipped_by_sweep = (np.arange(SWEEPS)[:, None] - first_items) % SWEEPS
    counts_by_sweep = (counts[filled] - skipped_by_sweep + SWEEPS - 1) // SWEEPS
    epochs, places = np.divmod(rows, counts.sum())
    sweeps, places = find_groups(places, counts_by_sweep.sum(axis=1))
    sweeps += epochs * SWEEPS

    items = np.empty(len(rows), np.int64)
    for sweep in np.unique(sweeps).tolist():
        in_sweep = np.flatnonzero(sweeps == sweep)
        sweep_counts = counts_by_sweep[sweep % SWEEPS]
        sweep_starts = first_items + skipped_by_sweep[sweep % SWEEPS]
        deal_seed = int(seeds_of(np.array([sweep]), seed, 0)[0] >> np.uint64(1))
        window_of_part = shuffled(np.arange(len(filled)), window_count, deal_seed)
        sizes = np.bincount(window_of_part, sweep_counts).astype(np.int64)
        windows, window_places = find_groups(places[in_sweep], sizes)
        for window in np.unique(windows).tolist():
            inside = windows == window
            members = np.flatnonzero(window_of_part == window)
            size = int(sizes[window])
            drawn = shuffled(window_places[inside], size, item_seed ^ deal_seed ^ window)
            member, index = find_groups(drawn, sweep_counts[members])
            items[in_sweep[inside]] = sweep_starts[members[member]] + index * SWEEPS
    return items


def _interleave(rows: np.ndarray, shares: list[float]) -> tuple[np.ndarray, np.ndarray]:
    """For each row, the stratum whose turn it is, and how many turns that has had before."""
    turns = np.maximum(1, np.rint([PERIOD * share for share in shares])).astype(np.int64)
    # Each stratum's turns are evenly spaced over one period, and then all are sorted by time.
    times = np.concatenate([(np.arange(count) + 0.5) / count for count in turns])
    schedule = np.argsort(times, kind="stable")
    periods, positions = np.divmod(rows, len(schedule))
    strata, turn_in_period = find_groups(schedule[positions], turns)
    return strata, periods * turns[strata] + turn_in_period


def _sizes_by_origin(parts: Sequence[Part], counter: str, mix: Mix) -> dict[str, int]:
    sizes = {}
    for name in mix.weights:
        sizes[name] = sum(part.counters[counter] for part in parts if part.origin == name)
        if not sizes[name]:
            raise TextmillError(
                f"{name} is to have a share of training, but none of its text is left for that. "
                "Take it out of corpus.sources."
            )
    return sizes
