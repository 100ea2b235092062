"""Unicode classes for kernels. Python is asked once about each character that occurs."""

from collections.abc import Callable

import numpy as np

from .arrays import Ragged, offsets_of
from .jit import bare_kernel, helper

_CODE_POINTS = 0x110000


def character_table(data: np.ndarray, value_of: Callable[[str], int], dtype: type) -> np.ndarray:
    """A table by code point, filled in for the characters in this valid UTF-8."""
    present = np.zeros(_CODE_POINTS, np.uint8)
    _mark_present(data, present)
    points = np.flatnonzero(present.view(np.bool_))  # which is far faster than for integers
    table = np.zeros(_CODE_POINTS, dtype)
    table[points] = [value_of(chr(point)) for point in points.tolist()]
    return table


def classify_bytes(data: np.ndarray, class_of: Callable[[str], int]) -> np.ndarray:
    """For each byte of valid UTF-8, the class of the character that it belongs to."""
    classes = np.empty(len(data), np.uint8)
    _classify(data, character_table(data, class_of, np.uint8), classes)
    return classes


def characters_before(texts: Ragged) -> np.ndarray:
    """For each byte, and for the end, how many characters have begun before it."""
    return offsets_of(texts.values & 0xC0 != 0x80)


@helper
def code_point_at(data: np.ndarray, at: int) -> tuple[int, int]:
    """Decodes the character that starts at this byte. Also returns where the next one starts."""
    point = np.int64(data[np.uint64(at)])  # numba checks a signed index for being negative.
    end = at + 1
    if point >= 0x80:
        size = 2 + (point >= 0xE0) + (point >= 0xF0)
        point &= 0x7F >> size
        while end < at + size:
            point = point << 6 | data[end] & 0x3F
            end += 1
    return int(point), end


@bare_kernel
def _mark_present(data: np.ndarray, table: np.ndarray) -> None:
    at = 0
    while at < len(data):
        point, at = code_point_at(data, at)
        table[np.uint64(point)] = 1


@bare_kernel
def _classify(data: np.ndarray, table: np.ndarray, classes: np.ndarray) -> None:
    at = 0
    while at < len(data):
        point, end = code_point_at(data, at)
        while at < end:
            classes[np.uint64(at)] = table[np.uint64(point)]
            at += 1
