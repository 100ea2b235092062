"""The architectures that can be read, and how their `config.json` maps to a `ModelConfig`."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from pathlib import PureWindowsPath
from typing import Any, NamedTuple

from ...schemas.errors import TextmillError
from ...schemas.extras import require_extra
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
from .wrapped_families import wrapped_model_config

HubConfig = dict[str, Any]  # the content of a `config.json`
TEXTMILL_MODEL_TYPE = "textmill"  # the `model_type` of a model that `transformers` has no class for
CONFIG = "config.json"
# Under this key, such a model may have the config of its transformer. It is wrapped in a list,
# because a class of `transformers` would search a nested mapping for its own `model_type`.
TEXT_ONLY = "text_only"

# The values of these keys are text, even if they look like paths.
_TEXT_KEYS = ("id2label", "relabel", "columns", "template", "split", "delimiter")
_ACTIVATIONS = {
    "gelu": "gelu",
    "gelu_new": "gelu_new",
    "relu": "relu",
    "silu": "silu",
    "gelu_pytorch_tanh": "gelu_new",
    "swish": "silu",
}

# Each family's `config.json` keys for the sizes, by the field of `ModelConfig`.
_BERT_KEYS = {
    "layers": "num_hidden_layers",
    "width": "hidden_size",
    "heads": "num_attention_heads",
    "vocabulary": "vocab_size",
    "length": "max_position_embeddings",
    "inner": "intermediate_size",
}
_DISTILBERT_KEYS = _BERT_KEYS | {
    "layers": "n_layers",
    "width": "dim",
    "heads": "n_heads",
    "inner": "hidden_dim",
}
_MODERNBERT_BIASES = ("attention_bias", "mlp_bias", "norm_bias", "classifier_bias")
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


class _Unsupported(Exception):
    """Our transformer lacks this variant of its family."""


def _read_sizes(config: HubConfig, keys: dict[str, str]) -> dict[str, Any]:
    return {field: int(config[key]) for field, key in keys.items()}


def _write_sizes(config: ModelConfig, keys: dict[str, str]) -> HubConfig:
    return {key: getattr(config, field) for field, key in keys.items()}


def _require(config: HubConfig, **supported: object) -> None:
    """Raises if any of these keys is set to something other than the one value we implement."""
    for key, value in supported.items():
        if config.get(key, value) not in (value, None):
            raise _Unsupported(key)


def _activation(name: str) -> str:
    if name not in _ACTIVATIONS:
        raise _Unsupported(name)
    return _ACTIVATIONS[name]


def _rotary_base(rope_parameters: HubConfig) -> int:
    _require(rope_parameters, rope_type="default")
    return int(rope_parameters["rope_theta"])


def _bert(config: HubConfig, **overrides: int) -> ModelConfig:
    _require(
        config,
        position_embedding_type="absolute",
        is_decoder=False,
        hidden_act="gelu",
        tie_word_embeddings=True,
    )
    fields = _read_sizes(config, _BERT_KEYS) | {
        "segments": config.get("type_vocab_size", 2),
        "epsilon": config.get("layer_norm_eps", 1e-12),
    }
    return ModelConfig(**fields | config.get(TEXTMILL_MODEL_TYPE, {}) | overrides)


def _roberta(config: HubConfig) -> ModelConfig:
    first_position = config.get("pad_token_id", 1) + 1
    length = config["max_position_embeddings"] - first_position
    return _bert(config, first_position=first_position, length=length)


def _distilbert(config: HubConfig) -> ModelConfig:
    _require(config, activation="gelu", tie_word_embeddings=True)
    return ModelConfig(**_read_sizes(config, _DISTILBERT_KEYS), segments=0)


def _modernbert(config: HubConfig) -> ModelConfig:
    biases = config.get("attention_bias", False)
    if any(config.get(key, False) != biases for key in _MODERNBERT_BIASES):
        raise _Unsupported("biases")
    _require(
        config,
        classifier_activation="gelu",
        decoder_bias=True,
        tie_word_embeddings=True,
        rope_scaling=None,
    )
    sizes = _read_sizes(config, _BERT_KEYS)
    global_every = config.get("global_attn_every_n_layers", 3)
    layer_types = config.get("layer_types") or [
        "sliding_attention" if layer % global_every else "full_attention"
        for layer in range(sizes["layers"])
    ]
    bases = {
        "full_attention": config.get("global_rope_theta", 160_000),
        "sliding_attention": config.get("local_rope_theta", 10_000),
    }
    for layer_type, parameters in (config.get("rope_parameters") or {}).items():
        bases[layer_type] = _rotary_base(parameters)
    window = config.get("local_attention", 128) // 2
    return ModelConfig(
        **sizes,
        activation=_activation(config.get("hidden_activation", "gelu")),
        gated=True,
        biases=biases,
        epsilon=config.get("norm_eps", 1e-5),
        norm_first=True,
        segments=0,
        positions="rotary",
        rotary_bases=tuple(bases[name] or bases["full_attention"] for name in layer_types),
        interleaved=False,
        windows=tuple(window if name == "sliding_attention" else 0 for name in layer_types),
    )


def _t5(config: HubConfig) -> ModelConfig:
    fields = _read_sizes(config, _T5_KEYS) | T5_LAYOUT
    fields["epsilon"] = config.get("layer_norm_epsilon", 1e-6)
    feed_forward = config.get("feed_forward_proj", "relu")
    gating, _, activation = feed_forward.rpartition("-")
    return ModelConfig(
        **fields,
        length=config.get("n_positions", 512),
        activation=_activation("gelu_new" if feed_forward == "gated-gelu" else activation),
        gated=bool(gating),
        buckets=(
            config.get("relative_attention_num_buckets", 32),
            config.get("relative_attention_max_distance", 128),
        ),
        decoder_layers=config.get("num_decoder_layers") or fields["layers"],
        scaled_output=config.get("scale_decoder_outputs", config.get("tie_word_embeddings", True)),
    )


def _gpt2(config: HubConfig) -> ModelConfig:
    _require(config, scale_attn_by_inverse_layer_idx=False, add_cross_attention=False)
    fields = _read_sizes(config, _GPT2_KEYS) | GPT_LAYOUT
    fields |= {
        "inner": config.get("n_inner") or 0,
        "activation": _activation(config.get("activation_function", "gelu_new")),
        "epsilon": config.get("layer_norm_epsilon", 1e-5),
        "scaled": config.get("scale_attn_weights", True),
    }
    return ModelConfig(**fields)


def _llama(config: HubConfig) -> ModelConfig:
    _require(config, rope_scaling=None, attention_bias=False, mlp_bias=False)
    fields = _read_sizes(config, _BERT_KEYS) | LLAMA_LAYOUT
    if config.get("num_key_value_heads") not in (None, fields["heads"]):
        fields["key_heads"] = config["num_key_value_heads"]
    rope_parameters = {"rope_theta": config.get("rope_theta", ROTARY_BASE)}
    rope_parameters |= config.get("rope_parameters") or {}
    fields |= {
        "rotary_bases": (_rotary_base(rope_parameters),) * fields["layers"],
        "head_width": config.get("head_dim") or 0,
        "activation": _activation(config.get("hidden_act", "silu")),
        "epsilon": config.get("rms_norm_eps", 1e-6),
    }
    return ModelConfig(**fields)


def _ours(config: HubConfig) -> ModelConfig:
    fields = dict(config["shape"])
    for field, value in fields.items():
        if isinstance(value, list):  # JSON has no tuples.
            fields[field] = tuple(value)
    return ModelConfig(**fields)


class Family(NamedTuple):
    architecture: str  # the class of `transformers` that opens it
    base: str  # the prefix of its body's tensors
    read_config: Callable[[HubConfig], ModelConfig]
    names: Callable[[ModelConfig], weight_names.WeightNames]
    transposes: bool = False  # whether its layers store their matrices as [input, output]


FAMILIES = {
    "bert": Family(
        architecture="BertForMaskedLM",
        base="bert.",
        read_config=_bert,
        names=lambda _: weight_names.BERT,
    ),
    "distilbert": Family(
        architecture="DistilBertForMaskedLM",
        base="distilbert.",
        read_config=_distilbert,
        names=lambda _: weight_names.DISTILBERT,
    ),
    "roberta": Family(
        architecture="RobertaForMaskedLM",
        base="roberta.",
        read_config=_roberta,
        names=lambda _: weight_names.ROBERTA,
    ),
    "xlm-roberta": Family(
        architecture="XLMRobertaForMaskedLM",
        base="roberta.",
        read_config=_roberta,
        names=lambda _: weight_names.ROBERTA,
    ),
    "modernbert": Family(
        architecture="ModernBertForMaskedLM",
        base="model.",
        read_config=_modernbert,
        names=lambda _: weight_names.MODERNBERT,
    ),
    "t5": Family(
        architecture="T5ForConditionalGeneration",
        base="",
        read_config=_t5,
        names=lambda config: weight_names.t5(config.gated),
    ),
    "gpt2": Family(
        architecture="GPT2LMHeadModel",
        base="transformer.",
        read_config=_gpt2,
        names=lambda _: weight_names.GPT2,
        transposes=True,
    ),
    "llama": Family(
        architecture="LlamaForCausalLM",
        base="model.",
        read_config=_llama,
        names=lambda _: weight_names.LLAMA,
    ),
    "roformer": Family(
        architecture="RoFormerForMaskedLM",
        base="roformer.",
        read_config=_bert,
        names=lambda _: weight_names.ROFORMER,
    ),
    TEXTMILL_MODEL_TYPE: Family(architecture="", base="", read_config=_ours, names=lambda _: {}),
}


def transformer_config(config: HubConfig) -> HubConfig:
    """The config itself, or its transformer's if the model is more than a transformer."""
    is_wrapped = config.get("model_type") == TEXTMILL_MODEL_TYPE and TEXT_ONLY in config
    return config[TEXT_ONLY][0] if is_wrapped else config


