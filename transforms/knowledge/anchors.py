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
from ..engine.steps import BeamCollection, Gather, Join, StageTransform
from ..engine.store import PartWriter, Store
from ..text.kernels.arrays import Ragged, column, numbers, offsets_of, pc, spread_ranges
from ..text.kernels.characters import characters_before
from ..text.kernels.id_rows import expand
from ..text.knowledge.base import KnowledgeBase
from ..text.masking.mention_offsets import place_mentions
from ..text.words.chunks import chunks_of
from ..text.words.lines import END, GAP, word_index
from ..text.words.splitter import Splitter, find_words, words_at
from .wiki_links import split_linker_output


class CollectAnchors(StageTransform):
    """Takes `(documents, chunks, lines, mentions)`. Gives `anchors` and `edges` by partition."""

    name = "anchors"

    def __init__(self, words: Words, reach: Window, store: Store):
        """`words` must be the settings that the lines' vocabulary was counted with."""
        super().__init__(store)
        self.splitter = Splitter.of(words)
        self.lowercase = words.lowercase
        self.window = reach.window

    def expand(self, input_or_inputs: Any) -> BeamCollection:
        documents, chunks, lines, mentions = input_or_inputs
        vocabulary = (
            lines
            | "Gather lines" >> Gather()
            | "Spellings" >> beam.Map(lambda parts: Part(files=parts[0].only("spellings").files))
        )
        linker, linked = split_linker_output(mentions)
        pages = documents | "Take documents" >> beam.Map(Part.only, "documents")
        collect = self.each(
            collect_anchors,
            AsSingleton(vocabulary),
            AsSingleton(linker),
            self.splitter,
            self.lowercase,
            self.window,
        )
        return (pages, chunks, linked) | "Join" >> Join() | "Collect" >> collect


def collect_anchors(
    partition: Part,
    vocabulary: Part,
    linker: Part,
    splitter: Splitter,
    lowercase: bool,
    window: int,
    out: PartWriter,
) -> Iterator[Part]:
    chunks, languages = chunks_of(partition)
    byte_starts, byte_ends = find_words(chunks, splitter, languages)
    word_offsets = np.searchsorted(byte_starts, chunks.offsets)  # each chunk's first word

    # Find the words that each mention covers.
    characters = characters_before(chunks)
    chunk_starts = characters[chunks.offsets[:-1]].repeat(np.diff(word_offsets))
    char_starts = characters[byte_starts] - chunk_starts
    char_ends = characters[byte_ends] - chunk_starts
    first, last = place_mentions(partition, word_offsets, char_starts, char_ends)

    # Keep the mentions that are linked and in the training text.
    table = partition.table("chunks")
    linked = partition.table("linked")
    documents = numbers(linked, "document")
    entities = numbers(linked, "entity")
    rows = np.searchsorted(numbers(table, "document"), documents)
    is_kept = (entities >= 0) & (numbers(table, "split")[rows] == Split.TRAIN)
    starts, ends = first.unit[is_kept], last.unit[is_kept] + 1
    rows, documents, entities = (values[is_kept] for values in (rows, documents, entities))

    # Take the words on either side, up to the edge of the line or the document.
    words = words_at(chunks, byte_starts, byte_ends, splitter.orthography, lowercase)
    ids = word_index(vocabulary).positions(words, missing=GAP)
    ids[chunks.values[byte_starts] == ord("\n")] = END
    text = expand(Ragged.of(column(table, "chunks")), Ragged(word_offsets, ids))
    breaks = np.concatenate([[-1], np.flatnonzero(text.values == END), [len(text.values)]])
    line_starts = np.maximum(breaks[np.searchsorted(breaks, starts) - 1] + 1, text.offsets[rows])
    line_ends = np.minimum(breaks[np.searchsorted(breaks, ends)], text.offsets[rows + 1])
    before = _known_words(text.values, np.maximum(starts - window, line_starts), starts)
    after = _known_words(text.values, ends, np.minimum(ends + window, line_ends))

    edges = _page_links(partition, KnowledgeBase(linker), documents, entities)
    files = out.table("anchors", tables.ANCHORS, entities, before.as_lists(), after.as_lists())
    files |= out.table("edges", tables.EDGES, *edges)
    yield partition.with_files(files, anchors=len(entities), page_links=edges.shape[1])


def _known_words(ids: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> Ragged:
    """For each range of `ids`, those of its words that are in the vocabulary."""
    range_numbers, positions = spread_ranges(starts, ends)
    is_known = ids[positions] >= 0
    sizes = np.bincount(range_numbers[is_known], minlength=len(starts))
    return Ragged(offsets_of(sizes), ids[positions[is_known]].astype(np.int32))


def _page_links(
    partition: Part, base: KnowledgeBase, documents: np.ndarray, entities: np.ndarray
) -> np.ndarray:
    """The distinct links from an entity's page to another entity, as [(page, target), links]."""
    titles = column(partition.table("documents"), "title")
    page_entities = np.where(pc.is_valid(titles), base.find(titles.fill_null("")), -1)
    pages = page_entities[documents]
    is_link = (pages >= 0) & (pages != entities)
    return np.unique(np.stack([pages, entities])[:, is_link], axis=1)
