"""Reads a masked or causal language model that our transformer cannot compute.

`transformers` runs its layers. The head is ours, so that every objective can use it, and a
checkpoint is refused unless the two together give the logits that `transformers` gives.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ...schemas.errors import TextmillError
from ..neural.transformer.model_config import ModelConfig

if TYPE_CHECKING:
    from torch import Tensor

DEFAULT_LENGTH = 2048  # for a network that names no limit
PROBE_TOKENS = 6
TOLERANCE = 1e-3  # of a logit, as a share of the largest


class WrappedFamily(NamedTuple):
    architecture: str
    names: dict[str, str]  # from our name of each tensor to theirs


def wrapped_model_config(config: dict[str, Any]) -> ModelConfig:
    """Raises a `ValueError` if `transformers` has no such language model."""
    import torch
    from huggingface_hub.errors import StrictDataclassError
    from transformers import AutoConfig
    from transformers.models.auto import modeling_auto

    from ..neural.transformer.wrapped import library_model

    is_masked = config["model_type"] in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES
    if not (is_masked or config["model_type"] in modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES):
        raise ValueError("transformers has neither a masked nor a causal language model of it")
    # Such a key may name code on the hub.
    config = {key: value for key, value in config.items() if "implementation" not in key}
    try:
        parsed: Any = AutoConfig.for_model(**config)
    except StrictDataclassError as error:
        raise ValueError(" ".join(str(error).split())) from None
    if parsed.is_encoder_decoder:
        raise ValueError("T5 is the only architecture with a decoder that textmill reads")
    model_config = ModelConfig(
        layers=parsed.num_hidden_layers,
        width=parsed.hidden_size,
        heads=parsed.num_attention_heads,
        vocabulary=parsed.vocab_size,
        length=getattr(parsed, "max_position_embeddings", DEFAULT_LENGTH),
        segments=getattr(parsed, "type_vocab_size", 0),
        causal=not is_masked or bool(getattr(parsed, "is_decoder", False)),
        wrapped=json.dumps(config, sort_keys=True),
    )
    with torch.device("meta"):
        model = library_model(model_config)
    # Some count their positions from after that of padding.
    table = getattr(getattr(model.base_model, "embeddings", None), "position_embeddings", None)
    padding = getattr(table, "padding_idx", None)
    head = _head_modules(model)
    return replace(
        model_config,
        length=model_config.length - (0 if padding is None else padding + 1),
        embedding_width=model.get_input_embeddings().embedding_dim,
        epsilon=model.get_submodule(head["norm"]).eps if "norm" in head else model_config.epsilon,
    )


@lru_cache(8)
def wrapped_family(config: ModelConfig) -> WrappedFamily:
    import torch

    from ..neural.transformer.wrapped import library_model

    with torch.device("meta"):
        model = library_model(config)
    name_of = {module: name for name, module in model.named_modules()}
    embeddings = f"{name_of[model.get_input_embeddings()]}.weight"
    output = name_of[model.get_output_embeddings()]
    names = {f"encoder.body.{key}": key for key in model.base_model.state_dict()}
    names = {ours: f"{model.base_model_prefix}.{key}" for ours, key in names.items()}
    names = {ours: theirs for ours, theirs in names.items() if theirs != embeddings}
    names["encoder.tokens.weight"] = embeddings
    if config.causal:
        return WrappedFamily(type(model).__name__, names | {"output.weight": f"{output}.weight"})

    for part, module in _head_modules(model).items():
        names |= {f"head.{part}.{kind}": f"{module}.{kind}" for kind in ("weight", "bias")}
    names["head.bias"] = next(
        name
        for name, weight in model.named_parameters()
        if weight.shape == (config.vocabulary,) and not name.startswith(model.base_model_prefix)
    )
    return WrappedFamily(type(model).__name__, names)


def read_wrapped(
    config: ModelConfig, stored: dict[str, "Tensor"], name: str
) -> tuple[ModelConfig, dict[str, "Tensor"]]:
    """Returns the config with its head's activation, and the tensors under our names."""
    import torch

    from ..neural.transformer.wrapped import library_model

    with torch.device("meta"):
        empty = library_model(config)
    try:
        with _quietly():
            options = {"state_dict": stored, "dtype": torch.float32, "output_loading_info": True}
            model, report = type(empty).from_pretrained(None, config=empty.config, **options)
        loaded = {k: v for k, v in model.state_dict().items() if k not in report["missing_keys"]}
        names = wrapped_family(config).names
        weights = {ours: loaded[theirs] for ours, theirs in names.items() if theirs in loaded}
        others = {key: stored[key] for key in stored.keys() & set(report["unexpected_keys"])}
        return _matching_config(config, model.eval()), dict(sorted(others.items())) | weights
    except (ValueError, RuntimeError, TypeError, KeyError, AttributeError, StopIteration) as error:
        model_type = empty.config.model_type
        raise TextmillError(
            f"{name} is a kind of {model_type} that cannot be read: {error}."
        ) from None


