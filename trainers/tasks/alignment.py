"""IBM Model 1 (Brown et al. 1993): which words of aligned sentences translate each other."""

from collections.abc import Iterator, Sequence

import numpy as np

NULL = ""  # the source word that a target word may come from, if it translates none

Sentences = Sequence[Sequence[str]]


class Aligner:
    """t(target word | source word). It holds 30 bytes or so for each pair of words that meet."""

    def __init__(self, sources: Sentences, targets: Sentences, has_null: bool = True):
        self.sources, self.targets = {NULL: 0}, dict[str, int]()
        self._null, self._shapes, keys = int(has_null), [], [np.zeros(0, np.int64)]
        for source, target in zip(sources, targets, strict=True):
            a = [0] * has_null + [self.sources.setdefault(w, len(self.sources)) for w in source]
            b = [self.targets.setdefault(word, len(self.targets)) for word in target]
            keys.append((np.array(a, np.int64) << 32 | np.array(b, np.int64)[:, None]).ravel())
            self._shapes.append((len(b), len(a)))
        keys, self._cells = np.unique(np.concatenate(keys), return_inverse=True)
        self._source, self._target = keys >> 32, keys & 0xFFFFFFFF
        words, sizes = np.array(self._shapes).T
        self._sizes = sizes.repeat(words * (sizes > 0))  # for each target word, its choices
        self.chances = np.full(len(keys), 1 / max(1, len(self.targets)))

    def step(self) -> float:
        """One round of EM. Gives the log likelihood of a target word before it."""
        own = self.chances[self._cells]
        sums = np.add.reduceat(own, self._sizes.cumsum() - self._sizes)
        counts = np.bincount(self._cells, own / sums.repeat(self._sizes))
        self.chances = counts / np.bincount(self._source, counts)[self._source]
        return float(np.log(sums / self._sizes).mean())

    def translations(self, word: str, count: int = 5) -> list[tuple[str, float]]:
        id, names = self.sources.get(word, -1), [*self.targets]
        own = np.arange(*np.searchsorted(self._source, [id, id + 1]))
        best = own[np.argsort(-self.chances[own], kind="stable")[:count]]
        return [(names[self._target[at]], float(self.chances[at])) for at in best]

    def alignments(self) -> Iterator[list[tuple[int, int]]]:
        """For each pair of sentences, the places of each target word's source and its own."""
        start = 0
        for rows, columns in self._shapes:
            own = self.chances[self._cells[start : (start := start + rows * columns)]]
            best = own.reshape(rows, columns).argmax(axis=1) - self._null if own.size else []
            yield [(int(source), target) for target, source in enumerate(best) if source >= 0]
