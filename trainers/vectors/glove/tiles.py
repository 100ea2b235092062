"""The co-occurrence matrix as shuffled tiles, which threads can train on without locks.

Words are dealt into blocks, and a tile has the cells between two blocks. Its rows fit in a core's
cache. The matrix is symmetric, so one list of cells serves a tile and its mirror image. A round
needs one diagonal of tiles, so the others can stay on the disk.
"""

import math
from concurrent.futures import Executor
from typing import NamedTuple

import numpy as np

from ....schemas.methods.vectors import GloveSettings
from ....transforms.text.kernels.arrays import Ragged, offsets_of
from ....transforms.text.kernels.jit import inlined, kernel
from ....transforms.text.kernels.random import mix
from ....transforms.text.words.cooccurrence import CooccurrenceRows
from ....transforms.text.words.matrix import CooccurrenceMatrix
from ..spill import Spill, SpilledArray

WORDS_PER_BLOCK = 512
MIN_BLOCKS = 16
MAX_BLOCKS = 512
MAX_BLOCK_SIZE = 2**16  # a cell's indices have 16 bits, and this overrides MAX_BLOCKS

# `first` and `second` are indices within the tile's lower and higher block.
CELL = np.dtype([("first", "u2"), ("second", "u2"), ("log", "f4"), ("weight", "f4")])

StoredArray = np.ndarray | SpilledArray


class Tiles(NamedTuple):
    blocks: int
    block_size: int
    diagonals: list[tuple[np.ndarray, StoredArray]]  # the offsets of the tiles, and their cells
    cells: int  # of the whole matrix

    def rows_of(self, word_ids: np.ndarray) -> np.ndarray:
        """Returns where the words lie in a table that keeps each block together."""
        return word_ids % self.blocks * self.block_size + word_ids // self.blocks

    def diagonal(self, shift: int) -> Ragged:
        """Loads the tiles between each block and the one `shift` further on, by `tile_index`."""
        offsets, cells = self.diagonals[min(shift, self.blocks - shift)]
        return Ragged(offsets, cells[:])


