"""The `lines` stage: the training text as word ids, which all word-level methods start from."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa
from apache_beam.pvalue import AsSingleton

from ...schemas.arrow import tables
from ...schemas.arrow.tables import Split
from ...schemas.config.settings import Words
from ...schemas.workspace.artifacts import Part
from ..engine.steps import StageTransform
from ..engine.store import PartWriter, Store
from ..text.kernels.arrays import Ragged, column, expand, numbers, pc
from ..text.words.chunks import chunks_of
from ..text.words.lines import END, GAP, UNKNOWN_WORD, spellings_of
from ..text.words.splitter import LINE_END, Splitter, split_words
from ..text.words.word_lists import stop_words


class EncodeLines(StageTransform):
    """`(chunks, words)` in. Out, each partition's `ids` and `starts`, beside the `words`."""

    name = "lines"

    def __init__(self, words: Words, store: Store):
        """`words` must be the settings that the vocabulary was counted with."""
        super().__init__(store)
        self.words = words

    def expand(self, input_or_inputs: Any) -> Any:
        chunks, vocabulary = input_or_inputs
        words = self.words
        stop = stop_words(words) if words.unknown else None
        how = Splitter.of(words), words.lowercase, stop
        spellings = AsSingleton(vocabulary | "Spellings" >> beam.Map(Part.only, "spellings"))
        return (
            chunks
            | "Look up" >> self.each(look_up_words, spellings, *how)
            | "Add the words" >> beam.Map(beside, AsSingleton(vocabulary))
        )


def beside(lines: Part, vocabulary: Part) -> Part:
    """Only afterwards, since the ids stand when the counts change."""
    return replace(lines, files=lines.files | vocabulary.files)


def look_up_words(
    partition: Part,
    vocabulary: Part,
    how: Splitter,
    lowercase: bool,
    stop: list[str] | None,
    out: PartWriter,
) -> Iterator[Part]:
    """Given `stop` words, only those leave gaps, and the rare ones become the unknown word."""
    chunks, languages = chunks_of(partition)
    words, offsets = split_words(chunks, how, lowercase, languages)
    known = spellings_of(vocabulary)
    ids = np.array(pc.index_in(words, known).fill_null(GAP))
    unknown = -1 if stop is None else pc.index(known, UNKNOWN_WORD).as_py()
    if unknown >= 0:
        ids[(ids == GAP) & ~np.asarray(pc.is_in(words, pa.array(stop, words.type)))] = unknown
    ids[np.asarray(pc.equal(words, LINE_END))] = END

    documents = partition.table("chunks")
    training = numbers(documents, "split") == Split.TRAIN
    text = expand(Ragged.of(column(documents, "chunks")), Ragged(offsets, ids), training)
    edges = np.append(text.offsets[:-1][training], len(text.values))
    starts = (edges + np.arange(len(edges)))[:-1]
    yield write_lines(partition, np.insert(text.values, edges, END), starts, unknown, out)


def write_lines(
    partition: Part, ids: np.ndarray, starts: np.ndarray, unknown: int, out: PartWriter
) -> Part:
    files = out.table("ids", tables.WORD_IDS, ids) | out.table("starts", tables.STARTS, starts)
    words, gaps = (int(np.count_nonzero(found)) for found in (ids >= 0, ids == GAP))
    rare = {"unknown_words": int((ids == unknown).sum())} if unknown >= 0 else {}
    return partition.holding(files, words=words, gaps=gaps, **rare)
