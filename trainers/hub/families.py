"""The table of architectures that can be read, and what their `config.json` says of a shape."""

from collections.abc import Callable
from dataclasses import asdict
from pathlib import PureWindowsPath
from typing import Any, NamedTuple

from ...schemas.errors import TextmillError
from ...schemas.storage.paths import is_url
from ..neural.transformer.model_config import (
    GPT_LAYOUT,
    INIT_STD,
    LLAMA_LAYOUT,
    ROTARY_BASE,
    T5_LAYOUT,
    ModelConfig,
)
from . import weight_names

Config = dict[str, Any]
OURS = "textmill"  # the `model_type` of what `transformers` has no class for
CONFIG = "config.json"
# Under this key, such a model may list the configuration of its transformer. It is in a list, since
# a class of `transformers` would look for its own kind in a mapping.
TEXT_ONLY = "text_only"

# What these hold is text, even if it looks like a path.
_LABELS = ("id2label", "relabel", "columns", "template", "split", "delimiter")
_ACTIVATIONS = {name: name for name in ("gelu", "gelu_new", "relu", "silu")}
_ACTIVATIONS |= {"gelu_pytorch_tanh": "gelu_new", "swish": "silu"}
_BERT_KEYS = {
    "layers": "num_hidden_layers",
    "width": "hidden_size",
    "heads": "num_attention_heads",
    "vocabulary": "vocab_size",
    "length": "max_position_embeddings",
    "inner": "intermediate_size",
}
_DISTILBERT_KEYS = _BERT_KEYS | dict(
    layers="n_layers", width="dim", heads="n_heads", inner="hidden_dim"
)
_GPT2_KEYS = {
    "layers": "n_layer",
    "width": "n_embd",
    "heads": "n_head",
    "vocabulary": "vocab_size",
    "length": "n_positions",
}
_T5_KEYS = {
    "layers": "num_layers",
    "width": "d_model",
    "heads": "num_heads",
    "vocabulary": "vocab_size",
    "inner": "d_ff",
    "head_width": "d_kv",
}


def _take(config: Config, keys: dict[str, str], **only: Any) -> Config:
    """Our fields from their keys. `only` has the one value that we can follow, for some others."""
    for key, value in only.items():
        if config.get(key, value) not in (value, None):
            raise ValueError(f"{key} is {config[key]!r}, and textmill has only {value!r}")
    return {ours: int(config[theirs]) for ours, theirs in keys.items()}


def _bert(config: Config, **own: Any) -> ModelConfig:
    only = {"position_embedding_type": "absolute", "is_decoder": False, "hidden_act": "gelu"}
    fields = _take(config, _BERT_KEYS, **only, tie_word_embeddings=True)
    fields |= {
        "segments": config.get("type_vocab_size", 2),
        "epsilon": config.get("layer_norm_eps", 1e-12),
    }
    return ModelConfig(**fields | config.get(OURS, {}) | own)


def _roberta(config: Config) -> ModelConfig:
    first = config.get("pad_token_id", 1) + 1
    return _bert(config, first_position=first, length=config["max_position_embeddings"] - first)


def _distilbert(config: Config) -> ModelConfig:
    fields = _take(config, _DISTILBERT_KEYS, activation="gelu", tie_word_embeddings=True)
    return ModelConfig(**fields, segments=0)


def _modernbert(config: Config) -> ModelConfig:
    unbiased = dict.fromkeys(("attention_bias", "mlp_bias", "norm_bias", "classifier_bias"), False)
    only = {"classifier_activation": "gelu", "decoder_bias": True, "tie_word_embeddings": True}
    fields = _take(config, _BERT_KEYS, **unbiased, **only, rope_scaling=None)
    every = config.get("global_attn_every_n_layers", 3)
    usual = [
        "sliding_attention" if n % every else "full_attention" for n in range(fields["layers"])
    ]
    kinds = config.get("layer_types") or usual
    bases = {
        "full_attention": config.get("global_rope_theta", 160_000),
        "sliding_attention": config.get("local_rope_theta", 10_000),
    }
    for kind, rope in (config.get("rope_parameters") or {}).items():
        bases[kind] = _take(rope, {"base": "rope_theta"}, rope_type="default")["base"]
    window = config.get("local_attention", 128) // 2
    return ModelConfig(
        **fields,
        activation=_activation(config.get("hidden_activation", "gelu")),
        gated=True,
        biases=False,
        epsilon=config.get("norm_eps", 1e-5),
        norm_first=True,
        segments=0,
        positions="rotary",
        rotary_bases=tuple(bases[kind] or bases["full_attention"] for kind in kinds),
        interleaved=False,
        windows=tuple(window * (kind == "sliding_attention") for kind in kinds),
    )


