"""A byte-level BPE vocabulary: its ids, its merges and its `tokenizer.json`."""

from dataclasses import dataclass

import numpy as np
import orjson
import pyarrow as pa
import tokenizers

from ....schemas.config.tokens import SPECIAL_TOKENS
from ..kernels.arrays import numbers
from .bpe_encoding import ByteEncoder, Merges

# The special tokens have the first ids, then come the 256 bytes, and then the merges in order.
PAD, CLS, SEP, MASK = range(len(SPECIAL_TOKENS))
FIRST_BYTE = len(SPECIAL_TOKENS)
FIRST_MERGE = FIRST_BYTE + 256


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

    def encoder(self) -> ByteEncoder:
        merges = np.column_stack([self.halves, np.arange(len(self))])[FIRST_MERGE:]
        sizes = np.fromiter(map(len, self.tokens), np.int64, len(self))
        return ByteEncoder(Merges.of(merges, FIRST_BYTE + np.arange(256)), sizes)

    def decode(self, ids: list[int], errors: str = "replace") -> str:
        spelled = (self.tokens[id] or SPECIAL_TOKENS[id].encode() for id in ids)
        return b"".join(spelled).decode(errors=errors)

    def spell(self, id: int) -> str:
        return self.decode([id], errors="backslashreplace")

    def to_json(self, normalize: str = "none") -> str:
        """The file that `tokenizers` and `transformers` open."""
        names = [*SPECIAL_TOKENS, *(printable(token) for token in self.tokens[FIRST_BYTE:])]
        backend = tokenizers.Tokenizer(tokenizers.models.BPE())
        if normalize != "none":
            backend.normalizer = getattr(tokenizers.normalizers, normalize.upper())()
        backend.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
        backend.decoder = tokenizers.decoders.ByteLevel()
        backend.post_processor = tokenizers.processors.TemplateProcessing(
            single="[CLS] $A [SEP]",
            pair="[CLS] $A [SEP] $B:1 [SEP]:1",
            special_tokens=[("[CLS]", CLS), ("[SEP]", SEP)],
        )
        # A word's space is part of its first token, so [MASK] takes the space before it.
        backend.add_special_tokens(
            [tokenizers.AddedToken(t, lstrip=t == "[MASK]", special=True) for t in SPECIAL_TOKENS]
        )
        fields = orjson.loads(backend.to_str())
        fields["model"]["vocab"] = {name: id for id, name in enumerate(names)}
        merges = self.halves[FIRST_MERGE:].tolist()
        fields["model"]["merges"] = [[names[left], names[right]] for left, right in merges]
        return orjson.dumps(fields).decode()


# GPT-2's alphabet: bytes that would not print are shown as the characters from U+0100 on.
_UNPRINTABLE_BYTES = [*range(0x21), *range(0x7F, 0xA1), 0xAD]
_ALPHABET = {byte: 0x100 + rank for rank, byte in enumerate(_UNPRINTABLE_BYTES)}


def printable(token: bytes) -> str:
    return token.decode("latin-1").translate(_ALPHABET)