def without_paths(config: HubConfig) -> HubConfig:
    """Cuts each local path or URL to its last component, for a file that users share."""

    def cleaned(value: Any) -> Any:
        if isinstance(value, list):
            return [cleaned(item) for item in value]
        if isinstance(value, dict):
            return {key: v if key in _TEXT_KEYS else cleaned(v) for key, v in value.items()}
        # Windows' rules accept both kinds of slash.
        if isinstance(value, str) and (PureWindowsPath(value).root or is_url(value)):
            return PureWindowsPath(value.partition("?")[0]).name
        return value

    return cleaned(config)


def read_model_config(config: HubConfig, name: str, wraps: bool = False) -> ModelConfig:
    """Reads the `config.json` of the checkpoint of this name, or says why it is not supported.

    `transformers` gets what our transformer cannot compute, and with `wraps` anything.
    """
    config = transformer_config(config)
    if "model_type" not in config:
        raise TextmillError(f"{name} names no model_type. Is it a checkpoint of transformers?")
    model_type = str(config["model_type"])
    is_foreign_roformer = model_type == "roformer" and TEXTMILL_MODEL_TYPE not in config
    try:
        model_config = None
        if model_type in FAMILIES and not (wraps or is_foreign_roformer):
            with suppress(_Unsupported):
                model_config = FAMILIES[model_type].read_config(config)
        if not model_config:
            require_extra("transformers", "transformers", f"{name}, a kind of {model_type},")
            model_config = wrapped_model_config(config)
        _check_sizes(model_config)
    except KeyError as error:
        raise TextmillError(f"{name}: config.json lacks {error}.") from None
    except (ValueError, TypeError, AttributeError, ZeroDivisionError) as error:
        message = f"{name} is a kind of {model_type} that cannot be read: {error}."
        raise TextmillError(message) from None
    return model_config


