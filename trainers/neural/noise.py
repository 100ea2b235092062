"""A training step's random numbers, drawn by example, so that splitting a batch changes none.

A number is a hash of the step, the module that asks, how often that module has asked, the example,
and the index in the tensor. Padding comes last on every axis, so it shifts no other number.
"""

import math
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
    """The source of random numbers for one micro-batch."""

    seed: int
    row_keys: np.ndarray | None = None  # what identifies each example; by default, its row
    module_indices: dict[nn.Module, int] = field(default_factory=dict)
    calls: Counter[nn.Module] = field(default_factory=Counter)

    @classmethod
    def of(cls, network: nn.Module, seed: int, step: int, rows: Sequence[int]) -> "StepRandomness":
        """`rows` are the indices of the micro-batch's examples in their stream."""
        step_seed = int(np.random.SeedSequence([seed, step]).generate_state(1)[0])
        module_indices = {module: index for index, module in enumerate(network.modules())}
        return cls(step_seed, np.array(rows, np.int64), module_indices)

    def keys(self, owners: np.ndarray) -> np.ndarray:
        """A key for each item, where a row may have several. `owners` has their rows, in order."""
        index_in_row = np.arange(len(owners)) - np.searchsorted(owners, owners)
        row_keys = owners if self.row_keys is None else self.row_keys[owners]
        return seeds_of(row_keys.astype(np.int64), 0, 0).view(np.int64) + index_in_row

    def seeds(self, module: nn.Module, keys: np.ndarray) -> np.ndarray:
        """A seed for each key. The module gets new ones each time that it asks."""
        self.calls[module] += 1
        stream = self.module_indices.get(module, 0) << 32 | self.calls[module]
        return seeds_of(keys, self.seed, stream)

    def split(
        self, module: nn.Module, owners: np.ndarray, groups: list[np.ndarray]
    ) -> "list[StepRandomness]":
        """One for each group of items, in which an item draws the same in whichever group it is."""
        seeds = self.seeds(module, self.keys(owners)).view(np.int64)
        return [replace(self, row_keys=seeds[group], calls=Counter()) for group in groups]

    def fork(self) -> "StepRandomness":
        """An independent copy, which will draw what this one would."""
        return replace(self, calls=self.calls.copy())


_CURRENT: ContextVar[StepRandomness | None] = ContextVar("randomness", default=None)


def current() -> StepRandomness:
    """The micro-batch's randomness. Outside the training loop, it follows torch's seed."""
    return _CURRENT.get() or StepRandomness(int(torch.randint(2**31, ())))


@contextmanager
def using_randomness(randomness: StepRandomness | None) -> Iterator[None]:
    token = _CURRENT.set(randomness)
    try:
        yield
    finally:
        _CURRENT.reset(token)


def with_row_keys(keys: np.ndarray) -> AbstractContextManager[None]:
    """Within the block, the rows are not the batch's examples, and these keys identify them."""
    randomness = _CURRENT.get()
    if randomness is None:
        return nullcontext()
    return using_randomness(replace(randomness, row_keys=keys.astype(np.int64)))


def as_parts_of(owners: np.ndarray) -> AbstractContextManager[None]:
    """Within the block, row `i` is a part of example `owners[i]`, such as a window of its text."""
    randomness = _CURRENT.get()
    if randomness is None:
        return nullcontext()
    return using_randomness(replace(randomness, row_keys=randomness.keys(owners)))


def single_example(row: int) -> AbstractContextManager[None]:
    """Within the block, the network reads only this example of the batch."""
    randomness = _CURRENT.get()
    if randomness is None:
        return nullcontext()
    return using_randomness(replace(randomness.fork(), row_keys=randomness.keys(np.array([row]))))


def replay_contexts() -> tuple[AbstractContextManager[None], AbstractContextManager[None]]:
    """Activation checkpointing's `context_fn`: a recomputed layer draws what it drew at first."""
    randomness = _CURRENT.get()
    return nullcontext(), using_randomness(randomness.fork() if randomness else None)


def uniform_by_row(module: nn.Module, owners: np.ndarray) -> np.ndarray:
    """A uniform number in [0, 1) for each item. `owners` has the items' rows, in rising order."""
    return uniform_by_key(module, current().keys(owners))


def uniform_by_key(module: nn.Module, keys: np.ndarray) -> np.ndarray:
    """A uniform number in [0, 1) for each key, whichever row its item is in."""
    seeds = current().seeds(module, keys)
    return uniforms(seeds, np.arange(len(seeds))).astype(np.float32)


def random_int16(seeds: np.ndarray, shape: Sequence[int]) -> torch.Tensor:
    """Uniform 16-bit integers in up to four dimensions, with a seed for each index of the first."""
    outer, inner, width = (1, 1, 1, *shape[1:])[-3:]
    words = np.empty((len(seeds), outer, inner, math.ceil(width / 4)), np.uint64)
    _fill_with_hashes(seeds, words)
    return torch.from_numpy(words.view(np.int16))[..., :width].reshape(*shape)


@kernel
def _fill_with_hashes(seeds: np.ndarray, words: np.ndarray) -> None:
    for row in range(words.shape[0]):
        for outer in range(words.shape[1]):
            for inner in range(words.shape[2]):
                seed = mix(mix(seeds[row], outer), inner)
                line = words[row, outer, inner]
                for index in range(len(line)):
                    line[index] = mix(seed, index)
