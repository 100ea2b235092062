"""A checkpoint's tokenizer from the files that it has, and words added to it."""

from collections.abc import Callable, Iterable
from itertools import pairwise
from typing import Any

import orjson
import tokenizers
from tokenizers import AddedToken, Tokenizer, pre_tokenizers

from ...schemas.errors import TextmillError
from .tokens import WORDS, Tokens, restored

# One of a checkpoint's files, if it has that file.
Find = Callable[[str], bytes | None]

_SAMPLE = ["Two", " words,", "  twice\nover", " 日本語", " é."]


def read_tokenizer(name: str, find: Find) -> Tokens:
    """Built as `transformers` builds it."""
    try:
        config = _fields(find("special_tokens_map.json")) | _fields(find("tokenizer_config.json"))
        tokenizer = _build(find, config)
    except TextmillError:
        raise
    except Exception as error:  # the library raises nothing more particular
        raise TextmillError(f"{name}: its tokenizer cannot be read: {error}.") from None
    if tokenizer is None:
        raise TextmillError(
            f"{name} has no tokenizer.json, vocab.txt, or vocab.json with merges.txt. To make the "
            "first, open its tokenizer in transformers and call save_pretrained."
        )
    tokenizer.no_padding()
    tokenizer.no_truncation()
    if isinstance(tokenizer.pre_tokenizer, pre_tokenizers.Metaspace):
        steps = [pre_tokenizers.WhitespaceSplit(), tokenizer.pre_tokenizer]
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)
    tokens = Tokens.make(tokenizer, config)
    if WORDS in config:
        return tokens
    if tokens.ids("".join(_SAMPLE)) != [id for chunk in _SAMPLE for id in tokens.ids(chunk)]:
        raise TextmillError(
            f"{name}: its tokenizer reads a word differently amid a text than alone, and textmill "
            "encodes each distinct word once. Choose another."
        )
    return tokens


def _fields(data: bytes | None) -> dict[str, Any]:
    return orjson.loads(data) if data else {}


def _lines(data: bytes) -> list[str]:
    """Only a line feed ends one: a vocabulary may have other line breaks as tokens."""
    return [line.removesuffix("\r") for line in data.decode("utf-8-sig").rstrip("\n").split("\n")]


def _build(find: Find, config: dict[str, Any]) -> Tokenizer | None:
    if whole := find("tokenizer.json"):
        return restored(whole, config)
    if pieces := find("vocab.txt"):
        usual = {"handle_chinese_chars": "tokenize_chinese_chars", "lowercase": "do_lower_case"}
        options = {ours: config.get(theirs, True) for ours, theirs in usual.items()}
        ids = {piece: id for id, piece in enumerate(_lines(pieces))}
        built = tokenizers.BertWordPieceTokenizer(
            ids, strip_accents=config.get("strip_accents"), **options
        )
    elif (vocabulary := find("vocab.json")) and (merges := find("merges.txt")):
        prefix = config.get("add_prefix_space", False)
        pairs: Any = [tuple(m.split(" ")) for m in _lines(merges) if not m.startswith("#version")]
        built = tokenizers.ByteLevelBPETokenizer(_fields(vocabulary), pairs, prefix)
    else:
        return None
    tokenizer = Tokenizer.from_str(built.to_str())
    listed = {int(id): token for id, token in config.get("added_tokens_decoder", {}).items()}
    older = {id: {"content": text} for text, id in _fields(find("added_tokens.json")).items()}
    tokenizer.add_tokens([AddedToken(**token) for _, token in sorted((older | listed).items())])
    if not pieces:
        roles = Tokens(tokenizer, config).roles
        tokenizer.add_special_tokens([AddedToken(t, lstrip=r == "mask") for r, t in roles.items()])
        if {"cls", "sep"} <= set(roles):
            ends: Any = [(roles[r], tokenizer.token_to_id(roles[r])) for r in ("sep", "cls")]
            tokenizer.post_processor = tokenizers.processors.RobertaProcessing(*ends)
    return tokenizer


def as_piece(tokenizer: Tokenizer, word: str) -> str | None:
    """How the vocabulary would write a word that follows a space, if it takes it as one."""
    text = tokenizer.normalizer.normalize_str(f" {word}") if tokenizer.normalizer else f" {word}"
    pieces = tokenizer.pre_tokenizer.pre_tokenize_str(text) if tokenizer.pre_tokenizer else []
    return pieces[0][0] if len(pieces) == 1 else None


def with_pieces(tokens: Tokens, pieces: Iterable[str]) -> Tokens:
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
    return Tokens.make(Tokenizer.from_buffer(orjson.dumps(fields)), tokens.config)


def _merge_whole(parts: list[str], ranks: dict[tuple[str, str], int]) -> None:
    """Adds the merges that make one token of these, after those that were added before."""
    while pairs := list(pairwise(parts)):
        pair = min(pairs, key=lambda pair: ranks.get(pair, len(ranks)))
        ranks.setdefault(pair, len(ranks))
        parts[(at := pairs.index(pair)) : at + 2] = ["".join(pair)]
