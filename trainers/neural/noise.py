"""A training step's random numbers, by example, so that they do not depend on how it is split.

A number is a hash of the step, the module that asks, how often that module has asked, the example,
and the place in the tensor. Padding comes last on every axis, so it moves no other number.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import nn

from ...transforms.text.kernels.jit import kernel
from ...transforms.text.kernels.random import mix, seeds_of, uniforms


@dataclass(frozen=True)
class StepRandomness:
    seed: int
    rows: np.ndarray | None = None  # a number for each example. Unset, they count from 0
    modules: dict[nn.Module, int] = field(default_factory=dict)
    calls: Counter[nn.Module] = field(default_factory=Counter)

    @classmethod
    def of(cls, network: nn.Module, seed: int, step: int, rows: Sequence[int]) -> "StepRandomness":
        """For one micro-batch, which has these rows of the stream."""
        mixed = int(np.random.SeedSequence([seed, step]).generate_state(1)[0])
        modules = {module: number for number, module in enumerate(network.modules())}
        return cls(mixed, np.array(rows, np.int64), modules)

    def numbers(self, owners: np.ndarray) -> np.ndarray:
        """For things of which a row has several. `owners` has each one's row, in rising order."""
        ranks = np.arange(len(owners)) - np.searchsorted(owners, owners)
        rows = owners if self.rows is None else self.rows[owners]
        hashed = seeds_of(rows.astype(np.int64), 0, 0).view(np.int64)
        return hashed + ranks

    def seeds(self, module: nn.Module, numbers: np.ndarray) -> np.ndarray:
        """One for each number. The module gets others when it asks again."""
        self.calls[module] += 1
        stream = self.modules.get(module, 0) << 32 | self.calls[module]
        return seeds_of(numbers, self.seed, stream)

    def fork(self) -> "StepRandomness":
        """It will draw what this one would."""
        return replace(self, calls=self.calls.copy())


_NOISE: ContextVar[StepRandomness | None] = ContextVar("noise", default=None)


def current() -> StepRandomness:
    """Outside the loop, it follows torch's seed."""
    return _NOISE.get() or StepRandomness(int(torch.randint(2**31, ())))


@contextmanager
def using_randomness(noise: StepRandomness | None) -> Iterator[None]:
    before = _NOISE.set(noise)
    try:
        yield
    finally:
        _NOISE.reset(before)


def numbered(numbers: np.ndarray) -> AbstractContextManager[None]:
    """Within the block, the rows are not the examples, and go by these numbers."""
    noise = _NOISE.get()
    return using_randomness(noise and replace(noise, rows=numbers.astype(np.int64)))


def parts_of(owners: np.ndarray) -> AbstractContextManager[None]:
    """Within the block, each row is a part of the example that `owners` has for it."""
    noise = _NOISE.get()
    return using_randomness(noise and replace(noise, rows=noise.numbers(owners)))


def alone(row: int) -> AbstractContextManager[None]:
    """For a network that takes its examples in turn."""
    noise = _NOISE.get()
    return using_randomness(noise and replace(noise.fork(), rows=noise.numbers(np.array([row]))))


def replay_contexts() -> tuple[AbstractContextManager[None], AbstractContextManager[None]]:
    """The two contexts of activation checkpointing: a layer's second run draws as its first."""
    noise = _NOISE.get()
    return nullcontext(), using_randomness(noise and noise.fork())


def draw(module: nn.Module, owners: np.ndarray) -> np.ndarray:
    """A number in [0, 1) for each entry of `owners`, which are rows in rising order."""
    return draw_for(module, current().numbers(owners))


def draw_for(module: nn.Module, numbers: np.ndarray) -> np.ndarray:
    """The same for things that have numbers of their own, whichever rows they are in."""
    seeds = current().seeds(module, numbers)
    return uniforms(seeds, np.arange(len(seeds))).astype(np.float32)


def draw_bits(seeds: np.ndarray, shape: Sequence[int]) -> torch.Tensor:
    """Even 16-bit draws in up to four dimensions, with a seed for each entry of the first."""
    *middle, width = (1, 1, 1, *shape[1:])[-3:]
    words = np.empty((len(seeds), *middle, -(-width // 4)), np.uint64)
    _fill(seeds, words)
    return torch.from_numpy(words.view(np.int16))[..., :width].reshape(*shape)


@kernel
def _fill(seeds: np.ndarray, words: np.ndarray) -> None:
    for row in range(words.shape[0]):
        for outer in range(words.shape[1]):
            for inner in range(words.shape[2]):
                seed, line = mix(mix(seeds[row], outer), inner), words[row, outer, inner]
                for at in range(len(line)):
                    line[at] = mix(seed, at)
