"""Vectors in the text and binary formats of word2vec and GloVe."""

from collections.abc import Sequence
from concurrent.futures import Executor
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from ....schemas.errors import TextmillError
from ....transforms.text.kernels.arrays import pc

_ROWS_AT_ONCE = 4096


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
