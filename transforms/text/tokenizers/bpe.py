"""A byte-level BPE vocabulary: its ids, its `tokenizer.json`, and encoding."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import orjson
import pyarrow as pa
import tokenizers

from ....schemas.config.tokens import SPECIAL_TOKENS
from ..kernels.arrays import Ragged, expand, numbers
from ..kernels.distinct import number_distinct
from ..kernels.jit import inlined, kernel
from .pretokenizer import cut_pieces

# Ids: the special tokens, the 256 bytes, then one token for each merge, in order.
PAD, CLS, SEP, MASK = range(len(SPECIAL_TOKENS))
FIRST_BYTE = len(SPECIAL_TOKENS)
FIRST_MERGE = FIRST_BYTE + 256

_NO_MERGE = np.iinfo(np.int64).max


@dataclass(frozen=True)
class Vocabulary:
    tokens: list[bytes]
    halves: np.ndarray  # [token, 2]: the ids merged to make it, or -1

    @classmethod
    def from_merges(cls, merges: np.ndarray) -> "Vocabulary":
        tokens = [b""] * FIRST_BYTE + [bytes([byte]) for byte in range(256)]
        for left, right in merges.tolist():
            tokens.append(tokens[left] + tokens[right])
        return cls(tokens, np.concatenate([np.full((FIRST_MERGE, 2), -1, np.int32), merges]))

    @classmethod
    def of(cls, table: pa.Table) -> "Vocabulary":
        halves = np.stack([numbers(table, "left"), numbers(table, "right")], axis=1)
        return cls(table["bytes"].to_pylist(), halves)

    def __len__(self) -> int:
        return len(self.tokens)

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.fromiter(map(len, self.tokens), np.int64, len(self))

    def encode(self, texts: Ragged) -> Ragged:
        """Special tokens in the text stay text: no merge makes one."""
        pieces, offsets = cut_pieces(texts)
        distinct, ids = number_distinct(pieces)
        return expand(Ragged(offsets, ids), _encode(Ragged.of(distinct), self.halves))

    def decode(self, ids: list[int], errors: str = "replace") -> str:
        spelled = (self.tokens[id] or SPECIAL_TOKENS[id].encode() for id in ids)
        return b"".join(spelled).decode(errors=errors)

    def spell(self, id: int) -> str:
        return self.decode([id], "backslashreplace")

    def to_json(self, normalize: str = "none") -> str:
        """The file that `tokenizers` and `transformers` open."""
        names = [*SPECIAL_TOKENS, *(_printable(token) for token in self.tokens[FIRST_BYTE:])]
        frame = tokenizers.Tokenizer(tokenizers.models.BPE())
        if normalize != "none":
            frame.normalizer = getattr(tokenizers.normalizers, normalize.upper())()
        frame.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
        frame.decoder = tokenizers.decoders.ByteLevel()
        frame.post_processor = tokenizers.processors.TemplateProcessing(
            "[CLS] $A [SEP]", "[CLS] $A [SEP] $B:1 [SEP]:1", [("[CLS]", CLS), ("[SEP]", SEP)]
        )
        # A word's space is part of its first token, so [MASK] takes the space before it.
        frame.add_special_tokens(
            [tokenizers.AddedToken(t, lstrip=t == "[MASK]", special=True) for t in SPECIAL_TOKENS]
        )
        fields = orjson.loads(frame.to_str())
        fields["model"]["vocab"] = {name: id for id, name in enumerate(names)}
        merges = self.halves[FIRST_MERGE:].tolist()
        fields["model"]["merges"] = [[names[left], names[right]] for left, right in merges]
        return orjson.dumps(fields).decode()


# GPT-2's alphabet: bytes that would not print are shown as the characters from U+0100 on.
_HIDDEN = [*range(0x21), *range(0x7F, 0xA1), 0xAD]
_ALPHABET = {byte: 0x100 + rank for rank, byte in enumerate(_HIDDEN)}


def _printable(token: bytes) -> str:
    return token.decode("latin-1").translate(_ALPHABET)


@inlined
def _slot(table: np.ndarray, left: int, right: int) -> int:
    """Where this pair is in an open-addressed table of (left, right, merged), or where it goes."""
    slot = (left * 0x9E3779B1 + right) * 0x85EBCA6B >> 16 & len(table) - 1
    while table[slot, 2] and (table[slot, 0] != left or table[slot, 1] != right):
        slot = slot + 1 & len(table) - 1
    return slot


@inlined
def _entry(table: np.ndarray, left: int, right: int, at: int) -> int:
    """Orders the merges of a piece: the earliest learned first, then the leftmost."""
    merged = table[_slot(table, left, right), 2]
    return int(np.int64(merged) << 32 | at) if merged else _NO_MERGE


@inlined
def _update(tree: np.ndarray, node: int, entry: int) -> None:
    tree[node] = entry
    while node > 1:
        entry = min(entry, tree[node ^ 1])
        node >>= 1
        tree[node] = entry


@kernel
def _encode(pieces: Ragged, halves: np.ndarray) -> Ragged:
    """A tree of minima finds each next merge, so a piece of megabytes takes n log n, not n²."""
    slots = 4
    while slots < 3 * len(halves):
        slots *= 2
    table = np.zeros((slots, 3), np.int32)
    for merged in range(FIRST_MERGE, len(halves)):
        left, right = halves[merged, 0], halves[merged, 1]
        slot = _slot(table, left, right)
        table[slot, 0], table[slot, 1], table[slot, 2] = left, right, merged

    longest = 0
    for piece in range(len(pieces.offsets) - 1):
        longest = max(longest, pieces.offsets[piece + 1] - pieces.offsets[piece])
    token, tree = np.empty(longest, np.int32), np.empty(2 * longest, np.int64)
    before, after = np.empty(longest + 1, np.int32), np.empty(longest, np.int32)
    offsets, out = np.zeros(len(pieces.offsets), np.int64), np.empty(len(pieces.values), np.uint32)
    for piece in range(len(offsets) - 1):
        start, n = pieces.offsets[piece], pieces.offsets[piece + 1] - pieces.offsets[piece]
        for at in range(n):
            token[at] = FIRST_BYTE + pieces.values[start + at]
            before[at] = at - 1
            after[at] = at + 1
        for at in range(n - 1):
            tree[n + at] = _entry(table, token[at], token[at + 1], at)
        tree[2 * n - 1] = _NO_MERGE
        for node in range(n - 1, 0, -1):
            tree[node] = min(tree[2 * node], tree[2 * node + 1])
        while tree[1] != _NO_MERGE:
            merged, at = tree[1] >> 32, tree[1] & 0xFFFFFFFF
            _update(tree, n + after[at], _NO_MERGE)
            left, right = before[at], after[after[at]]
            token[at], after[at], before[right] = merged, right, at
            _update(
                tree, n + at, _entry(table, merged, token[right], at) if right < n else _NO_MERGE
            )
            if left >= 0:
                _update(tree, n + left, _entry(table, token[left], merged, left))
        at, size = 0, offsets[piece]
        while at < n:
            out[size] = token[at]
            at, size = after[at], size + 1
        offsets[piece + 1] = size
    return Ragged(offsets, out[: offsets[-1]])
