"""A model's new version while it is completed: provenance, scores, lineage and its model card."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ...schemas.storage.atomic import read_json, write_json, write_text
from ...schemas.storage.paths import relative_path
from ...schemas.workspace.artifacts import FORMAT, MANIFEST, File, Manifest, Part
from ...schemas.workspace.lineage import LINEAGE, Lineage
from ...schemas.workspace.workspace import MODEL
from ...trainers.loading import load
from ..engine.context import RunContext
from ..gate.verdicts import Verdict
from ..graph.nodes import BASELINE, LABELS, Artifact, NodePlan
from ..report.assessment import HELD_OUT_GAIN
from ..report.model_card import model_card
from ..report.redaction import shared_recipe
from .policy import ModelInputs

NEIGHBOURS_SHOWN = 6


def model_description(run: RunContext, plan: NodePlan) -> dict[str, Any]:
    """The content of its `model.json`."""
    settings = run.redactor.fields(plan.wanted.settings)
    return {"format": FORMAT, **settings, "kind": plan.node.method.kind}


@dataclass(frozen=True)
class Draft:
    run: RunContext
    plan: NodePlan
    inputs: ModelInputs
    folder: Path  # has the trainer's files, and nobody else sees it yet

    def add_provenance(self) -> None:
        """Writes what the model is, the linker that it needs, and which documents it has seen."""
        from ..incremental.provenance import write_provenance

        manifests = self.inputs.manifests
        write_json(self.folder / "model.json", model_description(self.run, self.plan))
        if "mentions" in manifests:
            from ...trainers.knowledge.bundling import bundle_knowledge

            bundle_knowledge(manifests, self.folder)
        ancestors = [m for role, m in manifests.items() if m.stage == MODEL and role != BASELINE]
        last = self.inputs.decision.last
        if last and self.inputs.replay:
            ancestors.append(last.manifest)
        write_provenance(self.folder, self.inputs.documents, ancestors, self._task_documents())

    def provenance(self) -> Manifest:
        """A manifest with only that file, from which the gate learns what the model has seen."""
        from ..incremental.provenance import PROVENANCE_FILE

        files = {PROVENANCE_FILE: File.at(self.folder / PROVENANCE_FILE)}
        return replace(self.plan.wanted, parts=[Part(files=files)])

    def evaluate(self) -> None:
        """Adds the scores that are no trainer's business: word tests, and gains over baselines."""
        node = self.plan.node
        metrics = read_json(self.folder / "metrics.json")
        outdated = [BASELINE] if node.is_task else ["similarity", "analogies"]
        metrics = {name: value for name, value in metrics.items() if name not in outdated}
        if node.has_vectors:
            metrics |= self._evaluate_vectors()
        if not node.is_task and HELD_OUT_GAIN not in metrics:
            self._add_held_out_gain(metrics)
        if node.is_task and BASELINE in self.inputs.manifests:
            from ..report.task_comparison import gain_over_baseline

            baseline = self.inputs.manifests[BASELINE]
            metrics[BASELINE] = gain_over_baseline(self.folder, node.needs[BASELINE].name, baseline)
        write_json(self.folder / "metrics.json", metrics)

    def add_lineage(self, verdict: Verdict | None) -> None:
        decision = self.inputs.decision
        lineage = Lineage(basis=decision.basis, roots=decision.roots, origin=self.plan.wanted.key)
        if decision.last and self.inputs.replay:
            lineage.origin = decision.last.lineage.origin
            lineage.parent = decision.last.number
        if verdict:
            lineage.basis = decision.basis.model_copy(update={"refusal": verdict.refusal})
        if verdict and verdict.compared:
            metrics = read_json(self.folder / "metrics.json")
            write_json(self.folder / "metrics.json", metrics | {"refresh": verdict.compared})
        write_json(self.folder / LINEAGE, lineage.model_dump())

    def metrics(self) -> dict[str, Any]:
        """As they may be shared, without local paths."""
        return self.run.redactor.fields(read_json(self.folder / "metrics.json"))

    def store(self) -> Artifact:
        """Describes the model, and makes the folder its next version. That is not published yet."""
        run, folder, name = self.run, self.folder, self.plan.node.name
        metrics = self.metrics()
        write_json(folder / "metrics.json", metrics)
        write_text(folder / "recipe.yaml", shared_recipe(run.recipe))
        about = read_json(folder / "model.json")
        card = model_card(name, about, metrics, self.inputs.manifests, folder)
        write_text(folder / "README.md", card)

        settings = run.redactor.fields(self.plan.wanted.settings)
        manifest = replace(self.plan.wanted, settings=settings, parts=[Part.of_folder(folder)])
        manifest.write(folder / MANIFEST)

        run.workspace.confirm_lock()
        versions = run.versions_of(name)
        stored = versions.path(versions.add(folder))
        return Artifact(stored, run.workspace.manifest(relative_path(stored, run.workspace.root)))

    def _task_documents(self) -> list[dict[str, Any]]:
        """A retrieval task's model holds all of its documents, and an embedder learns from some."""
        from ...transforms.text.labelled.splits import DOCUMENTS, load_records

        documents = []
        for manifest in self.inputs.manifests.values():
            for labels in manifest.parts_with(DOCUMENTS) if manifest.stage == LABELS else ():
                learned = {
                    id for query in load_records(labels, "train") for id in query["relevant"]
                }
                documents += [
                    document
                    for document in load_records(labels, DOCUMENTS)
                    if self.plan.node.is_task or document["id"] in learned
                ]
        return documents

    def _add_held_out_gain(self, metrics: dict[str, Any]) -> None:
        from .held_out_gain import HeldOutComparison

        comparison = HeldOutComparison(self.plan.node, self.inputs, self.folder, self.provenance())
        if gain := comparison.measure(metrics, self.run.recipe.resolved_words):
            metrics[HELD_OUT_GAIN] = gain._asdict()
        for scores in ("before", "whole_words"):  # An encoder's blocks serve only the interval.
            metrics.get(scores, {}).pop("blocks", None)

    def _evaluate_vectors(self) -> dict[str, Any]:
        from ..report.word_map import map_words

        vectors = load(self.folder)
        words = vectors.sample_words()
        neighbours = {word: vectors.neighbors(word, NEIGHBOURS_SHOWN) for word in words}
        write_json(self.folder / "neighbors.json", neighbours)
        write_json(self.folder / "map.json", map_words(vectors, neighbours))
        word_tests = self.run.checked.word_tests
        return word_tests.score(vectors) if word_tests and self.plan.node.has_words else {}
