"""The `shards` stage: each partition's documents as token ids, with the starts of words."""

import threading
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
from apache_beam.pvalue import AsSingleton

from ...schemas.arrow import knowledge_tables, tables
from ...schemas.arrow.tables import Split
from ...schemas.config.settings import WordSplitting
from ...schemas.workspace.artifacts import File, Part
from ..engine.steps import BeamCollection, Join, StageTransform
from ..engine.store import PartWriter, Store
from ..knowledge.wiki_links import split_linker_output
from ..text.kernels.arrays import Ragged, column, numbers, offsets_of, pc
from ..text.kernels.distinct import hash_strings
from ..text.kernels.id_rows import expand, histogram
from ..text.knowledge.base import KnowledgeBase
from ..text.masking.mention_offsets import find_tails, place_mentions
from ..text.tokenizers.bpe import Vocabulary
from ..text.tokenizers.bpe_encoding import ByteEncoder
from ..text.tokenizers.joins import join_chunks
from ..text.tokenizers.shortcuts import encode_all, shortcut_for
from ..text.tokenizers.tokenizer import WORDS, TextTokenizer
from ..text.words.chunks import chunks_of
from ..text.words.scripts import LANGUAGES
from ..text.words.splitter import Splitter, find_words, word_edges

MIN_PLACED_SHARE = 0.98  # the user is told if fewer of the mentions than this can be kept

_opening = threading.Lock()


class EncodeShards(StageTransform):
    """Takes `(chunks, tokenizer)`, and gives each partition's `shard` and token `frequencies`.

    Given the output of `LinkMentions` as a third input, each also has its `mentions`.
    """

    name = "shards"

    def __init__(self, words: WordSplitting, store: Store):
        """`words` says where words start, for masks that cover whole words."""
        super().__init__(store)
        self.words = words

    def expand(self, input_or_inputs: Any) -> BeamCollection:
        chunks, tokenizers, *mentions = input_or_inputs
        tokenizer = AsSingleton(tokenizers)
        splitter = Splitter.of(self.words)
        shards = chunks | "Encode" >> self.each(encode_partition, tokenizer, splitter)
        if not mentions:
            return shards
        linker, linked = split_linker_output(mentions[0])
        placed = (
            (chunks, linked)
            | "Join text" >> Join()
            | "Place" >> self.each(place_in_tokens, tokenizer, AsSingleton(linker))
        )
        return (shards, placed) | "Join shards" >> Join()


def _byte_encoder(tokenizer_part: Part) -> ByteEncoder | None:
    """Our own kernels, if they encode any text as this tokenizer does."""
    with _opening:  # All of this is cached, but threads that start together would each build it.
        if "tokens" in tokenizer_part.files:  # textmill trained it
            return _trained_encoder(tokenizer_part.files["tokens"])
        shortcut = shortcut_for(TextTokenizer.of(tokenizer_part))
        return shortcut.for_any_text if shortcut else None


@lru_cache(1)
def _trained_encoder(tokens: File) -> ByteEncoder:
    return Vocabulary.of(Part(files={"tokens": tokens}).table("tokens")).encoder()


def encode_partition(
    partition: Part, tokenizer_part: Part, splitter: Splitter, out: PartWriter
) -> Iterator[Part]:
    """Encodes each distinct chunk once, and looks the documents up."""
    table = partition.table("chunks")
    documents = Ragged.of(column(table, "chunks"))
    splits = numbers(table, "split")
    chunks, languages = chunks_of(partition)
    word_starts, word_ends = find_words(chunks, splitter, languages)
    is_word_edge = word_edges(chunks, word_starts, word_ends)

    if encoder := _byte_encoder(tokenizer_part):
        tokens, starts = _encode_bytes(encoder, documents, chunks, is_word_edge)
        unknown_id = -1
    else:
        tokenizer = TextTokenizer.of(tokenizer_part)
        tokens, starts = _encode_with_library(tokenizer, documents, chunks, languages, is_word_edge)
        unknown_id = tokenizer.id("unk")

    frequencies = histogram(tokens, splits == Split.TRAIN, tokenizer_part.counters["vocabulary"])
    is_line_end = chunks.values[word_starts] == ord("\n")
    words_per_chunk = np.diff(np.searchsorted(word_starts[~is_line_end], chunks.offsets))
    counters = {
        "tokens": len(tokens.values),
        "training_tokens": frequencies.sum(),
        "training_words": int(words_per_chunk @ numbers(partition.table("dictionary"), "count")),
    }
    if unknown_id >= 0:
        counters["unknown_tokens"] = frequencies[unknown_id]
    columns = (column(table, "document"), splits, tokens.as_lists(), starts.as_lists())
    files = out.table("shard", tables.SHARD, *columns)
    files |= out.table("frequencies", tables.FREQUENCIES, frequencies)
    yield partition.with_files(files, **counters)


