"""Turns a search into trials. Each is a model or a task in a copy of the recipe.

So a trial gets its data stages, and its steps for a budget, just as any model does. Only its
training is left to the search, and nothing of it is published.
"""

from dataclasses import replace
from pathlib import Path

from ...schemas.config.recipe import Recipe
from ...schemas.config.search import with_values
from ...trainers.job import Job
from ...trainers.trials import Trial
from ..engine.context import RunContext
from ..engine.planner import Planner
from ..graph.builder import in_dependency_order
from ..graph.nodes import LABELS, Node
from ..models.draft import model_description
from ..models.jobs import training_job
from .winners import PendingSearch


def trial_names(search: PendingSearch) -> list[str]:
    return [f"{search.node.name}-trial-{number + 1}" for number in range(len(search.trials))]


def recipe_with_trials(recipe: Recipe, search: PendingSearch) -> Recipe:
    node = search.node
    names = trial_names(search)
    values_by_name = dict(zip(names, search.trials, strict=True))
    models, tasks = dict(recipe.models), dict(recipe.tasks)
    if node.is_task:
        alone = {"models": None, "baseline": "none"}
        for name, values in values_by_name.items():
            tasks[name] = node.model.model_copy(update=values | alone)  # pyright: ignore
    else:
        for name, values in values_by_name.items():
            models[name] = with_values(models[node.name], values)
        for name, task in recipe.tasks.items():
            if task.models and node.name in task.models:
                tasks[name] = task.model_copy(update={"models": [*task.models, *names]})
            elif task.init == node.name:  # A trial may learn from the task's training examples too.
                scored = {"init": None, "models": names, "baseline": "none"}
                tasks[f"{name}-of-trials"] = task.model_copy(update=scored)
    return recipe.model_copy(update={"models": models, "tasks": tasks})


class TrialPlanner(Planner):
    """Visits all that the trials need, and not the trials themselves."""

    def __init__(self, run: RunContext, search: PendingSearch):
        super().__init__(run)
        self._search = search
        by_name = {node.name: node for node in run.checked.graph.nodes}
        self._trials = [by_name[name] for name in trial_names(search)]
        self._judge = None if search.node.is_task else by_name[search.judge.name]
        labels = [self._judge.needs[LABELS]] if self._judge else []
        # Listed once, since masks that a budget gives a trial later must count as new to the run.
        self._nodes = in_dependency_order([*labels, *self._trials])

    def nodes(self) -> list[Node]:
        return list(self._nodes)

    def expand(self, node: Node) -> list[Node]:
        nodes = super().expand(node)
        is_ready = node in self._trials and not self.awaits_timing(node)
        return [other for other in nodes if not (is_ready and other is node)]

    def trials(self) -> list[Trial]:
        """Call it once the nodes have been visited."""
        return [self._trial(node) for node in self._trials]

    def _trial(self, node: Node) -> Trial:
        run, plan = self._run, self.plan(node)
        job = training_job(run, plan, self.models.inputs_of(node), out=Path())
        # The winner will look for its checkpoints under the name of what is searched.
        job = replace(job, folder=run.workspace.training / self._search.node.name / job.folder.name)
        if not self._judge:
            return Trial(job)
        needs = {role: need for role, need in self._judge.needs.items() if not need.is_model}
        judge = Job(
            name=self._judge.name,
            settings=self._judge.model,
            seed=job.seed,
            inputs={role: run.manifest_of(need) for role, need in needs.items()},
            folder=Path(),
            out=Path(),
            compute=job.compute,
        )
        return Trial(job, judge, model_description(run, plan))
