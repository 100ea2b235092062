"""The methods that reweight a matrix of counts and factorise it by a truncated SVD.

Each method is one function of the matrix, which it may change in place.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from ...schemas.config.settings import Mix
from ...schemas.errors import TextmillError
from ...schemas.methods.vectors import (
    CoalsSettings,
    FactorisedVectorSettings,
    HalSettings,
    HellingerSettings,
    LsaSettings,
    PpmiSettings,
)
from ...transforms.text.kernels.arrays import numbers
from ...transforms.text.masking.mixing import scales_of
from ...transforms.text.words.lines import ids_of, vocabulary_of
from ...transforms.text.words.matrix import CooccurrenceMatrix
from ..job import Job
from ..metrics_log import MetricsLog
from .publishing import procrustes_rotation, publish, require_memory
from .svd import OVERSAMPLING, CsrMatrix, truncated_svd

BYTES_PER_CELL = 24  # a value and a column, three times over at the peak
BYTES_PER_DENSE_VALUE = 24
_CELLS_AT_ONCE = 1 << 22


def ppmi(counts: CsrMatrix, settings: PpmiSettings) -> CsrMatrix:
    """max(0, log(X_ij / (R_i q_j)) - log shift), with q the smoothed share of each context."""
    smoothed = _column_sums(counts) ** settings.smoothing
    counts.data /= _by_row(counts, _row_sums(counts) * settings.shift)
    counts.data /= _by_column(counts, smoothed / smoothed.sum())
    np.log(np.maximum(counts.data, 1, out=counts.data), out=counts.data)
    return counts


def hal(counts: CsrMatrix, settings: HalSettings) -> CsrMatrix:
    """HAL takes the counts as they are, with a word's left and right contexts side by side."""
    return counts


def coals(counts: CsrMatrix, settings: CoalsSettings) -> CsrMatrix:
    """Takes the square roots of the positive correlations with the commonest words."""
    counts = counts[:, : settings.columns]
    row_sums = _row_sums(counts)
    column_sums = _column_sums(counts)
    total = row_sums.sum()

    def deviations(sums: np.ndarray) -> np.ndarray:
        return np.sqrt(np.maximum(sums * (1 - sums / total), 1e-30))

    counts.data -= _by_row(counts, row_sums / total) * _by_column(counts, column_sums)
    counts.data /= _by_row(counts, deviations(row_sums))
    counts.data /= _by_column(counts, deviations(column_sums))
    np.sqrt(np.maximum(counts.data, 0, out=counts.data), out=counts.data)
    return counts


def hellinger(counts: CsrMatrix, settings: HellingerSettings) -> CsrMatrix:
    """Takes the square roots of each word's distribution over the commonest words."""
    counts = counts[:, : settings.columns]
    counts.data /= _by_row(counts, _row_sums(counts))
    np.sqrt(counts.data, out=counts.data)
    return counts


def lsa(counts: CsrMatrix, settings: LsaSettings) -> CsrMatrix:
    """Weights each word by 1 less its normalised entropy over the documents, or by its idf."""
    documents = counts.shape[1]
    if settings.word_weights == "idf":
        weights = np.log(documents / np.maximum(1, np.diff(counts.indptr)))
    else:
        p_log_p = counts.copy()
        p_log_p.data /= _by_row(counts, _row_sums(counts))
        p_log_p.data *= np.log(p_log_p.data)
        weights = 1 + _row_sums(p_log_p) / np.log(max(2, documents))
    counts = dampen(counts, settings)
    counts.data *= _by_row(counts, np.where(weights > 1e-5, weights, 0))
    return counts


# The methods that start from co-occurrence counts. LSA counts words by document.
REWEIGHTINGS: dict[str, Callable[[CsrMatrix, Any], CsrMatrix]] = {
    "ppmi": ppmi,
    "hal": hal,
    "coals": coals,
    "hellinger": hellinger,
}


def train(job: Job[FactorisedVectorSettings]) -> None:
    settings = job.settings
    words, _ = vocabulary_of(job.inputs["lines"].parts[0])
    is_centred = job.method == "hellinger"  # which is a PCA
    with MetricsLog(job, settings.iterations, "iterations", []) as log:
        matrix = _reweighted_matrix(job, len(words))
        matrix.eliminate_zeros()
        left, singular_values = truncated_svd(
            matrix,
            dim=settings.dim,
            iterations=settings.iterations,
            centred=is_centred,
            seed=job.seed,
            threads=job.threads,
            on_iteration=log.advance,
        )
    if not singular_values[:2].all():
        need = "several documents that differ" if job.method == "lsa" else "more running text"
        raise TextmillError(
            f"{job.name}: the counts tell no words apart. {job.method} needs {need}."
        )

    squared_norm = np.square(matrix.data).sum(dtype=np.float64)
    if is_centred:
        squared_norm -= np.square(_column_sums(matrix)).sum() / len(words)
    explained = float(np.square(singular_values).sum() / max(squared_norm, 1e-30))
    vectors = left * (singular_values**settings.power).astype(np.float32)
    rotation = procrustes_rotation(job, vectors)
    if rotation is not None:
        vectors = vectors @ rotation
    publish(job, words, vectors, history=[], metrics={"explained": explained})


