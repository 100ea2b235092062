"""The largest sizes that a recipe may ask for. They catch a slip, and lie well above real use."""

from collections.abc import Iterator
from itertools import pairwise

from ..methods.language import BiLmSettings, GatedSettings, RecurrentSettings, WindowModelSettings
from ..methods.neural import NeuralSettings
from ..methods.vectors import FastTextSettings
from .recipe import Recipe
from .settings import Settings

RECIPE_BYTES = 4 << 20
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
OTHER_INTEGERS = 10**12  # thresholds and caps, which cost nothing but must fit a kernel's types
STEP_TOKENS, TRAINING_TOKENS = 10**8, 10**12
LAYER_WEIGHTS, TABLE_WEIGHTS = 2 * 10**9, 10**10


def exceeded_limits(recipe: Recipe) -> list[str]:
    """A sentence for each. Products are looked at once each key is within its own limit."""
    return list(_exceeded_keys(recipe, "")) or list(_exceeded_products(recipe))


def _exceeded_keys(value: object, place: str) -> Iterator[str]:
    key = place.rpartition(".")[2]
    if isinstance(value, Settings | dict):
        for name, inner in dict(value).items():
            if isinstance(value, Settings) or isinstance(inner, Settings):
                yield from _exceeded_keys(inner, f"{place}.{name}".lstrip("."))
    elif isinstance(value, list):
        for item in value:
            yield from _exceeded_keys(item, place)
    elif isinstance(value, int) or (isinstance(value, float) and key in LIMITS):
        limit = LIMITS.get(key, OTHER_INTEGERS)
        if value > limit and key != "seed":
            yield f"{place}: {value:,} is above the limit of {limit:,}. Lower it."


def _exceeded_products(recipe: Recipe) -> Iterator[str]:
    for name, model in recipe.models.items():
        products: list[tuple[str, int, str, int]] = []
        if isinstance(model, NeuralSettings):
            tokens = model.batch * model.length
            steps = max(model.steps, recipe.refresh.steps or 0)
            products.append(("batch and length", tokens, "tokens in a step", STEP_TOKENS))
            products.append(("steps, batch and length", steps * tokens, "tokens", TRAINING_TOKENS))
        if isinstance(model, RecurrentSettings):
            products.append(("layers, width and hidden", _weights(model), "weights", LAYER_WEIGHTS))
        if isinstance(model, FastTextSettings):
            products.append(
                ("buckets and dim", model.buckets * model.dim, "weights", TABLE_WEIGHTS)
            )
        for keys, size, unit, limit in products:
            if size > limit:
                yield (
                    f"models.{name}: {keys} make {size:,} {unit}, which is above the limit of "
                    f"{limit:,}. Lower one of them."
                )


def _weights(model: RecurrentSettings) -> int:
    """Of the layers' matrices. The embeddings depend on the corpus."""
    sizes = [model.width, *[model.hidden] * (model.layers - 1), model.width]
    if isinstance(model, WindowModelSettings):
        sizes[0] *= model.window
        return sum(before * after for before, after in pairwise(sizes))
    gates = 4 if isinstance(model, GatedSettings) else 1
    directions = 2 if isinstance(model, BiLmSettings) else 1
    return directions * gates * sum((before + after) * after for before, after in pairwise(sizes))
