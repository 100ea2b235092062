"""BERT's pre-tokenizer and WordPiece for ASCII text, by the longest match in a trie."""

import string
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ..kernels.arrays import Ragged
from ..kernels.jit import bare_kernel
from .pair_table import pair_table, row_of

_LETTER, _PUNCTUATION, _SPACE = range(3)
_CLASSES = np.full(256, _LETTER, np.uint8)
_CLASSES[list(string.punctuation.encode())] = _PUNCTUATION
_CLASSES[list(string.whitespace.encode())] = _SPACE
# Words start at the trie's node 0, and their later pieces at node 1. Edge n leads to node n + 2.
_ROOTS = 2


class WordPiece(NamedTuple):
    edges: np.ndarray  # a table of pairs of a node and a byte
    tokens: np.ndarray  # for each node, the id of the token that ends there, or -1
    folded: np.ndarray  # for each byte, the one that is looked up
    unknown: int
    max_word_size: int

    @classmethod
    def of(cls, model: Mapping[str, Any], lowercase: bool) -> "WordPiece":
        """`model` is that entry of a `tokenizer.json`."""
        prefix = model["continuing_subword_prefix"]
        edges: dict[tuple[int, int], int] = {}
        ends = {}
        for token, id in model["vocab"].items():
            spellings = [token, token.removeprefix(prefix)] if token.startswith(prefix) else [token]
            for node, spelling in enumerate(spellings if token.isascii() else []):
                for byte in spelling.encode():
                    node = edges.setdefault((node, byte), _ROOTS + len(edges))
                ends[node] = id
        tokens = np.full(_ROOTS + len(edges), -1, np.int32)
        tokens[list(ends)] = list(ends.values())
        folded = bytes(range(256)).lower() if lowercase else bytes(range(256))
        return cls(
            edges=pair_table(np.array(list(edges)).reshape(-1, 2)),
            tokens=tokens,
            folded=np.frombuffer(folded, np.uint8),
            unknown=model["vocab"][model["unk_token"]],
            max_word_size=model["max_input_chars_per_word"],
        )

    def encode(self, texts: Ragged) -> tuple[Ragged, np.ndarray]:
        """Each text's ids, and each token's span in its text, as [token, 2]."""
        offsets = np.zeros(len(texts.offsets), np.int64)
        ids = np.empty(len(texts.values), np.uint32)
        spans = np.empty((len(ids), 2), np.int32)
        _encode(texts.frozen(), self, _CLASSES, offsets, ids, spans)
        return Ragged(offsets, ids[: offsets[-1]]), spans[: offsets[-1]]


@bare_kernel
def _encode(
    texts: Ragged,
    model: WordPiece,
    classes: np.ndarray,
    offsets: np.ndarray,
    ids: np.ndarray,
    spans: np.ndarray,
) -> None:
    data = texts.values
    size = 0
    for row in range(len(offsets) - 1):
        text_start, text_end = texts.offsets[row], texts.offsets[row + 1]
        word_end = text_start
        while word_end < text_end:
            word_start = word_end
            word_end += 1
            kind = classes[data[word_start]]
            if kind == _SPACE:
                continue
            while kind == _LETTER and word_end < text_end and classes[data[word_end]] == _LETTER:
                word_end += 1

            size_before = size
            start = word_start
            while start < word_end:
                node = 0 if start == word_start else 1
                token, end = -1, start
                for at in range(start, word_end):
                    node = _ROOTS + row_of(model.edges, node, model.folded[data[at]])
                    if node < _ROOTS:
                        break
                    if model.tokens[node] >= 0:
                        token, end = model.tokens[node], at + 1
                if token < 0 or word_end - word_start > model.max_word_size:
                    size, token, start, end = size_before, model.unknown, word_start, word_end
                ids[size] = token
                spans[size, 0] = start - text_start
                spans[size, 1] = end - text_start
                size += 1
                start = end
        offsets[row + 1] = size
