"""Reads token shards."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from ....schemas.workspace.artifacts import Part
from ..kernels.arrays import Ragged, column, numbers


def shard_tokens(shard: pa.Table) -> np.ndarray:
    return Ragged.of(column(shard, "tokens")).values


def token_frequencies(shards: Sequence[Part]) -> np.ndarray:
    """How often each token occurs in the training text."""
    counts = (numbers(shard.table("frequencies"), "count") for shard in shards)
    return sum(counts, next(counts).copy())
