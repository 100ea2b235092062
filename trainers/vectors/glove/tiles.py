"""The co-occurrence matrix as shuffled tiles, which threads can train on without locks.

Words are dealt into blocks, and a tile has the cells between two blocks. Its rows fit in a core's
cache. The matrix is symmetric, so one list of cells serves a tile and its mirror image. A round
needs one diagonal of tiles, so the others can stay on the disk.
"""

from concurrent.futures import Executor
from typing import Any, NamedTuple

import numpy as np

from ....schemas.methods.vectors import GloveSettings
from ....transforms.text.kernels.arrays import Ragged, offsets_of
from ....transforms.text.kernels.jit import inlined, kernel
from ....transforms.text.kernels.random import mix
from ....transforms.text.words.cooccurrence import Rows
from ....transforms.text.words.matrix import Counts
from ..spill import Spill

BLOCK_WORDS = 512
FEWEST_BLOCKS, MOST_BLOCKS = 16, 512

# `first` and `second` are places within the tile's lower and higher block.
CELL = np.dtype([("first", "u2"), ("second", "u2"), ("log", "f4"), ("weight", "f4")])


class Tiles(NamedTuple):
    blocks: int
    block_size: int
    diagonals: list[tuple[np.ndarray, Any]]  # the offsets of each one's tiles, and its cells
    cells: int  # of the whole matrix

    def rows_of(self, words: np.ndarray) -> np.ndarray:
        """Where words lie in a table that keeps each block together."""
        return words % self.blocks * self.block_size + words // self.blocks

    def diagonal(self, shift: int) -> Ragged:
        """The cells between each block and the one `shift` further on, by `place_of`."""
        offsets, cells = self.diagonals[min(shift, self.blocks - shift)]
        return Ragged(offsets, cells[:])


def count_blocks(vocabulary: int) -> int:
    blocks = int(np.clip(vocabulary // BLOCK_WORDS, FEWEST_BLOCKS, MOST_BLOCKS))
    return max(blocks, -(-vocabulary // 2**16))


def make_tiles(
    counts: Counts,
    vocabulary: int,
    own: range,
    glove: GloveSettings,
    seed: int,
    pool: Executor,
    spills: tuple[Spill, Spill],
) -> Tiles:
    """Takes log X and f(X) = min(1, (X / x_max)^alpha) once, and not in every epoch.

    Each range is sorted by tile into the first spill, and each diagonal is then gathered from all
    of them into the second. Tiles that touch none of this worker's `own` blocks are left empty.
    """
    blocks = count_blocks(vocabulary)
    tile_of = _number_tiles(np.isin(np.arange(blocks), own))
    places, homes = np.divmod(np.arange(vocabulary, dtype=np.uint32), np.uint32(blocks))

    def deal(edges: tuple[int, int]) -> tuple[Any, Any]:
        rows, unit = counts.rows(edges), float(counts.unit)
        sizes.append(rows.cells)
        offsets = offsets_of(_tile_sizes(rows, homes, tile_of))
        dealt = Ragged(offsets.copy(), np.empty(offsets[-1], CELL))
        _deal(rows, homes, places, tile_of, dealt, unit, np.log(glove.x_max), glove.alpha)
        return spills[0].keep(offsets), spills[0].keep(dealt.values)

    def gather(distance: int) -> tuple[np.ndarray, Any]:
        edges = [offsets[distance * blocks : (distance + 1) * blocks + 1] for offsets, _ in dealt]
        offsets = sum((own - own[0] for own in edges), np.zeros(blocks + 1, np.int64))
        diagonal = Ragged(offsets.copy(), np.empty(offsets[-1], CELL))
        for own, (_, cells) in zip(edges, dealt, strict=True):
            _append(Ragged(own - own[0], cells[own[0] : own[-1]]), diagonal)
        _shuffle(Ragged(offsets, diagonal.values), distance, seed)
        return offsets, spills[1].keep(diagonal.values)

    sizes = list[int]()
    dealt = list(pool.map(deal, counts.ranges))
    diagonals = list(pool.map(gather, range(blocks // 2 + 1)))
    return Tiles(blocks, -(-vocabulary // blocks), diagonals, sum(sizes))


@inlined
def place_of(a: int, b: int, blocks: int) -> int:
    """Of the tile between two blocks, in its diagonal: the block from which the other is nearer."""
    return min(a, b) if 2 * abs(a - b) <= blocks else max(a, b)


@kernel
def _number_tiles(is_own: np.ndarray) -> np.ndarray:
    """[block, block]: the tiles numbered diagonal by diagonal, and -1 for those not needed."""
    blocks = len(is_own)
    tiles = np.full((blocks, blocks), -1, np.int32)
    for a in range(blocks):
        for b in range(blocks):
            if is_own[a] or is_own[b]:
                tiles[a, b] = min(abs(a - b), blocks - abs(a - b)) * blocks + place_of(a, b, blocks)
    return tiles


@kernel
def _tile_sizes(rows: Rows, homes: np.ndarray, tile_of: np.ndarray) -> np.ndarray:
    sizes = np.zeros((len(tile_of) // 2 + 1) * len(tile_of) + 1, np.int64)
    for row in range(len(rows.offsets) - 1):
        for context in rows.contexts[rows.offsets[row] : rows.offsets[row + 1]]:
            sizes[tile_of[homes[rows.start + row], homes[context]]] += 1
    return sizes[:-1]


@kernel
def _deal(
    rows: Rows,
    homes: np.ndarray,
    places: np.ndarray,
    tile_of: np.ndarray,
    dealt: Ragged,
    unit: float,
    log_x_max: float,
    alpha: float,
) -> None:
    """Uses up the offsets of `dealt`."""
    for row in range(len(rows.offsets) - 1):
        word = rows.start + row
        for at in range(rows.offsets[row], rows.offsets[row + 1]):
            context = rows.contexts[at]
            tile = tile_of[homes[word], homes[context]]
            if tile < 0:
                continue
            cell = dealt.values[dealt.offsets[tile]]
            dealt.offsets[tile] += 1
            in_order = homes[word] <= homes[context]
            cell["first"] = places[word] if in_order else places[context]
            cell["second"] = places[context] if in_order else places[word]
            cell["log"] = log = np.log(np.float32(rows.weights[at] / unit))
            cell["weight"] = np.exp(np.float32(alpha * min(0.0, log - log_x_max)))


@kernel
def _append(more: Ragged, diagonal: Ragged) -> None:
    """Uses up the offsets of `diagonal`."""
    for tile in range(len(more.offsets) - 1):
        for at in range(more.offsets[tile], more.offsets[tile + 1]):
            diagonal.values[diagonal.offsets[tile]] = more.values[at]
            diagonal.offsets[tile] += 1


@kernel
def _shuffle(diagonal: Ragged, distance: int, seed: int) -> None:
    held, blocks = np.empty(1, CELL), len(diagonal.offsets) - 1
    for block in range(blocks):
        cells = diagonal.values[diagonal.offsets[block] : diagonal.offsets[block + 1]]
        partner = (block + distance) % blocks
        key = mix(seed, min(block, partner) * blocks + max(block, partner))
        for at in range(1, len(cells)):
            other = (mix(key, at) >> np.uint64(32)) * np.uint64(at + 1) >> np.uint64(32)
            held[0] = cells[at]
            cells[at] = cells[other]
            cells[other] = held[0]
