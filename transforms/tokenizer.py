"""The `tokenizer` stage: byte-level BPE, trained from the counts of distinct chunks."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ..schemas import tables
from ..schemas.artifacts import Part
from ..schemas.settings import Tokenizer
from .steps import Gather, Stage
from .store import Store, Writer
from .text.arrays import Ragged, column, numbers
from .text.bpe import FIRST_MERGE, Vocabulary
from .text.bpe_training import learn_merges
from .text.counts import merge_counts, sum_by_key
from .text.pieces import cut_pieces

USUAL_SIZE = 30_000


class TrainTokenizer(Stage):
    """Partitions of chunks in, one part with `tokenizer.json` and the table of `tokens` out."""

    name = "tokenizer"

    def __init__(self, settings: Tokenizer, store: Store):
        super().__init__(store)
        self.size = settings.size or USUAL_SIZE

    def expand(self, input_or_inputs: Any) -> Any:
        return (
            input_or_inputs
            | "Count pieces" >> self.each(count_pieces)
            | "Gather" >> Gather()
            | "Learn merges" >> self.each(learn_vocabulary, self.size)
        )


def count_pieces(partition: Part, out: Writer) -> Iterator[Part]:
    dictionary = partition.table("dictionary")
    pieces, offsets = cut_pieces(Ragged.of(column(dictionary, "chunk")))
    counts = np.repeat(numbers(dictionary, "count"), np.diff(offsets))
    yield partition.holding(
        out.table("counts", tables.COUNTS, *sum_by_key(pieces.as_strings(), counts))
    )


def learn_vocabulary(partitions: list[Part], size: int, out: Writer) -> Iterator[Part]:
    pieces, counts = merge_counts(partition.table("counts") for partition in partitions)
    vocabulary = Vocabulary.from_merges(learn_merges(Ragged.of(pieces), counts, size - FIRST_MERGE))
    part = Part().holding(
        out.text("tokenizer.json", vocabulary.to_json())
        | out.table("tokens", tables.TOKENS, vocabulary.tokens, *vocabulary.halves.T),
        vocabulary=len(vocabulary),
        distinct_pieces=len(pieces),
    )
    short = f"The text has pairs for only {len(vocabulary):,} of {size:,} tokens (tokenizer.size)."
    yield replace(part, notes=[short] if len(vocabulary) < size else [])
