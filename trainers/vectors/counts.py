"""The methods that reweigh a matrix of counts and factor it. Each is one function of the matrix."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from ...schemas.config.settings import Mix
from ...schemas.errors import TextmillError
from ...schemas.methods.vectors import (
    CoalsSettings,
    FactorisedVectorSettings,
    LsaSettings,
    PpmiSettings,
)
from ...transforms.text.kernels.arrays import numbers
from ...transforms.text.masking.mixing import scales_of
from ...transforms.text.words.lines import ids_of, vocabulary_of
from ...transforms.text.words.matrix import Counts
from ..job import Job
from ..metrics_log import MetricsLog
from .publishing import publish, require_room, rotation
from .svd import SPARE_DIRECTIONS, truncated_svd

Matrix = Any  # sparse, by rows, of 32-bit floats
CELL_BYTES = 24  # a value and a column, three times over at the worst moment


def ppmi(counts: Matrix, settings: PpmiSettings) -> Matrix:
    """max(0, log(X_ij / (R_i q_j)) - log shift), with q the smoothed share of each context."""
    smoothed = _sums(counts, 0) ** settings.smoothing
    counts.data /= _by_row(counts, _sums(counts, 1) * settings.shift)
    counts.data /= _by_column(counts, smoothed / smoothed.sum())
    np.log(np.maximum(counts.data, 1, out=counts.data), out=counts.data)
    return counts


def hal(counts: Matrix, _: FactorisedVectorSettings) -> Matrix:
    """The contexts before a word and those after it, side by side."""
    return counts


def coals(counts: Matrix, settings: CoalsSettings) -> Matrix:
    """The square roots of the positive correlations with the commonest words."""
    counts = counts[:, : settings.columns]
    rows, columns = _sums(counts, 1), _sums(counts, 0)
    total = rows.sum()
    counts.data -= _by_row(counts, rows / total) * _by_column(counts, columns)
    for spread, each in ((rows, _by_row), (columns, _by_column)):
        counts.data /= each(counts, np.sqrt(np.maximum(spread * (1 - spread / total), 1e-30)))
    np.sqrt(np.maximum(counts.data, 0, out=counts.data), out=counts.data)
    return counts


def hellinger(counts: Matrix, settings: Any) -> Matrix:
    """The square roots of each word's distribution over the commonest words."""
    counts = counts[:, : settings.columns]
    counts.data /= _by_row(counts, _sums(counts, 1))
    np.sqrt(counts.data, out=counts.data)
    return counts


def lsa(counts: Matrix, settings: LsaSettings) -> Matrix:
    """Each word's weight is 1 less its entropy over the documents, or its inverse frequency."""
    documents = counts.shape[1]
    if settings.word_weights == "idf":
        weights = np.log(documents / np.maximum(1, np.diff(counts.indptr)))
    else:
        shares = counts.copy()
        shares.data /= _by_row(counts, _sums(counts, 1))
        shares.data *= np.log(shares.data)
        weights = 1 + _sums(shares, 1) / np.log(max(2, documents))
    counts = dampen(counts, settings)
    counts.data *= _by_row(counts, np.where(weights > 1e-5, weights, 0))
    return counts


REWEIGHINGS: dict[str, Callable[[Matrix, Any], Matrix]] = {
    method.__name__: method for method in (ppmi, hal, coals, hellinger, lsa)
}


def train(job: Job) -> None:
    settings: FactorisedVectorSettings = job.settings
    words = vocabulary_of(job.inputs["lines"].parts[0])[0]
    with MetricsLog(job, settings.iterations, "iterations", []) as journal:
        if "cooccurrence" in job.inputs:
            matrix = REWEIGHINGS[job.method](dampen(_by_word(job, len(words)), settings), settings)
        else:
            matrix = _by_document(job, len(words))
        matrix.eliminate_zeros()
        centred, how = job.method == "hellinger", (job.seed, job.threads, journal.advance)
        left, values = truncated_svd(matrix, settings.dim, settings.iterations, centred, *how)
    if not values[:2].all():
        need = "several documents that differ" if job.method == "lsa" else "more running text"
        raise TextmillError(
            f"{job.name}: the counts tell no words apart. {job.method} needs {need}."
        )
    whole = np.square(matrix.data).sum(dtype=np.float64)
    whole -= centred * np.square(_sums(matrix, 0)).sum() / len(words)
    vectors = left * (values**settings.power).astype(np.float32)
    if (turn := rotation(job, vectors)) is not None:
        vectors = vectors @ turn
    publish(
        job, words, vectors, [], {"explained": float(np.square(values).sum() / max(whole, 1e-30))}
    )


