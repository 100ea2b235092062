"""Finds where JSON values begin and end without parsing them, so that a file can be cut."""

import numpy as np

from ...kernels.jit import kernel

_QUOTE = ord('"')
_BACKSLASH = ord("\\")
_LINE_END = ord("\n")
_SPACE = ord(" ")
_COMMA = ord(",")
_COLON = ord(":")
_OPEN = ord("{")
_CLOSE = ord("}")
_BRACE_BIT = 32  # Setting this bit turns a square bracket into the matching brace.


def scan_values(data: bytes, start: int = 0) -> tuple[list[list[int]], int]:
    """The spans of the whole values from `start` on, and the offset at which the scan stopped.

    It stops at a bracket that closes their container, at an unfinished value, or at the end.
    """
    spans = np.empty(((len(data) - start) // 2 + 1, 2), np.int64)
    count, stop = _scan(np.frombuffer(data, np.uint8), start, spans)
    return spans[:count].tolist(), stop


@kernel
def _scan(data: np.ndarray, position: int, spans: np.ndarray) -> tuple[int, int]:
    count = depth = start = 0
    while position < len(data):
        byte = data[position]
        start = start if depth else position
        position += 1
        if byte == _QUOTE:  # A string that is left open ends with its line.
            while position < len(data) and data[position] != _QUOTE and data[position] != _LINE_END:
                position += 2 if data[position] == _BACKSLASH else 1
            if position >= len(data):
                return count, start
            position += 1
        elif byte | _BRACE_BIT == _OPEN:
            depth += 1
        elif byte | _BRACE_BIT == _CLOSE:
            if depth == 0:
                return count, start
            depth -= 1
        elif depth or byte <= _SPACE or byte in (_COMMA, _COLON):
            continue
        else:  # This is a number, true, false or null.
            while position < len(data) and data[position] > _SPACE and data[position] != _COMMA:
                if data[position] | _BRACE_BIT == _CLOSE:
                    break
                position += 1
            if position == len(data):
                return count, start
        if depth == 0:
            spans[count, 0], spans[count, 1] = start, position
            count += 1
    return count, start if depth else position
