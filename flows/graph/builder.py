"""Builds the graph of stages and models that a recipe stands for."""

from ...schemas.config.labels import RetrievalFiles
from ...schemas.config.outputs import Results
from ...schemas.config.recipe import Recipe, is_hub_name
from ...schemas.config.settings import Settings
from ...schemas.config.tasks import RANDOM, LinkSettings
from ...schemas.config.tokens import TaskCheckpointImport
from ...schemas.errors import TextmillError, suggest
from ...schemas.methods.adaptation import AdaptSettings
from ...schemas.methods.knowledge import (
    EntityEncoderSettings,
    TrainedLinkerSettings,
)
from ...schemas.methods.language import NeuralLanguageSettings
from ...schemas.methods.neural import WarmStartSettings
from ...schemas.methods.retrieval import EmbedderSettings
from ...schemas.storage.paths import locate
from ...schemas.workspace.artifacts import fingerprint
from ...schemas.workspace.workspace import MODEL
from ...trainers.methods import method_of
from .fine_tunings import FineTuning, fine_tunings_of
from .implied_inputs import with_implied_inputs
from .nodes import APPLIED, BASELINE, DOCUMENTS, INIT, LABELS, OUTPUTS, RERANKER, VECTORS, Node
from .stages import STAGES, stage_for


