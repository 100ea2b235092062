"""Runs a recipe with Ray: from this process, or as a job on a cluster."""

from ...schemas.config.recipe import Recipe
from ..engine.observer import Observer
from ..engine.run_options import RunOptions
from ..engine.runner import Result
from .backend import run_with_ray_backend
from .job import submit


def run_on_ray(recipe: Recipe, options: RunOptions, observer: Observer, wait: bool) -> Result:
    """With `wait`, it waits for a workspace that is in use."""
    launch = submit if recipe.compute.submits_a_job else run_with_ray_backend
    return launch(recipe, options, observer, wait)
