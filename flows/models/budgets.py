"""Turns a network's `budget` into steps, once, and records them in the workspace's state.

A run swaps each recorded budget for its steps before it builds its graph. So keys, checkpoints and
published settings are those of a recipe that names the steps. A network that still has a budget
after that is timed on a short stream of masks, just before it is trained.
"""

from ...schemas.config.limits import exceeded_limits
from ...schemas.config.recipe import Recipe
from ...schemas.config.settings import ModelSettings
from ...schemas.errors import TextmillError
from ...schemas.methods.neural import NeuralSettings
from ...schemas.workspace.artifacts import fingerprint
from ...schemas.workspace.ownership import remove_training
from ...schemas.workspace.workspace import WorkspaceState
from ...trainers.job import Job
from ...trainers.timing import seconds_per_step
from ..engine.backend import Backend
from ..graph.nodes import Node

# These do not change how long a step takes, so a change to them keeps the steps.
_OPTIMISER_KEYS = {"rate", "warmup", "decay", "weight_decay", "clip"}


def has_budget(node: Node) -> bool:
    return node.is_model and isinstance(node.model, NeuralSettings) and bool(node.model.budget)


def budget_key(recipe: Recipe, name: str) -> str:
    """A digest of the settings that shape a step. The text and `compute` are not among them."""
    model = recipe.models[name]
    settings = model.model_dump(mode="json", exclude=model.unhashed_keys | _OPTIMISER_KEYS)
    ancestor = model
    while (init := getattr(ancestor, "init", None)) in recipe.models:
        ancestor = recipe.models[str(init)]
    return fingerprint(settings, _architecture(ancestor), recipe.tokenizer)


def _architecture(model: ModelSettings) -> dict[str, object]:
    return model.model_dump(mode="json", include={"init", *getattr(model, "architecture", ())})


def with_recorded_steps(recipe: Recipe, state: WorkspaceState) -> Recipe:
    models = dict(recipe.models)
    for name, model in recipe.models.items():
        if not (isinstance(model, NeuralSettings) and model.budget):
            continue
        if steps := state.budgets.get(budget_key(recipe, name)):
            models[name] = model.with_steps(steps)
    return recipe.model_copy(update={"models": models})


def measure_steps(job: Job[NeuralSettings], recipe: Recipe, backend: Backend) -> int:
    """Times the job where it will be trained, and returns the steps that fit into its budget."""
    budget = job.settings.budget or 0
    backend.observer.say(f"{job.name}: Timing some steps, to fit them to its budget.")
    remove_training(job.folder)
    backend.train(job)
    if not job.history.exists():
        raise TextmillError(
            f"models.{job.name}.budget: {job.method} has a training loop of its own, which cannot "
            "be timed. Set steps instead."
        )
    seconds = seconds_per_step(job)
    remove_training(job.folder)

    steps = max(1, int(float(f"{budget / seconds:.2g}")))  # a timing has no more digits than two
    model = job.settings.with_steps(steps)
    alone = recipe.model_copy(update={"models": {job.name: model}, "search": {}})
    if problems := exceeded_limits(alone):
        raise TextmillError(f"models.{job.name}.budget is too long. {problems[0]}")
    backend.observer.say(
        f"{job.name}: A step takes {seconds:.3g} s, so its budget comes to `steps: {steps}` and "
        f"`warmup: {model.warmup}`. Later runs keep these."
    )
    return steps
