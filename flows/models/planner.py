"""Gathers what the policy needs to know of each model, and keeps its decisions for the run."""

import math
import time
from dataclasses import replace
from typing import Any

from ...schemas.config.labels import SPLITS
from ...schemas.config.refresh import Refresh, Replay
from ...schemas.errors import TextmillError
from ...schemas.methods.neural import NeuralSettings
from ...schemas.workspace.artifacts import Manifest, fingerprint
from ...schemas.workspace.lineage import TrainingInputs, Version
from ..engine.backend import Backend
from ..engine.context import RunContext
from ..graph.nodes import BASELINE, DOCUMENTS, INIT, LABELS, MASKS, Node, NodePlan
from ..graph.stages import replay_masks, resized_masks
from ..incremental.pinned_ids import ids_digest
from .budgets import budget_key, measure_steps
from .jobs import timing_job
from .policy import (
    Action,
    Check,
    Decision,
    ModelInputs,
    Situation,
    backlog_of,
    changed_settings,
    choose_action,
    choose_check,
    text_digest,
)
from .reuse import has_excluded_text, key_settings, reusable_version, wanted_manifest


class ModelPlanner:
    def __init__(self, run: RunContext):
        self._run = run
        self.decisions: dict[Node, Decision] = {}
        self._postponed: dict[Node, Decision] = {}  # by a run that only takes in text

    def settle_budget(self, node: Node, backend: Backend) -> None:
        """Gives the node steps in place of its budget, and masks for as many."""
        run = self._run
        model = node.model
        as_written = run.recipe.models[node.name]  # without what the graph has filled in
        assert isinstance(model, NeuralSettings) and isinstance(as_written, NeuralSettings)
        key = budget_key(run.recipe, node.name)
        # Read anew, since a network of the same shape may have been timed in this run.
        steps = run.workspace.read_state().budgets.get(key)
        if not steps:
            steps = measure_steps(timing_job(run, node, model, key), run.recipe, backend)
            run.workspace.confirm_lock()
            with run.workspace.updating_state() as state:
                state.budgets[key] = steps

        models = run.recipe.models | {node.name: as_written.with_steps(steps)}
        run.recipe = run.recipe.model_copy(update={"models": models})
        node.settings = {"model": model.with_steps(steps)}
        if MASKS in node.needs:
            node.needs = node.needs | {MASKS: resized_masks(node, run.recipe)}

    def decide(self, node: Node) -> Decision:
        """Applies the policy, and gives the node the masks that its decision calls for."""
        decision = self._apply_policy(node)
        if decision.action is not Action.KEEP and not self._run.options.trains:
            self._postponed[node] = decision
            decision = replace(decision, action=Action.KEEP)
        if decision.action is not Action.KEEP and (obstacle := self._obstacle(node, decision)):
            if not decision.last:
                raise TextmillError(f"{node.name} cannot be trained: {obstacle}.")
            decision = replace(decision, action=Action.KEEP, refusal=obstacle)
        self.decisions[node] = decision

        node.needs = dict(node.needs)
        replay = self._replay(decision)
        if decision.action is Action.KEEP:
            node.needs.pop(MASKS, None)
        elif replay and MASKS in node.needs:
            node.needs[MASKS] = replay_masks(node, self._run.recipe, replay)
        return decision

    def plan(self, node: Node) -> NodePlan:
        decision = self.decisions[node]
        wanted = wanted_manifest(self._run, node, decision)
        return NodePlan(node, wanted, reusable_version(self._run, node, wanted, decision))

    def inputs_of(self, node: Node, decision: Decision | None = None) -> ModelInputs:
        run = self._run
        decision = decision or self.decisions[node]
        built = {name: need for name, need in node.needs.items() if need in run.artifacts}
        gate_task = node.gate_task
        return ModelInputs(
            decision=decision,
            manifests={name: run.manifest_of(need) for name, need in built.items()},
            documents=self._documents_of(node),
            replay=self._replay(decision),
            gate_labels=run.manifest_of(gate_task.needs[LABELS]) if gate_task else None,
        )

    def require_current_ids(self, network: Node) -> None:
        if self._has_earlier_ids(network):
            raise TextmillError(
                f"The linker needs {network.name}, whose published version has other entities. "
                "Mend the data, or publish a new one with --force."
            )

    def next_training_time(self) -> float:
        """When the first of the postponed models should be trained."""
        refresh, ledger = self._run.recipe.refresh, self._run.sources.ledger
        earliest = math.inf
        for node, decision in self._postponed.items():
            if decision.action is Action.TRAIN or not decision.last:
                return 0
            seen = self._run.state.last_training_inputs(node.name, decision.last)
            documents = self._documents_of(node)
            if documents and backlog_of(documents, seen)[1] >= refresh.min_bytes:
                return 0
            arrivals = [at for batch, at in ledger.times.items() if int(batch) > seen.batch]
            earliest = min(earliest, min(arrivals, default=seen.time) + refresh.max_wait)
        return earliest

    def _apply_policy(self, node: Node) -> Decision:
        run = self._run
        settings = key_settings(run, node)
        roots = self._roots(node)
        basis = self._basis(node, settings, roots)
        last = self._last_good_version(node.name)
        if not last:
            return Decision(action=Action.TRAIN, basis=basis, roots=roots)

        redacted = run.redactor.fields
        changed = changed_settings(redacted(last.manifest.settings), redacted(settings))
        is_tainted = self._has_excluded_text(last.manifest)
        why_not_continued = ""
        if is_tainted:
            why_not_continued = f"version {last.number} has learned from excluded text"
        elif run.options.refresh and not node.is_task:
            why_not_continued = _incompatible_changes(node, changed, roots, last)
        situation = Situation(
            now=basis,
            published=last.lineage.basis,
            attempted=run.state.last_training_inputs(node.name, last),
            is_task=node.is_task,
            follows_text=node.method.follows_text,
            has_excluded_text=is_tainted,
            has_changed_settings=bool(changed),
            cannot_continue=bool(why_not_continued),
            has_history=node.name in run.state.attempts or run.state.generation.kept is not None,
        )
        action = choose_action(situation, run.options)
        is_control = settings.get("random")  # which is meant to be poor
        return Decision(
            action=action,
            basis=basis,
            roots=roots,
            check=Check.NOTHING if is_control else choose_check(situation, action),
            last=last,
            has_excluded_text=is_tainted,
            why_not_continued=why_not_continued if action is Action.TRAIN else "",
        )

    def _obstacle(self, node: Node, decision: Decision) -> str:
        """Why the model must not be trained, stale as it is."""
        for role, need in node.needs.items():
            if not need.is_model or role == BASELINE:
                continue
            if self._has_excluded_text(self._run.manifest_of(need)):
                return f"it rests on {need.name}, which has learned from excluded text"
            if not node.is_task and self._has_earlier_ids(need):
                return f"it rests on {need.name}, whose published version has earlier ids"
        last = decision.last
        if self._run.options.force or not last:
            return ""
        if decision.basis.same_sources_as(last.lineage.basis):
            return ""
        from ..gate.gate import Gate

        return Gate(self._run, node, self.inputs_of(node, decision)).shrinkage()

    def _has_earlier_ids(self, node: Node) -> bool:
        """Whether its published version has other ids than today's, as after a rollback."""
        decision = self.decisions[node]
        last = decision.last
        if not last or self._run.manifest_of(node).key != last.manifest.key:
            return False
        stages = _id_sources(node)
        has_other_roots = any(last.lineage.roots.get(s) != decision.roots[s] for s in stages)
        return has_other_roots and last.lineage.basis.ids != decision.basis.ids

    def _roots(self, node: Node) -> dict[str, str]:
        """The ids and models that it rests on, each as it was before any refresh extended it."""
        run = self._run
        roots = {stage: run.ids.roots[source] for stage, source in _id_sources(node).items()}
        for role, need in node.needs.items():
            if need.is_model:
                folder = run.artifacts[need].folder
                version = Version.read(folder)
                roots[role] = version.lineage.origin if version else folder.name
            elif need.stage == LABELS and not node.is_task:  # What it learned may now be held out.
                files = run.manifest_of(need).parts[0].files
                roots[role] = fingerprint([files.get(split) for split in SPLITS])
        if INIT in node.upstream:
            roots.setdefault(INIT, run.manifest_of(node.upstream[INIT]).content)
        return roots

    def _basis(self, node: Node, settings: dict[str, Any], roots: dict[str, str]) -> TrainingInputs:
        run = self._run
        id_sources = _id_sources(node)
        ids = [ids_digest(run.manifest_of(source), source.ids) for source in id_sources.values()]
        tables = ""
        if "entities" in id_sources:
            entities = run.manifest_of(id_sources["entities"])
            tables = entities.inputs.get("files", "")
            knowledge = fingerprint(list(run.tables.values()), run.recipe.knowledge)
            ids += [entities.content, knowledge if "mentions" in node.upstream else ""]
        if LABELS in node.needs and node.method.fine_tunes:
            tables = run.manifest_of(node.needs[LABELS]).parts[0].files["train"].checksum

        inputs = {
            name: run.manifest_of(need).content
            for name, need in node.needs.items()
            if name != MASKS
        }
        if settings.get("random") and INIT in roots:  # a control learns nothing of a later version
            inputs[INIT] = roots[INIT]
        documents = self._documents_of(node)
        return TrainingInputs(
            settings=fingerprint(node.method.version, settings),
            refresh=fingerprint(run.recipe.refresh.model_dump(include=Refresh.keyed)),
            inputs=inputs,
            ids=fingerprint(ids),
            batch=run.sources.ledger.batches,
            text=text_digest(documents) if documents else 0,
            tables=tables,
            weights=settings.get("weights", []),
            time=time.time(),
        )

    def _last_good_version(self, name: str) -> Version | None:
        """The published version, unless it is damaged or has learned from excluded text."""
        versions = self._run.versions_of(name)
        current = versions.current()
        published = versions.read(current)
        if not current or (published and not self._has_excluded_text(published.manifest)):
            return published
        gate = self._run.state.gates.get(name)
        for number in reversed(versions.numbers()):
            version = versions.read(number) if number < current else None
            if not version or version.lineage.basis.refusal:
                continue
            is_ancestor = published and version.lineage.origin == published.lineage.origin
            is_best = gate and number == gate.best
            if (is_ancestor or is_best) and not self._has_excluded_text(version.manifest):
                return version
        return published

    def _has_excluded_text(self, version: Manifest) -> bool:
        return has_excluded_text(version, self._run.sources.ledger)

    def _documents_of(self, node: Node) -> Manifest | None:
        documents = node.upstream.get(DOCUMENTS)
        return self._run.manifest_of(documents) if documents else None

    def _replay(self, decision: Decision) -> Replay | None:
        if decision.action is not Action.CONTINUE or not decision.last:
            return None
        return Replay(
            since=decision.last.lineage.basis.batch,
            pinned=self._run.state.generation.kept or 0,
            share=self._run.recipe.refresh.replay,
        )


def _id_sources(model: Node) -> dict[str, Node]:
    """The stages whose ids its weights refer to."""
    upstream = model.upstream.items()
    return {stage: node for stage, node in upstream if node.ids and stage != "mentions"}


def _incompatible_changes(
    node: Node, changed: list[str], roots: dict[str, str], last: Version
) -> str:
    """What has changed so that the last version's weights no longer fit."""
    names = [key for key in changed if key not in node.model.refresh_adjustable_keys]
    names += [name for name, root in roots.items() if last.lineage.roots.get(name) != root]
    return f"{', '.join(dict.fromkeys(names))} changed" if names else ""
