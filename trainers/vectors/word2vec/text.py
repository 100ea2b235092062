"""The training text in short blocks, which each epoch takes in a new order."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np
import pyarrow as pa

from ....schemas.config.settings import Mix
from ....schemas.workspace.artifacts import Part
from ....transforms.text.masking.mixing import scales_of, sizes_by_age, strata_of
from ....transforms.text.words.lines import END, ids_of, vocabulary_of
from ...job import Job

MAPPED_PARTS = 8192  # Linux allows a process about 65,000 mappings.
MIN_BLOCK_WORDS = 200
MAX_BLOCK_WORDS = 10_000
TARGET_BLOCKS = 1000
MIN_REFRESH_WORDS = 100_000  # in an epoch of a refresh
# The old words that a refresh replays for each new one. With fewer, common words drift to the new
# text's senses, and under fastText so do all that share their character n-grams.
REPLAY_RATIO = 4
FASTTEXT_REPLAY_RATIO = 9
# A source with a weight has its blocks several times, of which each keeps a `share` of the lines.
BLOCK = np.dtype([("stream", "i4"), ("start", "i8"), ("end", "i8"), ("share", "f8")])


class Streams:
    """The word ids of each partition, with END between lines."""

    def __init__(self, parts: list[Part]):
        self._count = len(parts)
        self._ids = lru_cache(MAPPED_PARTS)(lambda index: ids_of(parts[index]))

    def __getitem__(self, index: int) -> np.ndarray:
        return self._ids(int(index))

    def __iter__(self) -> Iterator[np.ndarray]:
        return map(self._ids, range(self._count))


@dataclass(frozen=True)
class TrainingText:
    words: pa.Array
    counts: np.ndarray
    streams: Streams
    blocks: np.ndarray  # of the type BLOCK
    size: float  # the words of the whole text, of which a refresh reads only some
    relabel: Callable[[np.ndarray], np.ndarray] = lambda ids: ids

    @classmethod
    def of(cls, job: Job) -> Self:
        parts = job.inputs["lines"].parts
        streams = Streams(parts)
        total_ids = sum(map(len, streams))
        block_size = int(np.clip(total_ids // TARGET_BLOCKS, MIN_BLOCK_WORDS, MAX_BLOCK_WORDS))
        all_blocks = []
        for index, passes in enumerate(_passes_per_epoch(job, parts)):
            if not passes:
                continue
            edges = _block_edges(streams[index], block_size)
            copies = math.ceil(passes)
            blocks = np.empty(len(edges) - 1, BLOCK)
            blocks["stream"] = index
            blocks["start"] = edges[:-1]
            blocks["end"] = edges[1:]
            blocks["share"] = passes / copies
            all_blocks += [blocks] * copies
        blocks = np.concatenate(all_blocks)
        size = total_ids if job.replay else expected_sizes(blocks).sum()
        words, counts = vocabulary_of(parts[0])
        return cls(words, counts, streams, blocks, size)

    def read(self, block: np.void) -> np.ndarray:
        return self.relabel(self.streams[block["stream"]][block["start"] : block["end"]])


def expected_sizes(blocks: np.ndarray) -> np.ndarray:
    return (blocks["end"] - blocks["start"]) * blocks["share"]


def _passes_per_epoch(job: Job, parts: list[Part]) -> np.ndarray:
    """Says how often an epoch reads each part. A refresh reads the new text and some of the old."""
    mix = Mix(weights=job.weights)
    replay = job.replay
    if not replay:
        by_source = scales_of(parts, "words", mix)
        return np.array([by_source[part.origin] for part in parts])

    old_words, new_words = sizes_by_age(parts, "words", replay)
    if replay.share is None:
        ratio = FASTTEXT_REPLAY_RATIO if job.method == "fasttext" else REPLAY_RATIO
        replayed_words = min(old_words, max(ratio * new_words, MIN_REFRESH_WORDS - new_words))
        epoch_words = new_words + replayed_words
        replay = replay.model_copy(update={"share": 1 - new_words / epoch_words})
    else:
        with_replay = new_words / (1 - replay.share) if old_words else 0
        epoch_words = max(with_replay, min(old_words + new_words, MIN_REFRESH_WORDS))
    sizes = np.array([part.counters["words"] for part in parts])
    passes = np.zeros(len(parts))
    for members, share in strata_of(parts, "words", mix, replay):
        passes[members] = epoch_words * share / sizes[members].sum()
    return passes


def _block_edges(stream: np.ndarray, block_size: int) -> np.ndarray:
    """Blocks end at line ends, unless a line is longer than the longest block."""
    line_ends = np.flatnonzero(stream == END)
    even_edges = np.arange(0, len(stream), block_size)
    next_line_ends = line_ends[np.searchsorted(line_ends, even_edges)]
    edges = np.where(next_line_ends - even_edges < MAX_BLOCK_WORDS, next_line_ends, even_edges)
    return np.unique(np.append(edges, len(stream)))
