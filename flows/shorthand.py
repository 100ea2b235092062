"""The recipe that `textmill train METHOD FILE... KEY=VALUE...` stands for."""

import re
from pathlib import Path

from ..schemas.errors import TextmillError, suggest
from ..schemas.loading import load_recipe
from ..schemas.recipe import Recipe
from ..trainers.methods import METHODS


def one_model_recipe(method: str, arguments: list[str], workspace: Path) -> Recipe:
    """Bare keys are the model's, unless only the recipe has them, as it has `seed`."""
    if method not in METHODS:
        raise TextmillError(f"There is no method {method!r}. {suggest(method, METHODS)}")
    files, overrides = [], []
    for argument in arguments:
        setting = re.match(r"(\w+)[\w.-]*=", argument)
        if not setting or Path(argument).exists():
            files.append(argument)
        elif setting[1] in Recipe.model_fields:
            overrides.append(argument)
        else:
            overrides.append(f"models.{method}.{argument}")
    if not files:
        raise TextmillError("Name at least one file, folder or glob to train on.")
    models = {method: {"method": method}}
    fields = {"workspace": workspace, "corpus": {"sources": files}, "models": models}
    return load_recipe(fields, overrides)
