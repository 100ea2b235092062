"""Decides whether a new version of a model may replace the published one.

Every version of a model is scored on the same stored examples, and the bar is the best version so
far. So small losses cannot add up, and a source that is ruined cannot take the examples with it.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa

from ...schemas.arrow.tables import HELD_OUT
from ...schemas.storage.paths import Location, local_copy
from ...schemas.workspace.artifacts import MANIFEST, Manifest
from ...schemas.workspace.ledger import Ledger
from ...schemas.workspace.lineage import Version
from ...schemas.workspace.versions import Versions
from ...schemas.workspace.workspace import MODEL, GateRecord, Workspace
from ...trainers.gate import GateMetric, cosines, gate_metric_for
from ...trainers.gate.score import ScoringContext
from ...trainers.methods import stored_method
from ..engine.backend import Backend
from ..engine.context import RunContext
from ..graph.nodes import Node
from ..incremental.provenance import excluded_in
from ..models.policy import Action, Check, ModelInputs
from . import held_out
from .example_kinds import EXAMPLE_KINDS
from .scores import Scores, is_at_chance, score_versions
from .task_gate import compare_on_task, task_refusal
from .verdicts import Verdict

NEW_TEXT_CHARACTERS = 1 << 16  # of the new held-out text, whose scores are only reported
RENEWAL_GROWTH = 4  # the examples are renewed once this many times as many are to be had


class Gate:
    """The gate of one model in one run."""

    def __init__(self, run: RunContext, node: Node, inputs: ModelInputs):
        self._run = run
        self._node = node
        self._inputs = inputs
        self._decision = inputs.decision
        self._metric = gate_metric_for(node.model.method_name, node.method.kind)
        self._kind = EXAMPLE_KINDS[self._metric.examples]
        self._judges_on_text = self._metric.examples == "texts"
        self._record = run.workspace.read_state().gates.get(node.name)
        documents = inputs.documents if self._judges_on_text else None
        self._data = documents or inputs.manifests[self._kind.stage]

    def shrinkage(self) -> str:
        """Why the model is not even trained, if its data has lost over half of its size."""
        if not (self._record and self._comparable_version()):
            return ""
        size = self._kind.size(self._data)
        if 2 * size >= self._record.size:
            return ""
        return (
            f"its data has shrunk by over half, from {self._record.size:,} to {size:,} "
            f"{self._kind.unit}"
        )

    def judge(self, location: Location, new: Manifest, backend: Backend) -> Verdict:
        """`new` lists the files of the version at `location`, which may still be a draft."""
        # A watcher may have taken in an exclusion while this version trained.
        ledger = Ledger.read(self._run.workspace.ledger)
        if excluded_in(new, ledger):
            return Verdict(refusal="it has learned from excluded text")
        last = self._comparable_version()
        if not last:
            return Verdict()
        with local_copy(location) as folder:
            scores, compared = self._measure(folder, new, last, ledger)
            verdict = self._verdict(scores, compared, last)
            if self._decision.check is Check.AS_GOOD_AS_BEST and not verdict.refusal:
                self._add_task_verdict(verdict, folder, last, backend)
        if self._run.options.force:
            verdict.overruled = verdict.refusal
            verdict.refusal = ""
        return verdict

    def accept(self, new: Version, verdict: Verdict) -> None:
        """Records what later versions will be held to, as `new` is about to be published."""
        options, record = self._run.options, self._record
        examples = self._kind.sample(self._data)
        size = self._kind.size(self._data)
        best = new.number
        task_best: dict[str, float] = {}
        starts_over = verdict.overruled or options.rebuild or not self._comparable_version()
        if record and not starts_over:
            usable = self._kind.unseen(self._stored_examples(), self._data, [new.manifest])
            if RENEWAL_GROWTH * usable["text"].nbytes > examples["text"].nbytes:
                examples = usable
            if not options.force:
                size = max(size, record.size)
            best = verdict.best or new.number
            if self._decision.check is Check.AS_GOOD_AS_BEST:
                task_best = record.task_best
        if on_task := verdict.compared.get("task"):
            task, score = str(on_task["labels"]), float(on_task["after"])
            task_best = {task: max(score, task_best.get(task, score))}
        folder = held_out.store(self._run.workspace, examples)
        with self._run.workspace.updating_state() as state:
            state.gates[self._node.name] = GateRecord(
                best=best, examples=folder, size=size, task_best=task_best
            )

    def _comparable_version(self) -> Version | None:
        """The version to replace, if there is one and it is of the same family."""
        last = self._decision.last
        if not last:
            return None
        stored = last.manifest.settings
        if self._node.is_task:
            is_comparable = stored["method"] == self._node.model.method_name
        else:
            is_comparable = _stored_metric(stored) == self._metric
        return last if is_comparable else None

    def _measure(
        self, folder: Path, new: Manifest, last: Version, ledger: Ledger
    ) -> tuple[Scores | None, dict[str, Any]]:
        """The scores that decide, if enough is held out, and all figures for `metrics.json`."""
        rivals = self._rivals(last, ledger)
        compared: dict[str, Any] = {"measure": self._metric.name, "with": last.number}
        with local_copy(last.folder) as last_folder:
            entities = self._data.parts[0] if self._metric.examples == "triples" else None
            context = ScoringContext(self._run.recipe.resolved_words, last_folder, entities)

            def scores_on(examples: pa.Table, versions: Mapping[int, Version]) -> Scores | None:
                manifests = [new, *(version.manifest for version in versions.values())]
                texts = self._kind.unseen(examples, self._data, manifests)["text"].to_pylist()
                return score_versions(self._metric, texts, context, folder, versions)

            stored = self._stored_examples()
            scores = scores_on(stored, rivals)
            # Today's held-out data judges only a model that has too little of its own.
            if not scores and (self._judges_on_text or not len(stored)):
                scores = scores_on(self._kind.sample(self._data), rivals)

            is_continued = self._decision.action is Action.CONTINUE
            if is_continued and self._judges_on_text:
                later = [part for part in self._data.parts if part.batch > last.lineage.basis.batch]
                new_text = held_out.sample_texts(later, NEW_TEXT_CHARACTERS)
                if on_new_text := scores_on(new_text, {last.number: last}):
                    compared["new"] = on_new_text.before_and_after(last.number)
            if is_continued and self._node.has_vectors:
                compared["cosine"] = _cosines(self._node, last_folder, folder)
        if scores:
            compared["pinned"] = scores.before_and_after(last.number)
        return scores, compared

    def _verdict(self, scores: Scores | None, compared: dict[str, Any], last: Version) -> Verdict:
        check, metric = self._decision.check, self._metric.name
        verdict = Verdict(compared=compared)
        if not scores:
            if check is Check.AS_GOOD_AS_BEST and self._has_something_to_lose(last):
                verdict.refusal = f"too little is held out to judge it on. {self._kind.remedy}"
        elif check is Check.AS_GOOD_AS_BEST:
            verdict.refusal = scores.refusal(metric, self._run.recipe.refresh.tolerance)
            is_new_best = scores.new.loss < scores.earlier[scores.best].loss
            verdict.best = None if is_new_best else scores.best
        elif check is Check.BETTER_THAN_CHANCE and not is_at_chance(scores.earlier[last.number]):
            verdict.refusal = scores.chance_refusal(metric)
        return verdict

    def _add_task_verdict(
        self, verdict: Verdict, folder: Path, last: Version, backend: Backend
    ) -> None:
        task, labels = self._node.gate_task, self._inputs.gate_labels
        if not (task and labels):
            return
        compared = compare_on_task(self._run, task, labels, last.manifest, folder, backend)
        best = self._record.task_best.get(compared["labels"]) if self._record else None
        verdict.compared["task"] = compared
        verdict.refusal = task_refusal(compared, best, self._run.recipe.refresh.tolerance)

    def _rivals(self, last: Version, ledger: Ledger) -> dict[int, Version]:
        """The published version, and the best one if the new one is held to that."""
        rivals = {last.number: last}
        if self._record and self._decision.check is Check.AS_GOOD_AS_BEST:
            best = self._run.versions_of(self._node.name).read(self._record.best)
            if best and not excluded_in(best.manifest, ledger):
                rivals[best.number] = best
        return rivals

    def _stored_examples(self) -> pa.Table:
        if not self._record:
            return HELD_OUT.empty_table()
        return held_out.read(self._run.workspace, self._record.examples)

    def _has_something_to_lose(self, version: Version) -> bool:
        """Without triples, `transe` only derives vectors from names, so nothing can be ruined."""
        files = version.manifest.parts[0].files
        return self._metric.examples != "triples" or "relations.safetensors" in files


def adopt_published(workspace: Workspace) -> None:
    """Gives a gate record to each published model that has none, before its data changes."""
    state = workspace.read_state()
    for name, model in state.stages.items():
        if model.stage != MODEL or name in state.gates:
            continue
        kind = EXAMPLE_KINDS[_stored_metric(model.settings).examples]
        path = model.input_paths.get(kind.stage)
        if not path and kind.stage in state.stages:
            path = state.stages[kind.stage].path
        data = Manifest.read(workspace.root / path / MANIFEST) if path else None
        published = Versions(workspace.root, name).current()
        if data and published:
            examples = held_out.store(workspace, kind.sample(data))
            record = GateRecord(best=published, examples=examples, size=kind.size(data))
            with workspace.updating_state() as changing:
                changing.gates[name] = record


def _stored_metric(settings: dict[str, Any]) -> GateMetric:
    return gate_metric_for(settings["method"], stored_method(settings).kind)


def _cosines(node: Node, last: Path, new: Path) -> dict[str, float]:
    """How far the vectors have moved."""
    similarities = {}
    if node.has_words:
        similarities["words"] = cosines.word_cosine(last, new)
    if node.method.kind == "entities":
        similarities["entities"] = cosines.entity_cosine(last, new)
    return similarities