def _check_sizes(config: ModelConfig) -> None:
    for field in ("layers", "width", "heads", "vocabulary", "length"):
        if getattr(config, field) < 1:
            raise ValueError(f"it gives {getattr(config, field)} for its {field}")
    if config.key_heads and config.heads % config.key_heads:
        raise ValueError(f"{config.heads} heads cannot share {config.key_heads} heads of keys")
    if not config.wrapped and config.attention_width % config.heads:
        raise ValueError(f"{config.heads} heads cannot share a width of {config.width}")


def new_hub_config(config: ModelConfig, pad_id: int, end_id: int) -> HubConfig:
    """The `config.json` of a new network, in the family that computes the same if there is one."""
    if config.decoder_layers:
        return _new_t5_config(config, pad_id, end_id)
    if config.cell or config.attention != "full" or "relative" in config.positions:
        return {"model_type": TEXTMILL_MODEL_TYPE, "shape": asdict(config)}
    if config.causal:
        return _new_causal_config(config, end_id)
    if config.norm_first:
        return _new_modernbert_config(config, pad_id, end_id)
    return _new_bert_config(config, pad_id)


def _new_modernbert_config(config: ModelConfig, pad_id: int, end_id: int) -> HubConfig:
    hub_config = _write_sizes(config, _BERT_KEYS) | dict.fromkeys(_MODERNBERT_BIASES, config.biases)
    dropouts = ("attention_dropout", "embedding_dropout", "mlp_dropout")
    return (
        hub_config
        | dict.fromkeys(dropouts, config.dropout)
        | {
            "model_type": "modernbert",
            "global_attn_every_n_layers": 1,
            "global_rope_theta": ROTARY_BASE,
            "norm_eps": config.epsilon,
            "pad_token_id": pad_id,
            # Its defaults for these are ids of its own vocabulary.
            **dict.fromkeys(("bos_token_id", "cls_token_id")),
            **dict.fromkeys(("eos_token_id", "sep_token_id"), end_id),
            "tie_word_embeddings": True,
        }
    )


