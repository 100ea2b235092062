"""Reads token shards."""

import math
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from ....schemas.workspace.artifacts import Part
from ..kernels.arrays import Ragged, column, numbers

MAX_COUNTED_SHARDS = 1024  # about 16 GB of text


def shard_tokens(shard: pa.Table) -> np.ndarray:
    return Ragged.of(column(shard, "tokens")).values


def token_frequencies(shards: Sequence[Part]) -> np.ndarray:
    """How often each token occurs in the training text. Of very many shards, it is an estimate."""
    sample = shards[:: math.ceil(len(shards) / MAX_COUNTED_SHARDS)]
    counts = (numbers(shard.table("frequencies"), "count") for shard in sample)
    total = sum(counts, next(counts).copy())
    if len(sample) == len(shards):
        return total
    return np.rint(total * (len(shards) / len(sample))).astype(np.int64)
