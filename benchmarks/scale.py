"""What the driver does for a large corpus, on copies of one shard and on random documents.

    python -m benchmarks.scale

It plans the blocks of a `base` run's masks, and counts the bytes that each call would send to a Ray
task. A few of the calls are made, for their time and for the shards that they open.
"""

import pickle
import tempfile
import time
import tracemalloc
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import apache_beam as beam
import numpy as np
from apache_beam.pvalue import AsSingleton

from textmill.flows.incremental.sorted_keys import sort_on_disk
from textmill.schemas.config.settings import Mix
from textmill.schemas.config.tokens import Masks
from textmill.schemas.workspace.artifacts import Part
from textmill.transforms.engine.pool import Pool
from textmill.transforms.engine.steps import Gather, StageTransform
from textmill.transforms.engine.store import PartWriter, SharedArguments, Store
from textmill.transforms.text.kernels.arrays import column
from textmill.transforms.tokens import mask_blocks

from .random_shards import random_shard, random_tokenizer

SHARD_COUNTS = (600, 6_000, 60_000)
KEY_COUNTS = (10**7, 10**8)
BLOCKS, MADE_BLOCKS = 6_250, 3
VOCABULARY = 30_000
MASKS = Masks(length=512, rows=BLOCKS * mask_blocks.BLOCK_TOKENS // 512)


class MaskCutShards(StageTransform):
    """`MaskSpans` from the point at which the shards are cut into passages."""

    name = "masks"

    def __init__(self, store: Store, frequencies: Part, tokenizer: Part):
        super().__init__(store)
        self.arguments = (frequencies, tokenizer, None, MASKS, Mix())

    def expand(self, input_or_inputs: Any) -> Any:
        shards = input_or_inputs | Gather()
        blocks = shards | beam.FlatMap(mask_blocks.plan_blocks, MASKS, None)
        return blocks | self.each(mask_blocks.mask_block, AsSingleton(shards), *self.arguments)


def copies_of(shard: Part, count: int) -> list[Part]:
    """They share no objects, which pickle would store once."""
    return [replace(pickle.loads(pickle.dumps(shard)), index=index) for index in range(count)]


def masks_line(folder: Path, count: int) -> str:
    out = PartWriter(folder, "random")
    rules = {stream: mask_blocks.passage_rule(stream, MASKS) for stream in mask_blocks.STREAMS}
    [shard] = mask_blocks.cut_shard(random_shard(0, VOCABULARY, 1000, out), rules, out)
    [frequencies] = mask_blocks.sum_frequencies([shard], out)
    stage = MaskCutShards(Store(folder), frequencies, random_tokenizer(VOCABULARY, out))
    shards, calls, sizes = copies_of(shard, count), [], []

    def send(*call: Any) -> list[Part]:
        calls.append(call)
        sizes.append(len(pickle.dumps(call[:-1])))
        return []

    started = time.perf_counter()
    Pool(1, send=send).run(stage, shards)
    shared: SharedArguments = calls[0][-1]
    once = len(pickle.dumps(shared))
    driver = time.perf_counter() - started

    seconds, opened = [], []
    for store, *call in calls[:BLOCKS][:: BLOCKS // MADE_BLOCKS]:
        started = time.perf_counter()
        [block] = store.call(*call)
        seconds.append(time.perf_counter() - started)
        opened.append(len(np.unique(column(block.table("train"), "segments").values.field(0))))
    tracemalloc.start()
    Pool(1, send=lambda *_: []).run(stage, copies_of(shard, count))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return (
        f"{count:,} shards: the driver takes {driver:.1f} s and {peak / 1e6:,.0f} MB. It sends "
        f"{max(sizes)} bytes a task and {once / 1e6:.1f} MB a node. A block takes "
        f"{np.median(seconds):.2f} s, and reads up to {max(opened)} shards."
    )


def provenance_line(folder: Path, count: int) -> str:
    def partitions() -> Iterator[np.ndarray]:
        random = np.random.default_rng(0)
        for _ in range(count // 100_000):
            yield random.integers(0, 2**64, 100_000, np.uint64)

    tracemalloc.start()
    started = time.perf_counter()
    sort_on_disk(partitions(), count, folder)
    seconds, peak = time.perf_counter() - started, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return f"{count:,} keys of documents are sorted in {seconds:.1f} s and {peak / 1e6:,.0f} MB."


def main() -> None:
    for line, counts in ((masks_line, SHARD_COUNTS), (provenance_line, KEY_COUNTS)):
        for count in counts:
            with tempfile.TemporaryDirectory() as folder:
                print(line(Path(folder), count), flush=True)


if __name__ == "__main__":
    main()
