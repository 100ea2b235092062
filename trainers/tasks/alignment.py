"""IBM Model 1 (Brown et al. 1993): which words of aligned sentences translate each other."""

from collections.abc import Iterator, Sequence

import numpy as np

NULL = ""  # the source word that a target word comes from if it translates none

Sentences = Sequence[Sequence[str]]


class Aligner:
    """Learns t(target word | source word), in about 30 bytes for each pair of words that meet.

    Each sentence pair is a [target word, source word] grid. `_cells` holds all the grids end to
    end, and each of its entries is an index into `probabilities`.
    """

    def __init__(self, sources: Sentences, targets: Sentences, has_null: bool = True):
        self.sources = {NULL: 0}
        self.targets: dict[str, int] = {}
        self._null_columns = 1 if has_null else 0
        self._grid_shapes: list[tuple[int, int]] = []
        grids = [np.zeros(0, np.int64)]
        for source, target in zip(sources, targets, strict=True):
            source_ids = _word_ids([NULL, *source] if has_null else source, self.sources)
            target_ids = _word_ids(target, self.targets)
            grids.append((source_ids << 32 | target_ids[:, None]).ravel())
            self._grid_shapes.append((len(target_ids), len(source_ids)))

        word_pairs, self._cells = np.unique(np.concatenate(grids), return_inverse=True)
        self._source_ids = word_pairs >> 32
        self._target_ids = word_pairs & 0xFFFFFFFF
        heights, widths = np.array(self._grid_shapes).T
        self._row_lengths = widths.repeat(np.where(widths > 0, heights, 0))
        self.probabilities = np.full(len(word_pairs), 1 / max(1, len(self.targets)))

    def step(self) -> float:
        """Runs one round of EM, and returns the mean log likelihood of a target word before it."""
        cells = self.probabilities[self._cells]
        row_sums = np.add.reduceat(cells, self._row_lengths.cumsum() - self._row_lengths)
        counts = np.bincount(self._cells, cells / row_sums.repeat(self._row_lengths))
        self.probabilities = counts / np.bincount(self._source_ids, counts)[self._source_ids]
        return float(np.log(row_sums / self._row_lengths).mean())

    def translations(self, word: str, count: int = 5) -> list[tuple[str, float]]:
        source_id = self.sources.get(word, -1)
        target_words = list(self.targets)
        pairs = np.arange(*np.searchsorted(self._source_ids, [source_id, source_id + 1]))
        best = pairs[np.argsort(-self.probabilities[pairs], kind="stable")[:count]]
        return [
            (target_words[self._target_ids[pair]], float(self.probabilities[pair])) for pair in best
        ]

    def alignments(self) -> Iterator[list[tuple[int, int]]]:
        """Yields the (source position, target position) links of each sentence pair."""
        start = 0
        for height, width in self._grid_shapes:
            end = start + height * width
            grid = self.probabilities[self._cells[start:end]].reshape(height, width)
            best = grid.argmax(axis=1) - self._null_columns if grid.size else []
            yield [(int(source), target) for target, source in enumerate(best) if source >= 0]
            start = end


def _word_ids(words: Sequence[str], vocabulary: dict[str, int]) -> np.ndarray:
    """New words are added to the vocabulary."""
    return np.array([vocabulary.setdefault(word, len(vocabulary)) for word in words], np.int64)
