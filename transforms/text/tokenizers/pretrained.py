"""Builds a checkpoint's tokenizer from the files that it has, as `transformers` would."""

from collections.abc import Callable
from typing import Any

import orjson
import tokenizers
from tokenizers import AddedToken, Tokenizer

from ....schemas.errors import TextmillError
from .template import Template
from .tokenizer import ADDED_TOKENS, BOS_EOS_KEYS, END_OF_TEXT, TextTokenizer, content_of
from .tokenizer_classes import BERT, CLASSES, GPT2, Config, TokenizerClass, class_for, class_name_of

# Returns the content of a checkpoint's file by name, or None if there is no such file.
ReadFile = Callable[[str], bytes | None]

# An uncased vocabulary may have a few entries with capitals, and a cased one has about a third.
MAX_CASED_SHARE = 0.01
# These find words with a segmenter that no `tokenizer.json` describes.
_SEGMENTING_CLASSES = ("bertjapanese", "roformer", "phobert", "bertweet")
_GENERIC_CLASSES = ("", "pretrained", "tokenizersbackend")


def read_tokenizer(name: str, read_file: ReadFile) -> TextTokenizer:
    try:
        return _build_tokenizer(read_file)
    except TextmillError:
        raise
    except Exception as error:  # `tokenizers` raises plain Exception.
        raise TextmillError(f"{name}: its tokenizer cannot be read: {error}.") from None


def _build_tokenizer(read_file: ReadFile) -> TextTokenizer:
    config = _read_config(read_file)
    model_config = _parse_json(read_file("config.json"))
    class_name = class_name_of(config, model_config)
    if class_name in _SEGMENTING_CLASSES:
        raise ValueError(
            "it finds words with a segmenter that textmill lacks. Choose another checkpoint"
        )

    tokenizer_json = read_file("tokenizer.json")
    if tokenizer_json:
        backend = Tokenizer.from_buffer(tokenizer_json)
        _add_listed_tokens(backend, config, read_file)
    else:
        backend = _from_vocabulary_files(class_name, config, read_file)
    backend.no_padding()
    backend.no_truncation()
    if isinstance(backend.model, tokenizers.models.BPE):
        backend.model.dropout = None

    tokenizer_class = class_for(class_name, backend)
    if tokenizer_class:
        config = dict(tokenizer_class.defaults, **config)
        tokenizer_class.configure(backend, config)
        # Reloading makes the new normalizer apply to the added tokens.
        backend = Tokenizer.from_str(backend.to_str())
    if tokenizer_class is BERT or not tokenizer_json:
        _check_casing(backend)

    tokenizer = TextTokenizer.make(backend, _without_bos_eos(config))
    bos_eos = _choose_bos_eos(tokenizer, config, model_config)
    return TextTokenizer.make(backend, tokenizer.config | bos_eos)


def _parse_json(data: bytes | None) -> dict[str, Any]:
    return orjson.loads(data) if data else {}


def _split_lines(data: bytes) -> list[str]:
    """Only a line feed ends a line, because a vocabulary may have other line breaks as tokens."""
    return [line.removesuffix("\r") for line in data.decode("utf-8-sig").rstrip("\n").split("\n")]


def _read_config(read_file: ReadFile) -> Config:
    """The map of special tokens takes precedence, unless the config has the newer token list."""
    config = _parse_json(read_file("tokenizer_config.json"))
    special_tokens = _parse_json(read_file("special_tokens_map.json"))
    if ADDED_TOKENS in config:
        return special_tokens | config
    return config | special_tokens


def _without_bos_eos(config: Config) -> Config:
    return {key: value for key, value in config.items() if key not in BOS_EOS_KEYS}


def _from_vocabulary_files(class_name: str, config: Config, read_file: ReadFile) -> Tokenizer:
    def may_be(tokenizer_class: TokenizerClass) -> bool:
        return class_name in _GENERIC_CLASSES or CLASSES.get(class_name) is tokenizer_class

    backend = None
    if may_be(BERT):
        backend = _read_wordpiece(config, read_file)
    if backend is None and may_be(GPT2):
        backend = _read_byte_level_bpe(config, read_file)
    if backend is None:
        raise ValueError(
            "it needs a tokenizer.json, BERT's vocab.txt, or GPT-2's vocab.json with merges.txt. "
            "To make the first, open the tokenizer in transformers and call save_pretrained"
        )
    return backend


def _read_wordpiece(config: Config, read_file: ReadFile) -> Tokenizer | None:
    vocab_txt = read_file("vocab.txt")
    if not vocab_txt:
        return None
    ids = {piece: id for id, piece in enumerate(_split_lines(vocab_txt))}
    named = {key: content_of(config.get(key)) for key in ("unk_token", "sep_token", "cls_token")}
    special_tokens = {key: token for key, token in named.items() if token in ids}
    backend = Tokenizer.from_str(tokenizers.BertWordPieceTokenizer(ids, **special_tokens).to_str())
    BERT.configure(backend, config)
    _add_listed_tokens(backend, config, read_file)
    return backend


