"""Senses by sparse coding (Arora et al. 2018): each word as a sum of a few shared atoms."""

import numpy as np

from ....schemas.methods.vectors import SenseAtomsSettings
from ...job import Job
from ...metrics_log import MetricsLog
from ..model import unit_rows
from ..publishing import publish
from .text import TrainingText
from .train import fit, new_network, save_network

WORDS_PER_ATOM = 15  # by default, so that a small vocabulary gets fewer atoms
MAX_DEFAULT_ATOMS = 2000
MAX_TRAINING_WORDS = 30_000  # the commonest; the vectors of rarer ones are mostly noise
DUPLICATE_COSINE = 0.95
WORDS_AT_ONCE = 4096


def train(job: Job[SenseAtomsSettings]) -> None:
    settings = job.settings
    text = TrainingText.of(job)
    network = new_network(job, text)
    history = fit(job, text, network)
    save_network(job, network)
    if not job.process_group.is_rank_zero:
        return

    vectors = network.inputs[:, : settings.dim]
    signals = unit_rows(vectors - vectors[:MAX_TRAINING_WORDS].mean(axis=0))
    common = signals[:MAX_TRAINING_WORDS]
    default_count = int(np.clip(len(common) // WORDS_PER_ATOM, 2, MAX_DEFAULT_ATOMS))
    atom_count = min(len(common), settings.atoms or default_count)
    atoms = np.random.default_rng(job.seed).choice(common, atom_count, replace=False)
    with MetricsLog(job, settings.iterations, "iterations", history) as log:
        for iteration in range(1, settings.iterations + 1):
            k_svd_step(common, atoms, settings.senses)
            log.advance(iteration)
    publish(job, text.words, vectors, history, senses=_senses(signals, atoms, settings.senses))


def _senses(signals: np.ndarray, atoms: np.ndarray, sparsity: int) -> dict[str, np.ndarray]:
    """An atom is a direction: with a negative weight, the sense is its opposite."""
    chosen, weights = matching_pursuit(signals, atoms, sparsity)
    magnitudes = np.abs(weights)
    shares = magnitudes / np.maximum(1e-30, magnitudes.sum(axis=1, keepdims=True))
    rows = np.where(weights < 0, chosen + len(atoms), chosen)
    words, columns = np.nonzero(magnitudes > 1e-6)
    return {
        "words": words,
        "shares": shares[words, columns],
        "rows": rows[words, columns],
        "vectors": np.vstack([atoms, -atoms]),
    }


def matching_pursuit(
    signals: np.ndarray, atoms: np.ndarray, sparsity: int
) -> tuple[np.ndarray, np.ndarray]:
    """Orthogonal matching pursuit: returns each signal's atoms, and their least-squares weights."""
    sparsity = min(sparsity, len(atoms))
    chosen = np.empty((len(signals), sparsity), int)
    weights = np.empty((len(signals), sparsity), np.float32)
    for start in range(0, len(signals), WORDS_AT_ONCE):
        batch = slice(start, start + WORDS_AT_ONCE)
        targets = signals[batch]
        residuals = targets
        for count in range(1, sparsity + 1):
            correlations = np.abs(residuals @ atoms.T)
            np.put_along_axis(correlations, chosen[batch, : count - 1], -1, axis=1)
            chosen[batch, count - 1] = correlations.argmax(axis=1)
            basis = atoms[chosen[batch, :count]]  # [signal, count, dim]
            gram = basis @ basis.mT + 1e-5 * np.eye(count, dtype=np.float32)
            weights[batch, :count] = np.linalg.solve(gram, basis @ targets[..., None])[..., 0]
            residuals = targets - (weights[batch, None, :count] @ basis)[:, 0]
    return chosen, weights


def k_svd_step(signals: np.ndarray, atoms: np.ndarray, sparsity: int) -> None:
    """Updates the atoms, with a step of power iteration for each SVD (Rubinstein et al. 2008).

    An atom that hardly any word uses, or that repeats another, gives way to a badly fitted word.
    """
    chosen, weights = matching_pursuit(signals, atoms, sparsity)
    residuals = signals - np.einsum("ij,ijk->ik", weights, atoms[chosen])
    uses = np.bincount(chosen.ravel(), minlength=len(atoms))
    cells_by_atom = np.split(np.argsort(chosen, axis=None, kind="stable"), np.cumsum(uses)[:-1])
    for atom, cells in enumerate(cells_by_atom):
        users = cells // chosen.shape[1]
        atom_weights = weights.flat[cells]
        without_atom = residuals[users] + atom_weights[:, None] * atoms[atom]
        direction = atom_weights @ without_atom
        if direction.any():
            atoms[atom] = unit_rows(direction)
        residuals[users] = without_atom - (without_atom @ atoms[atom])[:, None] * atoms[atom]

    is_duplicate = np.abs(np.tril(atoms @ atoms.T, -1)).max(axis=1) > DUPLICATE_COSINE
    replaced = np.flatnonzero((uses < 2) | is_duplicate)
    worst_fitted = np.argsort(-np.einsum("ij,ij->i", residuals, residuals))
    atoms[replaced] = signals[worst_fitted[: len(replaced)]]
