"""Lays out a sample of words in two dimensions, for the report."""

from typing import TYPE_CHECKING

import numpy as np

from ...trainers.vectors.model import unit_rows

if TYPE_CHECKING:
    from ...trainers.vectors.model import WordVectors

# Sizes are in pixels.
WIDTH = 960
HEIGHT = 520
MARGINS = np.array([80, 30])  # horizontal and vertical
LABEL_HEIGHT = 17
LETTER_WIDTH = 7.5
ITERATIONS = 200


def map_words(
    model: "WordVectors", neighbors: dict[str, list[tuple[str, float]]]
) -> list[dict[str, object]]:
    """Places each sampled word and its neighbours, about as far apart as their vectors are."""
    group_of = {
        word: group for group, nearest in enumerate(neighbors.values()) for word, _ in nearest
    }
    group_of |= {word: group for group, word in enumerate(neighbors)}
    vectors = unit_rows(np.stack([model[word] for word in group_of]).astype(float))
    points = _multidimensional_scaling(1 - vectors @ vectors.T)  # [word, 2]
    points = (points - points.min(axis=0)) / np.maximum(1e-9, np.ptp(points, axis=0))
    points = points * ((WIDTH, HEIGHT) - 2 * MARGINS) + MARGINS
    sizes = np.array([(_label_width(word), LABEL_HEIGHT) for word in group_of])
    points = _separate_labels(points, sizes)
    return [
        {"word": word, "x": round(x), "y": round(y), "group": group, "sampled": word in neighbors}
        for (word, group), (x, y) in zip(group_of.items(), points.tolist(), strict=True)
    ]


def _label_width(word: str) -> float:
    """Averaging bytes and characters counts a CJK character as two letters."""
    letters = min(30, len(word.encode()) + len(word)) / 2
    return LETTER_WIDTH * letters + 8


def _multidimensional_scaling(distances: np.ndarray) -> np.ndarray:
    """Minimises stress by majorisation (SMACOF), starting from the classical solution."""
    centred = distances**2 - (distances**2).mean(axis=0)
    _, eigenvectors = np.linalg.eigh(centred.mean(axis=1, keepdims=True) - centred)
    points = eigenvectors[:, [-1, -min(2, len(eigenvectors))]]
    for _ in range(ITERATIONS):
        offsets = points[:, None] - points  # [word, word, 2]
        ratios = distances / np.maximum(1e-9, np.linalg.norm(offsets, axis=2))
        points = (ratios[..., None] * offsets).mean(axis=1)
    return points


def _separate_labels(points: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Moves overlapping labels up or down, a pixel at a time."""
    order = np.arange(len(points))
    tie_breaks = 1e-6 * (order[:, None] - order)
    for _ in range(ITERATIONS):
        offsets = points[:, None] - points  # [word, word, 2]
        overlaps = (np.abs(offsets) < (sizes[:, None] + sizes) / 2).all(axis=2)
        directions = np.sign(offsets[..., 1] + tie_breaks)
        points[:, 1] += np.where(overlaps, directions, 0).sum(axis=1)
        points = np.clip(points, sizes / 2, (WIDTH, HEIGHT) - sizes / 2)
    return points