def _read_byte_level_bpe(config: Config, read_file: ReadFile) -> Tokenizer | None:
    vocab_json = read_file("vocab.json")
    merges_txt = read_file("merges.txt") if vocab_json else None
    if not merges_txt:
        return None
    lines = [line for line in _split_lines(merges_txt) if not line.startswith("#version")]
    merges: Any = [tuple(line.split(" ")) for line in lines]
    bpe = tokenizers.ByteLevelBPETokenizer(_parse_json(vocab_json), merges)
    backend = Tokenizer.from_str(bpe.to_str())
    GPT2.configure(backend, config)
    _add_listed_tokens(backend, config, read_file)
    _add_special_tokens(backend, config)
    return backend


def _add_special_tokens(backend: Tokenizer, config: Config) -> None:
    """A byte-level vocabulary does not say which tokens are special, or go around a text."""
    roles = TextTokenizer(backend, _without_bos_eos(config)).roles
    backend.add_special_tokens(
        [AddedToken(token, lstrip=role == "mask") for role, token in roles.items()]
    )
    bos = backend.token_to_id(content_of(config.get("bos_token")) or END_OF_TEXT)
    if config.get("add_bos_token") and bos is not None:
        backend.post_processor = Template(first=[bos], middle=[bos], last=[]).processor(backend)
    elif "cls" in roles and "sep" in roles:
        ids = backend.get_vocab()
        backend.post_processor = tokenizers.processors.RobertaProcessing(
            (roles["sep"], ids[roles["sep"]]), (roles["cls"], ids[roles["cls"]])
        )


def _add_listed_tokens(backend: Tokenizer, config: Config, read_file: ReadFile) -> None:
    """Adds the tokens that the config lists, or else those of the older `added_tokens.json`."""
    present = {token.content: token for token in backend.get_added_tokens_decoder().values()}
    if ADDED_TOKENS in config:
        listed = {int(id): AddedToken(**token) for id, token in config[ADDED_TOKENS].items()}
    else:
        special = _special_token_names(config)
        listed = {
            id: AddedToken(text, special=text in special, normalized=text not in special)
            for text, id in _parse_json(read_file("added_tokens.json")).items()
            if text not in present
        }
    for listed_id, token in sorted(listed.items()):
        is_already_special = token.content in present and present[token.content].special
        if not (token.special and is_already_special):
            backend.add_tokens([token])
        actual_id = backend.token_to_id(token.content)
        if actual_id != listed_id:
            raise ValueError(
                f"the added token {token.content!r} is listed with the id {listed_id}, and would "
                f"get {actual_id}. Save the tokenizer again from the one that the model was "
                "trained with"
            )


def _special_token_names(config: Config) -> set[str | None]:
    tokens = [value for key, value in config.items() if key.endswith("_token")]
    tokens += config.get("extra_special_tokens") or config.get("additional_special_tokens") or []
    return {content_of(token) for token in tokens}


def _check_casing(backend: Tokenizer) -> None:
    """Refuses a cased vocabulary whose normalizer would lower-case the text."""
    if not getattr(backend.normalizer, "lowercase", False):
        return
    added = {token.content for token in backend.get_added_tokens_decoder().values()}
    pieces = backend.get_vocab().keys() - added
    cased = sorted(piece for piece in pieces if piece != piece.lower() and piece[0] not in "[<")
    if len(cased) > MAX_CASED_SHARE * len(pieces):
        example = cased[-1 - len(cased) // 4]
        raise ValueError(
            f"it would lower-case all text, though {len(cased):,} of its tokens have capitals, "
            f'such as {example!r}. Put "do_lower_case": false in the '
            "tokenizer_config.json of a local copy"
        )


def _choose_bos_eos(
    tokenizer: TextTokenizer, config: Config, model_config: Config
) -> dict[str, str]:
    """A language model's BOS and EOS tokens, or nothing if `TextTokenizer` defaults to the same."""
    backend = tokenizer.tokenizer
    if "mask" in tokenizer.roles and model_config.get("model_type") not in ("gpt2", "llama"):
        return {}

    def from_config(key: str) -> str | None:
        token = content_of(config.get(key))
        return token if token and backend.token_to_id(token) is not None else None

    def from_model_config(key: str) -> str | None:
        id = model_config.get(key)
        if isinstance(id, list) and id:
            id = id[0]
        token = backend.get_added_tokens_decoder().get(id) if isinstance(id, int) else None
        return token.content if token and token.special else None

    example = backend.encode("a")
    prepended = example.tokens[0] if example.special_tokens_mask[:1] == [1] else None
    eos = (
        from_config("eos_token")
        or tokenizer.roles.get("sep")
        or from_model_config("eos_token_id")
        or END_OF_TEXT
    )
    bos = prepended or from_config("bos_token") or from_model_config("bos_token_id") or eos
    if bos == eos == tokenizer.roles.get("sep", END_OF_TEXT):
        return {}
    return {"bos_token": bos, "eos_token": eos}
