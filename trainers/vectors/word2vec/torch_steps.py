"""word2vec's steps in torch, for GPUs: the same losses, on a batch of centre words at a time."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from ....transforms.text.words.lines import END
from ...job import Job
from ...neural.devices import choose_device
from .kernels import Word2VecNetwork

MAX_BATCH_VALUES = 64 << 20  # of the rows or scores that a batch holds
MIN_BATCHES = 16  # in a round
# The updates of a row within a batch are all computed from its old value. Once their learning rates
# add up to more than this they would overshoot together, and so are scaled down.
MAX_SUMMED_LEARNING_RATE = 1.0


def train_in_torch(
    job: Job,
    network: Word2VecNetwork,
    blocks: Sequence[np.ndarray],
    learning_rates: Sequence[float],
    seed: int,
) -> np.ndarray:
    """Trains the tables in place on blocks of word ids, each with its learning rate.

    Returns the summed loss, and the number of predictions.
    """
    device = choose_device(job.compute, job.process_group.size)
    if device.type == "cpu":
        torch.set_num_threads(job.threads)
    margin = np.full(network.window, END, np.int32)
    ids = np.concatenate([margin, *blocks, margin])
    rate_by_position = np.repeat(learning_rates, [len(block) for block in blocks])
    centres = np.flatnonzero(ids != END)
    trainer = _BatchTrainer(network, torch.as_tensor(ids).long().to(device), seed)

    width = max(network.inputs.shape[1], 0 if network.negatives else len(network.outputs))
    max_batch_size = MAX_BATCH_VALUES // (width * 2 * network.window)
    batch_size = min(max_batch_size, len(centres) // MIN_BATCHES) + 1
    # Words from all over the round make a batch, so that few of them are the same.
    shuffled = torch.as_tensor(np.random.default_rng(seed).permutation(centres)).to(device)
    totals = torch.zeros(2, device=device)
    for start in range(0, len(centres), batch_size):
        learning_rate = float(rate_by_position[centres[start] - len(margin)])
        totals += trainer.step(shuffled[start : start + batch_size], learning_rate)
    network.inputs[:] = trainer.inputs.cpu().numpy()
    network.outputs[:] = trainer.outputs.cpu().numpy()
    return totals.cpu().numpy()


class _BatchTrainer:
    def __init__(self, network: Word2VecNetwork, ids: Tensor, seed: int):
        device = ids.device
        self.network = network
        self.ids = ids
        self.line_numbers = (ids == END).cumsum(0)
        self.inputs = torch.as_tensor(network.inputs).to(device)
        self.outputs = torch.as_tensor(network.outputs).to(device)
        self.thresholds = torch.as_tensor(network.noise.thresholds.astype(np.int64)).to(device)
        self.aliases = torch.as_tensor(network.noise.aliases.astype(np.int64)).to(device)
        self.generator = torch.Generator(device).manual_seed(seed)
        distances = torch.arange(1, network.window + 1, device=device)
        self.offsets = torch.cat([-distances, distances])

    def step(self, positions: Tensor, learning_rate: float) -> Tensor:
        """Trains on the centre words at these positions. Returns the loss and its count."""
        centres = self.ids[positions]
        window = positions[:, None] + self.offsets  # [centre, offset]
        radii = 1 + self._randint(self.network.window, len(positions), 1)
        in_line = self.line_numbers[window] == self.line_numbers[positions, None]
        in_radius = self.offsets.abs() <= radii
        context_mask = (in_line & (self.ids[window] != END) & in_radius).float()
        context = self.ids[window].clamp(0)

        hidden = self.inputs[context]  # [centre, input, dim]
        hidden_mask = context_mask
        if self.network.is_cbow:
            context_sizes = context_mask.sum(1, keepdim=True)
            hidden = (context_mask / context_sizes.clamp(1))[:, None] @ hidden
            hidden_mask = context_sizes.clamp(max=1)
        update_outputs = self._negative_sampling if self.network.negatives else self._full_softmax
        loss, hidden_updates = update_outputs(hidden, hidden_mask, centres, learning_rate)
        loads = context_mask * learning_rate / MAX_SUMMED_LEARNING_RATE
        damped_index_add(self.inputs, context, hidden_updates * context_mask[..., None], loads)
        return torch.stack([loss, hidden_mask.sum()])

    def _negative_sampling(
        self, hidden: Tensor, mask: Tensor, centres: Tensor, learning_rate: float
    ) -> tuple[Tensor, Tensor]:
        """Updates the outputs, and returns the loss and the updates for `hidden`."""
        shape = len(centres), self.network.negatives
        drawn = self._randint(len(self.aliases), *shape)
        stands = self._randint(2**32, *shape) < self.thresholds[drawn]
        targets = torch.cat([centres[:, None], drawn.where(stands, self.aliases[drawn])], dim=1)
        # The centre has 1, a negative -1, and a negative that is the centre 0.
        signs = torch.where(targets == centres[:, None], 0.0, -1.0)
        signs[:, 0] = 1
        signs = signs[:, None] * mask[..., None]  # [centre, input, target]
        output_rows = self.outputs[targets]
        margins = signs * (hidden @ output_rows.mT)
        steps = learning_rate * signs * torch.sigmoid(-margins)
        loads = signs.abs().sum(1) * learning_rate / MAX_SUMMED_LEARNING_RATE
        damped_index_add(self.outputs, targets, steps.mT @ hidden, loads)
        return -(logsigmoid(margins) * signs.abs()).sum(), steps @ output_rows

    def _full_softmax(
        self, hidden: Tensor, mask: Tensor, centres: Tensor, learning_rate: float
    ) -> tuple[Tensor, Tensor]:
        """Updates the outputs, and returns the loss and the updates for `hidden`."""
        log_probabilities = (hidden @ self.outputs.T).log_softmax(2)  # [centre, input, word]
        targets = centres[:, None, None].expand(-1, hidden.shape[1], 1)
        rates = learning_rate * mask[..., None]
        steps = (-log_probabilities.exp() * rates).scatter_add_(2, targets, rates)
        hidden_updates = steps @ self.outputs
        loads = steps.abs().sum((0, 1)) / MAX_SUMMED_LEARNING_RATE
        self.outputs += steps.flatten(0, 1).T @ hidden.flatten(0, 1) / loads.clamp(1)[:, None]
        return -(log_probabilities.gather(2, targets)[..., 0] * mask).sum(), hidden_updates

    def _randint(self, high: int, *shape: int) -> Tensor:
        return torch.randint(high, shape, generator=self.generator, device=self.ids.device)


def damped_index_add(table: Tensor, rows: Tensor, updates: Tensor, loads: Tensor) -> None:
    """Adds the updates to their rows, divided by each row's summed load where that is over 1."""
    rows = rows.flatten()
    row_loads = table.new_zeros(len(table)).index_add_(0, rows, loads.flatten())
    table.index_add_(0, rows, updates.flatten(0, -2) / row_loads[rows].clamp(1)[:, None])
