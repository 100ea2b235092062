"""The `anchors` stage: the words around each mention, and the entities that pages link to."""

from collections.abc import Iterator
from typing import Any

import apache_beam as beam
import numpy as np
from apache_beam.pvalue import AsSingleton

from ...schemas.arrow import knowledge_tables as tables
from ...schemas.arrow.tables import Split
from ...schemas.config.settings import Window, Words
from ...schemas.workspace.artifacts import Part
from ..engine.steps import Gather, Join, StageTransform
from ..engine.store import PartWriter, Store
from ..text.kernels.arrays import Ragged, column, expand, numbers, offsets_of, pc, spread_ranges
from ..text.knowledge.base import KnowledgeBase
from ..text.masking.mention_offsets import characters_before, place_mentions
from ..text.words.chunks import chunks_of
from ..text.words.lines import GAP, spellings_of
from ..text.words.splitter import Splitter, find_words, words_at
from .wiki_links import apart


class CollectAnchors(StageTransform):
    """`(documents, chunks, lines, mentions)` in. Out, each partition's `anchors` and `edges`."""

    name = "anchors"

    def __init__(self, words: Words, reach: Window, store: Store):
        """`words` must be the settings that the lines' vocabulary was counted with."""
        super().__init__(store)
        self.settings = Splitter.of(words), words.lowercase, reach.window

    def expand(self, input_or_inputs: Any) -> Any:
        documents, chunks, lines, mentions = input_or_inputs
        vocabulary = (
            lines | Gather() | beam.Map(lambda parts: Part(files=parts[0].only("spellings").files))
        )
        linker, linked = apart(mentions)
        pages = documents | beam.Map(Part.only, "documents")
        known = AsSingleton(vocabulary), AsSingleton(linker)
        return (pages, chunks, linked) | Join() | self.each(collect_anchors, *known, *self.settings)


def collect_anchors(
    partition: Part,
    vocabulary: Part,
    linker: Part,
    how: Splitter,
    lowercase: bool,
    window: int,
    out: PartWriter,
) -> Iterator[Part]:
    chunks, languages = chunks_of(partition)
    starts, ends = find_words(chunks, how, languages)
    offsets, characters = np.searchsorted(starts, chunks.offsets), characters_before(chunks)
    bases = characters[chunks.offsets[:-1]].repeat(np.diff(offsets))
    edges = characters[starts] - bases, characters[ends] - bases
    first, last = place_mentions(partition, offsets, *edges)
    firsts, lasts = first.unit, last.unit + 1

    table, linked = partition.table("chunks"), partition.table("linked")
    documents, entities = numbers(linked, "document"), numbers(linked, "entity")
    rows = np.searchsorted(numbers(table, "document"), documents)
    kept = (entities >= 0) & (numbers(table, "split")[rows] == Split.TRAIN)
    firsts, lasts, rows, documents, entities = (
        values[kept] for values in (firsts, lasts, rows, documents, entities)
    )
    known = spellings_of(vocabulary)
    spellings = words_at(chunks, starts, ends, how.orthography, lowercase)
    ids = np.array(pc.index_in(spellings, known).fill_null(GAP))
    ids[chunks.values[starts] == ord("\n")] = -1
    text = expand(Ragged.of(column(table, "chunks")), Ragged(offsets, ids))
    line_ends = np.concatenate([[-1], np.flatnonzero(text.values == -1), [len(text.values)]])
    opening = np.maximum(line_ends[np.searchsorted(line_ends, firsts) - 1] + 1, text.offsets[rows])
    closing = np.minimum(line_ends[np.searchsorted(line_ends, lasts)], text.offsets[rows + 1])
    lows, highs = np.maximum(firsts - window, opening), np.minimum(lasts + window, closing)
    before, after = _words(text.values, lows, firsts), _words(text.values, lasts, highs)

    titles = column(partition.table("documents"), "title")
    pages = np.where(pc.is_valid(titles), KnowledgeBase(linker).find(titles.fill_null("")), -1)
    pairs = np.stack([pages[documents], entities])
    pairs = np.unique(pairs[:, (pairs[0] >= 0) & (pairs[0] != pairs[1])], axis=1)
    files = out.table("anchors", tables.ANCHORS, entities, before.as_lists(), after.as_lists())
    files |= out.table("edges", tables.EDGES, *pairs)
    yield partition.holding(files, anchors=len(entities), page_links=pairs.shape[1])


def _words(ids: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> Ragged:
    owners, places = spread_ranges(starts, ends)
    known = ids[places] >= 0
    sizes = np.bincount(owners[known], minlength=len(starts))
    return Ragged(offsets_of(sizes), ids[places[known]].astype(np.int32))
