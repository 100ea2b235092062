"""BERT's normalizer, pre-tokenizer and WordPiece, by the longest match in a trie.

BERT treats each character by itself, so the tokenizer is asked once about each. A character that it
drops or makes into several, such as a control character or a Korean syllable, is not supported.
"""

import sys
import unicodedata
from collections.abc import Mapping, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from tokenizers import Tokenizer

from ..kernels.arrays import Ragged, offsets_of
from ..kernels.characters import character_table, classify_bytes, code_point_at
from ..kernels.jit import bare_kernel
from .pair_table import pair_table, row_of

# A character's code has its kind in the low bits, and above them the code point that it becomes.
_LETTER, _STANDS_ALONE, _SPACE, _UNSUPPORTED = range(4)
_KIND_BITS = 2
_KIND_MASK = (1 << _KIND_BITS) - 1
# Words start at the trie's node 0, and their later pieces at node 1. Edge n leads to node n + 2.
_ROOTS = 2
_CODE_POINTS = sys.maxunicode + 1


class WordPiece:
    def __init__(self, backend: Tokenizer, model: Mapping[str, Any]):
        """`model` is that entry of the backend's `tokenizer.json`."""
        self._vocabulary = _Vocabulary.of(model)
        self._code_of = cache(partial(_code_of, backend))

    def unsupported_bytes(self, data: np.ndarray) -> np.ndarray:
        """Flags the bytes of the characters that `encode` must not be given."""
        kinds = classify_bytes(data, lambda character: self._code_of(character) & _KIND_MASK)
        return kinds == _UNSUPPORTED

    def encode(self, texts: Ragged) -> tuple[Ragged, np.ndarray]:
        """Each text's ids, and each token's span of characters in its text, as [token, 2]."""
        code_table = character_table(texts.values, self._code_of, np.int32)
        codes = np.empty(texts.lengths.max(initial=0), np.int32)
        offsets = np.zeros(len(texts.offsets), np.int64)
        ids = np.empty(len(texts.values), np.uint32)
        spans = np.empty((len(ids), 2), np.int32)
        _encode(texts.frozen(), self._vocabulary, code_table, codes, offsets, ids, spans)
        return Ragged(offsets, ids[: offsets[-1]]), spans[: offsets[-1]]


def _code_of(backend: Tokenizer, character: str) -> int:
    """Finds what the tokenizer makes of a character between two letters."""
    text = f"a{character}a"
    if backend.normalizer:
        text = backend.normalizer.normalize_str(text)
    words = [word for word, _ in backend.pre_tokenizer.pre_tokenize_str(text)]
    normal = "".join(words)[1:-1]
    if len(words) == 2 and not normal:
        return _SPACE
    # Stripping accents may put neighbouring marks in another order.
    if len(normal) != 1 or unicodedata.combining(normal):
        return _UNSUPPORTED
    kind = _LETTER if len(words) == 1 else _STANDS_ALONE
    return ord(normal) << _KIND_BITS | kind


class _Vocabulary(NamedTuple):
    edges: np.ndarray  # a table of pairs of a node and a code point
    tokens: np.ndarray  # for each node, the id of the token that ends there, or -1
    unknown: int
    max_word_size: int

    @classmethod
    def of(cls, model: Mapping[str, Any]) -> "_Vocabulary":
        prefix = model["continuing_subword_prefix"]
        first = model["vocab"]
        later = {
            token.removeprefix(prefix): id
            for token, id in first.items()
            if token.startswith(prefix)
        }
        roots = np.repeat([0, 1], [len(first), len(later)])
        edges, last_nodes = _trie([*first, *later], roots)
        tokens = np.full(_ROOTS + len(edges), -1, np.int32)
        tokens[last_nodes] = [*first.values(), *later.values()]
        unknown = first[model["unk_token"]]
        return cls(pair_table(edges), tokens, unknown, model["max_input_chars_per_word"])


def _trie(spellings: Sequence[str], roots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The edges as [edge, (node, code point)], and the node at which each spelling ends."""
    points = np.frombuffer("".join(spellings).encode("utf-32-le"), "<u4")
    lengths = np.fromiter(map(len, spellings), np.int64)
    starts = offsets_of(lengths)
    nodes = roots.copy()
    edges = np.zeros(0, np.int64)
    for depth in range(lengths.max()):
        rows = np.flatnonzero(lengths > depth)
        steps = nodes[rows] * _CODE_POINTS + points[starts[rows] + depth]
        new_edges, edge_of_row = np.unique(steps, return_inverse=True)
        nodes[rows] = _ROOTS + len(edges) + edge_of_row
        edges = np.append(edges, new_edges)
    return np.stack(np.divmod(edges, _CODE_POINTS), axis=1), nodes


@bare_kernel
def _encode(
    texts: Ragged,
    vocabulary: _Vocabulary,
    code_table: np.ndarray,
    codes: np.ndarray,
    offsets: np.ndarray,
    ids: np.ndarray,
    spans: np.ndarray,
) -> None:
    """`codes` is room for those of one text."""
    size = 0
    for row in range(len(offsets) - 1):
        length = 0
        byte = texts.offsets[row]
        while byte < texts.offsets[row + 1]:
            point, byte = code_point_at(texts.values, byte)
            codes[length] = code_table[point]
            length += 1

        word_end = 0
        while word_end < length:
            word_start = word_end
            word_end += 1
            kind = codes[word_start] & _KIND_MASK
            if kind == _SPACE:
                continue
            while kind == _LETTER and word_end < length and codes[word_end] & _KIND_MASK == _LETTER:
                word_end += 1

            size_before = size
            start = word_start
            while start < word_end:
                node = 0 if start == word_start else 1
                token, end = -1, start
                for at in range(start, word_end):
                    node = _ROOTS + row_of(vocabulary.edges, node, codes[at] >> _KIND_BITS)
                    if node < _ROOTS:
                        break
                    if vocabulary.tokens[node] >= 0:
                        token, end = vocabulary.tokens[node], at + 1
                if token < 0 or word_end - word_start > vocabulary.max_word_size:
                    size, token, start, end = size_before, vocabulary.unknown, word_start, word_end
                ids[size] = token
                spans[size, 0] = start
                spans[size, 1] = end
                size += 1
                start = end
        offsets[row + 1] = size
