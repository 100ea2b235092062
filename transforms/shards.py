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
from .text.arrays import Ragged, column, expand, histogram, numbers, offsets_of
from .text.bpe import Vocabulary
from .text.tokens import Tokens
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
    dictionary = partition.table("dictionary")
    chunks = Ragged.of(column(dictionary, "chunk"))
    firsts, ends = find_words(chunks, how)
    words = np.diff(np.searchsorted(firsts[chunks.values[firsts] != ord("\n")], chunks.offsets))
    encode = _encode_ours if "tokens" in tokenizer.files else _encode_theirs
    encoded, flags = encode(tokenizer, chunks, word_edges(chunks, firsts, ends))
    starts = Ragged(encoded.offsets, flags)

    table = partition.table("chunks")
    documents, splits = Ragged.of(column(table, "chunks")), numbers(table, "split")
    tokens = expand(documents, encoded)
    columns = tokens.as_lists(), expand(documents, starts).as_lists()
    frequencies = histogram(tokens, splits == Split.TRAIN, tokenizer.counters["vocabulary"])
    unknown = -1 if "tokens" in tokenizer.files else Tokens.of(tokenizer).id("unk")
    yield partition.holding(
        out.table("shard", tables.SHARD, column(table, "document"), splits, *columns)
        | out.table("frequencies", tables.FREQUENCIES, frequencies),
        tokens=len(tokens.values),
        training_tokens=frequencies.sum(),
        training_words=int(words @ numbers(dictionary, "count")),
        **({"unknown_tokens": frequencies[unknown]} if unknown >= 0 else {}),
    )


def _encode_ours(tokenizer: Part, chunks: Ragged, edges: np.ndarray) -> tuple[Ragged, np.ndarray]:
    """The chunks' ids, and whether each starts a word. One that straddles an edge joins two."""
    vocabulary = Vocabulary.of(tokenizer.table("tokens"))
    encoded = vocabulary.encode(chunks)
    sizes = vocabulary.sizes[encoded.values]
    return encoded, edges[np.cumsum(sizes) - sizes]


def _encode_theirs(tokenizer: Part, chunks: Ragged, edges: np.ndarray) -> tuple[Ragged, np.ndarray]:
    """Their tokens may skip characters, such as spaces, or share one."""
    encoded, spans = Tokens.of(tokenizer).encode(chunks.as_strings().to_pylist())
    characters = np.flatnonzero(chunks.values & 0xC0 != 0x80)
    firsts = np.searchsorted(characters, chunks.offsets[:-1]).repeat(encoded.lengths)
    starts, ends = spans.T + firsts
    edges_before = np.append(offsets_of(edges[characters]), 0)
    flags = np.ones(len(starts), np.bool_)
    flags[1:] = edges_before[starts[1:] + 1] > edges_before[ends[:-1]]
    flags[encoded.offsets[:-1][encoded.lengths > 0]] = True
    return encoded, flags
