"""Extends a checkpoint's vocabulary, so that words which it splits become single tokens."""

from collections.abc import Iterable
from itertools import pairwise

import orjson
from tokenizers import Tokenizer

from .tokenizer import TextTokenizer

MIN_COUNT = 5  # From fewer occurrences, a word's own embedding learns less than its pieces know.
_UNKNOWN_PIECE_SCORE = -20.0


def as_piece(backend: Tokenizer, word: str) -> str | None:
    """How the vocabulary would spell a word after a space, or None if it pre-tokenizes in parts."""
    normalize = backend.normalizer.normalize_str if backend.normalizer else str
    if not backend.pre_tokenizer:
        # Such a tokenizer's normalizer marks the start of a text as well as each space.
        return normalize(f"a {word}").removeprefix(normalize("a"))
    pieces = backend.pre_tokenizer.pre_tokenize_str(normalize(f" {word}"))
    return pieces[0][0] if len(pieces) == 1 else None


def is_addable(backend: Tokenizer, piece: str) -> bool:
    """A piece must be new, and no merge can build one from byte-fallback tokens."""
    if backend.token_to_id(piece) is not None:
        return False
    if not getattr(backend.model, "byte_fallback", False):
        return True
    return "".join(_split_piece(backend, piece)) == piece


def with_pieces(tokenizer: TextTokenizer, pieces: Iterable[str]) -> TextTokenizer:
    """Each piece joins the model's own vocabulary, with an id after all existing ones."""
    backend = tokenizer.tokenizer
    fields = orjson.loads(backend.to_str())
    model = fields["model"]
    vocabulary = {backend.id_to_token(id): id for id in range(len(tokenizer))}
    parts_by_piece = {piece: _split_piece(backend, piece) for piece in pieces}

    if model["type"] == "BPE":
        merges = _merges_for(parts_by_piece.values())
        model["merges"] += [list(pair) for pair in merges]
        new_tokens = [left + right for left, right in merges]
    else:
        new_tokens = list(parts_by_piece)
    for token in new_tokens:
        vocabulary.setdefault(token, len(vocabulary))

    if model["type"] == "Unigram":
        # With the score of its best part, a piece beats the sum of its parts' log probabilities.
        scores = dict(model["vocab"])
        scores |= {
            piece: max(scores.get(part, _UNKNOWN_PIECE_SCORE) for part in parts)
            for piece, parts in parts_by_piece.items()
        }
        model["vocab"] = [[token, scores.get(token, 0.0)] for token in vocabulary]
    else:
        model["vocab"] = vocabulary
    return TextTokenizer.make(Tokenizer.from_buffer(orjson.dumps(fields)), tokenizer.config)


def _split_piece(backend: Tokenizer, piece: str) -> list[str]:
    return [token.value for token in backend.model.tokenize(piece)]


def _merges_for(words: Iterable[list[str]]) -> list[tuple[str, str]]:
    """The merges, in order of rank, that join each word's parts into one token."""
    ranks: dict[tuple[str, str], int] = {}
    for word in words:
        parts = list(word)
        while pairs := list(pairwise(parts)):
            # The encoder applies the merges of earlier words first, so they come first here too.
            best = min(pairs, key=lambda pair: ranks.get(pair, len(ranks)))
            ranks.setdefault(best, len(ranks))
            index = pairs.index(best)
            parts[index : index + 2] = ["".join(best)]
    return list(ranks)
