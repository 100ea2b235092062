"""The graph that a recipe's models and tasks make of the stages."""

from typing import Any

from ...schemas.config.recipe import Recipe
from ...schemas.config.tasks import RANDOM
from ...schemas.config.tokens import TaskInit
from ...schemas.errors import TextmillError, suggest
from ...schemas.methods.knowledge import (
    EntityEncoderSettings,
    EntityVectorsSettings,
    TransESettings,
)
from ...schemas.methods.language import KglmSettings, NeuralLanguageSettings
from ...schemas.methods.neural import WarmStartSettings
from ...schemas.workspace.artifacts import fingerprint
from ...trainers.methods import method_of
from .stages import (
    BASELINE,
    FETCHED,
    INIT,
    LABELS,
    MODEL,
    RERANKER,
    STAGES,
    VECTORS,
    Node,
    stage_for,
)
from .task_nodes import Trial, trials_of

ADDED_VECTORS = "entity-vectors"  # where a recipe needs some and has none


def _with_vectors(recipe: Recipe) -> Recipe:
    """Every model that reads entity vectors then names them."""
    models = dict(recipe.models)
    first = next((name for name, m in models.items() if isinstance(m, EntityVectorsSettings)), None)
    for name, model in recipe.models.items():
        if isinstance(model, EntityEncoderSettings | KglmSettings) and not model.vectors:
            if not first and ADDED_VECTORS in recipe.models:
                raise TextmillError(f"{name} needs entity vectors. Rename {ADDED_VECTORS}.")
            models = models if first else {ADDED_VECTORS: TransESettings()} | models
            models[name] = model.model_copy(update={VECTORS: first or ADDED_VECTORS})
    return recipe.model_copy(update={"models": models})


class RunGraph:
    """`nodes` has all that the recipe could build, and `wanted` this run's share, in order."""

    def __init__(self, recipe: Recipe, target: str | None):
        self._recipe = recipe = _with_vectors(recipe)
        self._stages: dict[str, Node] = {}
        self._models: dict[str, Node | None] = {}
        if reranker := recipe.knowledge.reranker:  # it learns from mentions that it has not chosen
            plain = recipe.knowledge.model_copy(update={"rerank": "context"})
            self._recipe = recipe.model_copy(update={"knowledge": plain})
            self._model(reranker)
            self._recipe = recipe
        models = [*map(self._model, recipe.models)]
        models += [self._trial(trial) for trial in trials_of(recipe)]
        own = {}
        if recipe.knowledge.is_given:  # it is built even if no model reads it
            own = self._needs(("mentions" if recipe.corpus.sources else "entities",), None)
        if target in STAGES and all(node.stage != target for node in self._stages.values()):
            self._needs((target,), None)
        for node in self._stages.values():
            alone = sum(other.stage == node.stage for other in self._stages.values()) == 1
            is_plain = alone or node in own.values() or not node.users
            node.names = [node.stage] if is_plain else [f"{node.stage}@{u}" for u in node.users]
        # A fault in a checkpoint or in labels shows before any work on the text.
        # The documents come next, since an exclusion among them may call for new ids.
        stages = sorted(
            self._stages.values(),
            key=lambda node: (node.stage not in (*FETCHED, LABELS), node.stage != "documents"),
        )
        self.nodes = _in_order([*stages, *models])
        wanted = set(_in_order(self._targets(target)))
        wanted |= {node.gate.needs[LABELS] for node in wanted if node.gate}
        self.wanted = [node for node in self.nodes if node in wanted]

    def _model(self, name: str) -> Node:
        if name in self._models:
            if node := self._models[name]:
                return node
            raise TextmillError(f"{name} needs itself, by way of init and vectors. Change one.")
        model, self._models[name] = self._recipe.models[name], None
        needs = self._needs(method_of(model).needs, name)
        if isinstance(model, WarmStartSettings) and model.init:
            is_above = model.init in self._recipe.models
            needs |= {INIT: self._model(model.init)} if is_above else self._needs((INIT,), name)
        if isinstance(model, EntityEncoderSettings | NeuralLanguageSettings) and model.vectors:
            needs[VECTORS] = self._model(model.vectors)
        node = self._models[name] = Node(MODEL, {"model": model}, needs, [], [name])
        return node

    def _trial(self, trial: Trial) -> Node:
        if known := self._models.get(trial.name):
            return known
        how, start = trial.settings, str(trial.settings.init)
        needs = {LABELS: self._given(LABELS, {"settings": how.labels}, trial.task)}
        if start in self._recipe.models:
            needs[INIT] = self._model(start)
        elif start != RANDOM:
            needs[INIT] = self._given(INIT, {INIT: TaskInit(name=start)}, trial.name)
        needs |= {BASELINE: self._trial(trial.baseline)} if trial.baseline else {}
        node = self._models[trial.name] = Node(
            MODEL, {"model": how}, needs, [trial.task], [trial.name]
        )
        if trial.is_gate:
            needs[INIT].gate = node
        return node

    def _given(self, stage: str, settings: dict[str, Any], user: str) -> Node:
        """A stage that the run brings in itself."""
        node = self._stages.setdefault(fingerprint(stage, settings), Node(stage, settings, {}))
        node.users += [user] * (user not in node.users)
        return node

    def _needs(
        self, stages: tuple[str, ...], user: str | None, joined: bool = True
    ) -> dict[str, Node]:
        """With phrases, those stand in for the lines, but not in the stages that make them."""
        nodes, model = {}, self._recipe.models.get(user or "")
        for need in stages:
            if need == RERANKER:
                nodes[need] = self._model(self._recipe.knowledge.rerank)
                continue
            stage = "phrases" if need == "lines" and joined and self._recipe.words.phrases else need
            form = stage_for(stage, self._recipe, model)
            needs = self._needs(form.needs, user, stage not in ("ngrams", "phrases"))
            settings = form.settings(self._recipe, model)
            identity = fingerprint(stage, settings, [id(node) for node in needs.values()])
            new = Node(stage, settings, needs, [], [], form.transform, form.tables, form.ids)
            nodes[need] = node = self._stages.setdefault(identity, new)
            if user and user not in node.users:
                node.users.append(user)
        return nodes

    def _targets(self, target: str | None) -> list[Node]:
        if target is None and not self.nodes:
            raise TextmillError(
                "The recipe has no models. Add one, such as `models: {vectors: {method: glove}}`, "
                "or name a data stage with --stage."
            )
        targets = [
            node
            for node in self.nodes
            if target in (None, *node.names, *(f"{node.stage}@{user}" for user in node.users))
            or target == node.stage != MODEL
            or (node.stage == MODEL and target in node.users)
        ]
        if not targets:
            known = dict.fromkeys([*STAGES, *(name for node in self.nodes for name in node.names)])
            raise TextmillError(f"There is no stage {target!r}. {suggest(str(target), known)}")
        return targets


def _in_order(nodes: list[Node], found: dict[Node, None] | None = None) -> list[Node]:
    """These, each after all that it needs."""
    found = {} if found is None else found
    for node in (node for node in nodes if node not in found):
        _in_order([*node.needs.values()], found)
        found[node] = None
    return [*found]
