"""Makes single tokens of words that a checkpoint's tokenizer splits."""

from collections.abc import Iterable
from itertools import pairwise

import orjson
from tokenizers import Tokenizer

from .tokenizer import TextTokenizer


def as_piece(tokenizer: Tokenizer, word: str) -> str | None:
    """How the vocabulary would write a word that follows a space, if it takes it as one."""
    normal = tokenizer.normalizer.normalize_str if tokenizer.normalizer else str
    if not tokenizer.pre_tokenizer:  # its normaliser marks the start of a text, and each space
        return normal(f"a {word}").removeprefix(normal("a"))
    pieces = tokenizer.pre_tokenizer.pre_tokenize_str(normal(f" {word}"))
    return pieces[0][0] if len(pieces) == 1 else None


def is_addable(tokenizer: Tokenizer, piece: str) -> bool:
    """Whether it is new. A merge cannot make a piece of tokens that stand for unknown bytes."""
    if tokenizer.token_to_id(piece) is not None:
        return False
    if not getattr(tokenizer.model, "byte_fallback", False):
        return True
    return "".join(part.value for part in tokenizer.model.tokenize(piece)) == piece


def with_pieces(tokens: TextTokenizer, pieces: Iterable[str]) -> TextTokenizer:
    """Each becomes one token of the model itself, after all the ids that there are."""
    tokenizer = tokens.tokenizer
    fields = orjson.loads(tokenizer.to_str())
    model, names = fields["model"], {tokenizer.id_to_token(id): id for id in range(len(tokens))}
    split = {piece: [part.value for part in tokenizer.model.tokenize(piece)] for piece in pieces}
    ranks: dict[tuple[str, str], int] = {}
    if model["type"] == "BPE":
        for parts in split.values():
            _merge_whole(parts, ranks)
        model["merges"] += map(list, ranks)
    for piece in map("".join, ranks) if model["type"] == "BPE" else split:
        names.setdefault(piece, len(names))
    if model["type"] == "Unigram":  # a piece wins if it scores more than its parts together
        scores = dict(model["vocab"])
        scores |= {p: max(scores.get(part, -20.0) for part in split[p]) for p in split}
        model["vocab"] = [[name, scores.get(name, 0.0)] for name in names]
    else:
        model["vocab"] = names
    return TextTokenizer.make(Tokenizer.from_buffer(orjson.dumps(fields)), tokens.config)


def _merge_whole(parts: list[str], ranks: dict[tuple[str, str], int]) -> None:
    """Adds the merges that make one token of these, after those that were added before."""
    while pairs := list(pairwise(parts)):
        pair = min(pairs, key=lambda pair: ranks.get(pair, len(ranks)))
        ranks.setdefault(pair, len(ranks))
        parts[(at := pairs.index(pair)) : at + 2] = ["".join(pair)]
