"""The layers of the networks that are no transformers.

Each takes [row, slot, width], the slots' positions if it has several texts, and its last state.
It gives its output and its new state.
"""

import warnings
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...neural.transformer.layers import Dropout
from ...neural.transformer.onednn_linear import Linear
from ..sequences import GAP

SHUT = -1e4  # added to a gate's sum


class Window(nn.Module):
    def __init__(self, width: int, out: int, window: int):
        super().__init__()
        self.window, self.dense = window, Linear(window * width, out)

    def forward(self, x: Tensor, positions: Tensor | None, state: Any) -> tuple[Tensor, Tensor]:
        before = x.new_zeros(len(x), self.window - 1, x.shape[2]) if state is None else state
        taps = (text := torch.cat([before, x], dim=1)).unfold(1, self.window, 1)
        if positions is not None:
            distances = torch.arange(self.window - 1, -1, -1, device=x.device)
            taps = taps * (positions[..., None, None] >= distances)
        return self.dense(taps.flatten(2)).tanh(), text[:, x.shape[1] :]


class Elman(nn.Module):
    def __init__(self, width: int, out: int):
        super().__init__()
        self.input, self.recurrent = Linear(width, out), Linear(out, out, bias=False)

    def forward(self, x: Tensor, positions: Tensor | None, state: Any) -> tuple[Tensor, Tensor]:
        sums, states = self.input(x), []
        state = torch.zeros_like(sums[:, 0]) if state is None else state
        for slot, own in enumerate(sums.unbind(1)):
            state = torch.addmm(own, state, self.recurrent.weight.T).tanh()
            state = state if positions is None else state * (positions[:, slot, None] != GAP)
            states.append(state)
        return torch.stack(states, dim=1), state


class Lstm(nn.Module):
    """The gates are in torch's order: input, forget, candidate, output."""

    def __init__(self, width: int, out: int, weight_drop: float = 0):
        super().__init__()
        self.input, self.recurrent = Linear(width, 4 * out), Linear(out, 4 * out, bias=False)
        self.dropout = Dropout(weight_drop)

    def forward(self, x: Tensor, positions: Tensor | None, state: Any) -> tuple[Tensor, Tensor]:
        weight, bias, out = self.input.weight, self.input.bias, self.recurrent.in_features
        state = x.new_zeros(len(x), 2, out) if state is None else state.to(x.dtype)
        if x.shape[1] == 1 and positions is None:  # the fused kernel would first copy the weights
            sums = self.input(x[:, 0]) + self.recurrent(state[:, 0])
            (opens, keeps, _, shows), new = sums.sigmoid().chunk(4, 1), sums[:, 2 * out : 3 * out]
            cell = keeps * state[:, 1] + opens * new.tanh()
            return (hidden := shows * cell.tanh())[:, None], torch.stack([hidden, cell], dim=1)
        if positions is not None:  # the kernel cannot forget, so one more input shuts its gates
            x = torch.cat([x, (positions == GAP).to(x.dtype)[..., None]], dim=2)
            weight = F.pad(weight, (0, 1), value=SHUT)
        weights = [weight, self.dropout.shared(self.recurrent.weight), bias, torch.zeros_like(bias)]
        begun = [each[None].contiguous() for each in state.unbind(1)]
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "RNN module weights are not part of")
            y, *last = torch.lstm(x, begun, weights, True, 1, 0, self.training, False, True)
        return y, torch.cat(last).transpose(0, 1)
