"""What the tokenizer classes of `transformers` put in place of the steps in a `tokenizer.json`.

Such a class takes the vocabulary from that file, and its settings from `tokenizer_config.json`.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import orjson
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers

Config = Mapping[str, Any]

# Steps that change no id where the text is split at white space afterwards.
_SQUEEZE = {"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": " "}
# `transformers` reads their `tokenizer.json` as it is, whichever class they name.
_PLAIN_MODELS = ("modernbert", "mistral", "mixtral", "phi3")


def _bert(tokenizer: Tokenizer, config: Config) -> None:
    tokenizer.normalizer = normalizers.BertNormalizer(
        handle_chinese_chars=config.get("tokenize_chinese_chars", True),
        strip_accents=config.get("strip_accents"),
        lowercase=config.get("do_lower_case", True),
    )
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()


def _gpt2(tokenizer: Any, config: Config) -> None:
    if not isinstance(tokenizer.pre_tokenizer, pre_tokenizers.ByteLevel):
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel()
    tokenizer.pre_tokenizer.add_prefix_space = bool(config.get("add_prefix_space"))
    tokenizer.normalizer = None


def _llama(tokenizer: Any, config: Config) -> None:
    scheme = "always" if config.get("legacy") else "first"
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    if config.get("add_prefix_space") is False:
        scheme = "never"
    else:
        steps.append(decoders.Strip(" ", left=1))
    tokenizer.normalizer = None
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=scheme, split=False)
    tokenizer.decoder = decoders.Sequence(steps)
    tokenizer.model.byte_fallback = True


def _split_at_white_space(tokenizer: Tokenizer, _: Config, scheme: str = "always") -> None:
    steps = [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace(prepend_scheme=scheme)]
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)


def _t5(tokenizer: Any, config: Config, scheme: str = "always") -> None:
    """Of the normaliser only SentencePiece's own table counts."""
    _split_at_white_space(tokenizer, config, scheme)
    if (normalizer := tokenizer.normalizer) is None:
        return
    steps = [*normalizer] if isinstance(normalizer, normalizers.Sequence) else [normalizer]
    table = next((step for step in steps if isinstance(step, normalizers.Precompiled)), None)
    others = [orjson.loads(step.__getstate__()) for step in steps if step is not table]
    has_words = not all(token.special for token in tokenizer.get_added_tokens_decoder().values())
    if others != [_SQUEEZE] or has_words:
        tokenizer.normalizer = table


def _xlm_roberta(tokenizer: Tokenizer, config: Config) -> None:
    _t5(tokenizer, config, "always" if config.get("add_prefix_space", True) else "never")


class TokenizerClass(NamedTuple):
    vocabulary: str  # the kind that it reads
    configure: Callable[[Tokenizer, Config], None]
    defaults: tuple[tuple[str, str], ...] = ()  # of its configuration


BERT = TokenizerClass("WordPiece", _bert)
GPT2 = TokenizerClass("ByteLevel", _gpt2)
# By the name of the class or the `model_type`, as `class_name` spells them.
CLASSES = {
    **dict.fromkeys(("bert", "distilbert", "electra", "convbert", "mobilebert"), BERT),
    **dict.fromkeys(("squeezebert", "mpnet", "ernie", "megatronbert", "layoutlm"), BERT),
    **dict.fromkeys(("gpt2", "gptneo", "gptj", "opt", "roberta", "bart", "longformer"), GPT2),
    "llama": TokenizerClass("BPE", _llama, (("bos_token", "<s>"), ("eos_token", "</s>"))),
    **dict.fromkeys(("t5", "mt5"), TokenizerClass("Unigram", _t5)),
    "xlmroberta": TokenizerClass("Unigram", _xlm_roberta),
    **dict.fromkeys(
        ("albert", "camembert", "mbart", "rembert", "xlnet"),
        TokenizerClass("Unigram", _split_at_white_space),
    ),
}


def class_name(config: Config, model: Config) -> str:
    """`model` is the `config.json`. The name is empty where no class is called for."""
    kind = model.get("model_type") or ""
    if kind in _PLAIN_MODELS:
        return ""
    named = config.get("tokenizer_class") or model.get("tokenizer_class")
    if not named and kind == "llama":  # which has no class of its own
        return ""
    name = (named or kind).removesuffix("Fast").removesuffix("Tokenizer")
    return name.lower().replace("-", "").replace("_", "")


def class_for(name: str, tokenizer: Tokenizer) -> TokenizerClass | None:
    """None where the file is to be read as it is, as when the class has another vocabulary."""
    vocabulary = type(tokenizer.model).__name__
    if isinstance(tokenizer.model, models.BPE) and "ByteLevel" in repr(tokenizer.pre_tokenizer):
        vocabulary = "ByteLevel"
    found = CLASSES.get(name)
    return found if found and found.vocabulary == vocabulary else None
