"""Unicode classes for kernels. Python is asked once about each character that occurs."""

from collections.abc import Callable

import numpy as np

from .jit import inlined, kernel


def character_table(data: np.ndarray, value_of: Callable[[str], int], kind: type) -> np.ndarray:
    """By code point, for the characters in this valid UTF-8."""
    present = np.zeros(0x110000, np.uint8)
    _mark_present(data, present)
    table, points = np.zeros(len(present), kind), np.flatnonzero(present)
    table[points] = [value_of(chr(point)) for point in points.tolist()]
    return table


def classify_bytes(data: np.ndarray, class_of: Callable[[str], int]) -> np.ndarray:
    """For each byte of valid UTF-8, the class of the character that it belongs to."""
    return _look_up(data, character_table(data, class_of, np.uint8))


@inlined
def code_point_at(data: np.ndarray, at: int) -> tuple[int, int]:
    """The character that starts at this byte, and where the next one does."""
    point = np.int64(data[at])
    end = at + 1
    if point >= 0x80:
        size = 2 + (point >= 0xE0) + (point >= 0xF0)
        point &= 0x7F >> size
        while end < at + size:
            point = point << 6 | data[end] & 0x3F
            end += 1
    return int(point), end


@kernel
def _mark_present(data: np.ndarray, table: np.ndarray) -> None:
    at = 0
    while at < len(data):
        point, at = code_point_at(data, at)
        table[point] = 1


@kernel
def _look_up(data: np.ndarray, table: np.ndarray) -> np.ndarray:
    classes, at = np.empty(len(data), np.uint8), 0
    while at < len(data):
        point, end = code_point_at(data, at)
        while at < end:
            classes[at] = table[point]
            at += 1
    return classes
