"""The `shards` stage: each partition's documents as token ids, with the starts of words."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from apache_beam.pvalue import AsSingleton

from ..schemas import tables
from ..schemas.artifacts import Part
from ..schemas.settings import Words
from ..schemas.tables import Split
from .steps import Stage
from .store import Store, Writer
from .text.arrays import Ragged, column, expand, histogram, numbers
from .text.bpe import Vocabulary
from .text.words import word_edges


class EncodeShards(Stage):
    """`(chunks, tokenizer)` in. Out, each partition's `shard` and its token `frequencies`."""

    name = "shards"

    def __init__(self, words: Words, store: Store):
        """`words.split` says where words start, for masks that cover whole words."""
        super().__init__(store)
        self.split = words.split

    def expand(self, input_or_inputs: Any) -> Any:
        chunks, tokenizer = input_or_inputs
        vocabulary = AsSingleton(tokenizer)
        return chunks | "Encode" >> self.each(encode_partition, vocabulary, self.split)


def encode_partition(partition: Part, tokenizer: Part, split: str, out: Writer) -> Iterator[Part]:
    """Encodes each distinct chunk once, and looks the documents up."""
    vocabulary = Vocabulary.of(tokenizer.table("tokens"))
    chunks = Ragged.of(column(partition.table("dictionary"), "chunk"))
    encoded = vocabulary.encode(chunks)
    # A token that straddles an edge has no edge at its first byte, and so joins the two words.
    sizes = vocabulary.sizes[encoded.values]
    starts = Ragged(encoded.offsets, word_edges(chunks, split)[np.cumsum(sizes) - sizes])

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
    )