def _encode_bytes(
    encoder: ByteEncoder, documents: Ragged, chunks: Ragged, is_word_edge: np.ndarray
) -> tuple[Ragged, Ragged]:
    """Each document's token ids, and whether each starts a word.

    `is_word_edge` has a flag for each byte of the chunks. A token across an edge joins two words.
    """
    encoded = encoder.encode(chunks)
    sizes = encoder.sizes[encoded.values]
    starts_word = is_word_edge[np.cumsum(sizes) - sizes]
    return _look_up(documents, encoded, starts_word)


def _look_up(documents: Ragged, encoded: Ragged, starts_word: np.ndarray) -> tuple[Ragged, Ragged]:
    """Replaces the documents' chunks by their tokens. The flags travel in the ids' top bits."""
    flagged = encoded.values | starts_word.astype(np.uint32) << 31
    offsets, ids = expand(documents, Ragged(encoded.offsets, flagged))
    flags = ids >= 1 << 31
    ids &= (1 << 31) - 1
    return Ragged(offsets, ids), Ragged(offsets, flags)


def _encode_with_library(
    tokenizer: TextTokenizer,
    documents: Ragged,
    chunks: Ragged,
    languages: np.ndarray | None,
    is_word_edge: np.ndarray,
) -> tuple[Ragged, Ragged]:
    """Each document's token ids, and whether each starts a word.

    The tokens of other tokenizers may skip characters, such as spaces, or share one. So a token
    starts a word if there is an edge anywhere between it and the token before it.
    """
    if joined := join_chunks(tokenizer, chunks, documents):
        is_word_edge = expand(joined.runs, Ragged(chunks.offsets, is_word_edge)).values
        chunks = expand(joined.runs, chunks)
        documents = joined.documents
    encoded, spans = _encode_chunks(tokenizer, chunks, languages)

    character_bytes = np.flatnonzero((chunks.values & 0xC0) != 0x80)  # the first byte of each
    chunk_starts = np.searchsorted(character_bytes, chunks.offsets[:-1]).repeat(encoded.lengths)
    char_starts, char_ends = spans.T + chunk_starts
    edges_before = np.append(offsets_of(is_word_edge[character_bytes]), 0)
    starts_word = np.ones(len(char_starts), np.bool_)
    starts_word[1:] = edges_before[char_starts[1:] + 1] > edges_before[char_ends[:-1]]
    starts_word[encoded.offsets[:-1][encoded.lengths > 0]] = True

    tokens, starts = _look_up(documents, encoded, starts_word)
    is_kept = tokenizer.tokens_to_keep(tokens)
    if is_kept is None:
        return tokens, starts
    return tokens.where(is_kept), starts.where(is_kept)


def _encode_chunks(
    tokenizer: TextTokenizer, chunks: Ragged, languages: np.ndarray | None
) -> tuple[Ragged, np.ndarray]:
    """Each chunk's token ids, and their spans of characters as [tokens, (start, end)]."""
    word_settings = tokenizer.config.get(WORDS)
    if not word_settings:
        return encode_all(tokenizer, chunks)
    texts = chunks.as_strings()
    if languages is None or word_settings["segmenter"] != "auto":
        return tokenizer.encode(texts.to_pylist())

    # A tokenizer of words would take each chunk for a document, and guess its language from that.
    chunk_of_token = []
    ids = []
    spans = []
    for language in np.unique(languages):
        rows = np.flatnonzero(languages == language)
        config = tokenizer.config | {WORDS: word_settings | {"segmenter": LANGUAGES[language]}}
        for_language = tokenizer.make(tokenizer.tokenizer, config)
        encoded, language_spans = for_language.encode(texts.take(rows).to_pylist())
        chunk_of_token.append(rows.repeat(encoded.lengths))
        ids.append(encoded.values)
        spans.append(language_spans)
    chunk_of_token = np.concatenate(chunk_of_token)
    order = np.argsort(chunk_of_token, kind="stable")
    offsets = offsets_of(np.bincount(chunk_of_token, minlength=len(texts)))
    return Ragged(offsets, np.concatenate(ids)[order]), np.concatenate(spans)[order]