def count_blocks(vocabulary_size: int) -> int:
    blocks = int(np.clip(vocabulary_size // WORDS_PER_BLOCK, MIN_BLOCKS, MAX_BLOCKS))
    return max(blocks, math.ceil(vocabulary_size / MAX_BLOCK_SIZE))


def make_tiles(
    counts: CooccurrenceMatrix,
    vocabulary_size: int,
    local_blocks: range,
    settings: GloveSettings,
    seed: int,
    pool: Executor,
    scratch: Spill,
    storage: Spill,
) -> Tiles:
    """Computes log X and f(X) = min(1, (X / x_max)^alpha) once, and not in every epoch.

    Each range of rows is sorted by tile into `scratch`, and each diagonal is then gathered from all
    of them into `storage`. Tiles that touch none of this worker's blocks are left empty.
    """
    blocks = count_blocks(vocabulary_size)
    tile_of = _number_tiles(np.isin(np.arange(blocks), local_blocks))
    word_ids = np.arange(vocabulary_size, dtype=np.uint32)
    index_in_block, block_of = np.divmod(word_ids, np.uint32(blocks))
    cell_counts: list[int] = []

    def sort_by_tile(row_range: tuple[int, int]) -> tuple[StoredArray, StoredArray]:
        rows = counts.rows(row_range)
        cell_counts.append(rows.cells)
        offsets = offsets_of(_tile_sizes(rows, block_of, tile_of))
        tiles = Ragged(offsets.copy(), np.empty(offsets[-1], CELL))
        unit = float(counts.unit)
        log_x_max = np.log(settings.x_max)
        _fill_tiles(rows, block_of, index_in_block, tile_of, tiles, unit, log_x_max, settings.alpha)
        return scratch.store(offsets), scratch.store(tiles.values)

    sorted_ranges = list(pool.map(sort_by_tile, counts.ranges))

    def gather_diagonal(distance: int) -> tuple[np.ndarray, StoredArray]:
        its_tiles = slice(distance * blocks, (distance + 1) * blocks + 1)
        edges_by_range = [range_offsets[its_tiles] for range_offsets, _ in sorted_ranges]
        offsets = np.zeros(blocks + 1, np.int64)
        for edges in edges_by_range:
            offsets += edges - edges[0]
        diagonal = Ragged(offsets.copy(), np.empty(offsets[-1], CELL))
        for edges, (_, cells) in zip(edges_by_range, sorted_ranges, strict=True):
            _append_cells(Ragged(edges - edges[0], cells[edges[0] : edges[-1]]), diagonal)
        _shuffle_tiles(Ragged(offsets, diagonal.values), distance, seed)
        return offsets, storage.store(diagonal.values)

    diagonals = list(pool.map(gather_diagonal, range(blocks // 2 + 1)))
    return Tiles(blocks, math.ceil(vocabulary_size / blocks), diagonals, sum(cell_counts))


@inlined
def tile_index(a: int, b: int, blocks: int) -> int:
    """Within its diagonal, a tile goes by that block of its two from which the other is nearer."""
    return min(a, b) if 2 * abs(a - b) <= blocks else max(a, b)


@kernel
def _number_tiles(is_local: np.ndarray) -> np.ndarray:
    """Returns [block, block]: the tiles numbered diagonal by diagonal, or -1 if not needed."""
    blocks = len(is_local)
    tiles = np.full((blocks, blocks), -1, np.int32)
    for a in range(blocks):
        for b in range(blocks):
            if is_local[a] or is_local[b]:
                distance = min(abs(a - b), blocks - abs(a - b))
                tiles[a, b] = distance * blocks + tile_index(a, b, blocks)
    return tiles


@kernel
def _tile_sizes(rows: CooccurrenceRows, block_of: np.ndarray, tile_of: np.ndarray) -> np.ndarray:
    blocks = len(tile_of)
    sizes = np.zeros((blocks // 2 + 1) * blocks + 1, np.int64)  # the last entry counts tile -1
    for row in range(len(rows.offsets) - 1):
        for context in rows.contexts[rows.offsets[row] : rows.offsets[row + 1]]:
            sizes[tile_of[block_of[rows.start + row], block_of[context]]] += 1
    return sizes[:-1]


@kernel
def _fill_tiles(
    rows: CooccurrenceRows,
    block_of: np.ndarray,
    index_in_block: np.ndarray,
    tile_of: np.ndarray,
    tiles: Ragged,
    unit: float,
    log_x_max: float,
    alpha: float,
) -> None:
    """The offsets of `tiles` serve as write cursors, and are left changed."""
    for row in range(len(rows.offsets) - 1):
        word = rows.start + row
        for at in range(rows.offsets[row], rows.offsets[row + 1]):
            context = rows.contexts[at]
            tile = tile_of[block_of[word], block_of[context]]
            if tile < 0:
                continue
            cell = tiles.values[tiles.offsets[tile]]
            tiles.offsets[tile] += 1
            in_order = block_of[word] <= block_of[context]
            cell["first"] = index_in_block[word] if in_order else index_in_block[context]
            cell["second"] = index_in_block[context] if in_order else index_in_block[word]
            log_count = np.log(np.float32(rows.weights[at] / unit))
            cell["log"] = log_count
            cell["weight"] = np.exp(np.float32(alpha * min(0.0, log_count - log_x_max)))


@kernel
def _append_cells(tiles: Ragged, diagonal: Ragged) -> None:
    """The offsets of `diagonal` serve as write cursors, and are left changed."""
    for tile in range(len(tiles.offsets) - 1):
        for at in range(tiles.offsets[tile], tiles.offsets[tile + 1]):
            diagonal.values[diagonal.offsets[tile]] = tiles.values[at]
            diagonal.offsets[tile] += 1


@kernel
def _shuffle_tiles(diagonal: Ragged, distance: int, seed: int) -> None:
    """Shuffles each tile by Fisher-Yates, with a seed that depends only on its two blocks."""
    blocks = len(diagonal.offsets) - 1
    swapped = np.empty(1, CELL)
    for block in range(blocks):
        cells = diagonal.values[diagonal.offsets[block] : diagonal.offsets[block + 1]]
        partner = (block + distance) % blocks
        tile_seed = mix(seed, min(block, partner) * blocks + max(block, partner))
        for at in range(1, len(cells)):
            other = (mix(tile_seed, at) >> np.uint64(32)) * np.uint64(at + 1) >> np.uint64(32)
            swapped[0] = cells[at]
            cells[at] = cells[other]
            cells[other] = swapped[0]
