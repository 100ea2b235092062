"""Vectors in word2vec's and GloVe's formats, as any tool writes them.

Those tools take any bytes for a word. One that is blank cannot be looked up, and is left out.
"""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

import numpy as np

from ....schemas.errors import TextmillError
from ....transforms.text.readers.decoding import Decoder
from ....transforms.text.readers.stream import Stream

_HEADER = re.compile(rb"\s*(\d+)[ \t]+(\d+)[ \t]*\r?\n")
_NUMBER = re.compile(rb"(?i)[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|-?nan|-?inf")
_NUMBER_AT_THE_END = re.compile(rb"[ \t]-?\d+\.\d+(e-?\d+)?$")
_BINARY_WORD = re.compile(rb"\n*([^ ]*) ")
_ODD_SPACE = re.compile(rb"([\t\r\v\f]+(?= ))?")  # which ends a word, and does not divide cells
_SAMPLE_LINES = 100
# No trained vector holds such a number. Four letters that are taken for a float do.
_LARGEST = 1e15

Rows = tuple[list[str], np.ndarray]


def is_binary(start: bytes) -> bool:
    """After the header and the first word, text has only numbers up to the line's end."""
    if not (header := _HEADER.match(start)):
        return False
    dim, at = int(header[2]), header.end()
    lines = (line for line in start[at:].split(b"\n", 3)[:3] if line.strip())
    if _numbers_in(next(lines, b"")) >= min(dim, 2) or not (word := _BINARY_WORD.match(start, at)):
        return False
    return bool(re.search(rb"[\x00-\x08\x0e-\x1f\x7f-\xff]", start[word.end() :][: 4 * dim]))


def read_binary(path: str, data: Any) -> Rows:
    header = _HEADER.match(data)
    assert header
    at, size, dim, words = header.end(), int(header[1]), int(header[2]), list[bytes]()
    vectors = np.empty((min(size + 1, len(data) // (4 * dim + 1)), dim), np.float32)
    while len(words) < len(vectors) and (word := _BINARY_WORD.match(data, at)):
        if (at := word.end() + 4 * dim) > len(data):
            break
        vectors[len(words)] = np.frombuffer(data, "<f4", dim, word.end())
        words.append(word[1])
    vectors = vectors[: len(words)]
    if len(words) > size and words[-1] != b"<unk>":
        words, vectors = words[:size], vectors[:size]
    largest = np.fmax(np.fmax.reduce(vectors, axis=1), -np.fmin.reduce(vectors, axis=1))
    if len(garbled := np.flatnonzero(largest > _LARGEST)):
        raise TextmillError(
            f"{path}: word {garbled[0] + 1:,}, {_decoded(words[garbled[0]])[:50]!r}, has no "
            "vector after it. If it holds a space, which this format cannot, save the file as text."
        )
    return _distinct(path, words, vectors, size)


def read_text(path: str) -> Rows:
    """With or without a header. A word may hold spaces, as some of GloVe's do."""
    lines = _lines(path)
    sample = [*islice(lines, _SAMPLE_LINES)]
    if sample and (header := _HEADER.fullmatch(sample[0][1] + b"\n")):
        size, dim, sample = int(header[1]), int(header[2]), sample[1:]
    else:
        widths = Counter(_numbers_in(line) for _, line in sample)
        size, dim = 0, max(widths, key=widths.__getitem__, default=0)
    words, vectors = list[bytes](), bytearray()
    for number, line in chain(sample, lines):
        try:
            word, vector = _row(line, dim)
        except ValueError:
            wanted = f"a word and {dim or 'its'} numbers"
            raise TextmillError(
                f"{path}, line {number}: expected {wanted}, as in a file of vectors."
            ) from None
        words.append(word)
        vectors += vector.tobytes()
    return _distinct(path, words, np.frombuffer(vectors, np.float32).reshape(-1, dim or 1), size)


def _row(line: bytes, dim: int) -> tuple[bytes, np.ndarray]:
    cells = line.rsplit(None, dim)
    if len(cells) == dim and line[:1].isspace():
        cells.insert(0, b"")
    word, vector = cells[0].lstrip(b" "), np.array(cells[1:], np.float32)
    word += _ODD_SPACE.match(line, len(cells[0]))[0]  # pyright: ignore
    has_more_numbers = _NUMBER_AT_THE_END.search(word)
    if not dim or len(vector) < dim or has_more_numbers or not np.isfinite(vector).all():
        raise ValueError
    return word, vector


def _numbers_in(line: bytes) -> int:
    """At its end. The first cell is the word, unless that is blank."""
    cells = line.split()[0 if line[:1].isspace() else 1 :]
    return next((n for n, c in enumerate(reversed(cells)) if not _NUMBER.fullmatch(c)), len(cells))


def _lines(path: str) -> Iterator[tuple[int, bytes]]:
    """A word from a Windows corpus may end in a carriage return, which decoding makes a break."""
    word: tuple[int, bytes] | None = None
    for block in Stream(Decoder(path, "auto", [])).blocks(lambda data: data.rfind(b"\n") + 1):
        for number, line in enumerate(block.data.split(b"\n"), block.line):
            if not (line := line.rstrip()):
                continue
            if word and line.startswith(b" "):
                number, line = word[0], word[1] + b"\r" + line
            elif word:
                yield word
            word = None if b" " in line or b"\t" in line else (number, line)
            if not word:
                yield number, line
    if word:
        yield word


def _decoded(word: bytes) -> str:
    return word.decode(errors="replace")  # word2vec cuts long words anywhere


def _distinct(path: str, words: list[bytes], vectors: np.ndarray, promised: int) -> Rows:
    """A word's first row counts, as in gensim. GloVe's header does not count its last, `<unk>`."""
    if len(words) < promised:
        raise TextmillError(
            f"{path} has {len(words):,} words, and its header says {promised:,}. Replace the file."
        )
    rows: dict[str, int] = {}
    for row, word in enumerate(words):
        if word.strip():
            rows.setdefault(_decoded(word), row)
    if not rows:
        raise TextmillError(f"{path} has no vectors.")
    return [*rows], vectors if len(rows) == len(words) else vectors[[*rows.values()]]