def has_task_class(config: ModelConfig, architecture: str, modules: set[str]) -> bool:
    """Whether `transformers` has this class, with the language model's body and these modules."""
    import torch
    import transformers

    from ..neural.transformer.wrapped import library_model

    if not hasattr(transformers, architecture):
        return False
    with torch.device("meta"):
        model = getattr(transformers, architecture)(library_model(config).config)
    others = model.state_dict().keys() - wrapped_family(config).names.values()
    return {name.rpartition(".")[0] for name in others} == modules


def _head_modules(model: Any) -> dict[str, str]:
    """The names of the dense layer and the norm that come before a masked LM's output layer."""
    from torch import nn

    kinds = {"dense": nn.Linear, "norm": nn.LayerNorm}
    others = {*model.base_model.modules(), model.get_output_embeddings()}
    return {
        part: name
        for name, module in model.named_modules()
        for part, kind in kinds.items()
        if isinstance(module, kind) and module not in others
    }


def _matching_config(config: ModelConfig, model: Any) -> ModelConfig:
    """It takes the model apart. A causal one also has to continue from a KV cache."""
    import torch

    from ..neural.batches import Layout
    from ..neural.transformer.layers import ACTIVATIONS
    from ..neural.transformer.wrapped import WrappedTransformer

    ids = np.linspace(0.3, 0.9, PROBE_TOKENS)[None] * config.vocabulary
    ids = ids.astype(np.int64)
    tensors = model.state_dict()
    head = {ours: tensors[theirs] for ours, theirs in wrapped_family(config).names.items()}
    with torch.no_grad():
        expected = model(torch.from_numpy(ids)).logits
        encoder = WrappedTransformer(config, model.base_model)
        if config.causal:
            past = {}
            parts = [encoder(Layout.full(part), past=past) for part in np.split(ids, 2, axis=1)]
            logits = {"gelu": torch.cat(parts, dim=1) @ head["output.weight"].T}
        else:
            dense, norm = (model.get_submodule(_head_modules(model)[p]) for p in ("dense", "norm"))
            inner = dense(encoder(Layout.full(ids)))
            logits = {
                name: norm(activation(inner)) @ encoder.tokens.weight.T + head["head.bias"]
                for name, activation in ACTIVATIONS.items()
            }
    errors = {name: float((each - expected).abs().max()) for name, each in logits.items()}
    best = min(errors, key=errors.__getitem__)
    if not errors[best] <= TOLERANCE * float(expected.abs().max()):
        raise ValueError("its head is of a kind that textmill lacks")
    return replace(config, head_activation=best)


@contextmanager
def _quietly() -> Iterator[None]:
    """textmill reports missing heads itself."""
    from transformers.utils import logging

    verbosity, shows_progress = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if shows_progress:
            logging.enable_progress_bar()
