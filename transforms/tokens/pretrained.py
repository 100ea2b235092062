"""The `tokenizer` stage for a pretrained tokenizer, which may have the corpus's words added."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from apache_beam.pvalue import AsSingleton

from ...schemas.config.tokens import Tokenizer
from ...schemas.workspace.artifacts import Part
from ..engine.steps import BeamCollection, StageTransform
from ..engine.store import PartWriter, Store
from ..engine.sums import SumCounts, write_counts
from ..text.kernels.arrays import Ragged, column, numbers, pc
from ..text.tokenizers.added_words import as_piece, is_addable, with_pieces
from ..text.tokenizers.tokenizer import FILES, TextTokenizer
from ..text.words.splitter import Splitter, split_words

MIN_COUNT = 5  # a rarer word's own embedding would learn less than its pieces know


class ImportTokenizer(StageTransform):
    """Takes `(checkpoint, chunks)`. Gives one part with `tokenizer.json` and its configuration."""

    name = "tokenizer"

    def __init__(self, settings: Tokenizer, store: Store):
        super().__init__(store)
        self.max_added_words = settings.add_words

    def expand(self, input_or_inputs: Any) -> BeamCollection:
        checkpoint, chunks = input_or_inputs
        if not self.max_added_words:
            return checkpoint | "Take" >> self.each(take_tokenizer)
        return (
            chunks
            | "Count words" >> self.each(count_cased_words)
            | "Sum" >> SumCounts(self)
            | "Add words" >> self.each(add_words, AsSingleton(checkpoint), self.max_added_words)
        )


def take_tokenizer(checkpoint: Part, _: PartWriter) -> Iterator[Part]:
    files = checkpoint.only(*FILES).files
    yield Part().with_files(files, vocabulary=len(TextTokenizer.of(checkpoint)))


def count_cased_words(partition: Part, out: PartWriter) -> Iterator[Part]:
    dictionary = partition.table("dictionary")
    chunks = Ragged.of(column(dictionary, "chunk"))
    words, offsets = split_words(chunks, Splitter(segmenter="none"), lowercase=False)
    counts = np.repeat(numbers(dictionary, "count"), np.diff(offsets))
    yield partition.with_files(write_counts(words, counts, out))


def add_words(
    ranges: list[Part], checkpoint: Part, max_words: int, out: PartWriter
) -> Iterator[Part]:
    """Gives a token of its own to each of the most common words that the tokenizer splits."""
    original = TextTokenizer.of(checkpoint)
    recurring = (part.table("counts").filter(pc.field("count") >= MIN_COUNT) for part in ranges)
    counts: Counter[str] = Counter()
    for row in pa.concat_tables(recurring).to_pylist():
        word = row["key"]
        if not word[0].isalpha():
            continue
        if piece := as_piece(original.tokenizer, word):
            counts[piece] += row["count"]
    ranked = sorted(counts, key=lambda piece: (-counts[piece], piece))
    pieces = [piece for piece in ranked if is_addable(original.tokenizer, piece)][:max_words]

    extended = with_pieces(original, pieces)
    tokenizer_file, config_file = FILES
    files = out.text(tokenizer_file, extended.tokenizer.to_str())
    files |= out.text(config_file, json.dumps(extended.config))
    part = Part().with_files(files, vocabulary=len(extended), added_words=len(pieces))
    if len(pieces) < max_words:
        note = (
            f"It has added all the words that the tokenizer splits, and that occur {MIN_COUNT} "
            "times or more."
        )
        part = replace(part, notes=[note])
    yield part