def _new_t5_config(config: ModelConfig, pad_id: int, end_id: int) -> HubConfig:
    return _write_sizes(config, _T5_KEYS) | {
        "model_type": "t5",
        "d_ff": config.inner_width,
        "d_kv": config.attention_width // config.heads,
        "n_positions": config.length,
        "feed_forward_proj": config.activation,
        "dropout_rate": config.dropout,
        "is_encoder_decoder": True,
        "tie_word_embeddings": False,  # To `transformers`, this also means an unscaled output.
        "pad_token_id": pad_id,
        "decoder_start_token_id": pad_id,
        "eos_token_id": end_id,
    }


def _new_causal_config(config: ModelConfig, end_id: int) -> HubConfig:
    if config.positions == "rotary":
        hub_config = _write_sizes(config, _BERT_KEYS)
        hub_config |= {"model_type": "llama", "rms_norm_eps": config.epsilon}
    else:
        hub_config = _write_sizes(config, _GPT2_KEYS)
        hub_config |= dict.fromkeys(("attn_pdrop", "embd_pdrop", "resid_pdrop"), config.dropout)
        hub_config["model_type"] = "gpt2"
    return hub_config | {
        "bos_token_id": end_id,
        "eos_token_id": end_id,
        "pad_token_id": end_id,
        "tie_word_embeddings": True,
    }


def _new_bert_config(config: ModelConfig, pad_id: int) -> HubConfig:
    return _write_sizes(config, _BERT_KEYS) | {
        "model_type": "roformer" if config.positions == "rotary" else "bert",
        "intermediate_size": config.inner_width,
        "hidden_dropout_prob": config.dropout,
        "attention_probs_dropout_prob": config.dropout,
        "hidden_act": config.activation,
        "layer_norm_eps": config.epsilon,
        "initializer_range": INIT_STD,
        "type_vocab_size": config.segments,
        "pad_token_id": pad_id,
        "tie_word_embeddings": True,
        TEXTMILL_MODEL_TYPE: {"positions": config.positions},
    }
