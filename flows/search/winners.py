"""Puts the recorded winners in place, and finds the searches that have none yet.

A search is keyed by settings and not by text, so a refresh keeps its winner. A model's winner
goes into the recipe. A task has one search for each model that it starts from, so that a baseline
is tuned as well as its rival, and those winners go into the graph's nodes.
"""

from typing import NamedTuple

from ...schemas.config.recipe import Recipe
from ...schemas.config.search import Search, Values, with_values
from ...schemas.config.settings import ModelSettings
from ...schemas.errors import TextmillError
from ...schemas.workspace.artifacts import fingerprint
from ...schemas.workspace.workspace import WorkspaceState
from ..graph.builder import RunGraph
from ..graph.fine_tunings import FineTuning, fine_tunings_of
from ..graph.nodes import Node


class PendingSearch(NamedTuple):
    node: Node  # the model or the fine-tuning whose settings are searched
    judge: Node  # the fine-tuning whose dev score counts
    key: str
    trials: list[Values]


def with_winners(recipe: Recipe, state: WorkspaceState) -> Recipe:
    models = dict(recipe.models)
    for name in recipe.search.keys() & models.keys():
        record = state.searches.get(name)
        if record and record.key == _model_search_key(recipe, name):
            models[name] = with_values(models[name], record.winner.values)
    return recipe.model_copy(update={"models": models})


def settle_searches(written: Recipe, graph: RunGraph, state: WorkspaceState) -> list[PendingSearch]:
    """Gives the graph's fine-tunings their winners, and returns the searches that the run needs.

    `written` is the recipe without any winner.
    """
    pending = []
    for node in graph.nodes:
        search = _search_of(node, written, graph)
        if not search:
            continue
        record = state.searches.get(node.name)
        if not (record and record.key == search.key):
            pending.append(search)
        elif node.is_task:
            node.settings = {"model": node.model.model_copy(update=record.winner.values)}
    return [search for search in pending if search.node in graph.wanted]


def _search_of(node: Node, recipe: Recipe, graph: RunGraph) -> PendingSearch | None:
    if not node.is_model:
        return None
    name = node.users[0] if node.is_task else node.name
    search = recipe.search.get(name)
    if not search:
        return None
    settings = (recipe.tasks if node.is_task else recipe.models)[name]
    trials = [
        with_values(settings, values).model_dump(mode="json", include=set(values))
        for values in search.combinations(recipe.seed)
    ]
    if node.is_task:
        return PendingSearch(node, node, _key(recipe, search, node.model), trials)
    judge_name = _judge_of(recipe, name).name
    judge = next(other for other in graph.nodes if other.name == judge_name)
    return PendingSearch(node, judge, _model_search_key(recipe, name), trials)


def _model_search_key(recipe: Recipe, name: str) -> str:
    return _key(recipe, recipe.search[name], recipe.models[name], _judge_of(recipe, name).settings)


def _judge_of(recipe: Recipe, name: str) -> FineTuning:
    task = recipe.search[name].task
    judges = [
        each
        for each in fine_tunings_of(recipe)
        if each.settings.init == name and task in (None, each.task)
    ]
    if len(judges) == 1:
        return judges[0]
    if judges:
        names = ", ".join(each.task for each in judges)
        raise TextmillError(f"search.{name}.task: say which task judges the trials, of {names}.")
    problem = f"the task {task} does not fine-tune" if task else "no task fine-tunes"
    raise TextmillError(f"search.{name}: {problem} {name}, so nothing can judge its trials.")


def _key(recipe: Recipe, search: Search, *settings: ModelSettings) -> str:
    fields = [each.model_dump(mode="json", exclude=each.unhashed_keys) for each in settings]
    return fingerprint(search, fields, recipe.seed)