def dampen(counts: Matrix, settings: FactorisedVectorSettings) -> Matrix:
    if settings.counts == "log":
        np.log1p(counts.data, out=counts.data)
    elif settings.counts == "clipped":
        np.minimum(counts.data, settings.clip, out=counts.data)
    return counts


def _by_word(job: Job, words: int) -> Matrix:
    """Only half of it is stored. The rest is its mirror image, with before and after exchanged."""
    counts, blocks, sides = Counts(job.inputs["cooccurrence"].parts, words), [], 1
    _require_room(job, words, counts.most_cells, words)
    for rows in map(counts.rows, counts.ranges):
        weights, sides = (rows.weights / counts.unit).astype(np.float32), rows.sides
        cells = weights, rows.contexts.astype(np.int32), rows.offsets.astype(np.int32)
        blocks.append(sparse.csr_array(cells, (len(rows.words), sides * words)))
    lower: Matrix = sparse.vstack(blocks, "csr")
    blocks.clear()
    before, after = (lower, lower) if sides == 1 else (lower[:, ::2], lower[:, 1::2])
    diagonal = before.diagonal()
    whole = before + after.T.tocsr()
    whole.data[whole.indices == _by_row(whole, np.arange(words), np.int32)] = diagonal[diagonal > 0]
    return whole if sides == 1 else sparse.hstack([whole, whole.T.tocsr()], "csr")


def _by_document(job: Job, words: int) -> Matrix:
    """Reweighed. A source's weight scales the squares of its documents, as repeating them would."""
    parts, blocks, scales = job.inputs["lines"].parts, [], []
    by_origin = scales_of(parts, "words", Mix(weights=job.weights))
    for part in parts:
        ids, starts = ids_of(part), numbers(part.table("starts"), "start")
        places = np.flatnonzero(ids >= 0)
        cells = np.searchsorted(starts, places, "right").astype(np.int32) - 1, ids[places]
        blocks.append(
            sparse.csr_array((np.ones(len(places), np.float32), cells), (len(starts), words))
        )
        scales += [by_origin[part.origin] ** 0.5] * len(starts)
        _require_room(job, words, sum(block.nnz for block in blocks), len(scales))
    matrix = lsa(sparse.vstack(blocks, "csr").T.tocsr(), job.settings)
    matrix.data *= _by_column(matrix, np.array(scales))
    return matrix


def _require_room(job: Job, words: int, cells: int, columns: int) -> None:
    dense = 24 * max(words, columns) * (job.settings.dim + SPARE_DIRECTIONS)
    require_room(job, words, CELL_BYTES * cells + dense)


def _sums(matrix: Matrix, axis: int) -> np.ndarray:
    if axis == 0:
        pieces = (slice(at, at + (1 << 22)) for at in range(0, matrix.nnz, 1 << 22))
        sums = (np.bincount(matrix.indices[p], matrix.data[p], matrix.shape[1]) for p in pieces)
        return sum(sums, np.zeros(matrix.shape[1]))
    return matrix.sum(axis=1).astype(np.float64)


def _by_row(matrix: Matrix, values: np.ndarray, kind: Any = np.float32) -> np.ndarray:
    return values.astype(kind).repeat(np.diff(matrix.indptr))


def _by_column(matrix: Matrix, values: np.ndarray) -> np.ndarray:
    return values.astype(np.float32)[matrix.indices]
