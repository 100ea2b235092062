"""Truncated SVD of a large sparse matrix, by subspace iteration (Halko et al. 2011)."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any

import numpy as np

from ...transforms.text.kernels.jit import kernel
from .word2vec.lanes import LANE_BYTES, fetch, load, new_rows, spread, store

SPARE_DIRECTIONS = 28
FETCH_AHEAD = 8  # cells


def truncated_svd(
    matrix: Any,
    dim: int,
    iterations: int,
    centred: bool,
    seed: int,
    threads: int,
    advance: Callable[[int], object] = lambda _: None,
) -> tuple[np.ndarray, np.ndarray]:
    """The left singular vectors and the singular values, with zeros beyond the matrix's rank.

    With `centred`, of the matrix less its mean row, which is never formed.
    """
    transposed, rows = matrix.T.tocsr(), matrix.shape[0]

    def less_mean(columns: np.ndarray) -> np.ndarray:
        return columns - columns.mean(axis=0) if centred else columns

    start = np.random.default_rng(seed).standard_normal((rows, dim + SPARE_DIRECTIONS), np.float32)
    left = _orthonormal(less_mean(start))[0]
    for done in range(iterations):
        right = _orthonormal(_product(transposed, left, threads))[0]
        left = _orthonormal(less_mean(_product(matrix, right, threads)))[0]
        advance(done + 1)
    _, values, turn = _orthonormal(_product(transposed, left, threads))
    left = left @ turn[:, :dim].astype(np.float32)
    left *= np.where(left.sum(axis=0) < 0, -1, 1).astype(np.float32)
    return left * (values[:dim] > 0), values[:dim]


def _orthonormal(columns: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The SVD of a tall matrix, through its Gram matrix. What is only rounding becomes 0."""
    precise = columns.astype(np.float64)
    squares, turn = (each[..., ::-1] for each in np.linalg.eigh(precise.T @ precise))
    values = np.sqrt(np.where(squares > 1e-11 * squares[0], squares, 0))
    scales = np.divide(1, values, where=values > 0, out=np.zeros_like(values))
    return (precise @ (turn * scales)).astype(np.float32), values, turn


def _product(matrix: Any, columns: np.ndarray, threads: int) -> np.ndarray:
    width = columns.shape[1]
    dense, out = new_rows(len(columns), width), new_rows(matrix.shape[0], width)
    dense[:, :width] = columns
    edges = [
        0,
        *np.searchsorted(matrix.indptr, np.arange(1, 8 * threads) * matrix.nnz / 8 / threads),
        len(out),
    ]
    sparse = matrix.indptr, matrix.indices, matrix.data
    with ThreadPoolExecutor(threads) as pool:
        list(
            pool.map(lambda rows: _multiply(*sparse, dense, out, *map(int, rows)), pairwise(edges))
        )
    return out[:, :width]


@kernel
def _multiply(
    offsets: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    dense: np.ndarray,
    out: np.ndarray,
    start: int,
    end: int,
) -> None:
    size, first = dense.strides[0], np.int64(dense.ctypes.data)
    for row in range(start, end):
        own = np.int64(out.ctypes.data) + row * size
        for cell in range(offsets[row], offsets[row + 1]):
            coming = first + columns[min(cell + FETCH_AHEAD, len(columns) - 1)] * size
            other, value = first + columns[cell] * size, spread(values[cell])
            for at in range(0, size, LANE_BYTES):
                fetch(coming + at)
                store(own + at, load(own + at) + value * load(other + at))
