"""A checkpoint's tokenizer from the files that it has, as `transformers` builds it."""

from collections.abc import Callable
from typing import Any

import orjson
import tokenizers
from tokenizers import AddedToken, Tokenizer

from ....schemas.errors import TextmillError
from .template import Template
from .tokenizer import ADDED, END_OF_TEXT, ENDS, TextTokenizer, content_of
from .tokenizer_classes import BERT, CLASSES, GPT2, Config, class_for, class_name

# One of a checkpoint's files, if it has that file.
Find = Callable[[str], bytes | None]

# An uncased vocabulary may have a few entries with capitals, and a cased one has about a third.
CASED_SHARE = 0.01
# These find words with a segmenter that no `tokenizer.json` describes.
_SEGMENTING = ("bertjapanese", "roformer", "phobert", "bertweet")
_GENERIC = ("", "pretrained", "tokenizersbackend")


def read_tokenizer(name: str, find: Find) -> TextTokenizer:
    try:
        return _read(find)
    except TextmillError:
        raise
    except Exception as error:  # the library raises nothing more particular
        raise TextmillError(f"{name}: its tokenizer cannot be read: {error}.") from None


def _read(find: Find) -> TextTokenizer:
    config, model = _config(find), _fields(find("config.json"))
    kind = class_name(config, model)
    if kind in _SEGMENTING:
        raise ValueError(
            "it finds words with a segmenter that textmill lacks. Choose another checkpoint"
        )
    if whole := find("tokenizer.json"):
        tokenizer = Tokenizer.from_buffer(whole)
        _add_tokens(tokenizer, config, find)
    else:
        tokenizer = _from_vocabulary(kind, config, find)
    tokenizer.no_padding()
    tokenizer.no_truncation()
    if isinstance(tokenizer.model, tokenizers.models.BPE):
        tokenizer.model.dropout = None
    if found := class_for(kind, tokenizer):
        config = dict(found.defaults, **config)
        found.configure(tokenizer, config)
        tokenizer = Tokenizer.from_str(tokenizer.to_str())  # added tokens are normalised anew
    if found is BERT or not whole:
        _require_same_case(tokenizer)
    tokens = TextTokenizer.make(tokenizer, _without_ends(config))
    return TextTokenizer.make(tokenizer, tokens.config | _ends(tokens, config, model))


def _fields(data: bytes | None) -> dict[str, Any]:
    return orjson.loads(data) if data else {}


def _lines(data: bytes) -> list[str]:
    """Only a line feed ends one: a vocabulary may have other line breaks as tokens."""
    return [line.removesuffix("\r") for line in data.decode("utf-8-sig").rstrip("\n").split("\n")]


def _config(find: Find) -> Config:
    """The map of special tokens has the last word, unless the newer list of tokens is there."""
    config, special = (
        _fields(find("tokenizer_config.json")),
        _fields(find("special_tokens_map.json")),
    )
    return special | config if ADDED in config else config | special


def _without_ends(config: Config) -> Config:
    return {key: value for key, value in config.items() if key not in ENDS}


def _from_vocabulary(kind: str, config: Config, find: Find) -> Tokenizer:
    def is_read_by(reader: object) -> bool:
        return kind in _GENERIC or CLASSES.get(kind) is reader

    if is_read_by(BERT) and (pieces := find("vocab.txt")):
        ids = {piece: id for id, piece in enumerate(_lines(pieces))}
        names = {
            key: content_of(config.get(key)) for key in ("unk_token", "sep_token", "cls_token")
        }
        names = {key: name for key, name in names.items() if name in ids}
        tokenizer = Tokenizer.from_str(tokenizers.BertWordPieceTokenizer(ids, **names).to_str())
        BERT.configure(tokenizer, config)
        _add_tokens(tokenizer, config, find)
        return tokenizer
    if is_read_by(GPT2) and (vocabulary := find("vocab.json")) and (merges := find("merges.txt")):
        pairs: Any = [tuple(m.split(" ")) for m in _lines(merges) if not m.startswith("#version")]
        built = tokenizers.ByteLevelBPETokenizer(_fields(vocabulary), pairs)
        tokenizer = Tokenizer.from_str(built.to_str())
        GPT2.configure(tokenizer, config)
        _add_tokens(tokenizer, config, find)
        _add_frame(tokenizer, config)
        return tokenizer
    raise ValueError(
        "it needs a tokenizer.json, BERT's vocab.txt, or GPT-2's vocab.json with merges.txt. To "
        "make the first, open the tokenizer in transformers and call save_pretrained"
    )


