"""What the tokenizer classes of `transformers` put in place of the steps in a `tokenizer.json`.

Such a class takes the vocabulary from that file, and its settings from `tokenizer_config.json`.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import orjson
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers

Config = Mapping[str, Any]

# This normalizer step changes no id if the text is split at white space afterwards.
_COLLAPSE_SPACES = {"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": " "}
# `transformers` reads these models' `tokenizer.json` as it is, whichever class they name.
_MODELS_WITHOUT_CLASS = ("modernbert", "mistral", "mixtral", "phi3")


def _configure_bert(backend: Tokenizer, config: Config) -> None:
    backend.normalizer = normalizers.BertNormalizer(
        handle_chinese_chars=config.get("tokenize_chinese_chars", True),
        strip_accents=config.get("strip_accents"),
        lowercase=config.get("do_lower_case", True),
    )
    backend.pre_tokenizer = pre_tokenizers.BertPreTokenizer()


def _configure_gpt2(backend: Tokenizer, config: Config) -> None:
    pre_tokenizer = backend.pre_tokenizer
    if not isinstance(pre_tokenizer, pre_tokenizers.ByteLevel):
        pre_tokenizer = pre_tokenizers.ByteLevel()
    pre_tokenizer.add_prefix_space = bool(config.get("add_prefix_space"))
    backend.pre_tokenizer = pre_tokenizer
    backend.normalizer = None


def _configure_llama(backend: Tokenizer, config: Config) -> None:
    decoder_steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    if config.get("add_prefix_space") is False:
        scheme = "never"
    else:
        scheme = "always" if config.get("legacy") else "first"
        decoder_steps.append(decoders.Strip(" ", left=1))
    backend.normalizer = None
    backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=scheme, split=False)
    backend.decoder = decoders.Sequence(decoder_steps)
    assert isinstance(backend.model, models.BPE)
    backend.model.byte_fallback = True


def _configure_sentencepiece(backend: Tokenizer, _: Config, scheme: str = "always") -> None:
    steps = [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace(prepend_scheme=scheme)]
    backend.pre_tokenizer = pre_tokenizers.Sequence(steps)


def _configure_t5(backend: Tokenizer, config: Config, scheme: str = "always") -> None:
    """Of the normalizer's steps, T5's class keeps only SentencePiece's precompiled table."""
    _configure_sentencepiece(backend, config, scheme)
    normalizer: Any = backend.normalizer
    if normalizer is None:
        return
    steps: Any = normalizer if isinstance(normalizer, normalizers.Sequence) else [normalizer]
    steps = list(steps)
    table = next((step for step in steps if isinstance(step, normalizers.Precompiled)), None)
    other_steps = [orjson.loads(step.__getstate__()) for step in steps if step is not table]
    added = backend.get_added_tokens_decoder().values()
    has_added_words = not all(token.special for token in added)
    if other_steps != [_COLLAPSE_SPACES] or has_added_words:
        backend.normalizer = table


def _configure_xlm_roberta(backend: Tokenizer, config: Config) -> None:
    scheme = "always" if config.get("add_prefix_space", True) else "never"
    _configure_t5(backend, config, scheme)


class TokenizerClass(NamedTuple):
    vocabulary: str  # the type of vocabulary that the class reads
    configure: Callable[[Tokenizer, Config], None]
    defaults: tuple[tuple[str, str], ...] = ()  # for keys that the config lacks


BERT = TokenizerClass("WordPiece", _configure_bert)
GPT2 = TokenizerClass("ByteLevel", _configure_gpt2)
_LLAMA = TokenizerClass(
    "BPE", _configure_llama, defaults=(("bos_token", "<s>"), ("eos_token", "</s>"))
)
_T5 = TokenizerClass("Unigram", _configure_t5)
_XLM_ROBERTA = TokenizerClass("Unigram", _configure_xlm_roberta)
_SENTENCEPIECE = TokenizerClass("Unigram", _configure_sentencepiece)

# The keys are names of classes or model types, as `class_name_of` spells them.
CLASSES = {
    **dict.fromkeys(("bert", "distilbert", "electra", "convbert", "mobilebert"), BERT),
    **dict.fromkeys(("squeezebert", "mpnet", "ernie", "megatronbert", "layoutlm"), BERT),
    **dict.fromkeys(("gpt2", "gptneo", "gptj", "opt", "roberta", "bart", "longformer"), GPT2),
    **dict.fromkeys(("albert", "camembert", "mbart", "rembert", "xlnet"), _SENTENCEPIECE),
    **dict.fromkeys(("t5", "mt5"), _T5),
    "llama": _LLAMA,
    "xlmroberta": _XLM_ROBERTA,
}


def class_name_of(config: Config, model_config: Config) -> str:
    """`model_config` is the `config.json`. The name is empty if no particular class applies."""
    model_type = model_config.get("model_type") or ""
    if model_type in _MODELS_WITHOUT_CLASS:
        return ""
    declared = config.get("tokenizer_class") or model_config.get("tokenizer_class")
    if not declared and model_type == "llama":  # This model type implies no class.
        return ""
    name = (declared or model_type).removesuffix("Fast").removesuffix("Tokenizer")
    return name.lower().replace("-", "").replace("_", "")


def class_for(name: str, backend: Tokenizer) -> TokenizerClass | None:
    """Returns None if the file is read as it is, as when the class expects another vocabulary."""
    vocabulary = type(backend.model).__name__
    if isinstance(backend.model, models.BPE) and "ByteLevel" in repr(backend.pre_tokenizer):
        vocabulary = "ByteLevel"
    tokenizer_class = CLASSES.get(name)
    if tokenizer_class and tokenizer_class.vocabulary == vocabulary:
        return tokenizer_class
    return None
