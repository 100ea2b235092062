"""Whether each model can go on from its `init`, which is known before any work."""

from dataclasses import replace
from typing import Any

from ...schemas.config.recipe import Recipe
from ...schemas.config.tokens import Init
from ...schemas.errors import TextmillError
from ...schemas.extras import require_extra
from ...schemas.methods.encoders import DenoisingSettings
from ...schemas.methods.knowledge import SalientSpansSettings
from ...schemas.methods.language import KnnLmSettings, NeuralLanguageSettings
from ...schemas.methods.neural import NeuralSettings, WarmStartSettings
from ...trainers.neural.transformer.model_config import ModelConfig
from .init_checkpoints import Start

_LSTMS = {"lstm", "bilm", "kglm"}


def suited(recipe: Recipe, starts: dict[Init, Start]) -> Recipe:
    """Refuses a model that cannot go on from its `init`, and fits the others to theirs."""
    shapes: dict[str, ModelConfig] = {}
    models = dict(recipe.models)
    for name, model in recipe.models.items():
        if not isinstance(model, WarmStartSettings):
            continue
        if isinstance(model, KnnLmSettings):
            require_extra("knn", "faiss", f"models.{name}: knn-lm")
        if not model.init:
            shapes[name] = ModelConfig.new(model, 0)
            continue
        start = starts.get(Init(name=model.init, weights=True))
        if not (shape := start.model_config if start else shapes.get(model.init)):
            continue  # no part of this run
        shapes[name] = shape
        if isinstance(model, SalientSpansSettings):
            models[name] = model = model.model_copy(update={"decoder": shape.decoder_layers > 0})
        if problem := _mismatch(model, shape):
            raise TextmillError(f"models.{name}: {model.init} {problem}")
        if (
            start
            and isinstance(model, DenoisingSettings)
            and not model.plain_encoder
            and start.is_embedder
        ):
            raise TextmillError(
                f"models.{name}: {model.init} is a sentence embedder, and {model.method} would "
                "ruin its embeddings. Start from an encoder such as google-bert/bert-base-uncased, "
                f"or set models.{name}.plain_encoder: true to make a plain encoder of this one."
            )
        if not isinstance(model, NeuralSettings):
            continue
        if shape.cell:
            shapes[name] = replace(shape, cell=getattr(model, "method", ""))
        if shape.longest and model.length > shape.longest:
            models[name] = model = model.model_copy(update={"length": shape.longest})
        if shape.attention != "full" and getattr(model, "packed", False):
            models[name] = model.model_copy(update={"packed": False})
    return recipe.model_copy(update={"models": models})


def _mismatch(model: Any, shape: ModelConfig) -> str | None:
    own = shape.cell or "gpt"
    if shape.causal != isinstance(model, NeuralLanguageSettings | KnnLmSettings):
        kind = f"a language model. Use the method {own}." if shape.causal else "no language model."
        return f"is {kind}"
    if isinstance(model, KnnLmSettings):
        return "is a kglm, whose probabilities rest on entities too." if own == "kglm" else None
    if shape.causal and model.method != own and not {model.method, own} <= _LSTMS:
        return f"is another kind of network. Use the method {own}."
    if shape.decoder_layers and not model.decodes:
        return f"has a decoder, which {model.method} does not train. Use the method t5."
    if model.decodes and not shape.decoder_layers:
        return "has no decoder, which t5 needs. Use roberta, spanbert or another encoder's method."
    if shape.longest and model.length > shape.longest and "length" in model.model_fields_set:
        return f"reads at most {shape.longest} tokens. Lower length, which is {model.length}."
    if shape.attention != "full" and getattr(model, "objective", "") == "comprehensive":
        return f"has {shape.attention} attention, which takes no mask. Set objective to explicit."
    return None
