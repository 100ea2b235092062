"""Names the inputs that a recipe leaves open, and adds the models that it lacks for them."""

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
from ...schemas.methods.vectors import SkipGramSettings

Models = dict[str, ModelSettings]


def with_implied_inputs(recipe: Recipe) -> Recipe:
    models: Models = dict(recipe.models)
    for name, model in recipe.models.items():
        update: dict[str, object] = {}
        if isinstance(model, EntityEncoderSettings | KglmSettings) and not model.vectors:
            listed = [each for each in models if isinstance(models[each], EntityVectorsSettings)]
            models = models if listed else _with("entity-vectors", TransESettings(), recipe, models)
            update["vectors"] = listed[0] if listed else "entity-vectors"
        if isinstance(model, AdaptSettings) and model.add_words and not model.vectors:
            listed = [each for each in models if models[each].method_name == "skipgram"]
            models = models if listed else _with("word-vectors", SkipGramSettings(), recipe, models)
            update["vectors"] = listed[0] if listed else "word-vectors"
        if isinstance(model, AdaptSettings) and model.links is None:
            update["links"] = recipe.knowledge.is_configured
        models[name] = model.model_copy(update=update)
    return recipe.model_copy(update={"models": models})


def _with(name: str, model: ModelSettings, recipe: Recipe, models: Models) -> Models:
    if name in models or name in recipe.tasks:
        raise TextmillError(
            f"The recipe needs a {model.method_name} model as {name}. Rename {name}."
        )
    return {name: model} | models
