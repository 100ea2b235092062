"""Sees each model of a run through: what it is given, its plan, and what is published."""

import time
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from ...schemas.config.refresh import Refresh, Replay
from ...schemas.errors import Diverged, TextmillError
from ...schemas.storage.paths import Location
from ...schemas.workspace.artifacts import Manifest, fingerprint
from ...schemas.workspace.ledger import Ledger
from ...schemas.workspace.lineage import Basis, Version
from ...schemas.workspace.versions import Versions
from ...schemas.workspace.workspace import WorkspaceState
from ...trainers.declarations import TASK
from ..engine.backend import Backend
from ..engine.cleanup import prune_versions
from ..engine.run_options import RunOptions
from ..engine.stages import BASELINE, INIT, LABELS, MASKS, MODEL, Node, replaying
from ..gate.verdicts import Verdict, verdict_line
from ..incremental.pinned_ids import Ids, digest_of
from ..incremental.source_changes import Intake
from ..report.formatting import comparison_rows
from .builder import Models
from .policy import Given, Plan, backlog_of, changed_settings, decide, text_of

if TYPE_CHECKING:
    from ..gate.gate import Gate


class Decision(NamedTuple):
    """The version that is published afterwards, and how that came about."""

    folder: Location
    manifest: Manifest
    verdict: str
    refusal: str
    comparison: list[tuple[str, str]]


