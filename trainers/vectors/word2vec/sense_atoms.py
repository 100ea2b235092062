"""Senses by sparse coding (Arora et al. 2018): each word as a sum of a few shared atoms."""

import numpy as np

from ....schemas.methods.vectors import SenseAtomsSettings
from ...job import Job
from ...metrics_log import MetricsLog
from ..model import unit_rows
from ..publishing import publish
from .text import Text
from .train import fit, keep_network, new_network

WORDS_FOR_AN_ATOM = 15  # a small vocabulary gets fewer atoms
LEARNED_FROM = 30_000  # the commonest words. The vectors of rarer ones are mostly noise
WORDS_AT_ONCE = 4096


def train(job: Job) -> None:
    settings: SenseAtomsSettings = job.settings
    text = Text.of(job)
    net = new_network(job, text)
    history = fit(job, text, net)
    keep_network(job, net)
    if not job.process_group.is_rank_zero:
        return
    vectors = net.inputs[:, : settings.dim]
    signals = unit_rows(vectors - vectors[:LEARNED_FROM].mean(axis=0))
    common, random = signals[:LEARNED_FROM], np.random.default_rng(job.seed)
    count = min(
        len(common), settings.atoms or int(np.clip(len(common) // WORDS_FOR_AN_ATOM, 2, 2000))
    )
    atoms = random.choice(common, count, replace=False)
    with MetricsLog(job, settings.iterations, "iterations", history) as journal:
        for done in range(settings.iterations):
            improve_atoms(common, atoms, settings.senses)
            journal.advance(done + 1)
    chosen, weights = pursue(signals, atoms, settings.senses)
    # An atom is a direction: with a negative weight, the sense is its opposite.
    words, places = np.nonzero(np.abs(weights) > 1e-6)
    shares = np.abs(weights) / np.maximum(1e-30, np.abs(weights).sum(axis=1, keepdims=True))
    found = {"words": words, "shares": shares[words, places]}
    found |= {
        "rows": (chosen + count * (weights < 0))[words, places],
        "vectors": np.vstack([atoms, -atoms]),
    }
    publish(job, text.words, vectors, history, senses=found)


def pursue(signals: np.ndarray, atoms: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Orthogonal matching pursuit: each signal's atoms, and their weights by least squares."""
    count = min(count, len(atoms))
    chosen, weights = np.empty((len(signals), count), int), np.empty((len(signals), count), "f")
    for start in range(0, len(signals), WORDS_AT_ONCE):
        some = slice(start, start + WORDS_AT_ONCE)
        rest = own = signals[some]
        for step in range(1, count + 1):
            fits = np.abs(rest @ atoms.T)
            np.put_along_axis(fits, chosen[some, : step - 1], -1, axis=1)
            chosen[some, step - 1] = fits.argmax(axis=1)
            taken = atoms[chosen[some, :step]]
            gram = taken @ taken.mT + 1e-5 * np.eye(step, dtype="f")
            weights[some, :step] = np.linalg.solve(gram, taken @ own[..., None])[..., 0]
            rest = own - (weights[some, None, :step] @ taken)[:, 0]
    return chosen, weights


def improve_atoms(signals: np.ndarray, atoms: np.ndarray, count: int) -> None:
    """One pass of k-SVD, with a step of power iteration for each SVD (Rubinstein et al. 2008).

    An atom that hardly any word uses, or that repeats another, gives way to a badly fitted word.
    """
    chosen, weights = pursue(signals, atoms, count)
    rest = signals - np.einsum("ij,ijk->ik", weights, atoms[chosen])
    order = np.argsort(chosen, axis=None, kind="stable")
    sizes = np.bincount(chosen.ravel(), minlength=len(atoms))
    for atom, cells in enumerate(np.split(order, np.cumsum(sizes)[:-1])):
        users, own = cells // chosen.shape[1], weights.flat[cells]
        without = rest[users] + own[:, None] * atoms[atom]
        if (direction := own @ without).any():
            atoms[atom] = unit_rows(direction)
        rest[users] = without - (without @ atoms[atom])[:, None] * atoms[atom]
    idle = np.flatnonzero((sizes < 2) | (np.abs(np.tril(atoms @ atoms.T, -1)).max(axis=1) > 0.95))
    atoms[idle] = signals[np.argsort(-np.einsum("ij,ij->i", rest, rest))[: len(idle)]]
