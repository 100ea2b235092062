"""A flat map of some words, for the report."""

from typing import Any

import numpy as np

from ...trainers.vectors.model import unit_rows

WIDTH, HEIGHT = 960, 520
LINE, LETTER = 17, 7.5  # a label's height, and its width for each letter
ITERATIONS = 200


def map_words(model: Any, groups: dict[str, list[tuple[str, float]]]) -> list[dict[str, Any]]:
    """Each sampled word with its neighbours, as labels that lie apart about as their vectors do."""
    group_of = {near: n for n, found in enumerate(groups.values()) for near, _ in found}
    group_of |= {word: n for n, word in enumerate(groups)}
    vectors = unit_rows(np.stack([model[word] for word in group_of]).astype(float))
    sizes = np.array([(LETTER * min(30, len(w.encode()) + len(w)) / 2 + 8, LINE) for w in group_of])
    places = _scale_down(1 - vectors @ vectors.T)
    places = (places - places.min(axis=0)) / np.maximum(1e-9, np.ptp(places, axis=0))
    places = _push_apart(places * (WIDTH - 160, HEIGHT - 60) + (80, 30), sizes)
    return [
        {"word": word, "x": round(x), "y": round(y), "group": group, "sampled": word in groups}
        for (word, group), (x, y) in zip(group_of.items(), places.tolist(), strict=True)
    ]


def _scale_down(wanted: np.ndarray) -> np.ndarray:
    """Multidimensional scaling by majorisation, from the classical solution."""
    centred = wanted**2 - (wanted**2).mean(axis=0)
    axes = np.linalg.eigh(centred.mean(axis=1, keepdims=True) - centred)[1]
    places = axes[:, [-1, -min(2, len(axes))]]
    for _ in range(ITERATIONS):
        apart = places[:, None] - places
        ratios = wanted / np.maximum(1e-9, np.linalg.norm(apart, axis=2))
        places = (ratios[..., None] * apart).mean(axis=1)
    return places


def _push_apart(places: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Labels that overlap move up and down."""
    order = np.arange(len(places))
    for _ in range(ITERATIONS):
        apart = places[:, None] - places
        overlapping = (np.abs(apart) < (sizes[:, None] + sizes) / 2).all(axis=2)
        places[:, 1] += (
            overlapping * np.sign(apart[..., 1] + 1e-6 * (order[:, None] - order))
        ).sum(1)
        places = np.clip(places, sizes / 2, (WIDTH, HEIGHT) - sizes / 2)
    return places
