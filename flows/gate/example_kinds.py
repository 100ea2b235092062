"""The table of what the gate judges on: held-out texts, triples, or labelled examples."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import pyarrow as pa

from ...schemas.workspace.artifacts import Manifest
from ...transforms.text.knowledge.base import KnowledgeBase
from ..incremental.source_changes import size_of_text
from . import held_out


class ExampleKind(NamedTuple):
    stage: str  # whose artifact has the model's data, and is what the functions below are given
    sample: Callable[[Manifest], pa.Table]
    # Those of some examples that none of these versions has trained on.
    unseen: Callable[[pa.Table, Manifest, Sequence[Manifest]], pa.Table]
    size: Callable[[Manifest], int]
    unit: str  # of the size
    remedy: str  # where there are too few to judge on


def _graph_size(entities: Manifest) -> int:
    return entities.counters.get("entities", 0) + len(KnowledgeBase(entities.parts[0]).triples())


EXAMPLE_KINDS = {
    "texts": ExampleKind(
        stage="documents",
        sample=lambda documents: held_out.sample_texts(documents.parts),
        unseen=lambda examples, _, versions: held_out.unseen_texts(examples, versions),
        size=lambda documents: size_of_text(documents, with_excluded=True)[1],
        unit="bytes of text",
        remedy="Hold out more with corpus.validation",
    ),
    "triples": ExampleKind(
        stage="entities",
        sample=lambda entities: held_out.sample_triples(entities.parts[0]),
        unseen=lambda examples, *_: examples,
        size=_graph_size,
        unit="entities and triples",
        remedy="Hold out some triples with `split: validation`",
    ),
    "labels": ExampleKind(
        stage="labels",
        sample=lambda labels: held_out.sample_labelled(labels.parts[0]),
        unseen=lambda examples, labels, _: held_out.unseen_labelled(examples, labels.parts[0]),
        size=lambda labels: labels.counters["train"],
        unit="examples",
        remedy="Give the task dev examples that it does not train on, with labels of the same "
        "kind as before",
    ),
}
