"""The `tokenizer` stage where one is given: as it is, or with the corpus's own words added."""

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
from ..engine.steps import StageTransform
from ..engine.store import PartWriter, Store
from ..engine.sums import SumCounts, write_counts
from ..text.kernels.arrays import Ragged, column, numbers, pc
from ..text.tokenizers.added_words import as_piece, is_addable, with_pieces
from ..text.tokenizers.tokenizer import FILES, TextTokenizer
from ..text.words.splitter import Splitter, split_words

LEAST_COUNT = 5  # a rarer word's own row would learn less than its pieces know


class ImportTokenizer(StageTransform):
    """`(checkpoint, chunks)` in. Out, one part with `tokenizer.json` and its configuration."""

    name = "tokenizer"

    def __init__(self, settings: Tokenizer, store: Store):
        super().__init__(store)
        self.words = settings.add_words

    def expand(self, input_or_inputs: Any) -> Any:
        checkpoint, chunks = input_or_inputs
        if not self.words:
            return checkpoint | "Take" >> self.each(take_tokenizer)
        return (
            chunks
            | "Count words" >> self.each(count_cased_words)
            | "Sum" >> SumCounts(self)
            | "Add words" >> self.each(add_words, AsSingleton(checkpoint), self.words)
        )


def take_tokenizer(checkpoint: Part, _: PartWriter) -> Iterator[Part]:
    yield Part().holding(
        checkpoint.only(*FILES).files, vocabulary=len(TextTokenizer.of(checkpoint))
    )


def count_cased_words(partition: Part, out: PartWriter) -> Iterator[Part]:
    dictionary = partition.table("dictionary")
    chunks = Ragged.of(column(dictionary, "chunk"))
    words, offsets = split_words(chunks, Splitter(segmenter="none"), lowercase=False)
    counts = np.repeat(numbers(dictionary, "count"), np.diff(offsets))
    yield partition.holding(write_counts(words, counts, out))


def add_words(ranges: list[Part], checkpoint: Part, most: int, out: PartWriter) -> Iterator[Part]:
    tokens, counts = TextTokenizer.of(checkpoint), Counter()
    recurring = (part.table("counts").filter(pc.field("count") >= LEAST_COUNT) for part in ranges)
    for row in pa.concat_tables(recurring).to_pylist():
        if row["key"][0].isalpha() and (piece := as_piece(tokens.tokenizer, row["key"])):
            counts[piece] += row["count"]
    ranked = sorted(counts, key=lambda piece: (-counts[piece], piece))
    pieces = [piece for piece in ranked if is_addable(tokens.tokenizer, piece)][:most]
    grown = with_pieces(tokens, pieces)
    files = out.text(FILES[0], grown.tokenizer.to_str())
    files |= out.text(FILES[1], json.dumps(grown.config))
    part = Part().holding(files, vocabulary=len(grown), added_words=len(pieces))
    few = (
        f"Only {len(pieces):,} words that the tokenizer splits occur {LEAST_COUNT} times or more "
        "(tokenizer.add_words)."
    )
    yield replace(part, notes=[few] * (len(pieces) < most))
