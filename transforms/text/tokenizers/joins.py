"""Finds the chunks that a checkpoint's tokenizer must read together to match the whole text.

Each distinct chunk is encoded once, which is right wherever the tokenizer itself starts afresh at
a space. Where it may not, a chunk is joined to the next. At worst that leaves whole documents.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import regex
from tokenizers import Tokenizer, models

from ..kernels.arrays import Ragged, offsets_of, pc
from ..kernels.id_rows import expand
from .shortcuts import shortcut_for
from .tokenizer import WORDS, TextTokenizer

SAMPLED_DOCUMENTS = 32  # per partition
SAMPLED_RUNS = 128  # per sampled document
_SPACES = " ▁Ġ"  # a space in plain text, in SentencePiece and in byte-level BPE
_INNER_SPACE = regex.compile(f"[^{_SPACES}][{_SPACES}]")


class JoinedChunks(NamedTuple):
    runs: Ragged  # the chunk ids of each run
    documents: Ragged  # the run ids of each document


def join_chunks(tokenizer: TextTokenizer, chunks: Ragged, documents: Ragged) -> JoinedChunks | None:
    """Returns None if each chunk can be encoded alone. A sample checks an unknown tokenizer."""
    if WORDS in tokenizer.config or not len(documents.values):
        return None
    shortcut = shortcut_for(tokenizer)
    if shortcut and shortcut.drops_spaces:
        return None
    join_all = np.ones(len(chunks.lengths), np.bool_)
    if _reads_across_spaces(tokenizer):
        return _join(documents, join_all)
    texts = chunks.as_strings()
    joins_next = _ends_merge_with_space(tokenizer, texts)
    joins_next |= _may_start_added_phrase(tokenizer.tokenizer, texts)
    joined = _join(documents, joins_next)
    # A tokenizer that has a shortcut is known to start afresh at every space.
    if not shortcut and not _sample_matches(tokenizer, chunks, documents, joined):
        return _join(documents, join_all)
    return joined


@lru_cache(2)
def _reads_across_spaces(tokenizer: TextTokenizer) -> bool:
    backend = tokenizer.tokenizer
    added = backend.get_added_tokens_decoder().values()
    if any(token.single_word and token.content[0].isspace() for token in added):
        return True  # Matching such a token looks at the character before its space.
    if backend.pre_tokenizer and len(backend.pre_tokenizer.pre_tokenize_str("a b")) > 1:
        return False
    if not isinstance(backend.model, models.BPE):
        return True
    # Llama's BPE gets a whole text as one word, but none of its tokens continues past a word.
    pieces = backend.get_vocab().keys() - {token.content for token in added}
    return any(map(_INNER_SPACE.search, pieces))


def _ends_merge_with_space(tokenizer: TextTokenizer, texts: pa.Array) -> np.ndarray:
    """Some last characters merge with the space after them, such as one that becomes a space."""
    last_characters = pc.utf8_slice_codeunits(texts, -1).dictionary_encode()
    distinct = last_characters.dictionary.to_pylist()
    merges = [_merges_with_space(tokenizer, character) for character in distinct]
    return np.array(merges, np.bool_)[last_characters.indices.to_numpy()]


@lru_cache(1 << 15)
def _merges_with_space(tokenizer: TextTokenizer, character: str) -> bool:
    if character.isspace():  # Only the last chunk of a document ends in white space.
        return False
    chunks = [f"a{character}", f" {character}", f"  1{character}", f" \n{character}", " "]
    return not _encodes_the_same_apart(tokenizer, chunks)


def _may_start_added_phrase(backend: Tokenizer, texts: pa.Array) -> np.ndarray:
    """Whether each chunk ends in a word of an added token that continues over the next space."""
    normalize = backend.normalizer.normalize_str if backend.normalizer else str
    raw_words: set[str] = set()
    normalized_words: set[str] = set()
    for token in backend.get_added_tokens_decoder().values():
        if token.special:
            continue
        phrase = normalize(token.content) if token.normalized else token.content
        if token.rstrip:
            phrase += " "
        words = regex.findall(r"[^\s▁]+(?=[\s▁])", phrase)
        if token.normalized:
            normalized_words.update(words)
        else:
            raw_words.update(words)

    may_start = np.zeros(len(texts), np.bool_)
    if raw_words:
        may_start |= _end_in(texts.to_pylist(), raw_words)
    if normalized_words:
        may_start |= _end_in([normalize(text) for text in texts.to_pylist()], normalized_words)
    return may_start


def _end_in(texts: list[str], words: set[str]) -> np.ndarray:
    """A blank text counts too, since the phrase may continue through it."""
    sizes = {len(word) for word in words}
    stripped = (text.rstrip(" ▁") for text in texts)
    return np.array([not text or any(text[-n:] in words for n in sizes) for text in stripped])


def _join(documents: Ragged, joins_next: np.ndarray) -> JoinedChunks | None:
    """The distinct chunks that still stand alone get the first ids, and each longer run its own."""
    if not joins_next.any():
        return None
    ends_run = ~joins_next[documents.values]
    ends_run[documents.offsets[1:][documents.lengths > 0] - 1] = True
    run_offsets = np.append(0, np.flatnonzero(ends_run) + 1)
    run_lengths = np.diff(run_offsets)
    is_long = run_lengths > 1
    first_chunks = documents.values[run_offsets[:-1]]

    stands_alone = np.bincount(first_chunks[~is_long], minlength=len(joins_next)) > 0
    lone_chunks = np.flatnonzero(stands_alone).astype(first_chunks.dtype)
    runs = Ragged(
        offsets_of(np.append(np.ones(len(lone_chunks), np.int64), run_lengths[is_long])),
        np.append(lone_chunks, documents.values[is_long.repeat(run_lengths)]),
    )

    lone_ids = np.cumsum(stands_alone)[first_chunks] - 1
    long_ids = len(lone_chunks) + np.cumsum(is_long) - 1
    run_ids = np.where(is_long, long_ids, lone_ids).astype(first_chunks.dtype)
    return JoinedChunks(runs, Ragged(np.searchsorted(run_offsets, documents.offsets), run_ids))


def _sample_matches(
    tokenizer: TextTokenizer, chunks: Ragged, documents: Ragged, joined: JoinedChunks | None
) -> bool:
    """Whether the starts of evenly spread documents get the same ids run by run as in one piece."""
    if joined:
        documents = joined.documents
    rows = np.flatnonzero(documents.lengths > 1)
    stride = max(1, math.ceil(len(rows) / SAMPLED_DOCUMENTS))
    for row in rows[::stride]:
        ids = documents.values[documents.offsets[row] : documents.offsets[row + 1]][:SAMPLED_RUNS]
        sample = Ragged(np.arange(len(ids) + 1), ids)
        if joined:
            sample = expand(sample, joined.runs)
        texts = expand(sample, chunks).as_strings().to_pylist()
        if not _encodes_the_same_apart(tokenizer, texts):
            return False
    return True


def _encodes_the_same_apart(tokenizer: TextTokenizer, texts: list[str]) -> bool:
    apart, _ = tokenizer.encode(texts)
    return tokenizer.ids("".join(texts)) == apart.values.tolist()