def _add_frame(tokenizer: Tokenizer, config: Config) -> None:
    """A byte-level vocabulary does not say which tokens are special, or go around a text."""
    roles = TextTokenizer(tokenizer, _without_ends(config)).roles
    tokenizer.add_special_tokens([AddedToken(t, lstrip=r == "mask") for r, t in roles.items()])
    start = tokenizer.token_to_id(content_of(config.get("bos_token")) or END_OF_TEXT)
    if config.get("add_bos_token") and start is not None:
        tokenizer.post_processor = Template([start], [start], []).processor(tokenizer)
    elif {"cls", "sep"} <= set(roles):
        ends: Any = [(roles[r], tokenizer.token_to_id(roles[r])) for r in ("sep", "cls")]
        tokenizer.post_processor = tokenizers.processors.RobertaProcessing(*ends)


def _add_tokens(tokenizer: Tokenizer, config: Config, find: Find) -> None:
    """Those that the configuration lists, or else those of the older `added_tokens.json`."""
    present = {token.content: token for token in tokenizer.get_added_tokens_decoder().values()}
    if ADDED in config:
        listed = {int(id): AddedToken(**token) for id, token in config[ADDED].items()}
    else:
        special = _named_tokens(config)
        listed = {
            id: AddedToken(text, special=text in special, normalized=text not in special)
            for text, id in _fields(find("added_tokens.json")).items()
            if text not in present
        }
    for id, token in sorted(listed.items()):
        if not (token.special and token.content in present and present[token.content].special):
            tokenizer.add_tokens([token])
        if (found := tokenizer.token_to_id(token.content)) != id:
            raise ValueError(
                f"the added token {token.content!r} is listed with the id {id}, and would get "
                f"{found}. Save the tokenizer again from the one that the model was trained with"
            )


def _named_tokens(config: Config) -> set[str | None]:
    named = [value for key, value in config.items() if key.endswith("_token")]
    named += config.get("extra_special_tokens") or config.get("additional_special_tokens") or []
    return {content_of(token) for token in named}


def _require_same_case(tokenizer: Tokenizer) -> None:
    if not getattr(tokenizer.normalizer, "lowercase", False):
        return
    added = {token.content for token in tokenizer.get_added_tokens_decoder().values()}
    pieces = tokenizer.get_vocab().keys() - added
    cased = sorted(piece for piece in pieces if piece != piece.lower() and piece[0] not in "[<")
    if len(cased) > CASED_SHARE * len(pieces):
        raise ValueError(
            f"it would lower-case all text, though {len(cased):,} of its tokens have capitals, "
            f'such as {cased[-1 - len(cased) // 4]!r}. Put "do_lower_case": false in the '
            "tokenizer_config.json of a local copy"
        )


def _ends(tokens: TextTokenizer, config: Config, model: Config) -> dict[str, str]:
    """A language model's start and end tokens, unless `TextTokenizer` would choose the same."""
    tokenizer = tokens.tokenizer
    if "mask" in tokens.roles and model.get("model_type") not in ("gpt2", "llama"):
        return {}

    def named(key: str) -> str | None:
        name = content_of(config.get(key))
        return name if name and tokenizer.token_to_id(name) is not None else None

    def numbered(key: str) -> str | None:
        id = ids[0] if isinstance(ids := model.get(f"{key}_id"), list) and ids else ids
        token = tokenizer.get_added_tokens_decoder().get(id) if isinstance(id, int) else None
        return token.content if token and token.special else None

    framed = tokenizer.encode("a")
    leading = framed.tokens[0] if framed.special_tokens_mask[:1] == [1] else None
    end = named("eos_token") or tokens.roles.get("sep") or numbered("eos_token") or END_OF_TEXT
    start = leading or named("bos_token") or numbered("bos_token") or end
    if start == end == tokens.roles.get("sep", END_OF_TEXT):
        return {}
    return {"bos_token": start, "eos_token": end}
