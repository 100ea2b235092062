"""Scores a linker on labelled mentions. A hit is the exact span, with one of its labelled ids."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from ....schemas.errors import TextmillError
from .linker import Linker

Example = dict[str, Any]  # a `text`, and its `links` as [start, end, ids]
ERRORS_LISTED = 5  # of each kind


def with_table_ids(examples: Sequence[Example], linker: Linker) -> list[Example]:
    """Replaces each labelled id by those of the entities that have it. An unknown one stays."""
    ids = sorted({id for example in examples for *_, ids in example["links"] for id in ids})
    entities = linker.base.entities_of(ids)
    flat = np.array([entity for group in entities for entity in group], np.int64)
    table_ids = iter(linker.base.take(flat, "id")["id"].to_pylist())
    known = {id: [next(table_ids) for _ in group] for id, group in zip(ids, entities, strict=True)}

    def resolved(ids: list[str]) -> list[str]:
        return [table_id for id in ids for table_id in known[id] or [id]]

    return [
        example | {"links": [[start, end, resolved(ids)] for start, end, ids in example["links"]]}
        for example in examples
    ]


def check_ids(examples: Sequence[Example], linker: Linker, files: str) -> list[str]:
    """Refuses labels that are mostly of another table, and returns a note on any unknown ids."""
    labels = [ids for example in examples for *_, ids in example["links"] if ids]
    unknown = [ids[0] for ids in labels if not any(linker.base.entities_of(ids))]
    problem = f"{len(unknown):,} of the {len(labels):,} mentions in {files} have an id that"
    if 2 * len(unknown) > len(labels):
        known = linker.base.take(np.arange(min(1, len(linker.base))), "id")["id"].to_pylist()
        raise TextmillError(
            f"{problem} no entity has, such as {unknown[0]!r}. The table's ids are like "
            f"{''.join(known)!r}. Check knowledge.entities, and the task's columns.id."
        )
    return [f"{problem} no entity has, such as {unknown[0]!r}."] if unknown else []


def predict_links(linker: Linker, examples: Sequence[Example]) -> list[Example]:
    """Each text's `links`, and under `given` the first candidate of each of its labelled spans."""
    texts = [example["text"] for example in examples]
    spans = [[link[:2] for link in example.get("links", ())] for example in examples]
    return [
        {
            "links": [[*link[:2], link.entity] for link in found if link.entity],
            "given": [next(iter(link.candidates), None) for link in ranked],
        }
        for found, ranked in zip(linker.link_all(texts), linker.link_all(texts, spans), strict=True)
    ]


def evaluate_linker(
    linker: Linker, examples: Sequence[Example]
) -> tuple[dict[str, float], list[dict[str, Any]]]:
    """Returns the scores and the commonest errors."""
    references = with_table_ids(examples, linker)
    predictions = predict_links(linker, examples)
    scores = link_scores(np.array(link_rows(references, predictions)))
    return scores, commonest_errors(references, predictions, linker)


def link_rows(references: Sequence[Example], predictions: Sequence[Example]) -> list[list[int]]:
    """For each text: the hits, the predicted links, the labelled ones, and the right candidates."""
    rows = []
    for reference, prediction in zip(references, predictions, strict=True):
        labels = _labels_by_span(reference)
        hits = sum(id in labels.get((start, end), ()) for start, end, id in prediction["links"])
        given = zip(reference["links"], prediction["given"], strict=True)
        right = {(start, end) for (start, end, ids), id in given if id in ids}
        rows.append([hits, len(prediction["links"]), len(labels), len(right)])
    return rows


def link_scores(rows: np.ndarray) -> dict[str, float]:
    hits, predicted, labelled, right = rows.sum(axis=0).tolist()
    return {
        "f1": 2 * hits / max(1, predicted + labelled),
        "precision": hits / max(1, predicted),
        "recall": hits / max(1, labelled),
        "span_accuracy": right / max(1, labelled),
    }


def _labels_by_span(example: Example) -> dict[tuple[int, int], list[str]]:
    """A mention without an id is not to be linked."""
    labels: dict[tuple[int, int], list[str]] = {}
    for start, end, ids in example["links"]:
        if ids:
            labels.setdefault((start, end), []).extend(ids)
    return labels


class LinkError(NamedTuple):
    kind: str
    text: str
    predicted: str  # the entity's name, or for a wrong span the text that was linked
    labelled: str


def commonest_errors(
    references: Sequence[Example], predictions: Sequence[Example], linker: Linker
) -> list[dict[str, Any]]:
    """The fields of a `LinkError` and its `count`, for the most frequent ones of each kind."""
    ids = {link[2] for prediction in predictions for link in prediction["links"]}
    ids |= {id for reference in references for *_, ids in reference["links"] for id in ids}
    names = {id: _name_of(id, linker) for id in ids}
    counts = Counter(
        error
        for reference, prediction in zip(references, predictions, strict=True)
        for error in _errors(reference, prediction, names)
    )
    listed: Counter[str] = Counter()
    errors = []
    for error, count in counts.most_common():
        listed[error.kind] += 1
        if listed[error.kind] <= ERRORS_LISTED:
            errors.append(error._asdict() | {"count": count})
    return sorted(errors, key=lambda error: error["kind"])


def _name_of(id: str, linker: Linker) -> str:
    [entities] = linker.base.entities_of([id])
    return linker.base.take(np.array(entities[:1]), "name")["name"][0].as_py() if entities else id


def _errors(
    reference: Example, prediction: Example, names: Mapping[str, str]
) -> Iterator[LinkError]:
    text = reference["text"]
    labels = _labels_by_span(reference)
    links = {(start, end): id for start, end, id in prediction["links"]}
    link_spans = list(links)  # They are in order, and do not overlap.
    is_labelled = np.zeros(len(text), np.bool_)
    for (start, end), ids in labels.items():
        is_labelled[start:end] = True
        id = links.get((start, end))
        if id in ids:
            continue
        after = bisect_right(link_spans, start, key=itemgetter(1))
        overlapping = [span for span in link_spans[after : after + 1] if span[0] < end]
        if id:
            yield LinkError("wrong entity", text[start:end], names[id], names[ids[0]])
        elif overlapping:
            linked_text = text[slice(*overlapping[0])]
            yield LinkError("wrong span", text[start:end], linked_text, names[ids[0]])
        else:
            yield LinkError("missed", text[start:end], "", names[ids[0]])
    for (start, end), id in links.items():
        if not is_labelled[start:end].any():
            yield LinkError("not a mention", text[start:end], names[id], "")
