"""The co-occurrence matrix as shuffled tiles, which threads can train on without locks.

Words are dealt into blocks, and a tile has the cells between two blocks. Its rows fit in a core's
cache. The matrix is symmetric, so one list of cells serves a tile and its mirror image.
"""

from collections.abc import Sequence
from concurrent.futures import Executor
from itertools import repeat
from typing import NamedTuple

import numpy as np

from ...schemas.artifacts import Part
from ...schemas.models import Glove
from ...transforms.text.arrays import offsets_of
from ...transforms.text.jit import inlined, kernel
from ...transforms.text.pairs import Rows
from ...transforms.text.random import mix

BLOCK_WORDS = 512
FEWEST_BLOCKS, MOST_BLOCKS = 16, 512

# `first` and `second` are places within the tile's lower and higher block.
CELL = np.dtype([("first", "u2"), ("second", "u2"), ("log", "f4"), ("weight", "f4")])


class Tiles(NamedTuple):
    blocks: int
    block_size: int
    offsets: np.ndarray  # by lower block * blocks + higher block
    cells: np.ndarray

    def rows_of(self, words: np.ndarray) -> np.ndarray:
        """Where words lie in a table that keeps each block together."""
        return words % self.blocks * self.block_size + words // self.blocks


def count_blocks(vocabulary: int) -> int:
    blocks = int(np.clip(vocabulary // BLOCK_WORDS, FEWEST_BLOCKS, MOST_BLOCKS))
    return max(blocks, -(-vocabulary // 2**16))


def make_tiles(
    parts: Sequence[Part], vocabulary: int, own: range, glove: Glove, seed: int, pool: Executor
) -> Tiles:
    """Takes log X and f(X) = min(1, (X / x_max)^alpha) once, and not in every epoch.

    Tiles that touch none of this worker's `own` blocks are left empty.
    """
    blocks = count_blocks(vocabulary)
    is_own = np.isin(np.arange(blocks), own)
    needed = (is_own[:, None] | is_own).ravel()
    places, homes = np.divmod(np.arange(vocabulary, dtype=np.uint32), np.uint32(blocks))
    tables = list(pool.map(lambda part: part.table("cooccurrence"), parts))
    unit = float(tables[0].schema.metadata[b"unit"])
    ranges = [Rows.of(table) for table in tables]

    sizes = np.stack(list(pool.map(_tile_sizes, ranges, repeat(homes), repeat(blocks)))) * needed
    offsets = offsets_of(sizes.sum(axis=0))
    tiles = Tiles(blocks, -(-vocabulary // blocks), offsets, np.empty(offsets[-1], CELL))
    cursors = offsets[:-1] + np.cumsum(sizes, axis=0) - sizes

    def deal(rows: Rows, cursor: np.ndarray) -> None:
        _deal(rows, homes, places, cursor, tiles, unit, np.log(glove.x_max), glove.alpha)

    list(pool.map(deal, ranges, cursors))
    list(pool.map(_shuffle, repeat(tiles), range(blocks), repeat(seed)))
    return tiles


@inlined
def tile_of(a: int, b: int, blocks: int) -> int:
    return min(a, b) * blocks + max(a, b)


@kernel
def _tile_sizes(rows: Rows, homes: np.ndarray, blocks: int) -> np.ndarray:
    sizes = np.zeros(blocks * blocks, np.int64)
    for row in range(len(rows.offsets) - 1):
        for context in rows.contexts[rows.offsets[row] : rows.offsets[row + 1]]:
            sizes[tile_of(homes[rows.start + row], homes[context], blocks)] += 1
    return sizes


@kernel
def _deal(
    rows: Rows,
    homes: np.ndarray,
    places: np.ndarray,
    cursors: np.ndarray,
    tiles: Tiles,
    unit: float,
    log_x_max: float,
    alpha: float,
) -> None:
    for row in range(len(rows.offsets) - 1):
        word = rows.start + row
        for at in range(rows.offsets[row], rows.offsets[row + 1]):
            context = rows.contexts[at]
            tile = tile_of(homes[word], homes[context], tiles.blocks)
            if tiles.offsets[tile] == tiles.offsets[tile + 1]:
                continue
            cell = tiles.cells[cursors[tile]]
            cursors[tile] += 1
            in_order = homes[word] <= homes[context]
            cell["first"] = places[word] if in_order else places[context]
            cell["second"] = places[context] if in_order else places[word]
            cell["log"] = log = np.log(np.float32(rows.weights[at] / unit))
            cell["weight"] = np.exp(np.float32(alpha * min(0.0, log - log_x_max)))


@kernel
def _shuffle(tiles: Tiles, block: int, seed: int) -> None:
    held = np.empty(1, CELL)
    for tile in range(block * tiles.blocks, (block + 1) * tiles.blocks):
        cells, key = tiles.cells[tiles.offsets[tile] : tiles.offsets[tile + 1]], mix(seed, tile)
        for at in range(1, len(cells)):
            other = (mix(key, at) >> np.uint64(32)) * np.uint64(at + 1) >> np.uint64(32)
            held[0] = cells[at]
            cells[at] = cells[other]
            cells[other] = held[0]
