"""The best tree for a matrix of scores, as [word, head]. The root is 0, and has one child."""

import numpy as np


def edmonds(scores: np.ndarray) -> list[int]:
    """Chu-Liu-Edmonds. Each arc from the root costs more than all others could make up for."""
    scores = scores.astype(np.float64)
    scores[:, 0] -= 1 + len(scores) * np.ptp(scores)
    np.fill_diagonal(scores, -np.inf)
    contractions = []
    while cycle := _cycle(heads := scores.argmax(axis=1)):
        rest = np.setdiff1d(np.arange(len(scores)), cycle)
        entering = scores[cycle][:, rest] - scores[cycle, heads[cycle], None]
        leaving = scores[rest][:, cycle]
        contractions.append((heads, np.array(cycle), rest, entering.argmax(0), leaving.argmax(1)))
        scores = np.block(
            [[scores[rest][:, rest], leaving.max(1)[:, None]], [entering.max(0), -np.inf]]
        )
    for outer, cycle, rest, entries, exits in reversed(contractions):
        is_inside = heads[:-1] == len(rest)
        outer[rest] = np.where(is_inside, cycle[exits], rest[heads[:-1] * ~is_inside])
        outer[cycle[entries[heads[-1]]]] = rest[heads[-1]]
        heads = outer
    return heads[1:].tolist()


def _cycle(heads: np.ndarray) -> list[int]:
    above, seen = heads.tolist(), {0: 0}
    for start in range(1, len(above)):
        path, word = [], start
        while word not in seen:
            seen[word] = start
            path.append(word)
            word = above[word]
        if seen[word] == start:
            return path[path.index(word) :]
    return []


def eisner(scores: np.ndarray) -> list[int]:
    """The best projective tree. A chart's [head, other end] counts the words from 0."""
    size, arcs = len(scores) - 1, scores[1:, 1:].astype(np.float64)
    whole, begun = np.zeros((2, size, size))
    whole_cuts, begun_cuts = np.zeros((2, size, size), np.int64)
    for width in range(1, size):
        left, right = (lefts := np.c_[: size - width]), lefts + width
        a, b, cuts, rows = left[:, 0], right[:, 0], left + np.arange(width), np.arange(size - width)
        sums = whole[left, cuts] + whole[right, cuts + 1]
        begun[a, b], begun[b, a] = sums.max(1) + arcs[b, a], sums.max(1) + arcs[a, b]
        begun_cuts[a, b] = cuts[rows, sums.argmax(1)]
        for head, end, children in ((left, right, cuts + 1), (right, left, cuts)):
            sums, place = begun[head, children] + whole[children, end], (head[:, 0], end[:, 0])
            whole[place], whole_cuts[place] = sums.max(1), children[rows, sums.argmax(1)]
    root = int((whole[:, 0] + whole[:, -1] + scores[1:, 0]).argmax())
    heads, waiting = [0] * size, [(root, 0), (root, size - 1)]
    while waiting:
        head, end = waiting.pop()
        if head != end:
            first, last = sorted((head, child := int(whole_cuts[head, end])))
            heads[child], cut = head + 1, int(begun_cuts[first, last])
            waiting += [(child, end), (first, cut), (last, cut + 1)]
    return heads
