"""The `tokenizer` stage for a pretrained tokenizer, which may have words added."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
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
from ..text.knowledge.base import KnowledgeBase
from ..text.tokenizers.added_words import MIN_COUNT, as_piece, is_addable, with_pieces
from ..text.tokenizers.tokenizer import FILES, TextTokenizer
from ..text.words.splitter import Splitter, split_words

_SPLITTER = Splitter(segmenter="none")


class ImportTokenizer(StageTransform):
    """Takes `(checkpoint, chunks)`, and optionally the entities whose names' words it is to add.

    Gives one part with `tokenizer.json` and its configuration.
    """

    name = "tokenizer"

    def __init__(self, settings: Tokenizer, store: Store):
        super().__init__(store)
        self.max_added_words = settings.add_words

    def expand(self, input_or_inputs: Any) -> BeamCollection:
        checkpoint, chunks, *entities = input_or_inputs
        if not self.max_added_words:
            return checkpoint | "Take" >> self.each(take_tokenizer)
        table = AsSingleton(entities[0]) if entities else None
        return (
            chunks
            | "Count words" >> self.each(count_cased_words)
            | "Sum" >> SumCounts(self)
            | "Add" >> self.each(add_words, AsSingleton(checkpoint), table, self.max_added_words)
        )


def take_tokenizer(checkpoint: Part, _: PartWriter) -> Iterator[Part]:
    files = checkpoint.only(*FILES).files
    yield Part().with_files(files, vocabulary=len(TextTokenizer.of(checkpoint)))


def count_cased_words(partition: Part, out: PartWriter) -> Iterator[Part]:
    dictionary = partition.table("dictionary")
    chunks = Ragged.of(column(dictionary, "chunk"))
    words, offsets = split_words(chunks, _SPLITTER, lowercase=False)
    counts = np.repeat(numbers(dictionary, "count"), np.diff(offsets))
    yield partition.with_files(write_counts(words, counts, out))


def add_words(
    ranges: list[Part], checkpoint: Part, entities: Part | None, max_words: int, out: PartWriter
) -> Iterator[Part]:
    """Gives tokens of their own to the most common words that the tokenizer splits.

    It takes up to `max_words` from the corpus, and as many again from the entities' names.
    """
    original = TextTokenizer.of(checkpoint)
    recurring = (part.table("counts").filter(pc.field("count") >= MIN_COUNT) for part in ranges)
    counts = Counter({row["key"]: row["count"] for row in pa.concat_tables(recurring).to_pylist()})
    pieces = list(islice(_new_pieces(original, counts), max_words))
    counters = {"added_words": len(pieces)}
    name_pieces = []
    if entities:
        taken = set(pieces)
        ranked = _new_pieces(original, _count_name_words(KnowledgeBase(entities)))
        name_pieces = list(islice((piece for piece in ranked if piece not in taken), max_words))
        counters["added_name_words"] = len(name_pieces)

    extended = with_pieces(original, pieces + name_pieces)
    tokenizer_file, config_file = FILES
    files = out.text(tokenizer_file, extended.tokenizer.to_str())
    files |= out.text(config_file, json.dumps(extended.config))
    part = Part().with_files(files, vocabulary=len(extended), **counters)
    if len(pieces) < max_words:
        note = (
            f"It has added all the words that the tokenizer splits, and that occur {MIN_COUNT} "
            "times or more."
        )
        part = replace(part, notes=[note])
    yield part


def _new_pieces(tokenizer: TextTokenizer, word_counts: Counter[str]) -> Iterator[str]:
    """The words that the vocabulary lacks, as it would spell them, from the most common."""
    counts: Counter[str] = Counter()
    for word, count in word_counts.items():
        if word[0].isalpha() and (piece := as_piece(tokenizer.tokenizer, word)):
            counts[piece] += count
    ranked = sorted(counts, key=lambda piece: (-counts[piece], piece))
    return (piece for piece in ranked if is_addable(tokenizer.tokenizer, piece))


def _count_name_words(base: KnowledgeBase) -> Counter[str]:
    counts: Counter[str] = Counter()
    for names in base.joined_names():
        words, _ = split_words(Ragged.of(names), _SPLITTER, lowercase=False)
        counts.update(words.to_pylist())
    return counts
