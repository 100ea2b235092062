"""The largest sizes that a recipe may ask for. They catch typos, and lie well above real use."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from ..methods.language import BiLmSettings, GatedSettings, RecurrentSettings, WindowModelSettings
from ..methods.neural import NeuralSettings
from ..methods.vectors import FastTextSettings
from .recipe import Recipe
from .search import with_values
from .settings import ModelSettings, Settings

MAX_RECIPE_BYTES = 4 << 20
# A key means the same kind of size wherever it stands.
_KEYS_BY_LIMIT = {
    100: ("layers",),
    1_000: ("beams", "hard_negatives", "iterations", "knowledge_layers", "layer", "longest"),
    10_000: ("antecedents", "dim", "samples", "threads", "workers"),
    32_768: ("block", "hidden", "mean_span", "projection", "reach", "stride", "width"),
    100_000: ("epochs", "negatives", "neighbors"),
    1_000_000: ("batch", "header", "vocabulary"),
    10_000_000: ("steps",),
}
LIMITS = {key: limit for limit, keys in _KEYS_BY_LIMIT.items() for key in keys}
# The other integers are thresholds and caps, which cost nothing but must fit a kernel's types.
MAX_OTHER_INTEGER = 10**12
MAX_STEP_TOKENS = 10**8
MAX_TRAINING_TOKENS = 10**12
MAX_LAYER_WEIGHTS = 2 * 10**9
MAX_TABLE_WEIGHTS = 10**10


class _Product(NamedTuple):
    """A size that several keys determine together."""

    keys: str
    size: int
    unit: str
    limit: int


def exceeded_limits(recipe: Recipe) -> list[str]:
    """Returns a message for each. Products are checked only once every key is within its limit."""
    for each in (recipe, *_trial_recipes(recipe)):
        if problems := list(_exceeded_keys(each, path="")) or list(_exceeded_products(each)):
            return problems
    return []


def _trial_recipes(recipe: Recipe) -> Iterator[Recipe]:
    for section in ("models", "tasks"):
        for name, settings in getattr(recipe, section).items():
            search = recipe.search.get(name)
            for values in search.combinations(recipe.seed) if search else ():
                yield recipe.model_copy(update={section: {name: with_values(settings, values)}})


def _exceeded_keys(value: object, path: str) -> Iterator[str]:
    key = path.rpartition(".")[2]
    if isinstance(value, Settings | dict):
        for name, child in dict(value).items():
            # In a free-form mapping such as `runtime_env`, the keys are not ours.
            if isinstance(value, Settings) or isinstance(child, Settings):
                yield from _exceeded_keys(child, f"{path}.{name}".lstrip("."))
    elif isinstance(value, list):
        for item in value:
            yield from _exceeded_keys(item, path)
    elif isinstance(value, int) or (isinstance(value, float) and key in LIMITS):
        limit = LIMITS.get(key, MAX_OTHER_INTEGER)
        if value > limit and key != "seed":
            yield f"{path}: {value:,} is above the limit of {limit:,}. Lower it."


def _exceeded_products(recipe: Recipe) -> Iterator[str]:
    for name, model in recipe.models.items():
        for keys, size, unit, limit in _products(model, recipe.refresh.steps or 0):
            if size > limit:
                yield (
                    f"models.{name}: {keys} make {size:,} {unit}, which is above the limit of "
                    f"{limit:,}. Lower one of them."
                )


def _products(model: ModelSettings, refresh_steps: int) -> Iterator[_Product]:
    if isinstance(model, NeuralSettings):
        step_tokens = model.batch * model.length
        all_tokens = max(model.steps, refresh_steps) * step_tokens
        yield _Product("batch and length", step_tokens, "tokens in a step", MAX_STEP_TOKENS)
        yield _Product("steps, batch and length", all_tokens, "tokens", MAX_TRAINING_TOKENS)
    if isinstance(model, RecurrentSettings):
        weights = _layer_weights(model)
        yield _Product("layers, width and hidden", weights, "weights", MAX_LAYER_WEIGHTS)
    if isinstance(model, FastTextSettings):
        yield _Product("buckets and dim", model.buckets * model.dim, "weights", MAX_TABLE_WEIGHTS)


def _layer_weights(model: RecurrentSettings) -> int:
    """Counts the weights of the layers' matrices. Those of the embeddings depend on the corpus."""
    sizes = [model.width, *[model.hidden] * (model.layers - 1), model.width]
    if isinstance(model, WindowModelSettings):
        sizes[0] *= model.window
        return sum(inputs * outputs for inputs, outputs in pairwise(sizes))
    gates = 4 if isinstance(model, GatedSettings) else 1
    directions = 2 if isinstance(model, BiLmSettings) else 1
    return (
        directions
        * gates
        * sum((inputs + outputs) * outputs for inputs, outputs in pairwise(sizes))
    )
