"""The `search_pairs` stage: passages, each with some made-up queries that it answers."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import apache_beam as beam
import numpy as np
from apache_beam.pvalue import AsSingleton

from ...schemas.arrow import tables
from ...schemas.arrow.tables import Split
from ...schemas.methods.retrieval import SearchPairs
from ...schemas.workspace.artifacts import Part
from ..engine.steps import BeamCollection, Join, StageTransform
from ..engine.store import PartWriter, Store
from ..knowledge.wiki_links import split_linker_output
from ..text.kernels.arrays import numbers
from ..text.knowledge.base import KnowledgeBase
from ..text.retrieval.bm25 import Analyser
from ..text.retrieval.passages import Passage, made_up_queries, passages_of, rarities, shortened

ENTITY_QUERIES = 3  # for each passage
Links = list[tuple[int, int]]  # a document's linked mentions, as their first character and entity


class MakeSearchPairs(StageTransform):
    """Takes documents, or `(documents, mentions)`. Gives the `pairs` of each partition."""

    name = "search_pairs"

    def __init__(self, settings: SearchPairs, store: Store):
        super().__init__(store)
        self.settings = settings

    def expand(self, input_or_inputs: Any) -> BeamCollection:
        has_mentions = isinstance(input_or_inputs, tuple)
        documents = input_or_inputs[0] if has_mentions else input_or_inputs
        partitions = documents | "Take text" >> beam.Map(Part.only, "documents", "selection")
        linker = None
        if has_mentions:
            linker_files, linked = split_linker_output(input_or_inputs[1])
            linked |= "Take links" >> beam.Map(Part.only, "linked")
            partitions = (partitions, linked) | "Join" >> Join()
            linker = AsSingleton(linker_files)
        return partitions | "Pair" >> self.each(
            pair_partition, linker, self.settings, holds_gil=True
        )


def pair_partition(
    partition: Part, linker: Part | None, settings: SearchPairs, out: PartWriter
) -> Iterator[Part]:
    splits = numbers(partition.table("selection"), "split")
    kept = np.flatnonzero(splits <= Split.VALIDATION)
    documents = partition.table("documents").take(kept).select(["title", "text", "hash"])
    analyser = Analyser(settings.language)
    rarity = rarities(documents["text"].to_pylist(), analyser)
    base = KnowledgeBase(linker) if linker else None
    links = _links_by_document(partition)

    rows = []
    for number, document in zip(kept.tolist(), documents.to_pylist(), strict=True):
        rng = np.random.default_rng([settings.seed, *document["hash"]])
        for passage in passages_of(document["text"], document["title"]):
            queries = made_up_queries(passage, analyser, rarity, rng)
            if base:
                queries += _entity_queries(passage, links[number], base, rng)
            rows.append((splits[number], passage.text, queries))
    columns = list(zip(*rows, strict=True)) or [[], [], []]
    files = out.table("pairs", tables.SEARCH_PAIRS, *map(list, columns))
    training = [queries for split, _, queries in rows if split == Split.TRAIN]
    yield partition.with_files(files, passages=len(training), queries=sum(map(len, training)))


def _links_by_document(partition: Part) -> dict[int, Links]:
    links = defaultdict(list)
    if "linked" in partition.files:
        table = partition.table("linked")
        columns = (numbers(table, name).tolist() for name in ("document", "char_start", "entity"))
        for document, start, entity in zip(*columns, strict=True):
            if entity >= 0:
                links[document].append((start, entity))
    return links


def _entity_queries(
    passage: Passage, links: Links, base: KnowledgeBase, rng: np.random.Generator
) -> list[str]:
    """Any name of an entity that it mentions, or that entity's description."""
    end = passage.start + len(passage.body)
    entities = [entity for start, entity in links if passage.start <= start < end]
    queries = []
    for entity in rng.permutation(entities)[:ENTITY_QUERIES].tolist():
        description = base.take(np.array([entity]), "description")["description"][0].as_py()
        choices = [text for text in (*base.names_of(entity), description) if text]
        if choices:
            queries.append(shortened(choices[rng.integers(len(choices))]))
    return queries
