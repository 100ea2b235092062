"""Link prediction: the rank of each held-out triple's tail among all entities, and of its head."""

from collections.abc import Callable

import numpy as np

from ....transforms.text.kernels.arrays import spread_ranges

SCORES_AT_ONCE = 1 << 23

# Given entities, relations and whether the tail is asked for: every entity's score as the answer.
Scorer = Callable[[np.ndarray, np.ndarray, bool], np.ndarray]


def rank_triples(
    score: Scorer, asked: np.ndarray, known: np.ndarray, entities: int
) -> dict[str, float]:
    """Other `known` answers are left out of each ranking, and ties get their mean rank."""
    ranks, relations = [], int(known[:, 1].max()) + 1
    for given, wanted in ((0, 2), (2, 0)):
        keys = known[:, given].astype(np.int64) * relations + known[:, 1]
        keys, answers = keys[order := np.argsort(keys)], known[order, wanted]
        size = max(1, SCORES_AT_ONCE // entities)
        for some in np.split(asked, range(size, len(asked), size)):
            scores = score(some[:, given], some[:, 1], wanted == 2)
            true = scores[np.arange(len(some)), some[:, wanted]][:, None]
            own = some[:, given].astype(np.int64) * relations + some[:, 1]
            rows, at = spread_ranges(
                np.searchsorted(keys, own), np.searchsorted(keys, own, "right")
            )
            scores[rows, answers[at]] = -np.inf
            ranks.append(1 + (scores > true).sum(axis=1) + (scores == true).sum(axis=1) / 2)
    ranks = np.concatenate(ranks)
    hits = {f"hits@{count}": float((ranks <= count).mean()) for count in (1, 3, 10)}
    return {"mrr": float((1 / ranks).mean()), **hits, "triples": len(asked)}
