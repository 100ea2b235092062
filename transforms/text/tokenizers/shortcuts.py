"""Encodes many texts with a checkpoint's tokenizer, through our kernels where they equal it.

There are kernels for BERT's WordPiece and for GPT-2's kind of BPE. They always equal it on plain
ASCII without an added token. The texts on which they may not are left to `tokenizers`.
"""

import string
from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import orjson
from tokenizers import models

from ..kernels.arrays import Ragged, pc
from ..kernels.id_rows import expand
from .bpe import printable
from .bpe_encoding import ByteEncoder, Merges
from .tokenizer import TextTokenizer
from .wordpiece import WordPiece

# Each text's ids, and each token's span of characters in its text, as [token, 2].
Encoded = tuple[Ragged, np.ndarray]

_PLAIN = (string.digits + string.ascii_letters + string.punctuation + " \t\n\r").encode()
_KEEP_ASCII = (None, "NFC", "NFD", "NFKC", "NFKD")  # normalizers
_BPE_OPTIONS = ("dropout", "continuing_subword_prefix", "end_of_word_suffix", "ignore_merges")


def _not_plain(data: np.ndarray) -> np.ndarray:
    return ~np.isin(np.arange(256), list(_PLAIN))[data]


class Shortcut(NamedTuple):
    encode: Callable[[Ragged], Encoded]
    odd_bytes: Callable[[np.ndarray], np.ndarray] = _not_plain  # flags those that it cannot take
    added_tokens: str = ""  # a pattern for the tokens that `tokenizers` finds before it splits
    for_any_text: ByteEncoder | None = None
    drops_spaces: bool = False  # so that no token has a space, or depends on what lies beyond one


def encode_all(tokenizer: TextTokenizer, texts: Ragged) -> Encoded:
    """The same as `tokenizer.encode`."""
    strings = texts.as_strings()
    shortcut = shortcut_for(tokenizer)
    if not shortcut:
        return tokenizer.encode(strings.to_pylist())
    is_odd = np.zeros(len(strings), np.bool_)
    odd_bytes = np.flatnonzero(shortcut.odd_bytes(texts.values))
    is_odd[np.searchsorted(texts.offsets, odd_bytes, "right") - 1] = True
    if shortcut.added_tokens:
        is_odd |= np.asarray(pc.match_substring_regex(strings, shortcut.added_tokens), bool)

    plain, plain_spans = shortcut.encode(Ragged.of(strings.filter(~is_odd)))
    odd, odd_spans = tokenizer.encode(strings.filter(is_odd).to_pylist())
    plain_then_odd = plain.followed_by(odd)
    rows = np.where(is_odd, len(plain.lengths) + np.cumsum(is_odd), np.cumsum(~is_odd)) - 1
    in_order = Ragged(np.arange(len(rows) + 1), rows.astype(np.uint32))
    ids = expand(in_order, plain_then_odd)
    spans = np.concatenate([plain_spans, odd_spans], dtype=np.int32).view(np.uint64).ravel()
    spans = expand(in_order, Ragged(plain_then_odd.offsets, spans)).values
    return ids, spans.view(np.int32).reshape(-1, 2)


@lru_cache(2)
def shortcut_for(tokenizer: TextTokenizer) -> Shortcut | None:
    if not isinstance(tokenizer.tokenizer.model, models.BPE | models.WordPiece):
        return None
    backend = tokenizer.tokenizer
    fields = orjson.loads(backend.to_str())
    listed = backend.get_added_tokens_decoder()
    added = {token.content for id, token in listed.items() if not tokenizer.special[id]}
    if backend.normalizer:
        added |= set(map(backend.normalizer.normalize_str, added))

    if bpe := _byte_level_bpe(fields):
        encode = partial(_encode_bpe, bpe)
        if bpe.has_every_byte and not added and not backend.normalizer:
            return Shortcut(encode, for_any_text=bpe)
        return Shortcut(encode, added_tokens=_pattern_for(added))
    if _is_berts(fields):
        wordpiece = WordPiece(backend, fields["model"])
        if not added:
            return Shortcut(wordpiece.encode, wordpiece.unsupported_bytes, drops_spaces=True)
        return Shortcut(wordpiece.encode, added_tokens=_pattern_for(added))
    return None


def _pattern_for(tokens: set[str]) -> str:
    """Matches each token's longest word, since a normalizer may change case and white space."""
    if not tokens:
        return ""
    words = sorted({max(token.split(), key=len, default=token) for token in tokens})
    escaped = ("".join(f"\\x{{{ord(char):x}}}" for char in word) for word in words)
    return "(?i)" + "|".join(escaped)


def _is_berts(fields: Mapping[str, Any]) -> bool:
    model = fields["model"]
    return (
        model["type"] == "WordPiece"
        and model["unk_token"] in model["vocab"]
        and fields["pre_tokenizer"] == {"type": "BertPreTokenizer"}
        and (fields["normalizer"] or {}).get("type") in (None, "BertNormalizer")
    )


def _byte_level_bpe(fields: Mapping[str, Any]) -> ByteEncoder | None:
    model, splitting = fields["model"], fields["pre_tokenizer"] or {}
    if (
        model["type"] != "BPE"
        or any(map(model.get, _BPE_OPTIONS))
        or splitting.get("type") != "ByteLevel"
        or splitting["add_prefix_space"]
        or not splitting["use_regex"]
        or (fields["normalizer"] or {}).get("type") not in _KEEP_ASCII
    ):
        return None
    ids = model["vocab"]
    of_bytes = np.array([ids.get(printable(bytes([byte])), -1) for byte in range(256)])
    if of_bytes[list(_PLAIN)].min() < 0:
        return None
    merges = [(ids[left], ids[right], ids[left + right]) for left, right in model["merges"]]
    sizes = np.zeros(max(ids.values()) + 1, np.int64)
    sizes[list(ids.values())] = list(map(len, ids))
    return ByteEncoder(Merges.of(np.array(merges).reshape(-1, 3), of_bytes), sizes)


def _encode_bpe(encoder: ByteEncoder, texts: Ragged) -> Encoded:
    encoded = encoder.encode(texts)
    return encoded, encoder.spans(texts, encoded)