class RunGraph:
    """`nodes` has all that the recipe could build, and `wanted` those that the target needs.

    In both, each node comes after all that it needs.
    """

    def __init__(self, recipe: Recipe, target: str | None):
        self._fine_tunings = fine_tunings = fine_tunings_of(recipe)  # of no implied model
        self._recipe = recipe = with_implied_inputs(recipe)
        self._stages: dict[str, Node] = {}  # by a digest of their settings and needs
        self._models: dict[str, Node] = {}
        self._unfinished: set[str] = set()  # the models whose needs are being added

        self._add_linking_models(fine_tunings)
        models = [self._add_model(name) for name in recipe.models]
        models += [self._add_fine_tuning(each) for each in fine_tunings]
        outputs = [self._add_output(name) for name in recipe.outputs]
        knowledge = []
        if recipe.knowledge.is_configured:  # it is built even if no model reads it
            knowledge = [self._add_stage("mentions" if recipe.corpus.sources else "entities")]
        if target in STAGES and all(node.stage != target for node in self._stages.values()):
            self._add_stage(str(target))
        self._name_stages(plainly_named=knowledge)

        stages = sorted((n for n in self._stages.values() if n not in outputs), key=_urgency)
        self.nodes = in_dependency_order([*stages, *models, *outputs])
        wanted = set(in_dependency_order(self._targets(target)))
        wanted |= {node.gate_task.needs[LABELS] for node in wanted if node.gate_task}
        self.wanted = [node for node in self.nodes if node in wanted]

    def _add_linking_models(self, fine_tunings: list[FineTuning]) -> None:
        """A reranker or a trained linker learns from mentions that no network has chosen."""
        recipe = self._recipe
        knowledge = recipe.knowledge
        plain = {"linker": None} | ({"rerank": "context"} if knowledge.reranker else {})
        self._recipe = recipe.model_copy(update={"knowledge": knowledge.model_copy(update=plain)})
        if knowledge.reranker:
            self._add_model(knowledge.reranker)
        linkers = [
            self._add_model(name).name
            for name, model in recipe.models.items()
            if isinstance(model, TrainedLinkerSettings)
        ]
        linkers += [
            self._add_fine_tuning(each).name
            for each in fine_tunings
            if isinstance(each.settings, LinkSettings)
        ]
        self._recipe = recipe
        if knowledge.linker and knowledge.linker not in linkers:
            raise TextmillError(
                f"knowledge.linker: {knowledge.linker!r} is no `linker` model, nor the model of a "
                f"`link` task. {suggest(knowledge.linker, linkers)}"
            )

    def _add_model(self, name: str) -> Node:
        if name in self._models:
            return self._models[name]
        if name in self._unfinished:
            raise TextmillError(f"{name} needs itself, by way of init and vectors. Change one.")
        self._unfinished.add(name)
        model = self._recipe.models[name]
        needs = {stage: self._add_stage(stage, name) for stage in method_of(model).needs}
        if isinstance(model, WarmStartSettings) and model.init:
            if model.init in self._recipe.models:
                needs[INIT] = self._add_model(model.init)
            elif isinstance(model, EmbedderSettings):  # It needs the checkpoint's pooling too.
                needs[INIT] = self._add_task_checkpoint(model.init, name)
            else:
                needs[INIT] = self._add_stage(INIT, name)
        reads_vectors = (EntityEncoderSettings, NeuralLanguageSettings, AdaptSettings)
        if isinstance(model, reads_vectors) and model.vectors:
            needs[VECTORS] = self._add_model(model.vectors)
        if isinstance(model, AdaptSettings):
            needs |= self._add_adaptation_inputs(name, model)
        if isinstance(model, EmbedderSettings):
            tasks = self._tasks_of(name)
            needs |= self._add_labels_of([each for each in tasks if each.is_retrieval])
        self._models[name] = Node(stage=MODEL, settings={"model": model}, needs=needs, names=[name])
        return self._models[name]

    def _add_adaptation_inputs(self, name: str, model: AdaptSettings) -> dict[str, Node]:
        """The table's names, and the examples of each task that fine-tunes the model."""
        needs = {"entities": self._add_stage("entities", name)} if model.links else {}
        return needs | self._add_labels_of(self._tasks_of(name) if model.task_weight else [])

    def _tasks_of(self, model: str) -> list[FineTuning]:
        return [each for each in self._fine_tunings if each.settings.init == model]

    def _add_labels_of(self, tasks: list[FineTuning]) -> dict[str, Node]:
        numbered = enumerate(tasks, 1)
        return {f"{LABELS}-{number}": self._add_labels(each) for number, each in numbered}

    def _add_labels(self, fine_tuning: FineTuning) -> Node:
        return self._add_import(LABELS, {"settings": fine_tuning.settings.labels}, fine_tuning.task)

    def _add_fine_tuning(self, fine_tuning: FineTuning) -> Node:
        name, task, settings = fine_tuning.name, fine_tuning.task, fine_tuning.settings
        if name in self._models:
            return self._models[name]
        needs = {LABELS: self._add_labels(fine_tuning)}
        for stage in method_of(settings).needs:
            if stage != LABELS:
                needs[stage] = self._add_stage(stage, task)
        start = str(settings.init)
        if start in self._recipe.models:
            needs[INIT] = self._add_model(start)
        elif start != RANDOM:
            needs[INIT] = self._add_task_checkpoint(start, name)
        if fine_tuning.baseline:
            needs[BASELINE] = self._add_fine_tuning(fine_tuning.baseline)
        node = Node(
            stage=MODEL, settings={"model": settings}, needs=needs, users=[task], names=[name]
        )
        if fine_tuning.is_gate:
            needs[INIT].gate_task = node
        self._models[name] = node
        return node

    def _add_output(self, name: str) -> Node:
        """A model of another workspace is no node, and is read where it lies."""
        output = self._recipe.outputs[name]
        needs = {DOCUMENTS: self._add_stage(DOCUMENTS, name)}
        if self._recipe.may_name_a_model(output.model):
            if output.model not in self._models:
                advice = suggest(output.model, self._models)
                raise TextmillError(f"outputs.{name}: there is no {output.model!r}. {advice}")
            needs[APPLIED] = self._models[output.model]
        elif _is_checkpoint(output.model):
            needs[APPLIED] = self._add_task_checkpoint(output.model, name)
        settings: dict[str, Settings] = {"settings": Results(results=output.results)}
        new = Node(stage=OUTPUTS, settings=settings, needs=needs, transform="ApplyModel")
        return self._share(fingerprint(OUTPUTS, name), new, name)

    def _add_task_checkpoint(self, checkpoint: str, user: str) -> Node:
        return self._add_import(INIT, {INIT: TaskCheckpointImport(name=checkpoint)}, user)

    def _add_import(self, stage: str, settings: dict[str, Settings], user: str) -> Node:
        """A stage that brings in the user's files, and needs no other."""
        new = Node(stage=stage, settings=settings)
        return self._share(fingerprint(stage, settings), new, user)

    def _add_stage(self, name: str, user: str | None = None, with_phrases: bool = True) -> Node:
        """With `words.phrases`, those stand in for the lines, except where they are made."""
        recipe = self._recipe
        if name == RERANKER:
            return self._models[str(recipe.knowledge.network)]
        if name not in STAGES:
            raise TextmillError(f"{user} needs the unknown stage {name!r}. {suggest(name, STAGES)}")
        if name == "lines" and with_phrases and recipe.words.phrases:
            name = "phrases"
        model = recipe.models.get(user or "")
        stage = stage_for(name, recipe, model)
        makes_phrases = name in ("ngrams", "phrases")
        needs = {need: self._add_stage(need, user, not makes_phrases) for need in stage.needs}
        new = Node(
            stage=name,
            settings=stage.settings(recipe, model),
            needs=needs,
            transform=stage.transform,
            tables=stage.tables,
            ids=stage.ids,
        )
        identity = fingerprint(name, new.settings, [id(need) for need in needs.values()])
        return self._share(identity, new, user)

    def _share(self, identity: str, new: Node, user: str | None) -> Node:
        """Gives the equal node that the graph has already, if there is one."""
        node = self._stages.setdefault(identity, new)
        if user and user not in node.users:
            node.users.append(user)
        return node

    def _name_stages(self, plainly_named: list[Node]) -> None:
        """A stage with several instances has one name for each model, such as `masks@encoder`."""
        for node in self._stages.values():
            instances = [other for other in self._stages.values() if other.stage == node.stage]
            if len(instances) == 1 or node in plainly_named or not node.users:
                node.names = [node.stage]
            else:
                node.names = [f"{node.stage}@{user}" for user in node.users]

    def _targets(self, target: str | None) -> list[Node]:
        if target is None:
            if not self.nodes:
                raise TextmillError(
                    "The recipe has no models. Add one, such as `models: {vectors: {method: "
                    "glove}}`, or name a data stage with --stage."
                )
            return self.nodes
        targets = [node for node in self.nodes if target in _selectors(node)]
        if not targets:
            known = dict.fromkeys([*STAGES, *(name for node in self.nodes for name in node.names)])
            raise TextmillError(f"There is no stage {target!r}. {suggest(target, known)}")
        return targets


def _is_checkpoint(name: str) -> bool:
    if is_hub_name(name):
        return True
    return (locate(name) / "config.json").is_file() and not (locate(name) / "model.json").is_file()


def _selectors(node: Node) -> list[str]:
    """The values of `--stage` that ask for this node. A task's name asks for its fine-tunings."""
    instances = [f"{node.stage}@{user}" for user in node.users]
    groups = node.users if node.is_model else [node.stage]
    return [*node.names, *instances, *groups]


def _urgency(node: Node) -> int:
    """A retrieval task's documents come after the corpus's, which tell what texts are excluded."""
    if not node.runs_first:
        return 3
    if node.stage == LABELS and isinstance(node.setting("settings"), RetrievalFiles):
        return 2
    return 1 if node.stage == DOCUMENTS else 0


def in_dependency_order(nodes: list[Node]) -> list[Node]:
    """These and all that they need."""
    ordered: dict[Node, None] = {}

    def visit(node: Node) -> None:
        if node not in ordered:
            for need in node.needs.values():
                visit(need)
            ordered[node] = None

    for node in nodes:
        visit(node)
    return list(ordered)
