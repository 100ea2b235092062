"""GloVe's steps in torch, for GPUs: the same tiles and the same AdaGrad, in batches of cells."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ....transforms.text.kernels.arrays import Ragged
from ...job import Job
from ...neural.devices import choose_device
from ..word2vec.torch_steps import add_steadily
from .simd import CLIP

MOST_CELLS = 1 << 18
STEADY_CELLS = 4  # of full weight in one row, beyond which a batch's steps are scaled down


class OnDevice:
    """A table by block, which is read and written as if it were an array here."""

    def __init__(self, tensor: Tensor):
        self._tensor = tensor

    def __getitem__(self, block: int) -> np.ndarray:
        return self._tensor[block].cpu().numpy()

    def __setitem__(self, block: int, values: np.ndarray) -> None:
        self._tensor[block] = torch.as_tensor(values).to(self._tensor.device)


class TorchEpoch:
    """`views` are [row, weights or sums, dim]. They are up to date again after `finish`."""

    def __init__(self, views: list[np.ndarray], blocks: int, job: Job):
        self._views, self._blocks, self._rate = views, blocks, job.settings.rate
        self._device = choose_device(job.compute, job.process_group.size)
        self._tables = [torch.as_tensor(view).to(self._device, copy=True) for view in views]
        self.contexts = [OnDevice(t.view(blocks, -1, *t.shape[1:])) for t in self._tables[1::2]]
        if self._device.type == "cpu":
            torch.set_num_threads(job.threads)

    def finish(self) -> None:
        for view, table in zip(self._views, self._tables, strict=True):
            view[...] = table.cpu().numpy()

    def train(
        self, diagonal: Ragged, own: np.ndarray, partners: np.ndarray, tiles: np.ndarray
    ) -> float:
        """The cost of the cells between the `own` blocks and their partners, in these `tiles`."""
        cells, block_size = diagonal.values, len(self._tables[0]) // self._blocks
        first, second = (self._send(cells[name].astype(np.int32)) for name in ("first", "second"))
        logs, weights = self._send(cells["log"]), self._send(cells["weight"])
        # A tile on the diagonal is its own mirror image, and so is taken twice.
        twice = own == partners
        blocks, others, tiles = (np.append(each, each[twice]) for each in (own, partners, tiles))
        mirrored = np.append(own > partners, twice[twice])
        sizes = np.diff(diagonal.offsets)[tiles]
        shifts = diagonal.offsets[tiles] - (np.cumsum(sizes) - sizes)
        entry = torch.repeat_interleave(self._send(sizes))
        at = torch.arange(len(entry), device=self._device) + self._send(shifts)[entry]
        flip = self._send(mirrored)[entry]
        i = self._send(blocks * block_size)[entry] + second[at].where(flip, first[at])
        j = self._send(others * block_size)[entry] + first[at].where(flip, second[at])
        logs, weights = logs[at], weights[at] * ~(flip & (i == j))
        batches = max(1, -(-len(at) // min(MOST_CELLS, len(own) * block_size or 1)))
        costs = [
            self._step(*(x[n::batches] for x in (i, j, logs, weights))) for n in range(batches)
        ]
        return float(torch.stack(costs).sum())

    def _step(self, i: Tensor, j: Tensor, logs: Tensor, weights: Tensor) -> Tensor:
        words, contexts, word_biases, context_biases = self._tables
        w, c = words[i, 0], contexts[j, 0]
        errors = (w * c).sum(1) + word_biases[i, 0, 0] + context_biases[j, 0, 0] - logs
        slopes = (weights * errors)[:, None]
        for table, biases, rows, other in (
            (words, word_biases, i, c),
            (contexts, context_biases, j, w),
        ):
            _adagrad(
                table,
                rows,
                self._rate * (slopes * other).clamp(-CLIP, CLIP),
                weights / STEADY_CELLS,
            )
            _adagrad(biases, rows, slopes, weights)
        return 0.5 * (weights * errors**2).sum()

    def _send(self, values: Any) -> Tensor:
        return torch.as_tensor(np.array(values)).to(self._device)


def _adagrad(table: Tensor, rows: Tensor, steps: Tensor, loads: Tensor) -> None:
    add_steadily(table[:, 0], rows, -steps * table[rows, 1].rsqrt(), loads)
    table[:, 1].index_add_(0, rows, steps**2)
