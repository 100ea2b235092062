"""GloVe (Pennington et al. 2014): J = sum f(X_ij) (w_i . c_j + b_i + b'_j - log X_ij)^2.

In each round every block of words meets one block of contexts. No two tiles of a round share a
row, so the result is the same on any number of threads and workers.
"""

from concurrent.futures import Executor, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ....schemas.errors import TextmillError
from ....schemas.memory import TASK_BYTES, memory_here, release_memory
from ....schemas.methods.vectors import GloveSettings
from ....schemas.storage import cache
from ....transforms.text.kernels.arrays import Ragged
from ....transforms.text.kernels.jit import inlined, kernel
from ....transforms.text.words.lines import vocabulary_of
from ....transforms.text.words.matrix import Counts
from ...checkpoints import Checkpoints
from ...job import Job
from ...metrics_log import MetricsLog
from ...tensors import Reordered, read_into, rows_in, slices
from ..publishing import STATE, initial_vectors, keep_state, publish, require_room
from ..spill import Spill
from .ring import Ring
from .simd import adagrad, dot, new_table
from .tiles import CELL, Tiles, count_blocks, make_tiles, place_of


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
    glove: GloveSettings = job.settings
    words = vocabulary_of(job.inputs["lines"].parts[0])[0]
    counts = Counts(job.inputs["cooccurrence"].parts, len(words))
    if not counts.most_cells:
        raise TextmillError(
            f"{job.name}: no two words of the vocabulary share a line, so there are no counts to "
            "learn from. Add running text, or lower words.min_count."
        )
    checkpoints = Checkpoints(job, glove.epochs, shared=glove.epochs)
    ring = Ring(job.process_group, count_blocks(len(words)))
    known, initial = initial_vectors(job, words)
    memory, folder = memory_here(job.memory), _spill_folder(job, len(words), counts.most_cells)
    with ThreadPoolExecutor(job.threads) as pool, Spill(folder) as spill:
        with (
            ThreadPoolExecutor(max(1, min(job.threads, memory // TASK_BYTES))) as few,
            Spill(folder) as first,
        ):
            tiles = make_tiles(counts, len(words), ring.own, glove, job.seed, few, (first, spill))
        release_memory()
        rows = tiles.rows_of(np.arange(len(words)))
        parameters = Parameters.empty(tiles.blocks * tiles.block_size, glove.dim)
        views = parameters.views(glove.dim)
        by_word = {name: Reordered(view, rows) for name, view in views.items()}
        if not (saved := checkpoints.latest(into=by_word)):
            _initialise([Reordered(view[:, 0], rows) for view in views.values()], job)
            for name in ("words", "contexts"):  # what is published is their sum
                views[name][rows[known], 0] = initial / 2
            if state := job.last_file(STATE):
                own = rows[: rows_in(state, "words")]
                read_into(state, {name: Reordered(view, own) for name, view in views.items()})

        def gathered() -> dict[str, Reordered]:
            ring.gather(parameters.by_block(glove.dim, tiles.blocks, *views))
            return by_word

        history = saved.notes["history"] if saved else []
        with MetricsLog(job, glove.epochs, "epochs", history) as journal:
            for epoch in range(saved.step + 1 if saved else 1, glove.epochs + 1):
                loss = run_epoch(tiles, parameters, job, ring, pool) / tiles.cells
                job.require_finite(loss, f"in epoch {epoch}")
                journal.record(epoch, {"train/loss": loss})
                journal.advance(epoch, loss)
                # The last epoch is always saved, and so leaves every worker with all the rows.
                checkpoints.save_if_due(epoch, gathered, {"history": journal.history})
        keep_state(job, by_word)
        vectors = views["words"][:, 0]
        vectors += views["contexts"][:, 0]
    publish(job, words, Reordered(vectors, rows), journal.history)


def _spill_folder(job: Job, vocabulary: int, cells: int) -> Path | None:
    """None if the tiles fit in memory. Half of the cells are kept, for a while twice over."""
    model = vocabulary * job.settings.dim * 16  # two vectors a word, and their AdaGrad sums
    require_room(job, vocabulary, model)
    needed = model + cells * CELL.itemsize + TASK_BYTES
    if needed <= memory_here(job.memory):
        return None
    return job.folder if isinstance(job.folder, Path) else cache.folder()


def _initialise(tables: list[Reordered], job: Job) -> None:
    random = np.random.default_rng(job.seed)
    for table in tables:
        for rows in slices(table.shape):
            table[rows] = (random.random(table[rows].shape, "f") - 0.5) / job.settings.dim


def run_epoch(tiles: Tiles, parameters: Parameters, job: Job, ring: Ring, pool: Executor) -> float:
    """The summed cost, with the factor 0.5 that the authors' program logs."""
    blocks = np.arange(tiles.blocks)
    own = np.array(ring.own, np.int64)
    costs = np.zeros(tiles.blocks)
    contexts = parameters.by_block(job.settings.dim, tiles.blocks, "contexts", "context_biases")
    in_torch, rate = None, np.float32(job.settings.rate)
    if job.compute.vectors_in_torch:
        from .torch_steps import TorchEpoch

        in_torch = TorchEpoch([*parameters.views(job.settings.dim).values()], tiles.blocks, job)
    diagonal = tiles.diagonal(0)
    for shift in range(tiles.blocks):
        partners = (blocks + shift) % tiles.blocks
        places, started = _places_of(partners)[own], []
        if in_torch:
            costs[0] += in_torch.train(diagonal, own, partners[own], places)
        else:
            work = np.cumsum(np.diff(diagonal.offsets)[places])
            evenly = np.arange(1, job.threads) * work.max(initial=0) / job.threads
            started = [
                pool.submit(_train_tiles, diagonal, parameters, share, partners, rate, costs)
                for share in np.split(own, np.searchsorted(work, evenly))
            ]
        diagonal = tiles.diagonal(shift + 1)  # it may come from the disk meanwhile
        for future in started:
            future.result()
        ring.turn(in_torch.contexts if in_torch else contexts, shift)
    if in_torch:
        in_torch.finish()
    return float(job.process_group.sum(costs).sum())


@kernel
def _places_of(partners: np.ndarray) -> np.ndarray:
    return np.array([place_of(a, partners[a], len(partners)) for a in range(len(partners))])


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
    diagonal: Ragged,
    parameters: Parameters,
    blocks: np.ndarray,
    partners: np.ndarray,
    rate: np.float32,
    costs: np.ndarray,
) -> None:
    block_size = len(parameters.words) // len(partners)
    for block in blocks:
        partner, cost = partners[block], 0.0
        tile = place_of(block, partner, len(partners))
        words, contexts = block * block_size, partner * block_size
        # A tile on the diagonal is its own mirror image.
        for mirrored in range(block > partner, 1 + (block >= partner)):
            for at in range(diagonal.offsets[tile], diagonal.offsets[tile + 1]):
                cell = diagonal.values[at]
                i = words + (cell["second"] if mirrored else cell["first"])
                j = contexts + (cell["first"] if mirrored else cell["second"])
                if i != j or not mirrored:
                    cost += _step(parameters, i, j, cell, rate)
        costs[block] += 0.5 * cost