def place_in_tokens(
    partition: Part, tokenizer_part: Part, linker: Part, out: PartWriter
) -> Iterator[Part]:
    """A mention is left out if it has no token of its own, or one that holds other letters too."""
    starts, ends, is_kept = _mention_token_spans(partition, tokenizer_part)
    starts, ends = starts[is_kept], ends[is_kept]
    linked = partition.table("linked").filter(is_kept)
    copied_columns = (column(linked, name) for name in knowledge_tables.TOKEN_MENTIONS.names[2:-2])
    types = _type_hashes(numbers(linked, "entity"), KnowledgeBase(linker))
    tails = find_tails(linked, starts, numbers(linker.table("pairs"), "key"))
    columns = (starts, ends, *copied_columns, types, tails)
    files = out.table("mentions", knowledge_tables.TOKEN_MENTIONS, *columns)

    counters = {"mentions": len(linked)}
    if not is_kept.all():
        counters["mentions_without_own_tokens"] = int((~is_kept).sum())
    notes = []
    if len(is_kept) and is_kept.mean() < MIN_PLACED_SHARE:
        notes.append(
            "Some mentions share a token with the text beside them, and are left out. A smaller "
            "tokenizer.size has fewer such tokens."
        )
    yield replace(partition.with_files(files, **counters), notes=notes)


def _mention_token_spans(
    partition: Part, tokenizer_part: Part
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Where each mention starts and ends among the shard's tokens, and whether it can be kept."""
    tokenizer = TextTokenizer.of(tokenizer_part)
    chunks, languages = chunks_of(partition)
    documents = Ragged.of(column(partition.table("chunks"), "chunks"))
    if encoder := _byte_encoder(tokenizer_part):
        encoded = encoder.encode(chunks)
        spans = encoder.spans(chunks, encoded)
    else:
        if joined := join_chunks(tokenizer, chunks, documents):
            chunks = expand(joined.runs, chunks)
            documents = joined.documents
        encoded, spans = _encode_chunks(tokenizer, chunks, languages)
    char_starts, char_ends = spans[:, 0], spans[:, 1]
    first, last = place_mentions(
        partition, encoded.offsets, char_starts, char_ends, (chunks, documents)
    )

    tokens = expand(documents, encoded)
    ids = np.append(tokens.values, 0)
    first_ids, last_ids = ids[first.unit], ids[last.unit]
    starts_early = tokenizer.wordlike[first_ids] & (first.beyond > tokenizer.spaced[first_ids])
    ends_late = tokenizer.wordlike[last_ids] & (last.beyond > 0)
    starts, ends = first.unit, last.unit + 1
    overlaps_previous = starts < np.append(0, ends[:-1])
    is_kept = (starts < ends) & ~(overlaps_previous | starts_early | ends_late)

    is_token_kept = tokenizer.tokens_to_keep(tokens)
    if is_token_kept is not None:
        starts, ends = offsets_of(is_token_kept)[[starts, ends]]
    return starts, ends, is_kept


def _type_hashes(entities: np.ndarray, base: KnowledgeBase) -> np.ndarray:
    """The hash of each entity's first type, and 0 for a mention that is not linked."""
    distinct, positions = np.unique(entities, return_inverse=True)
    types = column(base.take(distinct[distinct >= 0], "type"), "type")
    hashes = hash_strings(Ragged.of(pc.replace_substring_regex(types, r"\|.*", "")))
    unlinked = np.zeros(len(distinct) - len(hashes), np.uint32)
    return np.append(unlinked, hashes)[positions]
