"""GloVe (Pennington et al. 2014): J = sum f(X_ij) (w_i . c_j + b_i + b'_j - log X_ij)^2.

In each round every block of words meets one block of contexts. No two tiles of a round share a
row, so the result is the same on any number of threads and workers.
"""

from concurrent.futures import Executor, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from ...schemas.errors import TextmillError
from ...schemas.models import Glove
from ...schemas.places import to_fill
from ...transforms.text.arrays import column
from ...transforms.text.jit import inlined, kernel
from ..checkpoints import Checkpoints
from ..job import Job
from ..journal import Journal
from .model import write_vectors
from .ring import Ring
from .simd import adagrad, dot, new_table
from .tiles import Tiles, count_blocks, make_tiles, tile_of


class Parameters(NamedTuple):
    """Each row has its weights, then their AdaGrad sums."""

    words: np.ndarray
    contexts: np.ndarray
    word_biases: np.ndarray
    context_biases: np.ndarray

    @classmethod
    def empty(cls, rows: int, dim: int) -> "Parameters":
        biases = np.tile(np.array([0, 1], np.float32), (2, rows, 1))
        return cls(new_table(rows, dim), new_table(rows, dim), *biases)

    def views(self, dim: int) -> dict[str, np.ndarray]:
        """[row, weights or sums, dim], without the padding that depends on the processor."""
        named = self._asdict().items()
        return {name: table.reshape(len(table), 2, -1)[:, :, :dim] for name, table in named}

    def by_block(self, dim: int, blocks: int, *names: str) -> list[np.ndarray]:
        views = self.views(dim)
        return [views[n].reshape(blocks, -1, *views[n].shape[1:], copy=False) for n in names]


def train(job: Job) -> None:
    glove: Glove = job.settings
    words = column(job.inputs["words"].parts[0].table("words"), "word")
    counts = job.inputs["cooccurrence"]
    cells = counts.counters["cells"]
    if not cells:
        raise TextmillError(
            f"{job.name}: no two words of the vocabulary share a line, so there are no counts to "
            "learn from. Add running text, or lower words.min_count."
        )
    checkpoints = Checkpoints(job, glove.epochs, shared=glove.epochs)
    saved = checkpoints.latest()
    with (
        ThreadPoolExecutor(job.threads) as pool,
        Journal(job, glove.epochs, "epochs", saved.notes["history"] if saved else []) as journal,
    ):
        ring = Ring(job.team, count_blocks(len(words)))
        tiles = make_tiles(counts.parts, len(words), ring.own, glove, job.seed, pool)
        rows = tiles.rows_of(np.arange(len(words)))
        parameters = Parameters.empty(tiles.blocks * tiles.block_size, glove.dim)
        views, random = parameters.views(glove.dim), np.random.default_rng(job.seed)
        for name, view in views.items():
            if saved:
                view[rows] = saved.arrays[name]
            else:
                view[rows, 0] = (random.random((len(rows), view.shape[2]), "f") - 0.5) / glove.dim

        def gathered() -> dict[str, np.ndarray]:
            ring.gather(parameters.by_block(glove.dim, tiles.blocks, *views))
            return {name: view[rows] for name, view in views.items()}

        for epoch in range(saved.step + 1 if saved else 1, glove.epochs + 1):
            loss = run_epoch(tiles, parameters, job, ring, pool) / cells
            job.require_finite(loss, f"in epoch {epoch}")
            journal.record(epoch, {"train/loss": loss})
            journal.advance(epoch, loss)
            # The last epoch is always saved, and so leaves every worker with all the rows.
            checkpoints.save_if_due(epoch, gathered, {"history": journal.history})
        vectors = views["words"][rows, 0] + views["contexts"][rows, 0]
        job.require_finite(float(vectors.sum()), "in the last epoch")
        if job.team.leads:
            with to_fill(job.out) as out:
                write_vectors(out / "vectors.txt", words, vectors, pool)
            job.finish({"loss": journal.history[-1]["train/loss"]}, journal.history)


def run_epoch(tiles: Tiles, parameters: Parameters, job: Job, ring: Ring, pool: Executor) -> float:
    """The summed cost, with the factor 0.5 that the authors' program logs."""
    blocks, own = np.arange(tiles.blocks), np.array(ring.own, np.int64)
    sizes = np.diff(tiles.offsets).reshape(tiles.blocks, tiles.blocks)
    sizes, costs, rate = sizes + sizes.T, np.zeros(tiles.blocks), np.float32(job.settings.rate)
    contexts = parameters.by_block(job.settings.dim, tiles.blocks, "contexts", "context_biases")
    for shift in range(tiles.blocks):
        partners = (blocks + shift) % tiles.blocks
        work = np.cumsum(sizes[own, partners[own]])
        edges = np.searchsorted(work, np.arange(1, job.threads) * work.max(initial=0) / job.threads)
        started = [
            pool.submit(_train_tiles, tiles, parameters, share, partners, rate, costs)
            for share in np.split(own, edges)
        ]
        for future in started:
            future.result()
        ring.turn(contexts, shift)
    return float(job.team.sum(costs).sum())


@inlined
def _step(p: Parameters, i: int, j: int, cell: np.ndarray, rate: np.float32) -> np.float32:
    error = dot(p.words, i, p.contexts, j) + p.word_biases[i, 0] + p.context_biases[j, 0]
    error -= cell["log"]
    slope = cell["weight"] * error
    adagrad(p.words, i, p.contexts, j, slope, rate)
    # The authors leave the rate out of the biases' steps.
    p.word_biases[i, 0] -= slope / np.sqrt(p.word_biases[i, 1])
    p.context_biases[j, 0] -= slope / np.sqrt(p.context_biases[j, 1])
    p.word_biases[i, 1] += slope * slope
    p.context_biases[j, 1] += slope * slope
    return slope * error


@kernel
def _train_tiles(
    tiles: Tiles,
    parameters: Parameters,
    blocks: np.ndarray,
    partners: np.ndarray,
    rate: np.float32,
    costs: np.ndarray,
) -> None:
    for block in blocks:
        partner, cost = partners[block], 0.0
        tile = tile_of(block, partner, tiles.blocks)
        words, contexts = block * tiles.block_size, partner * tiles.block_size
        # A tile on the diagonal is its own mirror image.
        for mirrored in range(block > partner, 1 + (block >= partner)):
            for at in range(tiles.offsets[tile], tiles.offsets[tile + 1]):
                cell = tiles.cells[at]
                i = words + (cell["second"] if mirrored else cell["first"])
                j = contexts + (cell["first"] if mirrored else cell["second"])
                if i != j or not mirrored:
                    cost += _step(parameters, i, j, cell, rate)
        costs[block] += 0.5 * cost
