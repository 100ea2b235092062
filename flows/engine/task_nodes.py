"""Which fine-tunings a recipe's tasks stand for, and what each is compared with."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from ...schemas.config.recipe import Recipe
from ...schemas.config.tasks import RANDOM, TaskSettings
from ...schemas.errors import TextmillError
from ...schemas.methods.language import GptSettings, KglmSettings, NeuralLanguageSettings
from ...schemas.methods.neural import WarmStartSettings
from ...trainers.methods import method_of
from ...trainers.tasks.kinds import fitting


class Trial(NamedTuple):
    name: str  # of the model that comes of it
    task: str
    settings: TaskSettings  # with the `init` that it starts from
    baseline: "Trial | None" = None
    is_gate: bool = False


def trials_of(recipe: Recipe) -> list[Trial]:
    trials, names = [t for task in recipe.tasks for t in _trials(recipe, task)], dict[str, Any]()
    for trial in [*trials, *(trial.baseline for trial in trials if trial.baseline)]:
        own = trial.task, trial.settings
        if trial.name in recipe.models or names.setdefault(trial.name.casefold(), own) != own:
            raise TextmillError(
                f"tasks.{trial.task}: two models would be {trial.name}. Rename one."
            )
    if (gate := recipe.refresh.gate) and not any(trial.is_gate for trial in trials):
        raise TextmillError(f"refresh.gate: the task {gate} scores none of the recipe's models.")
    return trials


def _trials(recipe: Recipe, task: str) -> Iterator[Trial]:
    how, is_gate = recipe.tasks[task], task == recipe.refresh.gate
    if not how.language and (language := recipe.resolved_words.language):
        how = how.model_copy(update={"language": language})

    def trial(start: str, random: bool = how.random) -> Trial:
        called = re.sub(r"[^\w-]+", "-", start.rstrip("/").rpartition("/")[2]).strip("-")
        name = f"{task}-{called}" + f"-{RANDOM}" * (random and not how.random)
        return Trial(name, task, how.model_copy(update={"init": start, "random": random}))

    def baseline(model: str) -> Trial | None:
        if how.baseline != "auto":
            return None if how.baseline in ("none", model) else trial(how.baseline)
        if how.init or how.random:
            return None
        init = getattr(own := recipe.models[model], "init", None)
        return trial(init) if init and isinstance(own, WarmStartSettings) else trial(model, True)

    named = [name for name in how.models or [how.init, how.baseline] if name in recipe.models]
    if unfit := [name for name in named if not _suits(recipe.models[name], how)]:
        raise TextmillError(
            f"tasks.{task}: {unfit[0]} is a {recipe.models[unfit[0]].method} model, which this "
            f"{how.kind} task cannot start from."
        )
    if how.init:
        is_gate &= how.init in recipe.models
        yield Trial(task, task, how, baseline(how.init), is_gate)
        return
    if not (models := how.models or [n for n, own in recipe.models.items() if _suits(own, how)]):
        raise TextmillError(f"tasks.{task}: no model of the recipe suits it. Add one, or set init.")
    yield from (trial(m)._replace(baseline=baseline(m), is_gate=is_gate) for m in models)


def _suits(model: Any, how: TaskSettings) -> bool:
    method = method_of(model)
    if isinstance(model, NeuralLanguageSettings) and not isinstance(model, KglmSettings):
        start = "gpt" if isinstance(model, GptSettings) else "recurrent"
    elif method.kind == "encoder":
        start = "t5" if model.decodes else "encoder"
    else:
        start = "vectors" * ("lines" in method.needs)
    return bool(fitting(how, start))
