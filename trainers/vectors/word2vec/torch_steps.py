"""word2vec's steps in torch, for GPUs: the same losses, on a batch of centre words at a time."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from ....transforms.text.words.lines import END
from ...job import Job
from ...neural.devices import choose_device
from .kernels import Network

MOST_VALUES = 64 << 20  # of the rows or scores that a batch holds
FEWEST_BATCHES = 16  # in a round
# The changes of a row within a batch are all worked out from its old value. Once their rates
# add up to more than this they would overshoot together, and so are scaled down.
STEADY_RATE = 1.0


def learn_in_torch(
    job: Job, net: Network, stretches: Iterable[tuple[np.ndarray, float, int]]
) -> np.ndarray:
    """Trains the tables in place. Gives the summed loss, and the number of predictions."""
    if not (listed := list(stretches)):
        return np.zeros(2)
    device = choose_device(job.compute, job.process_group.size)
    if device.type == "cpu":
        torch.set_num_threads(job.threads)
    margin = np.full(net.window, END, np.int32)
    ids = np.concatenate([margin, *(ids for ids, _, _ in listed), margin])
    rates = np.repeat([rate for _, rate, _ in listed], [len(ids) for ids, _, _ in listed])
    centres = np.flatnonzero(ids != END)
    steps = _Steps(net, torch.as_tensor(ids).long().to(device), listed[0][2])
    width = max(net.inputs.shape[1], 0 if net.negatives else len(net.outputs))
    size = min(MOST_VALUES // (width * 2 * net.window), len(centres) // FEWEST_BATCHES) + 1
    # Words from all over the round make a batch, so that few of them are the same.
    order = np.random.default_rng(listed[0][2]).permutation(centres)
    places, totals = torch.as_tensor(order).to(device), torch.zeros(2, device=device)
    for start in range(0, len(centres), size):
        totals += steps.take(
            places[start : start + size], float(rates[centres[start] - net.window])
        )
    net.inputs[:], net.outputs[:] = steps.inputs.cpu().numpy(), steps.outputs.cpu().numpy()
    return totals.cpu().numpy()


class _Steps:
    def __init__(self, net: Network, ids: Tensor, seed: int):
        self.net, self.ids, self.lines = net, ids, (ids == END).cumsum(0)
        self.inputs, self.outputs = (torch.as_tensor(table).to(ids.device) for table in net[:2])
        noise = (torch.as_tensor(table.astype(np.int64)).to(ids.device) for table in net.noise)
        self.thresholds, self.aliases = noise
        self.random = torch.Generator(ids.device).manual_seed(seed)
        reach = torch.arange(1, net.window + 1, device=ids.device)
        self.offsets = torch.cat([-reach, reach])

    def take(self, places: Tensor, rate: float) -> Tensor:
        around, centres = places[:, None] + self.offsets, self.ids[places]
        radii = 1 + self._draw(self.net.window, len(places), 1)
        inside = (self.lines[around] == self.lines[places, None]) & (self.ids[around] != END)
        near, context = (inside & (self.offsets.abs() <= radii)).float(), self.ids[around].clamp(0)
        hidden, live = self.inputs[context], near
        if self.net.is_cbow:
            sizes = near.sum(1, keepdim=True)
            hidden, live = (near / sizes.clamp(1))[:, None] @ hidden, sizes.clamp(max=1)
        predict = self._against_noise if self.net.negatives else self._against_all
        loss, change = predict(hidden, live, centres, rate)
        add_steadily(self.inputs, context, change * near[..., None], near * rate / STEADY_RATE)
        return torch.stack([loss, live.sum()])

    def _against_noise(
        self, hidden: Tensor, live: Tensor, centres: Tensor, rate: float
    ) -> tuple[Tensor, Tensor]:
        shape = len(centres), self.net.negatives
        drawn = self._draw(len(self.aliases), *shape)
        drawn = drawn.where(self._draw(2**32, *shape) < self.thresholds[drawn], self.aliases[drawn])
        targets = torch.cat([centres[:, None], drawn], 1)
        signs = torch.where(targets == centres[:, None], 0.0, -1.0)
        signs[:, 0] = 1
        signs, rows = signs[:, None] * live[..., None], self.outputs[targets]
        margins = signs * (hidden @ rows.mT)
        slopes = rate * signs * torch.sigmoid(-margins)
        load = signs.abs().sum(1) * rate / STEADY_RATE
        add_steadily(self.outputs, targets, slopes.mT @ hidden, load)
        return -(logsigmoid(margins) * signs.abs()).sum(), slopes @ rows

    def _against_all(
        self, hidden: Tensor, live: Tensor, centres: Tensor, rate: float
    ) -> tuple[Tensor, Tensor]:
        logs = (hidden @ self.outputs.T).log_softmax(2)
        aims = centres[:, None, None].expand(-1, hidden.shape[1], 1)
        chances, gains = logs.exp(), rate * live[..., None]
        slopes = (-chances * gains).scatter_add_(2, aims, gains)
        change, load = slopes @ self.outputs, slopes.abs().sum((0, 1)) / STEADY_RATE
        self.outputs += slopes.flatten(0, 1).T @ hidden.flatten(0, 1) / load.clamp(1)[:, None]
        return -(logs.gather(2, aims)[..., 0] * live).sum(), change

    def _draw(self, below: int, *shape: int) -> Tensor:
        return torch.randint(below, shape, generator=self.random, device=self.ids.device)


def add_steadily(table: Tensor, rows: Tensor, changes: Tensor, loads: Tensor) -> None:
    """Adds the changes to their rows, divided by each row's summed load where that is over 1."""
    rows, changes = rows.flatten(), changes.flatten(0, -2)
    total = table.new_zeros(len(table)).index_add_(0, rows, loads.flatten())
    table.index_add_(0, rows, changes / total[rows].clamp(1)[:, None])
