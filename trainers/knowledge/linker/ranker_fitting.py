"""Fits a ranker's weights to labelled mentions, and measures a ranking of held-out synonyms."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from scipy.optimize import minimize

from ....transforms.text.linking.choice.nearest import (
    Encoded,
    NameIndex,
    NameList,
    NameVectors,
    Trigrams,
    plain_names,
)
from ....transforms.text.linking.choice.ranking import Query, Ranker
from ....transforms.text.linking.linker import Linker
from ....transforms.text.linking.spans import MentionSpans

FOLDS = 10
PRIOR_STRENGTH = 0.2  # It draws the weights to their defaults, which a few labels leave in place.
QUERIES_AT_ONCE = 64


class LabelledSpans(NamedTuple):
    queries: list[Query]
    plain: pa.Array  # each query's plain name
    entities: list[list[int]]  # for each query, the right ones

    @classmethod
    def of(cls, examples: Sequence[dict[str, Any]], linker: Linker) -> "LabelledSpans":
        strings = [example["text"] for example in examples]
        texts = pa.array(strings, pa.large_string())
        links = [example["links"] for example in examples]
        spans = MentionSpans.listed(strings, [[link[:2] for link in each] for each in links])
        queries = linker.queries(texts, spans, linker.match(texts)) if examples else []
        names = pa.array([query.name for query in queries], pa.large_string())
        entities = [
            sorted({entity for group in linker.base.entities_of(ids) for entity in group})
            for each in links
            for *_, ids in each
        ]
        return cls(queries, plain_names(names, linker.terms), entities)

    def names(self, without_fold: int | None = None) -> NameList:
        """Their `uses` are the documents that label them so."""
        uses = {
            (query.document, name, entity): None
            for query, name, entities in zip(
                self.queries, self.plain.to_pylist(), self.entities, strict=True
            )
            if query.document % FOLDS != without_fold
            for entity in entities
        }
        plain = pa.array([name for _, name, _ in uses], pa.large_string())
        return NameList.of(plain, np.array([entity for *_, entity in uses], np.int64))


def fit_weights(ranker: Ranker, labelled: LabelledSpans) -> None:
    """Maximises the probability of any right candidate, or else that of no entity.

    Each document is ranked without its own fold's labels among the names, as new text will be.
    """
    features = []
    owners = []
    is_right = []
    for fold in range(FOLDS):
        indices = [i for i, query in enumerate(labelled.queries) if query.document % FOLDS == fold]
        ranker.remember(labelled.names(without_fold=fold))
        candidates, values = ranker.features([labelled.queries[index] for index in indices])
        features.append(values)
        fold_owners = np.array(indices, np.int64).repeat(candidates.lengths)
        owners.append(fold_owners)
        pairs = zip(fold_owners.tolist(), candidates.values.tolist(), strict=True)
        is_right += [entity in labelled.entities[index] for index, entity in pairs]

    # "No entity" is one more candidate of each span, with a feature of its own.
    count = len(labelled.queries)
    owner = np.concatenate([*owners, np.arange(count)])
    matrix = np.pad(np.concatenate(features), ((0, count), (0, 1)))
    matrix[-count:, -1] = 1
    has_right = np.bincount(owner[:-count], is_right, count) > 0
    is_target = np.append(is_right, ~has_right)
    defaults = np.append(ranker.weights, ranker.nil_logit)

    def loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
        odds = np.exp(np.clip(matrix @ weights - weights[-1], -200, 200))
        total = np.bincount(owner, odds)
        right = np.bincount(owner, odds * is_target)
        errors = odds / total[owner] - odds * is_target / right[owner]
        change = weights - defaults
        loss = np.log(total / right).sum() + PRIOR_STRENGTH * change @ change / 2
        return loss, errors @ matrix + PRIOR_STRENGTH * change

    *weights, nil_logit = minimize(loss_and_gradient, defaults, jac=True, method="L-BFGS-B").x
    ranker.weights = np.array(weights)
    ranker.nil_logit = float(nil_logit)


def synonym_accuracy(names: NameList, held_out: NameList, encoder: NameVectors | None) -> float:
    """The share of the held-out names whose nearest name is one of the same entity."""
    trigrams = Trigrams(names.plain)
    index = NameIndex(names, trigrams, encoder)
    right = 0
    for start in range(0, len(held_out.entity), QUERIES_AT_ONCE):
        rows = slice(start, start + QUERIES_AT_ONCE)
        spelling, meaning = index.similarities(Encoded.of(held_out.plain[rows], trigrams, encoder))
        right += (names.entity[(spelling + meaning).argmax(axis=1)] == held_out.entity[rows]).sum()
    return float(right / max(1, len(held_out.entity)))
