"""Reads vectors in word2vec's and GloVe's formats, as any tool writes them.

Those tools take any bytes for a word. A blank word cannot be looked up, and is left out.
"""

import mmap
import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice

import numpy as np

from ....schemas.errors import TextmillError
from ....transforms.text.readers.decoding import Decoder
from ....transforms.text.readers.stream import Stream

_HEADER = re.compile(rb"\s*(\d+)[ \t]+(\d+)[ \t]*\r?\n")
_NUMBER = re.compile(rb"(?i)[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|-?nan|-?inf")
_TRAILING_DECIMAL = re.compile(rb"[ \t]-?\d+\.\d+(e-?\d+)?$")
_BINARY_WORD = re.compile(rb"\n*([^ ]*) ")
_NOT_TEXT = re.compile(rb"[\x00-\x08\x0e-\x1f\x7f-\xff]")
# Before the space that follows a word, other whitespace is part of the word.
_WORD_FINAL_WHITESPACE = re.compile(rb"[\t\r\v\f]+(?= )")
_SAMPLE_LINES = 100
# No trained vector holds such a number. Four letters that are taken for a float do.
_MAX_MAGNITUDE = 1e15

FileContent = bytes | mmap.mmap
WordsAndVectors = tuple[list[str], np.ndarray]


def is_binary(first_block: bytes) -> bool:
    """After the header and the first word, a text file has only numbers up to the line's end."""
    header = _HEADER.match(first_block)
    if not header:
        return False
    dim = int(header[2])
    lines = first_block[header.end() :].split(b"\n", 3)[:3]
    first_line = next((line for line in lines if line.strip()), b"")
    if _count_trailing_numbers(first_line) >= min(dim, 2):
        return False
    word = _BINARY_WORD.match(first_block, header.end())
    return bool(word and _NOT_TEXT.search(first_block[word.end() :][: 4 * dim]))


def read_binary(path: str, data: FileContent) -> WordsAndVectors:
    header = _HEADER.match(data)
    assert header
    declared_size = int(header[1])
    dim = int(header[2])
    vector_bytes = 4 * dim
    # There is room for one more row, as GloVe's header does not count its last word, `<unk>`.
    max_rows = min(declared_size + 1, len(data) // (vector_bytes + 1))
    vectors = np.empty((max_rows, dim), np.float32)
    words: list[bytes] = []
    offset = header.end()
    for row in range(max_rows):
        word = _BINARY_WORD.match(data, offset)
        if not word or word.end() + vector_bytes > len(data):
            break
        vectors[row] = np.frombuffer(data, "<f4", dim, word.end())
        words.append(word[1])
        offset = word.end() + vector_bytes
    if len(words) > declared_size and words[-1] != b"<unk>":
        words.pop()
    vectors = vectors[: len(words)]

    magnitudes = np.fmax(np.fmax.reduce(vectors, axis=1), -np.fmin.reduce(vectors, axis=1))
    garbled = np.flatnonzero(magnitudes > _MAX_MAGNITUDE)
    if len(garbled):
        raise TextmillError(
            f"{path}: word {garbled[0] + 1:,}, {_decode(words[garbled[0]])[:50]!r}, has no "
            "vector after it. If it holds a space, which this format cannot, save the file as text."
        )
    return _deduplicate(path, words, vectors, declared_size)


def read_text(path: str) -> WordsAndVectors:
    """The header is optional. A word may hold spaces, as some of GloVe's do."""
    lines = _numbered_lines(path)
    sample = list(islice(lines, _SAMPLE_LINES))
    header = _HEADER.fullmatch(sample[0][1] + b"\n") if sample else None
    if header:
        declared_size = int(header[1])
        dim = int(header[2])
        del sample[0]
    else:
        declared_size = 0
        widths = Counter(_count_trailing_numbers(line) for _, line in sample)
        dim = max(widths, key=widths.__getitem__, default=0)

    words: list[bytes] = []
    values = bytearray()
    for line_number, line in chain(sample, lines):
        try:
            word, vector = _parse_line(line, dim)
        except ValueError:
            raise TextmillError(
                f"{path}, line {line_number}: expected a word and {dim or 'its'} numbers, as in a "
                "file of vectors."
            ) from None
        words.append(word)
        values += vector.tobytes()
    vectors = np.frombuffer(values, np.float32).reshape(-1, dim or 1)
    return _deduplicate(path, words, vectors, declared_size)


def _parse_line(line: bytes, dim: int) -> tuple[bytes, np.ndarray]:
    cells = line.rsplit(None, dim)
    has_blank_word = len(cells) == dim and line[:1].isspace()
    if has_blank_word:
        cells.insert(0, b"")
    word = cells[0].lstrip(b" ")
    if whitespace := _WORD_FINAL_WHITESPACE.match(line, len(cells[0])):
        word += whitespace[0]
    vector = np.array(cells[1:], np.float32)
    has_extra_numbers = _TRAILING_DECIMAL.search(word)
    if not dim or len(vector) < dim or has_extra_numbers or not np.isfinite(vector).all():
        raise ValueError
    return word, vector


def _count_trailing_numbers(line: bytes) -> int:
    """The first cell does not count, as it is the word, unless the word is blank."""
    cells = line.split()
    if not line[:1].isspace():
        cells = cells[1:]
    for count, cell in enumerate(reversed(cells)):
        if not _NUMBER.fullmatch(cell):
            return count
    return len(cells)


def _numbered_lines(path: str) -> Iterator[tuple[int, bytes]]:
    """Yields the lines that are not blank.

    A word from a Windows corpus may end in a carriage return, which decoding turns into a line
    break. So a word alone on its line is joined to a next line that starts with a space.
    """
    lone_word: tuple[int, bytes] | None = None
    for block in Stream(Decoder(path, "auto", [])).blocks(lambda data: data.rfind(b"\n") + 1):
        for line_number, line in enumerate(block.data.split(b"\n"), block.line):
            line = line.rstrip()
            if not line:
                continue
            if lone_word and line.startswith(b" "):
                line_number, word = lone_word
                line = word + b"\r" + line
            elif lone_word:
                yield lone_word
            if b" " in line or b"\t" in line:
                lone_word = None
                yield line_number, line
            else:
                lone_word = line_number, line
    if lone_word:
        yield lone_word


def _decode(word: bytes) -> str:
    return word.decode(errors="replace")  # word2vec cuts long words in the middle of a character


def _deduplicate(
    path: str, words: list[bytes], vectors: np.ndarray, declared_size: int
) -> WordsAndVectors:
    """Keeps a word's first row, as gensim does, and checks that no rows are missing."""
    if len(words) < declared_size:
        raise TextmillError(
            f"{path} has {len(words):,} words, and its header says {declared_size:,}. Replace the "
            "file."
        )
    first_rows: dict[str, int] = {}
    for row, word in enumerate(words):
        if word.strip():
            first_rows.setdefault(_decode(word), row)
    if not first_rows:
        raise TextmillError(f"{path} has no vectors.")
    if len(first_rows) < len(words):
        vectors = vectors[list(first_rows.values())]
    return list(first_rows), vectors
