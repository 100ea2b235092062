"""The `chunks` stage: text as ids of distinct chunks, so that later stages see each only once."""

from collections.abc import Iterator

import apache_beam as beam
import numpy as np
import pyarrow as pa

from ...schemas.arrow import tables
from ...schemas.arrow.tables import Split
from ...schemas.workspace.artifacts import Part
from ..engine.steps import BeamCollection, StageTransform
from ..engine.store import PartWriter
from ..text.kernels.arrays import Ragged, column, numbers
from ..text.kernels.id_rows import histogram
from ..text.words.chunks import CHUNK_LANGUAGES, cut_chunks, separate_languages


class CutChunks(StageTransform):
    """Takes partitions of documents. Gives each one's `dictionary`, and its text as `chunks`."""

    name = "chunks"

    def expand(self, input_or_inputs: BeamCollection) -> BeamCollection:
        return (
            input_or_inputs
            | "Take text" >> beam.Map(Part.only, "documents", "selection")
            | "Cut and number" >> self.each(cut_partition)
        )


def cut_partition(partition: Part, out: PartWriter) -> Iterator[Part]:
    splits = numbers(partition.table("selection"), "split")
    kept = np.flatnonzero(splits <= Split.TEST)
    texts = column(partition.table("documents"), "text")
    if len(kept) < len(splits):
        texts = texts.take(pa.array(kept))
        splits = splits[kept]
    dictionary, documents, languages = separate_languages(*cut_chunks(Ragged.of(texts)))
    counts = histogram(documents, splits == Split.TRAIN, len(dictionary))
    files = out.table("dictionary", tables.DICTIONARY, dictionary, counts)
    files |= out.table("chunks", tables.CHUNKS, kept, splits, documents.as_lists())
    if languages is not None:
        files |= out.table("languages", CHUNK_LANGUAGES, languages)
    yield partition.with_files(
        files, chunks=len(documents.values), dictionary_entries=len(dictionary)
    )