def dampen(counts: CsrMatrix, settings: FactorisedVectorSettings) -> CsrMatrix:
    if settings.counts == "log":
        np.log1p(counts.data, out=counts.data)
    elif settings.counts == "clipped":
        np.minimum(counts.data, settings.clip, out=counts.data)
    return counts


def _reweighted_matrix(job: Job[FactorisedVectorSettings], vocabulary_size: int) -> CsrMatrix:
    settings = job.settings
    if isinstance(settings, LsaSettings):
        counts, document_scales = _word_document_matrix(job, vocabulary_size)
        matrix = lsa(counts, settings)
        matrix.data *= _by_column(matrix, document_scales)
        return matrix
    reweight = REWEIGHTINGS[job.method]
    return reweight(dampen(_cooccurrence_matrix(job, vocabulary_size), settings), settings)


def _cooccurrence_matrix(job: Job[FactorisedVectorSettings], vocabulary_size: int) -> CsrMatrix:
    """Only the lower triangle is stored. The rest is its mirror image, with the sides exchanged."""
    counts = CooccurrenceMatrix(job.inputs["cooccurrence"].parts, vocabulary_size)
    _require_memory(job, vocabulary_size, cells=counts.max_cells, columns=vocabulary_size)
    blocks = []
    sides = 1  # or 2, where left and right contexts have alternate columns
    for rows in map(counts.rows, counts.ranges):
        sides = rows.sides
        weights = (rows.weights / counts.unit).astype(np.float32)
        cells = weights, rows.contexts.astype(np.int32), rows.offsets.astype(np.int32)
        blocks.append(sparse.csr_array(cells, (len(rows.words), sides * vocabulary_size)))
    lower: CsrMatrix = sparse.vstack(blocks, "csr")
    blocks.clear()

    before, after = (lower, lower) if sides == 1 else (lower[:, ::2], lower[:, 1::2])
    diagonal = before.diagonal()
    matrix = before + after.T.tocsr()
    on_diagonal = matrix.indices == _by_row(matrix, np.arange(vocabulary_size), np.int32)
    matrix.data[on_diagonal] = diagonal[diagonal > 0]  # the sum has counted these twice
    return matrix if sides == 1 else sparse.hstack([matrix, matrix.T.tocsr()], "csr")


def _word_document_matrix(
    job: Job[FactorisedVectorSettings], vocabulary_size: int
) -> tuple[CsrMatrix, np.ndarray]:
    """Also returns a scale for each document: the square root of its source's weight.

    That scales the squares of its values, as repeating the document would.
    """
    parts = job.inputs["lines"].parts
    source_weights = scales_of(parts, "words", Mix(weights=job.weights))
    blocks = []
    scales = []
    for part in parts:
        ids = ids_of(part)
        starts = numbers(part.table("starts"), "start")
        positions = np.flatnonzero(ids >= 0)
        documents = np.searchsorted(starts, positions, "right").astype(np.int32) - 1
        cells = np.ones(len(positions), np.float32), (documents, ids[positions])
        blocks.append(sparse.csr_array(cells, (len(starts), vocabulary_size)))
        scales += [source_weights[part.origin] ** 0.5] * len(starts)
        total_cells = sum(block.nnz for block in blocks)
        _require_memory(job, vocabulary_size, cells=total_cells, columns=len(scales))
    return sparse.vstack(blocks, "csr").T.tocsr(), np.array(scales)


def _require_memory(
    job: Job[FactorisedVectorSettings], vocabulary_size: int, cells: int, columns: int
) -> None:
    dense_values = max(vocabulary_size, columns) * (job.settings.dim + OVERSAMPLING)
    needed = BYTES_PER_CELL * cells + BYTES_PER_DENSE_VALUE * dense_values
    require_memory(job, vocabulary_size, needed)


def _row_sums(matrix: CsrMatrix) -> np.ndarray:
    return matrix.sum(axis=1).astype(np.float64)


def _column_sums(matrix: CsrMatrix) -> np.ndarray:
    """It works in slices, since `bincount` makes 64-bit copies of its arguments."""
    sums = np.zeros(matrix.shape[1])
    for start in range(0, matrix.nnz, _CELLS_AT_ONCE):
        cells = slice(start, start + _CELLS_AT_ONCE)
        sums += np.bincount(matrix.indices[cells], matrix.data[cells], len(sums))
    return sums


def _by_row(matrix: CsrMatrix, values: np.ndarray, dtype: type = np.float32) -> np.ndarray:
    """Takes a value for each row, and returns one for each stored cell."""
    return values.astype(dtype).repeat(np.diff(matrix.indptr))


def _by_column(matrix: CsrMatrix, values: np.ndarray) -> np.ndarray:
    """Takes a value for each column, and returns one for each stored cell."""
    return values.astype(np.float32)[matrix.indices]
