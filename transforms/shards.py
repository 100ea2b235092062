"""The `shards` stage: each partition's documents as token ids, with the starts of words."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from apache_beam.pvalue import AsSingleton

from ..schemas import tables
from ..schemas.artifacts import Part
from ..schemas.settings import Splitting
from ..schemas.tables import Split
from .steps import Stage
from .store import Store, Writer
from .text.arrays import Ragged, column, expand, histogram, numbers
from .text.bpe import Vocabulary
from .text.words import Splitter, find_words, word_edges


class EncodeShards(Stage):
    """`(chunks, tokenizer)` in. Out, each partition's `shard` and its token `frequencies`."""

    name = "shards"

    def __init__(self, words: Splitting, store: Store):
        """`words` says where words start, for masks that cover whole words."""
        super().__init__(store)
        self.words = words

    def expand(self, input_or_inputs: Any) -> Any:
        chunks, tokenizer = input_or_inputs
        vocabulary = AsSingleton(tokenizer)
        return chunks | "Encode" >> self.each(encode_partition, vocabulary, Splitter.of(self.words))


def encode_partition(
    partition: Part, tokenizer: Part, how: Splitter, out: Writer
) -> Iterator[Part]:
    """Encodes each distinct chunk once, and looks the documents up."""
    vocabulary = Vocabulary.of(tokenizer.table("tokens"))
    dictionary = partition.table("dictionary")
    chunks = Ragged.of(column(dictionary, "chunk"))
    firsts, ends = find_words(chunks, how)
    words = np.diff(np.searchsorted(firsts[chunks.values[firsts] != ord("\n")], chunks.offsets))
    encoded = vocabulary.encode(chunks)
    # A token that straddles an edge has no edge at its first byte, and so joins the two words.
    sizes = vocabulary.sizes[encoded.values]
    starts = Ragged(encoded.offsets, word_edges(chunks, firsts, ends)[np.cumsum(sizes) - sizes])

    table = partition.table("chunks")
    documents, splits = Ragged.of(column(table, "chunks")), numbers(table, "split")
    tokens = expand(documents, encoded)
    columns = tokens.as_lists(), expand(documents, starts).as_lists()
    frequencies = histogram(tokens, splits == Split.TRAIN, len(vocabulary))
    yield partition.holding(
        out.table("shard", tables.SHARD, column(table, "document"), splits, *columns)
        | out.table("frequencies", tables.FREQUENCIES, frequencies),
        tokens=len(tokens.values),
        training_tokens=frequencies.sum(),
        training_words=int(words @ numbers(dictionary, "count")),
    )
