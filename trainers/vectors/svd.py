"""Truncated SVD of a large sparse matrix, by subspace iteration (Halko et al. 2011)."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any

import numpy as np

from ...transforms.text.kernels.jit import kernel
from .word2vec.lanes import LANE_BYTES, aligned_zeros, broadcast, load, prefetch, store

OVERSAMPLING = 28  # directions that are tracked beyond those asked for
PREFETCH_CELLS = 8
TASKS_PER_THREAD = 8

CsrMatrix = Any  # a `scipy.sparse.csr_array` of float32; scipy's own type hints are incomplete


def truncated_svd(
    matrix: CsrMatrix,
    dim: int,
    iterations: int,
    centred: bool,
    seed: int,
    threads: int,
    on_iteration: Callable[[int], object] = lambda _: None,
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the left singular vectors and the singular values, with zeros beyond the rank.

    With `centred`, they are those of the matrix less its mean row, which is never formed.
    """
    transposed = matrix.T.tocsr()

    def centre(columns: np.ndarray) -> np.ndarray:
        return columns - columns.mean(axis=0) if centred else columns

    rng = np.random.default_rng(seed)
    start = rng.standard_normal((matrix.shape[0], dim + OVERSAMPLING), np.float32)
    left = _tall_svd(centre(start))[0]
    for iteration in range(1, iterations + 1):
        right = _tall_svd(_sparse_product(transposed, left, threads))[0]
        left = _tall_svd(centre(_sparse_product(matrix, right, threads)))[0]
        on_iteration(iteration)

    _, singular_values, rotation = _tall_svd(_sparse_product(transposed, left, threads))
    singular_values = singular_values[:dim]
    left = left @ rotation[:, :dim].astype(np.float32)
    left *= np.where(left.sum(axis=0) < 0, -1, 1).astype(np.float32)  # fixes the arbitrary signs
    within_rank = singular_values > 0
    return left * within_rank, singular_values


def _tall_svd(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns U, S and V, through the Gram matrix. Values that are only rounding become 0."""
    precise = matrix.astype(np.float64)
    eigenvalues, eigenvectors = np.linalg.eigh(precise.T @ precise)
    squares = eigenvalues[::-1]
    right = eigenvectors[:, ::-1]
    values = np.sqrt(np.where(squares > 1e-11 * squares[0], squares, 0))
    inverses = np.divide(1, values, where=values > 0, out=np.zeros_like(values))
    return (precise @ (right * inverses)).astype(np.float32), values, right


def _sparse_product(matrix: CsrMatrix, columns: np.ndarray, threads: int) -> np.ndarray:
    """Returns `matrix @ columns`. Threads take ranges of rows with equal numbers of cells."""
    width = columns.shape[1]
    dense = aligned_zeros(len(columns), width)
    dense[:, :width] = columns
    out = aligned_zeros(matrix.shape[0], width)
    tasks = TASKS_PER_THREAD * threads
    inner_edges = np.searchsorted(matrix.indptr, np.arange(1, tasks) * matrix.nnz / tasks)

    def multiply(rows: tuple[int, int]) -> None:
        _multiply_rows(matrix.indptr, matrix.indices, matrix.data, dense, out, *rows)

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(multiply, pairwise([0, *inner_edges.tolist(), len(out)])))
    return out[:, :width]


@kernel
def _multiply_rows(
    offsets: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    dense: np.ndarray,
    out: np.ndarray,
    start: int,
    end: int,
) -> None:
    row_bytes = dense.strides[0]
    dense_address = np.int64(dense.ctypes.data)
    for row in range(start, end):
        out_row = np.int64(out.ctypes.data) + row * row_bytes
        for cell in range(offsets[row], offsets[row + 1]):
            upcoming_cell = min(cell + PREFETCH_CELLS, len(columns) - 1)
            upcoming_row = dense_address + columns[upcoming_cell] * row_bytes
            dense_row = dense_address + columns[cell] * row_bytes
            value = broadcast(values[cell])
            for at in range(0, row_bytes, LANE_BYTES):
                prefetch(upcoming_row + at)
                store(out_row + at, load(out_row + at) + value * load(dense_row + at))
