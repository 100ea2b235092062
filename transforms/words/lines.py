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
from ..engine.steps import BeamCollection, StageTransform
from ..engine.store import PartWriter, Store
from ..text.kernels.arrays import Ragged, column, numbers, pc
from ..text.kernels.id_rows import expand
from ..text.words.chunks import chunks_of
from ..text.words.lines import END, GAP, UNKNOWN_WORD, word_index
from ..text.words.splitter import LINE_END, Splitter, split_words
from ..text.words.word_lists import stop_words


class EncodeLines(StageTransform):
    """Takes `(chunks, words)`. Gives each partition's `ids` and `starts`, beside the `words`."""

    name = "lines"

    def __init__(self, words: Words, store: Store):
        """`words` must be the settings that the vocabulary was counted with."""
        super().__init__(store)
        self.words = words

    def expand(self, input_or_inputs: Any) -> BeamCollection:
        chunks, vocabulary = input_or_inputs
        settings = self.words
        splitter = Splitter.of(settings)
        stop_list = stop_words(settings) if settings.unknown else None
        spellings = AsSingleton(vocabulary | "Spellings" >> beam.Map(Part.only, "spellings"))
        look_up = self.each(look_up_words, spellings, splitter, settings.lowercase, stop_list)
        return (
            chunks
            | "Look up" >> look_up
            # The counts are added afterwards, so that the ids stay cached when only they change.
            | "Add the words" >> beam.Map(with_files_of, AsSingleton(vocabulary))
        )


def with_files_of(part: Part, other: Part) -> Part:
    return replace(part, files=part.files | other.files)


def look_up_words(
    partition: Part,
    vocabulary: Part,
    splitter: Splitter,
    lowercase: bool,
    stop_list: list[str] | None,
    out: PartWriter,
) -> Iterator[Part]:
    """A word that is not in the vocabulary leaves a gap.

    Given a `stop_list`, only its words leave gaps, and the rare ones become the unknown word.
    """
    chunks, languages = chunks_of(partition)
    words, offsets = split_words(chunks, splitter, lowercase, languages)
    index = word_index(vocabulary)
    ids = index.positions(words, missing=GAP)
    unknown_id = -1 if stop_list is None else pc.index(index.strings, UNKNOWN_WORD).as_py()
    if unknown_id >= 0:
        is_stop_word = np.asarray(pc.is_in(words, pa.array(stop_list, words.type)))
        ids[(ids == GAP) & ~is_stop_word] = unknown_id
    ids[np.asarray(pc.equal(words, LINE_END))] = END

    documents = partition.table("chunks")
    is_training = numbers(documents, "split") == Split.TRAIN
    text = expand(Ragged.of(column(documents, "chunks")), Ragged(offsets, ids), is_training)
    # A line end goes before each document, and after the last.
    boundaries = np.append(text.offsets[:-1][is_training], len(text.values))
    stream = np.insert(text.values, boundaries, END)
    starts = (boundaries + np.arange(len(boundaries)))[:-1]
    yield write_lines(partition, stream, starts, unknown_id, out)


def write_lines(
    partition: Part, ids: np.ndarray, starts: np.ndarray, unknown_id: int, out: PartWriter
) -> Part:
    """`unknown_id` is negative if the vocabulary has no unknown word."""
    files = out.table("ids", tables.WORD_IDS, ids) | out.table("starts", tables.STARTS, starts)
    counters = {"words": int(np.count_nonzero(ids >= 0)), "gaps": int(np.count_nonzero(ids == GAP))}
    if unknown_id >= 0:
        counters["unknown_words"] = int((ids == unknown_id).sum())
    return partition.with_files(files, **counters)