def _t5(config: Config) -> ModelConfig:
    fields = (
        _take(config, _T5_KEYS) | T5_LAYOUT | {"epsilon": config.get("layer_norm_epsilon", 1e-6)}
    )
    gated, _, activation = (kind := config.get("feed_forward_proj", "relu")).rpartition("-")
    return ModelConfig(
        **fields,
        length=config.get("n_positions", 512),
        activation=_activation("gelu_new" if kind == "gated-gelu" else activation),
        gated=bool(gated),
        buckets=(
            config.get("relative_attention_num_buckets", 32),
            config.get("relative_attention_max_distance", 128),
        ),
        decoder_layers=config.get("num_decoder_layers") or fields["layers"],
        scaled_output=config.get("scale_decoder_outputs", config.get("tie_word_embeddings", True)),
    )


def _gpt2(config: Config) -> ModelConfig:
    only = {"scale_attn_by_inverse_layer_idx": False, "add_cross_attention": False}
    own = {
        "inner": config.get("n_inner") or 0,
        "activation": _activation(config.get("activation_function", "gelu_new")),
        "epsilon": config.get("layer_norm_epsilon", 1e-5),
        "scaled": config.get("scale_attn_weights", True),
    }
    return ModelConfig(**_take(config, _GPT2_KEYS, **only) | GPT_LAYOUT | own)


def _llama(config: Config) -> ModelConfig:
    only = {"num_key_value_heads": config["num_attention_heads"], "rope_scaling": None}
    fields = _take(config, _BERT_KEYS, **only, attention_bias=False, mlp_bias=False)
    rope = {"rope_theta": config.get("rope_theta", ROTARY_BASE)} | (
        config.get("rope_parameters") or {}
    )
    base = _take(rope, {"base": "rope_theta"}, rope_type="default")["base"]
    own = {
        "head_width": config.get("head_dim") or 0,
        "activation": _activation(config.get("hidden_act", "silu")),
        "epsilon": config.get("rms_norm_eps", 1e-6),
        "rotary_bases": (base,) * fields["layers"],
    }
    return ModelConfig(**fields | LLAMA_LAYOUT | own)


def _ours(config: Config) -> ModelConfig:
    fields: Config = {k: tuple(v) if isinstance(v, list) else v for k, v in config["shape"].items()}
    return ModelConfig(**fields)


def _activation(name: str) -> str:
    if name not in _ACTIVATIONS:
        raise ValueError(f"its activation is {name!r}, and textmill has {', '.join(_ACTIVATIONS)}")
    return _ACTIVATIONS[name]


class Family(NamedTuple):
    architecture: str  # the class that opens it
    base: str  # what the names of its body start with
    shape: Callable[[Config], ModelConfig]
    names: Callable[[ModelConfig], weight_names.Names]
    transposes: bool = False  # the matrices of its layers


FAMILIES = {
    "bert": Family("BertForMaskedLM", "bert.", _bert, lambda _: weight_names.BERT),
    "distilbert": Family(
        "DistilBertForMaskedLM", "distilbert.", _distilbert, lambda _: weight_names.DISTILBERT
    ),
    "roberta": Family("RobertaForMaskedLM", "roberta.", _roberta, lambda _: weight_names.ROBERTA),
    "xlm-roberta": Family(
        "XLMRobertaForMaskedLM", "roberta.", _roberta, lambda _: weight_names.ROBERTA
    ),
    "modernbert": Family(
        "ModernBertForMaskedLM", "model.", _modernbert, lambda _: weight_names.MODERNBERT
    ),
    "t5": Family("T5ForConditionalGeneration", "", _t5, lambda shape: weight_names.t5(shape.gated)),
    "gpt2": Family("GPT2LMHeadModel", "transformer.", _gpt2, lambda _: weight_names.GPT2, True),
    "llama": Family("LlamaForCausalLM", "model.", _llama, lambda _: weight_names.LLAMA),
    # These two are read only where textmill wrote them.
    "roformer": Family("RoFormerForMaskedLM", "roformer.", _bert, lambda _: weight_names.ROFORMER),
    OURS: Family("", "", _ours, lambda _: {}),
}


