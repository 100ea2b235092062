"""GloVe (Pennington et al. 2014): J = sum f(X_ij) (w_i . c_j + b_i + b'_j - log X_ij)^2.

In each round every block of words meets one block of contexts. No two tiles of a round share a
row, so the result is the same on any number of threads and workers.
"""

from concurrent.futures import Executor, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ....schemas.errors import TextmillError
from ....schemas.memory import TASK_BYTES, memory_budget, release_memory
from ....schemas.methods.vectors import GloveSettings
from ....schemas.storage import cache
from ....transforms.text.kernels.arrays import Ragged
from ....transforms.text.kernels.jit import inlined, kernel
from ....transforms.text.words.lines import vocabulary_of
from ....transforms.text.words.matrix import CooccurrenceMatrix
from ...checkpoints import Checkpoints
from ...job import Job
from ...metrics_log import MetricsLog
from ...tensors import Reordered, read_into, slices, stored_row_count
from ..publishing import STATE_FILE, initial_vectors, publish, require_memory, save_state
from ..spill import Spill
from .ring import BlockRing
from .simd import adagrad, dot, new_table
from .tiles import CELL, Tiles, count_blocks, make_tiles, tile_index


class GloveParameters(NamedTuple):
    """Each row has its weights, then their AdaGrad sums. The field names are checkpoint keys."""

    words: np.ndarray
    contexts: np.ndarray
    word_biases: np.ndarray
    context_biases: np.ndarray

    @classmethod
    def empty(cls, rows: int, dim: int) -> "GloveParameters":
        word_biases, context_biases = np.tile(np.array([0, 1], np.float32), (2, rows, 1))
        return cls(new_table(rows, dim), new_table(rows, dim), word_biases, context_biases)

    def views(self, dim: int) -> dict[str, np.ndarray]:
        """Returns [row, weights or sums, dim], without the processor-dependent padding."""
        tables = self._asdict()
        return {
            name: table.reshape(len(table), 2, -1)[:, :, :dim] for name, table in tables.items()
        }

    def block_views(self, dim: int, blocks: int) -> dict[str, np.ndarray]:
        """Returns [block, row, weights or sums, dim]."""
        return {
            name: view.reshape(blocks, -1, *view.shape[1:], copy=False)
            for name, view in self.views(dim).items()
        }


def train(job: Job[GloveSettings]) -> None:
    settings = job.settings
    words, _ = vocabulary_of(job.inputs["lines"].parts[0])
    counts = CooccurrenceMatrix(job.inputs["cooccurrence"].parts, len(words))
    if not counts.max_cells:
        raise TextmillError(
            f"{job.name}: no two words of the vocabulary share a line, so there are no counts to "
            "learn from. Add running text, or lower words.min_count."
        )
    checkpoints = Checkpoints(job, settings.epochs, shared=settings.epochs)
    ring = BlockRing(job.process_group, count_blocks(len(words)))
    pretrained_ids, pretrained_vectors = initial_vectors(job, words)
    spill_folder = _spill_folder(job, len(words), counts.max_cells)

    with ThreadPoolExecutor(job.threads) as pool, Spill(spill_folder) as storage:
        tiles = _prepare_tiles(job, counts, len(words), ring, spill_folder, storage)
        rows = tiles.rows_of(np.arange(len(words)))
        parameters = GloveParameters.empty(tiles.blocks * tiles.block_size, settings.dim)
        views = parameters.views(settings.dim)
        in_word_order = {name: Reordered(view, rows) for name, view in views.items()}
        checkpoint = checkpoints.latest(into=in_word_order)
        if not checkpoint:
            _initialise(job, views, rows, pretrained_ids, pretrained_vectors)

        def gather_tables() -> dict[str, Reordered]:
            ring.all_gather(parameters.block_views(settings.dim, tiles.blocks).values())
            return in_word_order

        history = checkpoint.notes["history"] if checkpoint else []
        epochs_done = checkpoint.step if checkpoint else 0
        with MetricsLog(job, settings.epochs, "epochs", history) as log:
            for epoch in range(epochs_done + 1, settings.epochs + 1):
                loss = run_epoch(tiles, parameters, job, ring, pool) / tiles.cells
                job.require_finite(loss, f"in epoch {epoch}")
                log.record(epoch, {"train/loss": loss})
                log.advance(epoch, loss)
                # The last epoch is always saved, and so leaves every worker with all the rows.
                checkpoints.save_if_due(epoch, gather_tables, {"history": log.history})

    save_state(job, in_word_order)
    vectors = views["words"][:, 0]
    vectors += views["contexts"][:, 0]
    publish(job, words, Reordered(vectors, rows), log.history)


