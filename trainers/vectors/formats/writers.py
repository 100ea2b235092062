"""Writes vectors in the formats of word2vec and GloVe, and reads our own text files back."""

from collections.abc import Sequence
from concurrent.futures import Executor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from ....schemas.errors import TextmillError
from ....transforms.text.kernels.arrays import pc
from ...tensors import Reordered

_ROWS_AT_ONCE = 4096
_READ_BLOCK_BYTES = 1 << 22


def write_vectors(
    path: Path,
    words: pa.Array,
    vectors: np.ndarray | Reordered,
    pool: Executor,
    header: bool = True,
) -> None:
    """Each number has the fewest digits that read back as the same float."""
    dim = vectors.shape[1]
    space = pa.scalar(" ", pa.large_string())

    def format_lines(start: int) -> bytes:
        rows = vectors[start : start + _ROWS_AT_ONCE]
        numbers = pa.array(rows.ravel()).cast(pa.large_string())
        numbers_by_row = pa.LargeListArray.from_arrays(np.arange(len(rows) + 1) * dim, numbers)
        row_words = words.slice(start, len(rows))
        lines = pc.binary_join_element_wise(row_words, pc.binary_join(numbers_by_row, space), space)
        return b"\n".join([*lines.cast(pa.large_binary()).to_pylist(), b""])

    with path.open("wb") as file:
        if header:
            file.write(f"{len(words)} {dim}\n".encode())
        file.writelines(pool.map(format_lines, range(0, len(words), _ROWS_AT_ONCE)))


def read_vectors(path: Path) -> tuple[list[str], np.ndarray]:
    """Reads a file that `write_vectors` wrote. Other tools' files need `readers.read_text`."""
    with path.open("rb") as file:
        size, dim = map(int, file.readline().split())
        longest_line = max(map(len, file), default=0)
    types = {"word": pa.large_string()} | {str(index): pa.float32() for index in range(dim)}
    batches = pyarrow.csv.open_csv(
        path,
        pyarrow.csv.ReadOptions(
            skip_rows=1, column_names=list(types), block_size=longest_line + _READ_BLOCK_BYTES
        ),
        pyarrow.csv.ParseOptions(delimiter=" ", quote_char=False),
        pyarrow.csv.ConvertOptions(column_types=types, null_values=[]),
    )
    words = []
    vectors = np.empty((size, dim), np.float32)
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
