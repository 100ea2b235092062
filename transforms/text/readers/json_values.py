"""Finds where JSON values begin and end without parsing them, so that a file can be cut."""

import numpy as np

from ..kernels.jit import kernel

_QUOTE, _BACKSLASH, _LINE_END, _SPACE, _COMMA, _COLON = b'"\\\n ,:'
_OPEN, _CLOSE = b"{}"  # and, but for one bit, the square brackets


def find_values(data: bytes, start: int = 0) -> tuple[list[list[int]], int]:
    """The whole values from `start` on, and where the scan stopped.

    That is at a bracket that closes what they stand in, at an unfinished value, or at the end.
    """
    spans = np.empty(((len(data) - start) // 2 + 1, 2), np.int64)
    count, stop = _scan(np.frombuffer(data, np.uint8), start, spans)
    return spans[:count].tolist(), stop


@kernel
def _scan(data: np.ndarray, at: int, spans: np.ndarray) -> tuple[int, int]:
    count = depth = start = 0
    while at < len(data):
        byte, start = data[at], start if depth else at
        at += 1
        if byte == _QUOTE:  # a string that is left open ends with its line
            while at < len(data) and data[at] != _QUOTE and data[at] != _LINE_END:
                at += 2 if data[at] == _BACKSLASH else 1
            if at >= len(data):
                return count, start
            at += 1
        elif byte | 32 == _OPEN:
            depth += 1
        elif byte | 32 == _CLOSE:
            if depth == 0:
                return count, start
            depth -= 1
        elif depth or byte <= _SPACE or byte in (_COMMA, _COLON):
            continue
        else:
            while at < len(data) and data[at] > _SPACE and data[at] != _COMMA:
                if data[at] | 32 == _CLOSE:
                    break
                at += 1
            if at == len(data):
                return count, start
        if depth == 0:
            spans[count, 0], spans[count, 1] = start, at
            count += 1
    return count, start if depth else at
