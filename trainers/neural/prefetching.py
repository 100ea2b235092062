"""Downloads the shards that coming steps will read, so that no step waits for a bucket."""

import random
import threading
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from ...schemas.storage.paths import map_concurrently
from ...schemas.workspace.artifacts import File, Part
from ...transforms.text.kernels.arrays import column

BLOCKS_AHEAD = 32  # about 64 million tokens


class Prefetcher:
    def __init__(self, blocks: Sequence[Part], shards: Sequence[Part]):
        """`blocks` are those of the training stream."""
        self._blocks = blocks
        self._shards = shards
        self._claimed = 0  # The blocks before this one have been given to a thread.
        self._one_at_a_time = threading.Lock()

    def reach(self, block: int) -> None:
        """Says that training reads this block now. It returns at once."""
        wanted = self._blocks[max(block, self._claimed) : block + BLOCKS_AHEAD]
        if wanted:
            self._claimed = block + BLOCKS_AHEAD
            threading.Thread(target=self._fetch, args=(wanted,), name="textmill-prefetch").start()

    def _fetch(self, blocks: Sequence[Part]) -> None:
        # The step that needs a file fetches it itself, and reports what goes wrong.
        with self._one_at_a_time, suppress(Exception):
            for block in blocks:
                files = self._files_of(block)
                random.Random().shuffle(files)  # A node's workers then fill its cache together.
                map_concurrently(_fetch_unless_exiting, files)

    def _files_of(self, block: Part) -> list[File]:
        numbers = np.unique(column(block.table("train"), "segments").values.field("shard"))
        shards = (self._shards[number].only("shard", "mentions") for number in numbers)
        return [file for shard in shards for file in shard.files.values()]


def _fetch_unless_exiting(file: File) -> None:
    if threading.main_thread().is_alive():
        file.local()
