"""The `shards` stage: each partition's documents as token ids, with the starts of words."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from apache_beam.pvalue import AsSingleton

from ...schemas.arrow import knowledge_tables, tables
from ...schemas.arrow.tables import Split
from ...schemas.config.settings import Splitting
from ...schemas.workspace.artifacts import Part
from ..engine.steps import Join, StageTransform
from ..engine.store import PartWriter, Store
from ..knowledge.wiki_links import apart
from ..text.kernels.arrays import Ragged, column, expand, histogram, numbers, offsets_of, pc
from ..text.kernels.distinct import hash_strings
from ..text.knowledge.base import KnowledgeBase
from ..text.masking.mention_offsets import characters_before, find_tails, place_mentions
from ..text.tokenizers.bpe import Vocabulary
from ..text.tokenizers.joins import join_chunks
from ..text.tokenizers.tokenizer import WORDS, TextTokenizer
from ..text.words.chunks import chunks_of
from ..text.words.scripts import LANGUAGES
from ..text.words.splitter import Splitter, find_words, word_edges


class EncodeShards(StageTransform):
    """`(chunks, tokenizer)` in. Out, each partition's `shard` and its token `frequencies`.

    Given the output of `LinkMentions` as a third input, each also has its `mentions`.
    """

    name = "shards"

    def __init__(self, words: Splitting, store: Store):
        """`words` says where words start, for masks that cover whole words."""
        super().__init__(store)
        self.words = words

    def expand(self, input_or_inputs: Any) -> Any:
        chunks, tokenizer, *mentions = input_or_inputs
        vocabulary, words = AsSingleton(tokenizer), Splitter.of(self.words)
        shards = chunks | "Encode" >> self.each(encode_partition, vocabulary, words)
        if not mentions:
            return shards
        linker, linked = apart(mentions[0])
        placed = (
            (chunks, linked)
            | "Join text" >> Join()
            | "Place" >> self.each(place_in_tokens, vocabulary, AsSingleton(linker))
        )
        return (shards, placed) | "Join shards" >> Join()


def encode_partition(
    partition: Part, tokenizer: Part, how: Splitter, out: PartWriter
) -> Iterator[Part]:
    """Encodes each distinct chunk once, and looks the documents up."""
    dictionary, table = partition.table("dictionary"), partition.table("chunks")
    documents, splits = Ragged.of(column(table, "chunks")), numbers(table, "split")
    chunks, languages = chunks_of(partition)
    firsts, ends = find_words(chunks, how, languages)
    words = np.diff(np.searchsorted(firsts[chunks.values[firsts] != ord("\n")], chunks.offsets))
    edges = word_edges(chunks, firsts, ends)
    if "tokens" in tokenizer.files:
        encoded, flags = _encode_ours(tokenizer, chunks, edges)
    else:
        if joined := join_chunks(TextTokenizer.of(tokenizer), chunks, documents):
            edges = expand(joined.runs, Ragged(chunks.offsets, edges)).values
            chunks, documents = expand(joined.runs, chunks), joined.documents
        encoded, flags = _encode_theirs(tokenizer, chunks, languages, edges)
    starts = Ragged(encoded.offsets, flags)

    tokens, starts = expand(documents, encoded), expand(documents, starts)
    if (
        "tokens" not in tokenizer.files
        and (kept := TextTokenizer.of(tokenizer).tidy(tokens)) is not None
    ):
        tokens, starts = tokens.where(kept), starts.where(kept)
    columns = tokens.as_lists(), starts.as_lists()
    frequencies = histogram(tokens, splits == Split.TRAIN, tokenizer.counters["vocabulary"])
    unknown = -1 if "tokens" in tokenizer.files else TextTokenizer.of(tokenizer).id("unk")
    yield partition.holding(
        out.table("shard", tables.SHARD, column(table, "document"), splits, *columns)
        | out.table("frequencies", tables.FREQUENCIES, frequencies),
        tokens=len(tokens.values),
        training_tokens=frequencies.sum(),
        training_words=int(words @ numbers(dictionary, "count")),
        **({"unknown_tokens": frequencies[unknown]} if unknown >= 0 else {}),
    )


def place_in_tokens(
    partition: Part, tokenizer: Part, linker: Part, out: PartWriter
) -> Iterator[Part]:
    """A mention is left out if it has no token of its own, or one that holds other letters too."""
    tokens, (chunks, languages) = TextTokenizer.of(tokenizer), chunks_of(partition)
    documents = Ragged.of(column(partition.table("chunks"), "chunks"))
    if "tokens" not in tokenizer.files and (joined := join_chunks(tokens, chunks, documents)):
        chunks, documents = expand(joined.runs, chunks), joined.documents
    encoded, starts, ends = _token_spans(tokenizer, chunks, languages)
    first, last = place_mentions(partition, encoded.offsets, starts, ends, (chunks, documents))
    text = expand(documents, encoded)
    ids = np.append(text.values, 0)
    is_wider = tokens.wordlike[ids[first.unit]] & (first.beyond > tokens.spaced[ids[first.unit]])
    is_wider |= tokens.wordlike[ids[last.unit]] & (last.beyond > 0)
    starts, ends = first.unit, last.unit + 1
    kept = (starts < ends) & (starts >= np.append(0, ends[:-1])) & ~is_wider
    if (remaining := tokens.tidy(text)) is not None:
        starts, ends = offsets_of(remaining)[[starts, ends]]
    linked = partition.table("linked").filter(kept)
    entities, places = np.unique(numbers(linked, "entity"), return_inverse=True)
    types = column(KnowledgeBase(linker).take(entities[entities >= 0], "type"), "type")
    types = hash_strings(Ragged.of(pc.replace_substring_regex(types, r"\|.*", "")))
    types = np.append(np.zeros(len(entities) - len(types), np.uint32), types)[places]
    choice = (column(linked, name) for name in knowledge_tables.PLACED.names[2:-2])
    tails = find_tails(linked, starts[kept], numbers(linker.table("pairs"), "key"))
    columns = starts[kept], ends[kept], *choice, types, tails
    files = out.table("mentions", knowledge_tables.PLACED, *columns)
    lost = {"mentions_without_own_tokens": (~kept).sum()} if not kept.all() else {}
    note = (
        "Some mentions share a token with the text beside them, and are left out. A smaller "
        "tokenizer.size has fewer such tokens."
    )
    part = partition.holding(files, mentions=len(linked), **lost)
    yield replace(part, notes=[note] * bool(len(kept) and kept.mean() < 0.98))


def _token_spans(
    tokenizer: Part, chunks: Ragged, languages: np.ndarray | None
) -> tuple[Ragged, np.ndarray, np.ndarray]:
    """Each chunk's tokens, and the characters of it where they start and end."""
    if "tokens" not in tokenizer.files:
        encoded, spans = _encode_chunks(TextTokenizer.of(tokenizer), chunks, languages)
        return encoded, spans[:, 0], spans[:, 1]
    vocabulary, characters = Vocabulary.of(tokenizer.table("tokens")), characters_before(chunks)
    encoded = vocabulary.encode(chunks)
    edges = offsets_of(vocabulary.sizes[encoded.values])
    bases = characters[chunks.offsets[:-1]].repeat(encoded.lengths)
    return encoded, characters[edges[:-1] + 1] - 1 - bases, characters[edges[1:]] - bases


