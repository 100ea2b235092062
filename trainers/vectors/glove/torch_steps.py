"""GloVe's steps in torch, for GPUs: the same tiles and the same AdaGrad, in batches of cells."""

import math

import numpy as np
import torch
from torch import Tensor

from ....schemas.methods.vectors import GloveSettings
from ....transforms.text.kernels.arrays import Ragged
from ...job import Job
from ...neural.devices import choose_device
from ..word2vec.torch_steps import damped_index_add
from .simd import GRADIENT_CLIP

MAX_BATCH_CELLS = 1 << 18
# Where a batch has more cells of full weight in one row, that row's step is scaled down.
MAX_UNDAMPED_CELLS = 4


class DeviceBlocks:
    """A table on the device, whose blocks are read and written as numpy arrays."""

    def __init__(self, table: Tensor, blocks: int):
        self._by_block = table.view(blocks, -1, *table.shape[1:])

    def __getitem__(self, block: int) -> np.ndarray:
        return self._by_block[block].cpu().numpy()

    def __setitem__(self, block: int, values: np.ndarray) -> None:
        self._by_block[block] = torch.as_tensor(values).to(self._by_block.device)


class TorchEpoch:
    """Trains copies of `GloveParameters.views` on the device. `finish` copies them back."""

    def __init__(self, views: list[np.ndarray], blocks: int, job: Job[GloveSettings]):
        self._views = views
        self._block_size = len(views[0]) // blocks
        self._learning_rate = job.settings.rate
        self._device = choose_device(job.compute, job.process_group.size)
        self._tables = [torch.as_tensor(view).to(self._device, copy=True) for view in views]
        _, contexts, _, context_biases = self._tables
        self.context_tables = [DeviceBlocks(contexts, blocks), DeviceBlocks(context_biases, blocks)]
        if self._device.type == "cpu":
            torch.set_num_threads(job.threads)

    def finish(self) -> None:
        for view, table in zip(self._views, self._tables, strict=True):
            view[...] = table.cpu().numpy()

    def train(
        self, diagonal: Ragged, blocks: np.ndarray, partners: np.ndarray, tiles: np.ndarray
    ) -> float:
        """Trains on the tile between each of `blocks` and its partner, and returns the cost."""
        columns = self._cells(diagonal, blocks, partners, tiles)
        batch_size = min(MAX_BATCH_CELLS, len(blocks) * self._block_size or 1)
        batches = max(1, math.ceil(len(columns[0]) / batch_size))
        costs = [
            self._step(*(column[batch::batches] for column in columns)) for batch in range(batches)
        ]
        return float(torch.stack(costs).sum())

    def _cells(
        self, diagonal: Ragged, blocks: np.ndarray, partners: np.ndarray, tiles: np.ndarray
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Returns the word row i, the context row j, log X_ij and f(X_ij) of the tiles' cells."""
        # A tile of a block with itself is its own mirror image, and so is taken twice.
        is_repeated = blocks == partners
        is_mirrored = np.append(blocks > partners, np.ones(is_repeated.sum(), np.bool_))
        blocks = np.append(blocks, blocks[is_repeated])
        partners = np.append(partners, partners[is_repeated])
        tiles = np.append(tiles, tiles[is_repeated])

        sizes = np.diff(diagonal.offsets)[tiles]
        shifts = diagonal.offsets[tiles] - (np.cumsum(sizes) - sizes)
        tile_of_cell = torch.repeat_interleave(self._send(sizes))
        at = torch.arange(len(tile_of_cell), device=self._device) + self._send(shifts)[tile_of_cell]
        first = self._send(diagonal.values["first"].astype(np.int32))[at]
        second = self._send(diagonal.values["second"].astype(np.int32))[at]
        mirrored = self._send(is_mirrored)[tile_of_cell]
        i = self._send(blocks * self._block_size)[tile_of_cell] + second.where(mirrored, first)
        j = self._send(partners * self._block_size)[tile_of_cell] + first.where(mirrored, second)
        log_counts = self._send(diagonal.values["log"])[at]
        # The cell of a word with itself has no mirror image.
        weights = self._send(diagonal.values["weight"])[at].masked_fill(mirrored & (i == j), 0)
        return i, j, log_counts, weights

    def _step(self, i: Tensor, j: Tensor, log_counts: Tensor, weights: Tensor) -> Tensor:
        words, contexts, word_biases, context_biases = self._tables
        w = words[i, 0]
        c = contexts[j, 0]
        errors = (w * c).sum(1) + word_biases[i, 0, 0] + context_biases[j, 0, 0] - log_counts
        weighted_errors = (weights * errors)[:, None]

        def update(table: Tensor, biases: Tensor, rows: Tensor, partner_vectors: Tensor) -> None:
            gradients = (weighted_errors * partner_vectors).clamp(-GRADIENT_CLIP, GRADIENT_CLIP)
            _adagrad(table, rows, self._learning_rate * gradients, weights / MAX_UNDAMPED_CELLS)
            _adagrad(biases, rows, weighted_errors, weights)

        update(words, word_biases, i, c)
        update(contexts, context_biases, j, w)
        return 0.5 * (weights * errors**2).sum()

    def _send(self, values: np.ndarray) -> Tensor:
        return torch.as_tensor(np.array(values)).to(self._device)


def _adagrad(table: Tensor, rows: Tensor, steps: Tensor, loads: Tensor) -> None:
    damped_index_add(table[:, 0], rows, -steps * table[rows, 1].rsqrt(), loads)
    table[:, 1].index_add_(0, rows, steps**2)