def _spill_folder(job: Job[GloveSettings], vocabulary_size: int, cells: int) -> Path | None:
    """Returns None if the tiles fit in memory. Half of the cells are held, for a while twice."""
    model_bytes = vocabulary_size * job.settings.dim * 16  # two vectors, and their AdaGrad sums
    require_memory(job, vocabulary_size, model_bytes)
    if model_bytes + cells * CELL.itemsize + TASK_BYTES <= memory_budget(job.memory):
        return None
    return job.folder if isinstance(job.folder, Path) else cache.folder()


def _prepare_tiles(
    job: Job[GloveSettings],
    counts: CooccurrenceMatrix,
    vocabulary_size: int,
    ring: BlockRing,
    spill_folder: Path | None,
    storage: Spill,
) -> Tiles:
    """Each thread holds a range of the counts, so memory limits their number."""
    threads = max(1, min(job.threads, memory_budget(job.memory) // TASK_BYTES))
    with ThreadPoolExecutor(threads) as pool, Spill(spill_folder) as scratch:
        tiles = make_tiles(
            counts,
            vocabulary_size,
            ring.local_blocks,
            job.settings,
            job.seed,
            pool,
            scratch,
            storage,
        )
    release_memory()
    return tiles


def _initialise(
    job: Job[GloveSettings],
    views: dict[str, np.ndarray],
    rows: np.ndarray,
    pretrained_ids: np.ndarray,
    pretrained_vectors: np.ndarray,
) -> None:
    """Weights are random, except those of the words that `init` or the last version has."""
    rng = np.random.default_rng(job.seed)
    for view in views.values():
        weights = Reordered(view[:, 0], rows)
        for batch in slices(weights.shape):
            weights[batch] = (rng.random(weights[batch].shape, np.float32) - 0.5) / job.settings.dim
    for name in ("words", "contexts"):  # what is published is their sum
        views[name][rows[pretrained_ids], 0] = pretrained_vectors / 2
    if state := job.last_file(STATE_FILE):
        old_rows = rows[: stored_row_count(state, "words")]
        read_into(state, {name: Reordered(view, old_rows) for name, view in views.items()})


def run_epoch(
    tiles: Tiles,
    parameters: GloveParameters,
    job: Job[GloveSettings],
    ring: BlockRing,
    pool: Executor,
) -> float:
    """Returns the summed cost, with the factor 0.5 that the authors' program logs."""
    if job.compute.vectors_in_torch:
        costs = _epoch_in_torch(tiles, parameters, job, ring)
    else:
        costs = _epoch_in_threads(tiles, parameters, job, ring, pool)
    return float(job.process_group.sum(costs).sum())


def _epoch_in_threads(
    tiles: Tiles,
    parameters: GloveParameters,
    job: Job[GloveSettings],
    ring: BlockRing,
    pool: Executor,
) -> np.ndarray:
    """Returns a cost for each block, so that their sum does not depend on threads or workers."""
    blocks = np.array(ring.local_blocks, np.int64)
    views = parameters.block_views(job.settings.dim, tiles.blocks)
    learning_rate = np.float32(job.settings.rate)
    costs = np.zeros(tiles.blocks)
    diagonal = tiles.diagonal(0)
    for shift in range(tiles.blocks):
        partners = (np.arange(tiles.blocks) + shift) % tiles.blocks
        tile_sizes = np.diff(diagonal.offsets)[_tile_indices(partners)[blocks]]
        futures = [
            pool.submit(_train_tiles, diagonal, parameters, share, partners, learning_rate, costs)
            for share in _split_evenly(blocks, tile_sizes, job.threads)
        ]
        diagonal = tiles.diagonal(shift + 1)  # it may come from the disk while the threads work
        for future in futures:
            future.result()
        ring.rotate([views["contexts"], views["context_biases"]], shift)
    return costs


def _epoch_in_torch(
    tiles: Tiles, parameters: GloveParameters, job: Job[GloveSettings], ring: BlockRing
) -> np.ndarray:
    from .torch_steps import TorchEpoch

    epoch = TorchEpoch(list(parameters.views(job.settings.dim).values()), tiles.blocks, job)
    blocks = np.array(ring.local_blocks, np.int64)
    cost = 0.0
    for shift in range(tiles.blocks):
        partners = (np.arange(tiles.blocks) + shift) % tiles.blocks
        indices = _tile_indices(partners)
        cost += epoch.train(tiles.diagonal(shift), blocks, partners[blocks], indices[blocks])
        ring.rotate(epoch.context_tables, shift)
    epoch.finish()
    return np.array([cost])


def _split_evenly(blocks: np.ndarray, tile_sizes: np.ndarray, shares: int) -> list[np.ndarray]:
    cumulative = np.cumsum(tile_sizes)
    boundaries = np.arange(1, shares) * cumulative.max(initial=0) / shares
    return np.split(blocks, np.searchsorted(cumulative, boundaries))


@kernel
def _tile_indices(partners: np.ndarray) -> np.ndarray:
    blocks = len(partners)
    return np.array([tile_index(block, partners[block], blocks) for block in range(blocks)])


@inlined
def _step(
    p: GloveParameters, i: int, j: int, cell: np.ndarray, learning_rate: np.float32
) -> np.float32:
    error = dot(p.words, i, p.contexts, j) + p.word_biases[i, 0] + p.context_biases[j, 0]
    error -= cell["log"]
    weighted_error = cell["weight"] * error
    adagrad(p.words, i, p.contexts, j, weighted_error, learning_rate)
    # The authors leave the learning rate out of the biases' steps.
    p.word_biases[i, 0] -= weighted_error / np.sqrt(p.word_biases[i, 1])
    p.context_biases[j, 0] -= weighted_error / np.sqrt(p.context_biases[j, 1])
    p.word_biases[i, 1] += weighted_error * weighted_error
    p.context_biases[j, 1] += weighted_error * weighted_error
    return weighted_error * error


@kernel
def _train_tiles(
    diagonal: Ragged,
    parameters: GloveParameters,
    blocks: np.ndarray,
    partners: np.ndarray,
    learning_rate: np.float32,
    costs: np.ndarray,
) -> None:
    block_size = len(parameters.words) // len(partners)
    for block in blocks:
        partner = partners[block]
        tile = tile_index(block, partner, len(partners))
        first_word_row = block * block_size
        first_context_row = partner * block_size
        cost = 0.0
        # A tile is stored for block <= partner. That of a block with itself is read both ways.
        first_pass = 0 if block <= partner else 1
        last_pass = 1 if block >= partner else 0
        for mirrored in range(first_pass, last_pass + 1):
            for at in range(diagonal.offsets[tile], diagonal.offsets[tile + 1]):
                cell = diagonal.values[at]
                i = first_word_row + (cell["second"] if mirrored else cell["first"])
                j = first_context_row + (cell["first"] if mirrored else cell["second"])
                if i != j or not mirrored:
                    cost += _step(parameters, i, j, cell, learning_rate)
        costs[block] += 0.5 * cost
