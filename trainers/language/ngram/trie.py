"""`ngrams.safetensors`: a trie of histories, each with the tokens that were seen after it."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ....transforms.text.kernels.jit import kernel
from ...tensors import ArraySpec, map_tensors, write_header
from .smoothing import SmoothedOrder

FILE = "ngrams.safetensors"
# The names under which the fields of a `TrieLevel` are stored, each followed by the order.
STORED_NAMES = ("children", "oldest", "backoffs", "starts", "tokens", "chances")
INTERLEAVED_SEARCHES = 256


class TrieLevel(NamedTuple):
    """The histories of one length, and their n-grams. Logarithms are to the base 10."""

    child_offsets: np.ndarray  # for each history of the level before, where its extensions start
    oldest_tokens: np.ndarray  # [history]: the token by which it extends its parent
    log_backoffs: np.ndarray  # [history]
    ngram_offsets: np.ndarray  # for each history, where its n-grams start
    tokens: np.ndarray  # [n-gram]
    log_probs: np.ndarray  # [n-gram]

    def find_histories(self, parents: np.ndarray, older_tokens: np.ndarray) -> np.ndarray:
        """Extends histories of the level before by an older token. -1 stands for no history."""
        tokens = older_tokens.astype(np.uint32, copy=False)
        return _find(self.child_offsets, self.oldest_tokens, parents, tokens)

    def find_ngrams(self, histories: np.ndarray, next_tokens: np.ndarray) -> np.ndarray:
        """Returns each n-gram's index, or -1 if it was not seen."""
        tokens = next_tokens.astype(np.uint32, copy=False)
        return _find(self.ngram_offsets, self.tokens, histories, tokens)


def read_trie(path: Path) -> list[TrieLevel]:
    arrays = map_tensors(path)
    orders = range(1, 1 + len(arrays) // len(STORED_NAMES))
    return [TrieLevel(*(arrays[f"{name}-{order}"] for name in STORED_NAMES)) for order in orders]


def partial_level(smoothed: SmoothedOrder, is_parent_kept: np.ndarray) -> TrieLevel:
    """Returns one range's part of a level. It has sizes in place of offsets."""
    counts = smoothed.counts
    is_history_kept = smoothed.kept_per_history > 0
    children = np.bincount(counts.parent[is_history_kept], minlength=len(is_parent_kept))
    return TrieLevel(
        child_offsets=children[is_parent_kept],
        oldest_tokens=counts.oldest_token[is_history_kept],
        log_backoffs=np.log10(smoothed.backoffs[is_history_kept].astype(np.float32)),
        ngram_offsets=smoothed.kept_per_history[is_history_kept],
        tokens=counts.token[smoothed.is_kept],
        log_probs=np.log10(smoothed.probabilities[smoothed.is_kept].astype(np.float32)),
    )


def write_trie(path: Path, sizes: np.ndarray, parts: Iterable[Mapping[int, TrieLevel]]) -> None:
    """Streams the ranges' partial levels, which are keyed by order, into one file.

    `sizes` is [order, 2]: the total numbers of histories and of n-grams.
    """
    outlines = _outlines(sizes)
    last_offsets = {name: 0 for name in outlines if name.startswith(("children", "starts"))}
    with path.open("wb") as file:
        file_positions = write_header(file, outlines, {})

        def append(name: str, values: np.ndarray) -> None:
            file.seek(file_positions[name])
            file_positions[name] += file.write(values.astype(outlines[name].dtype, copy=False).data)

        for name in last_offsets:
            append(name, np.zeros(1))
        if len(sizes) > 1:  # all one-token histories extend the empty one, which is in no range
            append("children-2", sizes[1, :1])
        for part in parts:
            for order, level in part.items():
                for stored_name, values in zip(STORED_NAMES, level, strict=True):
                    name = f"{stored_name}-{order}"
                    if name in last_offsets and len(values):
                        values = last_offsets[name] + values.cumsum()
                        last_offsets[name] = values[-1]
                    append(name, values)


def _outlines(sizes: np.ndarray) -> dict[str, ArraySpec]:
    offset_type = np.dtype(np.uint32 if sizes.max() < 2**32 else np.int64)
    token_type = np.dtype(np.uint32)
    log_type = np.dtype(np.float32)
    outlines = {}
    parents = 0
    for order, (histories, ngrams) in enumerate(sizes.tolist(), 1):
        outlines[f"children-{order}"] = ArraySpec((parents + 1,), offset_type)
        outlines[f"oldest-{order}"] = ArraySpec((histories,), token_type)
        outlines[f"backoffs-{order}"] = ArraySpec((histories,), log_type)
        outlines[f"starts-{order}"] = ArraySpec((histories + 1,), offset_type)
        outlines[f"tokens-{order}"] = ArraySpec((ngrams,), token_type)
        outlines[f"chances-{order}"] = ArraySpec((ngrams,), log_type)
        parents = histories
    return outlines


@kernel
def _find(
    offsets: np.ndarray, values: np.ndarray, groups: np.ndarray, queries: np.ndarray
) -> np.ndarray:
    """Finds each query among the sorted values of its group. A miss, or group -1, gives -1.

    Many branch-free binary searches advance in step, so that their cache misses overlap.
    """
    indices = np.full(len(groups), -1, np.int64)
    lows = np.zeros(INTERLEAVED_SEARCHES, np.int64)
    sizes = np.zeros(INTERLEAVED_SEARCHES, np.int64)
    for first in range(0, len(groups), INTERLEAVED_SEARCHES):
        count = min(INTERLEAVED_SEARCHES, len(groups) - first)
        for search in range(count):
            group = groups[first + search]
            lows[search] = offsets[max(group, 0)]
            sizes[search] = np.int64(offsets[group + 1]) - lows[search] if group >= 0 else 0
        active = np.flatnonzero(sizes[:count] > 1)
        active_count = len(active)
        while active_count:
            still_active = 0
            for i in range(active_count):
                search = active[i]
                half = sizes[search] >> 1
                # The comparisons are used as numbers, since a branch on them would mispredict.
                lows[search] += half * (values[lows[search] + half] <= queries[first + search])
                sizes[search] -= half
                active[still_active] = search
                still_active += sizes[search] > 1
            active_count = still_active
        for search in range(count):
            if sizes[search] and values[lows[search]] == queries[first + search]:
                indices[first + search] = lows[search]
    return indices
