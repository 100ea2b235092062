"""The training text in short blocks, which each epoch takes in a new order."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from ....schemas.config.settings import Mix
from ....schemas.workspace.artifacts import Part
from ....transforms.text.masking.mixing import scales_of, sizes_by_age, strata_of
from ....transforms.text.words.lines import END, ids_of, vocabulary_of
from ...job import Job

FEWEST_BLOCK_WORDS, MOST_BLOCK_WORDS = 200, 10_000
FEWEST_BLOCKS = 1000
FEWEST_REFRESHED = 100_000  # words in a pass of a refresh
# Old words for a new one. With fewer, common words drift to the new text's senses, and under
# fastText so do all that share their character n-grams.
REPLAYED, REPLAYED_BY_FASTTEXT = 4, 9
# A source with a weight has its blocks several times, of which each keeps a `share` of the lines.
BLOCK = np.dtype([("stream", "i4"), ("start", "i8"), ("end", "i8"), ("share", "f8")])


@dataclass(frozen=True)
class Text:
    words: pa.Array
    counts: np.ndarray
    streams: list[np.ndarray]
    blocks: np.ndarray
    size: float  # of all the text, of which a refresh reads only some
    relabel: Callable[[np.ndarray], np.ndarray] = lambda ids: ids

    @classmethod
    def of(cls, job: Job) -> Self:
        parts = job.inputs["lines"].parts
        streams, scales = list(map(ids_of, parts)), _scales(job, parts)
        size = int(
            np.clip(sum(map(len, streams)) // FEWEST_BLOCKS, FEWEST_BLOCK_WORDS, MOST_BLOCK_WORDS)
        )
        blocks = []
        for number in np.flatnonzero(scales).tolist():
            edges, scale = _edges(streams[number], size), scales[number]
            own = np.empty(len(edges) - 1, BLOCK)
            own["stream"], own["start"], own["end"] = number, edges[:-1], edges[1:]
            own["share"] = scale / math.ceil(scale)
            blocks += [own] * math.ceil(scale)
        blocks = np.concatenate(blocks)
        whole = sum(map(len, streams)) if job.replay else sizes_of(blocks).sum()
        return cls(*vocabulary_of(parts[0]), streams, blocks, whole)

    def read(self, block: np.void) -> np.ndarray:
        return self.relabel(self.streams[block["stream"]][block["start"] : block["end"]])


def sizes_of(blocks: np.ndarray) -> np.ndarray:
    return (blocks["end"] - blocks["start"]) * blocks["share"]


def _scales(job: Job, parts: list[Part]) -> np.ndarray:
    """How often an epoch reads each part. A refresh reads the new text and a sample of the old."""
    mix, replay = Mix(weights=job.weights), job.replay
    if not replay:
        by_origin = scales_of(parts, "words", mix)
        return np.array([by_origin[part.origin] for part in parts])
    old, new = sizes_by_age(parts, "words", replay)
    if replay.share is None:
        times = REPLAYED_BY_FASTTEXT if job.method == "fasttext" else REPLAYED
        total = new + min(old, max(times * new, FEWEST_REFRESHED - new))
        replay = replay.model_copy(update={"share": 1 - new / total})
    else:
        total = max(new / (1 - replay.share) if old else 0, min(old + new, FEWEST_REFRESHED))
    sizes, scales = np.array([part.counters["words"] for part in parts]), np.zeros(len(parts))
    for members, share in strata_of(parts, "words", mix, replay):
        scales[members] = total * share / sizes[members].sum()
    return scales


def _edges(stream: np.ndarray, size: int) -> np.ndarray:
    """At line ends, unless a line is longer than the longest block."""
    ends, wanted = np.flatnonzero(stream == END), np.arange(0, len(stream), size)
    following = ends[np.searchsorted(ends, wanted)]
    edges = np.where(following - wanted < MOST_BLOCK_WORDS, following, wanted)
    return np.unique(np.append(edges, len(stream)))
