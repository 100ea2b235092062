"""Names the inputs that a recipe leaves open, and adds the models that it lacks for them."""

from collections.abc import Callable
from typing import NamedTuple

from ...schemas.config.recipe import Recipe
from ...schemas.config.settings import ModelSettings
from ...schemas.errors import TextmillError
from ...schemas.methods.adaptation import AdaptSettings
from ...schemas.methods.knowledge import (
    EntityEncoderSettings,
    EntityVectorsSettings,
    TransESettings,
)
from ...schemas.methods.language import KglmSettings
from ...schemas.methods.retrieval import EmbedderSettings
from ...schemas.methods.vectors import SkipGramSettings

Models = dict[str, ModelSettings]


class _Vectors(NamedTuple):
    accepts: Callable[[ModelSettings], bool]  # which of the recipe's models may serve
    name: str  # of the model that is added if none does
    default: ModelSettings


def with_implied_inputs(recipe: Recipe) -> Recipe:
    models: Models = dict(recipe.models)
    for name, model in recipe.models.items():
        update: dict[str, object] = {}
        if wanted := _missing_vectors(model):
            listed = [each for each in models if wanted.accepts(models[each])]
            if not listed:
                models = _with(wanted.name, wanted.default, recipe, models)
            update["vectors"] = listed[0] if listed else wanted.name
        if isinstance(model, AdaptSettings | EmbedderSettings) and model.links is None:
            update["links"] = recipe.knowledge.is_configured
        if isinstance(model, EmbedderSettings) and not model.language:
            update["language"] = recipe.language
        models[name] = model.model_copy(update=update)
    return recipe.model_copy(update={"models": models})


def _missing_vectors(model: ModelSettings) -> _Vectors | None:
    if isinstance(model, EntityEncoderSettings | KglmSettings) and not model.vectors:
        return _Vectors(
            lambda each: isinstance(each, EntityVectorsSettings), "entity-vectors", TransESettings()
        )
    if isinstance(model, AdaptSettings) and model.add_words and not model.vectors:
        return _Vectors(
            lambda each: each.method_name == "skipgram", "word-vectors", SkipGramSettings()
        )
    return None


def _with(name: str, model: ModelSettings, recipe: Recipe, models: Models) -> Models:
    if name in models or name in recipe.tasks:
        raise TextmillError(
            f"The recipe needs a {model.method_name} model as {name}. Rename {name}."
        )
    return {name: model} | models