def unwrapped(config: Config) -> Config:
    is_wrapped = config.get("model_type") == OURS and TEXT_ONLY in config
    return config[TEXT_ONLY][0] if is_wrapped else config


def without_paths(config: Config) -> Config:
    """For a file that is shared: where a value is a local path or a URL, its last name."""

    def shared(value: Any) -> Any:
        if isinstance(value, list):
            return [*map(shared, value)]
        if isinstance(value, dict):
            return {key: v if key in _LABELS else shared(v) for key, v in value.items()}
        if isinstance(value, str) and (PureWindowsPath(value).root or is_url(value)):
            return PureWindowsPath(value.partition("?")[0]).name
        return value

    return shared(config)


def read_shape(config: Config, name: str) -> ModelConfig:
    config = unwrapped(config)
    kind = str(config.get("model_type"))
    if kind not in FAMILIES or (kind == "roformer" and OURS not in config):
        what = f"is a {kind} model" if "model_type" in config else "names no model_type"
        known = ", ".join(list(FAMILIES)[:-2])
        raise TextmillError(f"{name} {what}. textmill can go on from these: {known}.")
    try:
        shape = FAMILIES[kind].shape(config)
        for size in ("layers", "width", "heads", "vocabulary", "length"):
            if getattr(shape, size) < 1:
                raise ValueError(f"it gives {getattr(shape, size)} for its {size}")
        if shape.attention_width % shape.heads:
            raise ValueError(f"{shape.heads} heads cannot share a width of {shape.width}")
        return shape
    except KeyError as error:
        raise TextmillError(f"{name}: config.json lacks {error}.") from None
    except (ValueError, TypeError, AttributeError, ZeroDivisionError) as error:
        raise TextmillError(f"{name} is a kind of {kind} that cannot be read: {error}.") from None


def _causal_config(shape: ModelConfig) -> Config:
    if shape.positions == "rotary":
        config = {theirs: getattr(shape, ours) for ours, theirs in _BERT_KEYS.items()}
        return config | {"model_type": "llama", "rms_norm_eps": shape.epsilon}
    config = {theirs: getattr(shape, ours) for ours, theirs in _GPT2_KEYS.items()}
    dropouts = dict.fromkeys(("attn_pdrop", "embd_pdrop", "resid_pdrop"), shape.dropout)
    return config | dropouts | {"model_type": "gpt2"}


def new_config(shape: ModelConfig, pad: int, end: int) -> Config:
    """For a network that was made here, in the family that computes the same if there is one."""
    if shape.decoder_layers:
        config = {theirs: getattr(shape, ours) for ours, theirs in _T5_KEYS.items()}
        return config | {
            "model_type": "t5",
            "d_ff": shape.inner_width,
            "d_kv": shape.attention_width // shape.heads,
            "n_positions": shape.length,
            "feed_forward_proj": shape.activation,
            "dropout_rate": shape.dropout,
            "is_encoder_decoder": True,
            "tie_word_embeddings": False,  # to them this also means that the output is not scaled
            "pad_token_id": pad,
            "decoder_start_token_id": pad,
            "eos_token_id": end,
        }
    if shape.cell or shape.attention != "full" or "relative" in shape.positions:
        return {"model_type": OURS, "shape": asdict(shape)}
    if shape.causal:
        ends = {"bos_token_id": end, "eos_token_id": end, "pad_token_id": end}
        return _causal_config(shape) | ends | {"tie_word_embeddings": True}
    return {theirs: getattr(shape, ours) for ours, theirs in _BERT_KEYS.items()} | {
        "model_type": "roformer" if shape.positions == "rotary" else "bert",
        "intermediate_size": shape.inner_width,
        "hidden_dropout_prob": shape.dropout,
        "attention_probs_dropout_prob": shape.dropout,
        "hidden_act": shape.activation,
        "layer_norm_eps": shape.epsilon,
        "initializer_range": INIT_STD,
        "type_vocab_size": shape.segments,
        "pad_token_id": pad,
        "tie_word_embeddings": True,
        OURS: {"positions": shape.positions},
    }
