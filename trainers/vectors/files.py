"""Vectors in the text and binary formats of word2vec and GloVe."""

import re
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from ...schemas.errors import TextmillError
from ...transforms.text.arrays import pc
from ...transforms.text.readers.decoding import Decoder
from ...transforms.text.readers.stream import Stream

_ROWS_AT_ONCE = 4096
_HEADER = re.compile(rb"\s*(\d+)[ \t]+(\d+)[ \t]*\r?\n")
_NUMBER_AT_THE_END = re.compile(rb"\s-?\d+\.\d+(e-?\d+)?$")
_BINARY_WORD = re.compile(rb"\n*([^ ]+) ")


def write_vectors(
    path: Path, words: pa.Array, vectors: Any, pool: Executor, header: bool = True
) -> None:
    """Each number has the fewest digits that read back as the same float."""
    dim, space = vectors.shape[1], pa.scalar(" ", pa.large_string())

    def lines(start: int) -> bytes:
        rows = vectors[start : start + _ROWS_AT_ONCE]
        digits = pa.array(rows.ravel()).cast(pa.large_string())
        listed = pa.LargeListArray.from_arrays(np.arange(len(rows) + 1) * dim, digits)
        keys = words.slice(start, len(rows))
        joined = pc.binary_join_element_wise(keys, pc.binary_join(listed, space), space)
        return b"\n".join([*joined.cast(pa.large_binary()).to_pylist(), b""])

    with path.open("wb") as file:
        file.write(f"{len(words)} {dim}\n".encode() * header)
        file.writelines(pool.map(lines, range(0, len(words), _ROWS_AT_ONCE)))


def read_vectors(path: Path) -> tuple[list[str], np.ndarray]:
    """Of a file that `write_vectors` wrote."""
    with path.open("rb") as file:
        size, dim = map(int, file.readline().split())
        longest = max(map(len, file), default=0)
    types = {"word": pa.large_string()} | dict.fromkeys(map(str, range(dim)), pa.float32())
    batches = pyarrow.csv.open_csv(
        path,
        pyarrow.csv.ReadOptions(skip_rows=1, column_names=[*types], block_size=longest + 2**22),
        pyarrow.csv.ParseOptions(delimiter=" ", quote_char=False),
        pyarrow.csv.ConvertOptions(column_types=types, null_values=[]),
    )
    words, vectors = [], np.empty((size, dim), np.float32)
    for batch in batches:
        rows = slice(len(words), len(words) + len(batch))
        vectors[rows] = np.stack([values.to_numpy() for values in batch.columns[1:]], axis=1)
        words += batch["word"].to_pylist()
    if len(words) != size:
        raise TextmillError(
            f"{path} has {len(words):,} of its {size:,} words. Run its recipe again."
        )
    return words, vectors


def write_binary(path: Path, words: Sequence[str], vectors: np.ndarray) -> None:
    with path.open("wb") as file:
        file.write(f"{len(words)} {vectors.shape[1]}\n".encode())
        for word, vector in zip(words, vectors, strict=True):
            file.write(word.encode() + b" " + vector.astype("<f4").tobytes() + b"\n")


def is_binary(start: bytes) -> bool:
    """After the header and the first word, text has only numbers up to the line's end."""
    if not (header := _HEADER.match(start)) or not (
        word := _BINARY_WORD.match(start, header.end())
    ):
        return False
    first = start[word.end() : word.end() + 4 * int(header[2])]
    return bool(re.search(rb"[\x00-\x08\x0e-\x1f\x7f-\xff]", first)) and not re.match(
        rb"[-+.\deE \t]{3,}\r?\n", first
    )


def read_binary(path: str, data: Any) -> tuple[list[str], np.ndarray]:
    header = _HEADER.match(data)
    assert header
    at, size, dim, words = header.end(), int(header[1]), int(header[2]), []
    vectors = np.empty((min(size, len(data) // (4 * dim + 2)), dim), np.float32)
    while len(words) < len(vectors) and (word := _BINARY_WORD.match(data, at)):
        if (at := word.end() + 4 * dim) > len(data):
            break
        vectors[len(words)] = np.frombuffer(data, "<f4", dim, word.end())
        words.append(word[1].decode(errors="replace"))  # word2vec cuts long words anywhere
    _require_all(path, len(words), size)
    return words, vectors


def read_text(path: str) -> tuple[list[str], np.ndarray]:
    """Of any tool, with or without a header. A word may hold spaces, as some of GloVe's do."""
    words, vectors, size, dim = [], bytearray(), None, 0
    for number, line in _lines(path):
        if not dim and (header := _HEADER.fullmatch(line + b"\n")):
            size, dim = int(header[1]), int(header[2])
            continue
        dim = dim or len(line.split()) - 1
        word, *values = line.rsplit(None, dim)
        try:
            vector = np.array(values, np.float32)
            if (
                not dim
                or len(values) < dim
                or _NUMBER_AT_THE_END.search(word)
                or not np.isfinite(vector).all()
            ):
                raise ValueError
        except ValueError:
            wanted = f"a word and {dim or 'its'} numbers"
            raise TextmillError(
                f"{path}, line {number}: expected {wanted}, as in a file of vectors."
            ) from None
        words.append(word.decode(errors="replace"))
        vectors += vector.tobytes()
    _require_all(path, len(words), size or len(words))
    return words, np.frombuffer(vectors, np.float32).reshape(-1, dim)


def _lines(path: str) -> Iterator[tuple[int, bytes]]:
    for block in Stream(Decoder(path, "auto", [])).blocks(lambda data: data.rfind(b"\n") + 1):
        lines = enumerate(block.data.split(b"\n"), block.line)
        yield from ((number, line.strip()) for number, line in lines if line.strip())


def _require_all(path: object, found: int, promised: int) -> None:
    if not found:
        raise TextmillError(f"{path} has no vectors.")
    if found != promised:
        raise TextmillError(
            f"{path} has {found:,} words, and its header says {promised:,}. Replace the file."
        )