def _encode_chunks(
    tokens: TextTokenizer, chunks: Ragged, languages: np.ndarray | None
) -> tuple[Ragged, np.ndarray]:
    """A tokenizer of words would take each chunk for a document, and tell its language from it."""
    texts, words = chunks.as_strings(), tokens.config.get(WORDS)
    if languages is None or not words or words["segmenter"] != "auto":
        return tokens.encode(texts.to_pylist())
    owners, ids, spans = [], [], []
    for language in np.unique(languages):
        rows = np.flatnonzero(languages == language)
        config = tokens.config | {WORDS: words | {"segmenter": LANGUAGES[language]}}
        encoded, found = tokens.make(tokens.tokenizer, config).encode(texts.take(rows).to_pylist())
        owners.append(rows.repeat(encoded.lengths))
        ids.append(encoded.values)
        spans.append(found)
    owners = np.concatenate(owners)
    order = np.argsort(owners, kind="stable")
    offsets = offsets_of(np.bincount(owners, minlength=len(texts)))
    return Ragged(offsets, np.concatenate(ids)[order]), np.concatenate(spans)[order]


def _encode_ours(tokenizer: Part, chunks: Ragged, edges: np.ndarray) -> tuple[Ragged, np.ndarray]:
    """The chunks' ids, and whether each starts a word. One that straddles an edge joins two."""
    vocabulary = Vocabulary.of(tokenizer.table("tokens"))
    encoded = vocabulary.encode(chunks)
    sizes = vocabulary.sizes[encoded.values]
    return encoded, edges[np.cumsum(sizes) - sizes]


def _encode_theirs(
    tokenizer: Part, chunks: Ragged, languages: np.ndarray | None, edges: np.ndarray
) -> tuple[Ragged, np.ndarray]:
    """Their tokens may skip characters, such as spaces, or share one."""
    encoded, spans = _encode_chunks(TextTokenizer.of(tokenizer), chunks, languages)
    characters = np.flatnonzero(chunks.values & 0xC0 != 0x80)
    firsts = np.searchsorted(characters, chunks.offsets[:-1]).repeat(encoded.lengths)
    starts, ends = spans.T + firsts
    edges_before = np.append(offsets_of(edges[characters]), 0)
    flags = np.ones(len(starts), np.bool_)
    flags[1:] = edges_before[starts[1:] + 1] > edges_before[ends[:-1]]
    flags[encoded.offsets[:-1][encoded.lengths > 0]] = True
    return encoded, flags
