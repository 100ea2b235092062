"""Which chunks a checkpoint's tokenizer has to read together to give the ids of the whole text.

Each distinct chunk is encoded once, which is right wherever the tokenizer itself starts afresh at
a space. Where it may not, a chunk is joined to the next. At worst that leaves whole documents.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import regex
from tokenizers import Tokenizer, models

from ..kernels.arrays import Ragged, expand, offsets_of, pc
from .tokenizer import WORDS, TextTokenizer

SAMPLED_DOCUMENTS, SAMPLED_RUNS = 32, 128  # of a partition, and of each such document
_SPACES = " ▁Ġ"  # as text, SentencePiece and byte-level BPE write one
_INNER_SPACE = regex.compile(f"[^{_SPACES}][{_SPACES}]")


class Joined(NamedTuple):
    runs: Ragged  # of chunk ids
    documents: Ragged  # of the runs' ids


def join_chunks(tokens: TextTokenizer, chunks: Ragged, documents: Ragged) -> Joined | None:
    """None if each chunk can be encoded alone. A sample of the documents confirms the result."""
    if WORDS in tokens.config or not len(documents.values):
        return None
    everywhere = np.ones(len(chunks.lengths), np.bool_)
    if _reads_across_spaces(tokens):
        return _join(documents, everywhere)
    texts = chunks.as_strings()
    joins_next = _ends_oddly(tokens, texts) | _may_start_a_phrase(tokens.tokenizer, texts)
    joined = _join(documents, joins_next)
    if not _is_confirmed(tokens, chunks, documents, joined):
        return _join(documents, everywhere)
    return joined


@lru_cache(2)
def _reads_across_spaces(tokens: TextTokenizer) -> bool:
    """Llama's BPE gets all of a text as one word, but has no token that goes on past a word."""
    tokenizer = tokens.tokenizer
    added = tokenizer.get_added_tokens_decoder().values()
    if any(token.single_word and token.content[0].isspace() for token in added):
        return True  # it looks at the character before the space
    if tokenizer.pre_tokenizer and len(tokenizer.pre_tokenizer.pre_tokenize_str("a b")) > 1:
        return False
    if not isinstance(tokenizer.model, models.BPE):
        return True
    pieces = tokenizer.get_vocab().keys() - {token.content for token in added}
    return any(map(_INNER_SPACE.search, pieces))


def _ends_oddly(tokens: TextTokenizer, texts: pa.Array) -> np.ndarray:
    """Some last characters merge with the space after them, such as one that becomes a space."""
    lasts = pc.utf8_slice_codeunits(texts, -1).dictionary_encode()
    is_odd = [_is_odd(tokens, last) for last in lasts.dictionary.to_pylist()]
    return np.array(is_odd, np.bool_)[lasts.indices.to_numpy()]


@lru_cache(1 << 15)
def _is_odd(tokens: TextTokenizer, last: str) -> bool:
    if last.isspace():  # such a chunk ends its document
        return False
    return _differs(tokens, [f"a{last}", f" {last}", f"  1{last}", f" \n{last}", " "])


def _may_start_a_phrase(tokenizer: Tokenizer, texts: pa.Array) -> np.ndarray:
    """Whether a chunk ends in a word of an added token that goes on over the next space."""
    normal = tokenizer.normalizer.normalize_str if tokenizer.normalizer else str
    raw_words, normal_words = set(), set()
    for token in tokenizer.get_added_tokens_decoder().values():
        if token.special:
            continue
        text = normal(token.content) if token.normalized else token.content
        words = regex.findall(r"[^\s▁]+(?=[\s▁])", f"{text} " if token.rstrip else text)
        (normal_words if token.normalized else raw_words).update(words)
    found = np.zeros(len(texts), np.bool_)
    if raw_words:
        found |= _end_in(texts.to_pylist(), raw_words)
    if normal_words:
        found |= _end_in([*map(normal, texts.to_pylist())], normal_words)
    return found


def _end_in(texts: list[str], words: set[str]) -> np.ndarray:
    """A blank text counts too, since the phrase may go on through it."""
    sizes = {len(word) for word in words}
    stripped = (text.rstrip(_SPACES[:2]) for text in texts)
    return np.array([not text or any(text[-n:] in words for n in sizes) for text in stripped])


def _join(documents: Ragged, joins_next: np.ndarray) -> Joined | None:
    """Chunks that still stand alone somewhere come first, and then each longer run."""
    if not joins_next.any():
        return None
    is_last = ~joins_next[documents.values]
    is_last[documents.offsets[1:][documents.lengths > 0] - 1] = True
    edges = np.append(0, np.flatnonzero(is_last) + 1)
    sizes = np.diff(edges)
    is_long, firsts = sizes > 1, documents.values[edges[:-1]]
    is_alone = np.bincount(firsts[~is_long], minlength=len(joins_next)) > 0
    alone = np.flatnonzero(is_alone).astype(firsts.dtype)
    ids = np.where(is_long, len(alone) + np.cumsum(is_long), np.cumsum(is_alone)[firsts]) - 1
    runs = Ragged(
        offsets_of(np.append(np.ones(len(alone), np.int64), sizes[is_long])),
        np.append(alone, documents.values[is_long.repeat(sizes)]),
    )
    return Joined(runs, Ragged(np.searchsorted(edges, documents.offsets), ids.astype(firsts.dtype)))


def _is_confirmed(
    tokens: TextTokenizer, chunks: Ragged, documents: Ragged, joined: Joined | None
) -> bool:
    """Whether the starts of documents from all over have the same ids in runs as whole."""
    documents = joined.documents if joined else documents
    rows = np.flatnonzero(documents.lengths > 1)
    for row in rows[:: max(1, -(-len(rows) // SAMPLED_DOCUMENTS))]:
        ids = documents.values[documents.offsets[row] : documents.offsets[row + 1]][:SAMPLED_RUNS]
        sample = Ragged(np.arange(len(ids) + 1), ids)
        sample = expand(sample, joined.runs) if joined else sample
        if _differs(tokens, expand(sample, chunks).as_strings().to_pylist()):
            return False
    return True


def _differs(tokens: TextTokenizer, texts: list[str]) -> bool:
    return tokens.ids("".join(texts)) != [id for text in texts for id in tokens.ids(text)]
