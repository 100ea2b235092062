"""Decides whether a new version of a model may replace the published one.

Every version of a model is scored on the same stored examples, and the bar is the best version so
far. So small losses cannot add up, and a source that is ruined cannot take the examples with it.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from ...schemas.arrow.tables import HELD_OUT
from ...schemas.storage.paths import Location, on_disk
from ...schemas.workspace.artifacts import MANIFEST, Manifest
from ...schemas.workspace.ledger import Ledger
from ...schemas.workspace.lineage import Version
from ...schemas.workspace.versions import Versions
from ...schemas.workspace.workspace import MODEL, GateRecord, Workspace
from ...trainers.gate import GateMetric, cosines, measure_of
from ...trainers.gate.score import GateScore, ScoringContext
from ...trainers.methods import stored_method
from ...transforms.text.knowledge.base import KnowledgeBase
from ..engine.backend import Backend
from ..engine.run_options import RunOptions
from ..engine.stages import LABELS, Node
from ..incremental.provenance import excluded_in
from ..incremental.source_changes import size_of_text
from ..models.jobs import Jobs
from ..models.policy import Given
from . import held_out
from .task_gate import compare_on_task, task_refusal
from .verdicts import Verdict

NEW_CHARACTERS = 1 << 16  # of the new held-out text, whose scores are only reported
GROWTH = 4  # the examples are renewed once there are so many times as many to be had

# The stage from which each kind of example comes, and what its size counts.
_STAGES = {"texts": "documents", "triples": "entities", "labels": LABELS}
_UNITS = {"texts": "bytes of text", "triples": "entities and triples", "labels": "examples"}
_REMEDIES = {
    "texts": "Hold out more with corpus.validation",
    "triples": "Hold out some triples with `split: validation`",
    "labels": "Give the task dev examples that it does not train on, with labels of the same kind "
    "as before",
}


class Gate:
    def __init__(self, jobs: Jobs, order: RunOptions):
        self._jobs, self._order = jobs, order
        self._recipe, self._workspace = jobs.recipe, jobs.workspace

    def shrinkage(self, node: Node, given: Given) -> str:
        """Why the model is not even trained, if its data has lost over half of its size."""
        record = self._workspace.read_state().gates.get(node.name)
        if not (record and _is_comparable(node, given)):
            return ""
        measure = _measure(node)
        if 2 * (size := _size(measure, _data(measure, given))) >= record.size:
            return ""
        return (
            f"its data has shrunk by over half, from {record.size:,} to {size:,} "
            f"{_UNITS[measure.examples]}"
        )

    def judge(
        self, node: Node, given: Given, place: Location, new: Manifest, backend: Backend
    ) -> Verdict:
        """`new` lists the files of the version in `place`, which may still be a draft."""
        # A watcher may have taken in an exclusion while this version trained.
        ledger = Ledger.read(self._workspace.ledger)
        if excluded_in(new, ledger):
            return Verdict(refusal="it has learned from excluded text")
        if not _is_comparable(node, given):
            return Verdict()
        with on_disk(place) as folder:
            verdict = self._compare(node, given, new, folder, ledger)
            if given.plan.check == "all" and node.gate and given.labels and not verdict.refusal:
                self._compare_on_task(node, given, folder, verdict, backend)
        if self._order.force:
            verdict.refusal, verdict.overruled = "", verdict.refusal
        return verdict

    def accept(self, node: Node, given: Given, new: Version, verdict: Verdict) -> None:
        """Records what later versions will be held to, as `new` is about to be published."""
        measure, record = _measure(node), self._workspace.read_state().gates.get(node.name)
        data = _data(measure, given)
        examples, size = _sample(measure, data), _size(measure, data)
        starts_over = verdict.overruled or self._order.rebuild or not _is_comparable(node, given)
        best, task_best = new.number, {}
        if record and not starts_over:
            stored = self._stored_examples(record)
            usable = _unseen(measure, stored, data, [new.manifest])
            if GROWTH * usable["text"].nbytes > examples["text"].nbytes:
                examples = usable
            size = size if self._order.force else max(size, record.size)
            best = verdict.best or new.number
            task_best = record.task_best if given.plan.check == "all" else {}
        if on_task := verdict.compared.get("task"):
            task, score = str(on_task["labels"]), float(on_task["after"])
            task_best = {task: max(score, task_best.get(task, score))}
        stored = held_out.store(self._workspace, examples)
        with self._workspace.changing_state() as state:
            state.gates[node.name] = GateRecord(
                best=best, examples=stored, size=size, task_best=task_best
            )

    def _compare(
        self, node: Node, given: Given, new: Manifest, folder: Path, ledger: Ledger
    ) -> Verdict:
        plan, measure = given.plan, _measure(node)
        assert plan.last
        last, data = plan.last, _data(measure, given)
        record = self._workspace.read_state().gates.get(node.name)
        rivals = {last.number: last}
        best = Versions(self._workspace.root, node.name).read(record and record.best)
        if best and plan.check == "all" and not excluded_in(best.manifest, ledger):
            rivals[best.number] = best
        compared: dict[str, Any] = {"measure": measure.name, "with": last.number}

        with on_disk(last.folder) as last_folder:
            entities = data.parts[0] if measure.examples == "triples" else None
            context = ScoringContext(self._recipe.resolved_words, last_folder, entities)

            def scores_on(examples: pa.Table, versions: Mapping[int, Version]) -> _Scores | None:
                manifests = [new, *(version.manifest for version in versions.values())]
                texts = _unseen(measure, examples, data, manifests)["text"].to_pylist()
                return _score_all(measure, texts, context, folder, versions)

            # Today's held-out data judges only a model that has too little of its own.
            stored = self._stored_examples(record)
            scores = scores_on(stored, rivals)
            if not scores and (measure.examples == "texts" or not len(stored)):
                scores = scores_on(_sample(measure, data), rivals)
            if plan.what == "go on" and measure.examples == "texts":
                later = [part for part in data.parts if part.batch > last.lineage.basis.batch]
                fresh = held_out.sample_texts(later, NEW_CHARACTERS)
                if on_new := scores_on(fresh, {last.number: last}):
                    compared["new"] = on_new.before_and_after(last.number)
            if plan.what == "go on" and node.has_vectors:
                compared["cosine"] = _cosines(node, last_folder, folder)

        if not scores:
            is_refused = plan.check == "all" and _has_learned(measure, last)
            remedy = _REMEDIES[measure.examples]
            why = f"too little is held out to judge it on. {remedy}" if is_refused else ""
            return Verdict(why, compared=compared)
        compared["pinned"] = scores.before_and_after(last.number)
        if plan.check == "all":
            refusal = scores.refusal(measure.name, self._recipe.refresh.tolerance)
            is_best = scores.new.loss < scores.earlier[scores.best].loss
            return Verdict(refusal, compared=compared, best=None if is_best else scores.best)
        is_ruin = plan.check == "chance" and not _is_at_chance(scores.earlier[last.number])
        return Verdict(scores.chance_refusal(measure.name) if is_ruin else "", compared=compared)

    def _stored_examples(self, record: GateRecord | None) -> pa.Table:
        return held_out.read(self._workspace, record.examples) if record else HELD_OUT.empty_table()

    def _compare_on_task(
        self, node: Node, given: Given, folder: Path, verdict: Verdict, backend: Backend
    ) -> None:
        assert node.gate and given.labels and given.plan.last
        last, record = given.plan.last.manifest, self._workspace.read_state().gates.get(node.name)
        compared = compare_on_task(node.gate, given.labels, last, folder, self._jobs, backend)
        best = record.task_best.get(compared["labels"]) if record else None
        verdict.compared["task"] = compared
        verdict.refusal = task_refusal(compared, best, self._recipe.refresh.tolerance)


@dataclass(frozen=True)
class _Scores:
    """Of the new version and of earlier ones, by their numbers, on the same examples."""

    new: GateScore
    earlier: dict[int, GateScore]

    @property
    def best(self) -> int:
        return min(self.earlier, key=lambda number: self.earlier[number].loss)

    def before_and_after(self, published: int) -> dict[str, float]:
        return {"before": self.earlier[published].loss, "after": self.new.loss}

    def refusal(self, measure: str, tolerance: float) -> str:
        best = self.earlier[self.best]
        if self.new.loss <= best.loss * (1 + tolerance) + 2 * best.noise:
            return self.chance_refusal(measure)
        return (
            f"its {measure} on the held-out examples is {self.new.loss:.4g}, and that of version "
            f"{self.best} is {best.loss:.4g}. It may be {100 * tolerance:g}% worse at most "
            "(refresh.tolerance)"
        )

    def chance_refusal(self, measure: str) -> str:
        if not _is_at_chance(self.new):
            return ""
        return f"its {measure} on the held-out examples is {self.new.loss:.4g}, as by chance"


def _is_at_chance(score: GateScore) -> bool:
    return not score.loss < score.chance  # which NaN is too


def _score_all(
    measure: GateMetric,
    examples: list[str],
    context: ScoringContext,
    new: Path,
    versions: Mapping[int, Version],
) -> _Scores | None:
    scores = [measure.score(new, examples, context)]
    for version in versions.values():
        with on_disk(version.folder) as folder:
            scores.append(measure.score(folder, examples, context))
    if None in scores:
        return None
    known = [score for score in scores if score]
    # What all are charged for unknown words says nothing, and would only widen the tolerance.
    shared = min(score.unknown for score in known)
    known = [s._replace(loss=s.loss - shared, chance=s.chance - shared) for s in known]
    return _Scores(known[0], dict(zip(versions, known[1:], strict=True)))


def adopt_published(workspace: Workspace) -> None:
    """Gives a record to each published model that has none, before its data changes."""
    state = workspace.read_state()
    for name, model in state.stages.items():
        if model.stage != MODEL or name in state.gates:
            continue
        measure = _stored_measure(model.settings)
        stage = _STAGES[measure.examples]
        path = model.input_paths.get(stage) or (stage in state.stages and state.stages[stage].path)
        data = Manifest.read(workspace.root / path / MANIFEST) if path else None
        if data and (number := Versions(workspace.root, name).current()):
            examples = held_out.store(workspace, _sample(measure, data))
            with workspace.changing_state() as changing:
                size = _size(measure, data)
                changing.gates[name] = GateRecord(best=number, examples=examples, size=size)


def _measure(node: Node) -> GateMetric:
    return measure_of(node.settings["model"].method, node.method.kind)


def _stored_measure(settings: dict[str, Any]) -> GateMetric:
    return measure_of(settings["method"], stored_method(settings).kind)


def _is_comparable(node: Node, given: Given) -> bool:
    """Whether there is a version to replace, and it is of the same family."""
    if not (last := given.plan.last):
        return False
    before, now = last.manifest.settings["method"], node.settings["model"].method
    is_task = _measure(node).examples == "labels"
    return before == now if is_task else _stored_measure(last.manifest.settings) == _measure(node)


def _has_learned(measure: GateMetric, version: Version) -> bool:
    """Without triples, `transe` only derives vectors from names, so there is nothing to ruin."""
    files = version.manifest.parts[0].files
    return measure.examples != "triples" or "relations.safetensors" in files


def _data(measure: GateMetric, given: Given) -> Manifest:
    data = given.documents if measure.examples == "texts" else None
    return data or given.inputs[_STAGES[measure.examples]]


def _sample(measure: GateMetric, data: Manifest) -> pa.Table:
    if measure.examples == "texts":
        return held_out.sample_texts(data.parts)
    if measure.examples == "triples":
        return held_out.sample_triples(data.parts[0])
    return held_out.sample_labelled(data.parts[0])


def _unseen(
    measure: GateMetric, examples: pa.Table, data: Manifest, versions: list[Manifest]
) -> pa.Table:
    if measure.examples == "texts":
        return held_out.unseen_texts(examples, versions)
    if measure.examples == "labels":
        return held_out.unseen_labelled(examples, data.parts[0])
    return examples


def _size(measure: GateMetric, data: Manifest) -> int:
    if measure.examples == "texts":
        return size_of_text(data, with_excluded=True)[1]
    if measure.examples == "triples":
        return data.counters.get("entities", 0) + len(KnowledgeBase(data.parts[0]).triples())
    return data.counters["train"]


def _cosines(node: Node, last: Path, new: Path) -> dict[str, float]:
    found = {"words": cosines.word_cosine(last, new)} if node.has_words else {}
    if node.method.kind == "entities":
        found["entities"] = cosines.entity_cosine(last, new)
    return found
