"""The training text in short blocks, which each epoch takes in a new order."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from ...schemas.settings import Mix
from ...transforms.text.lines import END, ids_of, vocabulary_of
from ...transforms.text.mixing import scales_of
from ..job import Job

FEWEST_BLOCK_WORDS, MOST_BLOCK_WORDS = 200, 10_000
FEWEST_BLOCKS = 1000
# A source with a weight has its blocks several times, of which each keeps a `share` of the lines.
BLOCK = np.dtype([("stream", "i4"), ("start", "i8"), ("end", "i8"), ("share", "f8")])


@dataclass(frozen=True)
class Text:
    words: pa.Array
    counts: np.ndarray
    streams: list[np.ndarray]
    blocks: np.ndarray
    relabel: Callable[[np.ndarray], np.ndarray] = lambda ids: ids

    @classmethod
    def of(cls, job: Job) -> Self:
        parts = job.inputs["lines"].parts
        streams, scales = (
            list(map(ids_of, parts)),
            scales_of(parts, "words", Mix(weights=job.weights)),
        )
        size = int(
            np.clip(sum(map(len, streams)) // FEWEST_BLOCKS, FEWEST_BLOCK_WORDS, MOST_BLOCK_WORDS)
        )
        blocks = []
        for number, (part, stream) in enumerate(zip(parts, streams, strict=True)):
            edges, scale = _edges(stream, size), scales[part.origin]
            own = np.empty(len(edges) - 1, BLOCK)
            own["stream"], own["start"], own["end"] = number, edges[:-1], edges[1:]
            own["share"] = scale / math.ceil(scale)
            blocks += [own] * math.ceil(scale)
        return cls(*vocabulary_of(parts[0]), streams, np.concatenate(blocks))

    def read(self, block: np.void) -> np.ndarray:
        return self.relabel(self.streams[block["stream"]][block["start"] : block["end"]])


def sizes_of(blocks: np.ndarray) -> np.ndarray:
    return (blocks["end"] - blocks["start"]) * blocks["share"]


def _edges(stream: np.ndarray, size: int) -> np.ndarray:
    """At line ends, unless a line is longer than the longest block."""
    ends, wanted = np.flatnonzero(stream == END), np.arange(0, len(stream), size)
    following = ends[np.searchsorted(ends, wanted)]
    edges = np.where(following - wanted < MOST_BLOCK_WORDS, following, wanted)
    return np.unique(np.append(edges, len(stream)))
