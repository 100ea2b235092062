"""Lays out a sample of words in two dimensions, for the report."""

import unicodedata
from itertools import count
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ...trainers.vectors.model import unit_rows

if TYPE_CHECKING:
    from ...trainers.vectors.model import WordVectors

# Sizes are in pixels.
WIDTH = 960
PHONE_WIDTH = 400
HEIGHT = 520
MARGINS = np.array([80, 30])  # horizontal and vertical
LABEL_HEIGHT = 18
LETTER_WIDTH = 8.5  # of the report's monospace font
LABEL_GAP = 8
MAX_LETTERS = 30
ITERATIONS = 200


class MapLabel(NamedTuple):
    text: str
    x: int  # of its centre
    y: int
    width: float
    group: int
    sampled: bool


class WordMap(NamedTuple):
    labels: list[MapLabel]
    width: int
    height: int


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
    return [
        {"word": word, "x": round(x), "y": round(y), "group": group, "sampled": word in neighbors}
        for (word, group), (x, y) in zip(group_of.items(), points.tolist(), strict=True)
    ]


def arrange_labels(points: list[dict[str, Any]], map_width: int) -> WordMap:
    """Gives each word the nearest line in which it overlaps no other. A full map grows down."""
    placed: list[MapLabel] = []
    for point in sorted(points, key=lambda point: not point["sampled"]):
        word = point["word"]
        text = word if len(word) <= MAX_LETTERS else f"{word[: MAX_LETTERS - 1]}…"
        width = _label_width(text)
        margin = min(width / 2 + 1, map_width / 2)
        x = round(np.clip(point["x"] * map_width / WIDTH, margin, map_width - margin))
        taken = {other.y for other in placed if abs(other.x - x) < (other.width + width) / 2}
        wanted = LABEL_HEIGHT * round(point["y"] / LABEL_HEIGHT)
        lines = (wanted + side * step for step in count(0, LABEL_HEIGHT) for side in (1, -1))
        y = next(line for line in lines if line > 0 and line not in taken)
        placed.append(MapLabel(text, x, y, width, point["group"], point["sampled"]))
    return WordMap(placed, map_width, max([HEIGHT, *(label.y + LABEL_HEIGHT for label in placed)]))


def _label_width(text: str) -> float:
    """A CJK character is as wide as two letters."""
    letters = sum(2 if unicodedata.east_asian_width(char) in "WF" else 1 for char in text)
    return LETTER_WIDTH * letters + LABEL_GAP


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