class Planner:
    def __init__(
        self,
        models: Models,
        order: RunOptions,
        state: WorkspaceState,
        ids: Ids,
        intake: Intake,
        made: dict[Node, Manifest],
    ):
        self._models, self._order, self._state, self._ids = models, order, state, ids
        self._recipe, self._workspace, self._made = models.recipe, models.workspace, made
        self._intake = intake
        self._origins: dict[Node, str] = {}
        self._postponed: dict[Node, Plan] = {}
        self.plans: dict[Node, Plan] = {}
        self.refused: dict[str, str] = {}

    @cached_property
    def _gate(self) -> "Gate":
        from ..gate.gate import Gate

        return Gate(self._models.jobs, self._order)

    def plan(self, node: Node, knowledge: str) -> bool:
        """Gives the node the masks that its plan needs. False if there will be no such model."""
        settings, roots = self._models.settings_of(node), self._roots(node)
        plan = Plan("start", self._basis(node, settings, roots, knowledge), roots)
        if last := self._last_good(node.name):
            shared = self._models.redactor.fields
            changed = changed_settings(shared(last.manifest.settings), shared(settings))
            is_barred = self._models.has_excluded_text(last.manifest, self._intake.ledger)
            plan = replace(plan, last=last, changed=changed, has_excluded_text=is_barred)
        plan = decide(node.name, plan, node.method, self._state, self._order)
        if settings.get("random"):  # a baseline is meant to be poor
            plan = replace(plan, check="none")
        if plan.what != "stay" and not self._order.trains:
            self._postponed[node], plan = plan, replace(plan, what="stay")
        if plan.what != "stay" and (obstacle := self._obstacle(node, plan)):
            if not plan.last:
                raise TextmillError(f"{node.name} cannot be trained: {obstacle}.")
            plan = replace(plan, what="stay", refusal=obstacle)
        self.plans[node], node.needs = plan, dict(node.needs)
        if plan.what == "stay":
            node.needs.pop(MASKS, None)
        elif MASKS in node.needs and (replay := self._replay(plan)):
            node.needs[MASKS] = replaying(node, self._recipe, replay)
        return bool(plan.last) or self._order.trains

    def know(self, node: Node, folder: Location) -> None:
        if node.stage == MODEL:
            version = Version.read(folder)
            self._origins[node] = version.lineage.origin if version else folder.name

    def has_other_ids(self, model: Node) -> bool:
        """Whether its published version has earlier ids, as after a refusal or a rollback."""
        plan = self.plans[model]
        if not (plan.last and self._made[model].key == plan.last.manifest.key):
            return False
        lineage = plan.last.lineage
        has_other_roots = any(lineage.roots.get(s) != plan.roots[s] for s in _numbering(model))
        return has_other_roots and lineage.basis.ids != plan.basis.ids

    def carry_out(
        self,
        node: Node,
        wanted: Manifest,
        found: tuple[Location, Manifest] | None,
        backend: Backend,
    ) -> Decision:
        plan, name = self.plans[node], node.name
        given, last = self._given(node, plan), plan.last
        published = Versions(self._workspace.root, name).current()
        verdicts = [Verdict(refusal=plan.refusal)]

        def judge(folder: Location, manifest: Manifest) -> Verdict:
            verdicts.append(self._gate.judge(node, given, folder, manifest, backend))
            return verdicts[-1]

        try:
            found = found or self._models.build(node, wanted, given, backend, judge)
        except Diverged:
            if not given.replay:
                raise
            verdicts.append(Verdict(refusal="its loss became NaN or infinite"))
        new = found and Version.read(found[0])
        is_other = bool(new) and not (last and last.manifest.key == wanted.key)
        is_other |= bool(new) and plan.has_excluded_text and plan.what != "stay"
        if new and is_other and len(verdicts) == 1:  # an earlier run has stored it
            judge(new.folder, new.manifest)
        verdict = verdicts[-1]

        self._workspace.confirm_lock()
        if verdict.refusal:
            if not last:
                raise TextmillError(f"{name} is not published: {verdict.refusal}.")
            self.refused[name], found = verdict.refusal, (last.folder, last.manifest)
        elif new and is_other:
            self._gate.accept(node, given, new, verdict)
        assert found
        self._models.publish(name, found[0])
        self.know(node, found[0])
        self._conclude(name, plan, verdict.refusal)
        line = verdict_line(plan, verdict, new if is_other else None, published)
        return Decision(*found, line, verdict.refusal, comparison_rows(verdict.compared))

    def due(self) -> float:
        """When the first of the models that wait should be trained."""
        refresh, times = self._recipe.refresh, [float("inf")]
        ledger: Ledger = self._intake.ledger
        for node, plan in self._postponed.items():
            if plan.what == "start" or not plan.last:
                return 0
            seen, documents = self._state.last_given(node.name, plan.last), self._documents_of(node)
            if documents and backlog_of(documents, seen)[1] >= refresh.min_bytes:
                return 0
            later = [found for batch, found in ledger.times.items() if int(batch) > seen.batch]
            times.append(min(later, default=seen.time) + refresh.max_wait)
        return min(times)

    def _roots(self, node: Node) -> dict[str, str]:
        roots = {stage: self._ids.roots[source] for stage, source in _numbering(node).items()}
        roots |= {s: self._origins[n] for s, n in node.needs.items() if n.stage == MODEL}
        if init := node.upstream.get(INIT):
            roots.setdefault(INIT, self._made[init].content)
        return roots

    def _basis(
        self, node: Node, settings: dict[str, Any], roots: dict[str, str], knowledge: str
    ) -> Basis:
        made, numbering = self._made, _numbering(node)
        ids = [digest_of(made[source], source.ids) for source in numbering.values()]
        tables = ""
        if entities := numbering.get("entities"):
            tables = made[entities].inputs.get("files", "")
            ids += [made[entities].content, knowledge if "mentions" in node.upstream else ""]
        if labels := node.needs.get(LABELS):
            tables = made[labels].parts[0].files["train"].checksum
        documents = self._documents_of(node)
        inputs = {stage: made[n].content for stage, n in node.needs.items() if stage != MASKS}
        if settings.get("random") and INIT in roots:  # it learns nothing of a later version
            inputs[INIT] = roots[INIT]
        return Basis(
            settings=fingerprint(node.method.version, settings),
            refresh=fingerprint(self._recipe.refresh.model_dump(include=Refresh.keyed)),
            inputs=inputs,
            ids=fingerprint(ids),
            batch=self._intake.ledger.batches,
            text=text_of(documents) if documents else 0,
            tables=tables,
            weights=settings.get("weights", []),
            time=time.time(),
        )

    def _last_good(self, name: str) -> Version | None:
        """The published version, unless an earlier one must take its place."""
        versions, ledger = Versions(self._workspace.root, name), self._intake.ledger
        current = versions.current()
        published = versions.read(current)
        if not current or (
            published and not self._models.has_excluded_text(published.manifest, ledger)
        ):
            return published
        gate = self._state.gates.get(name)
        for version in filter(None, map(versions.read, reversed(versions.numbers()))):
            is_forebear = published and version.lineage.origin == published.lineage.origin
            if (
                version.number < current
                and (is_forebear or (gate and version.number == gate.best))
                and not version.lineage.basis.refusal
                and not self._models.has_excluded_text(version.manifest, ledger)
            ):
                return version
        return published

    def _obstacle(self, node: Node, plan: Plan) -> str:
        """Why the model must not be trained, stale as it is."""
        for role, need in node.needs.items():
            if need.stage != MODEL or role == BASELINE:
                continue
            if self._models.has_excluded_text(self._made[need], self._intake.ledger):
                return f"it rests on {need.name}, which has learned from excluded text"
            if node.method.kind != TASK and self.has_other_ids(need):
                return f"it rests on {need.name}, whose published version has earlier ids"
        if self._order.force or not plan.last:
            return ""
        if plan.basis.has_the_sources_of(plan.last.lineage.basis):
            return ""
        return self._gate.shrinkage(node, self._given(node, plan))

    def _given(self, node: Node, plan: Plan) -> Given:
        inputs = {stage: self._made[n] for stage, n in node.needs.items() if n in self._made}
        labels = self._made[node.gate.needs[LABELS]] if node.gate else None
        return Given(plan, inputs, self._documents_of(node), self._replay(plan), labels)

    def _conclude(self, name: str, plan: Plan, refusal: str) -> None:
        """Notes a refusal, so that the same data is not tried again, or forgets an earlier one."""
        attempt = self._state.attempts.get(name)
        if plan.what == "stay" and not refusal:
            is_undone = plan.last and plan.basis.has_the_sources_of(plan.last.lineage.basis)
            if not (attempt and attempt.refusal and is_undone and not plan.has_excluded_text):
                return
        with self._workspace.changing_state() as state:
            state.attempts.pop(name, None)
            if refusal:
                state.attempts[name] = plan.basis.model_copy(update={"refusal": refusal})
        if self._order.refresh and plan.what != "stay":
            self._models.jobs.forget_refreshes(name)
            prune_versions(self._workspace, name, self._recipe.refresh.keep)

    def _documents_of(self, node: Node) -> Manifest | None:
        return self._made[found] if (found := node.upstream.get("documents")) else None

    def _replay(self, plan: Plan) -> Replay | None:
        if plan.what != "go on" or not plan.last:
            return None
        since, pinned = plan.last.lineage.basis.batch, self._state.generation.kept or 0
        return Replay(since=since, pinned=pinned, share=self._recipe.refresh.replay)


def _numbering(model: Node) -> dict[str, Node]:
    """The stages whose ids its weights refer to."""
    return {stage: n for stage, n in model.upstream.items() if n.ids and stage != "mentions"}
