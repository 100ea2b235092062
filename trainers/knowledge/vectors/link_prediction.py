"""Link prediction: the rank of each held-out triple's tail among all entities, and of its head."""

from collections.abc import Callable, Iterator

import numpy as np

from ....transforms.text.kernels.arrays import spread_ranges

MAX_SCORES_PER_BATCH = 1 << 23
HEAD, RELATION, TAIL = range(3)  # the columns of an array of triples

# Takes entities, relations, and whether the tail is to be predicted from the head or the reverse.
# Returns every entity's score as the answer, as [query, entity].
TripleScorer = Callable[[np.ndarray, np.ndarray, bool], np.ndarray]


def rank_triples(
    score: TripleScorer, triples: np.ndarray, known: np.ndarray, entity_count: int
) -> dict[str, float]:
    """Ranks are filtered: other `known` answers are left out. Ties get their mean rank."""
    tail_ranks = _ranks(score, triples, known, entity_count, source=HEAD, answer=TAIL)
    head_ranks = _ranks(score, triples, known, entity_count, source=TAIL, answer=HEAD)
    ranks = np.concatenate([*tail_ranks, *head_ranks])
    hits = {f"hits@{k}": float((ranks <= k).mean()) for k in (1, 3, 10)}
    return {"mrr": float((1 / ranks).mean()), **hits, "triples": len(triples)}


def _ranks(
    score: TripleScorer,
    triples: np.ndarray,
    known: np.ndarray,
    entity_count: int,
    source: int,
    answer: int,
) -> Iterator[np.ndarray]:
    """Ranks the entities of the column `answer` given those of `source`, a batch at a time."""
    relation_count = int(known[:, RELATION].max()) + 1

    def query_keys(triples: np.ndarray) -> np.ndarray:
        return triples[:, source].astype(np.int64) * relation_count + triples[:, RELATION]

    known_keys = query_keys(known)
    order = np.argsort(known_keys)
    known_keys = known_keys[order]
    known_answers = known[order, answer]
    batch_size = max(1, MAX_SCORES_PER_BATCH // entity_count)
    for batch in np.split(triples, range(batch_size, len(triples), batch_size)):
        scores = score(batch[:, source], batch[:, RELATION], answer == TAIL)
        true_scores = scores[np.arange(len(batch)), batch[:, answer]][:, None]
        keys = query_keys(batch)
        starts = np.searchsorted(known_keys, keys)
        ends = np.searchsorted(known_keys, keys, "right")
        rows, known_indices = spread_ranges(starts, ends)
        scores[rows, known_answers[known_indices]] = -np.inf
        yield 1 + (scores > true_scores).sum(axis=1) + (scores == true_scores).sum(axis=1) / 2
