"""Sees each model of a run through: what it is given, its plan, and what is published."""

import time
from dataclasses import replace

from ..schemas.artifacts import Manifest, fingerprint
from ..schemas.errors import Diverged
from ..schemas.files import read_json
from ..schemas.ledger import Ledger
from ..schemas.lineage import Basis, Version
from ..schemas.places import Place
from ..schemas.refresh import Refresh, Replay
from ..schemas.versions import Versions
from ..schemas.workspace import State
from ..trainers.methods import TRAINERS
from .backend import Backend
from .generation import Ids, digest_of
from .models import Models
from .orders import Order
from .plans import Given, Plan, backlog_of, decide, text_of
from .stages import INIT, LABELS, MASKS, MODEL, Node, replaying
from .sweeping import prune_versions
from .wording import comparison_line


class Planner:
    def __init__(
        self, models: Models, order: Order, state: State, ids: Ids, made: dict[Node, Manifest]
    ):
        self._models, self._order, self._state, self._ids = models, order, state, ids
        self._recipe, self._workspace, self._made = models.recipe, models.workspace, made
        self._origins: dict[Node, str] = {}
        self._postponed: dict[Node, Plan] = {}
        self.plans: dict[Node, Plan] = {}
        self.refused: dict[str, str] = {}

    def plan(self, node: Node, batch: int, knowledge: str) -> bool:
        """Gives the node the masks that its plan needs. False if there will be no such model."""
        made, settings = self._made, self._models.settings_of(node)
        numbered = {s: n for s, n in node.upstream.items() if n.ids and s != "mentions"}
        roots = {stage: self._ids.roots[own] for stage, own in numbered.items()}
        roots |= {s: self._origins[n] for s, n in node.needs.items() if n.stage == MODEL}
        if init := node.upstream.get(INIT):
            roots.setdefault(INIT, made[init].content)
        ids = [digest_of(made[own], own.ids) for own in numbered.values()]
        if entities := numbered.get("entities"):
            ids += [made[entities].content, knowledge * ("mentions" in node.upstream)]
        documents = self._documents_of(node)
        inputs = {stage: made[n].content for stage, n in node.needs.items() if stage != MASKS}
        if settings.get("random") and INIT in roots:  # it learns nothing of a later version
            inputs[INIT] = roots[INIT]
        basis = Basis(
            settings=fingerprint(TRAINERS[settings["method"]].version, settings),
            refresh=fingerprint(self._recipe.refresh.model_dump(include=Refresh.keyed)),
            inputs=inputs,
            ids=fingerprint(ids),
            batch=batch,
            text=text_of(documents) if documents else 0,
            weights=settings.get("weights", []),
            time=time.time(),
        )
        versions = Versions(self._workspace.root, node.name)
        plan = Plan("start", basis, roots, versions.read(versions.current()))
        plan = decide(node.name, plan, settings, self._state, self._order)
        if not self._order.trains and plan.what != "stay":
            self._postponed[node], plan = plan, replace(plan, what="stay")
        self.plans[node], node.needs = plan, dict(node.needs)
        if plan.what == "stay":
            node.needs.pop(MASKS, None)
        elif MASKS in node.needs and (replay := self._replay(plan)):
            node.needs[MASKS] = replaying(node, self._recipe, replay)
        return bool(plan.last) or self._order.trains

    def know(self, node: Node, folder: Place) -> None:
        if node.stage == MODEL:
            version = Version.read(folder)
            self._origins[node] = version.lineage.origin if version else folder.name

    def carry_out(
        self, node: Node, wanted: Manifest, found: tuple[Place, Manifest] | None, backend: Backend
    ) -> tuple[Place, Manifest, str]:
        """The version that is published afterwards, and what a refresh decided."""
        plan, name, refusal = self.plans[node], node.name, ""
        inputs = {stage: self._made[need] for stage, need in node.needs.items()}
        labels = self._made[node.gate.needs[LABELS]] if node.gate else None
        given = Given(plan, inputs, self._documents_of(node), self._replay(plan), labels)
        try:
            found = found or self._models.build(node, wanted, given, backend)
        except Diverged:
            if not given.replay:
                raise
            refusal = "its loss became NaN or infinite"
        verdict = f"It started anew, since {plan.why}." * bool(plan.why and plan.what == "start")
        if plan.last and given.replay:
            new = found and Version.read(found[0])
            refusal = new.lineage.basis.refusal if new else refusal
            called = f"Version {new.number}" if new else "The new version"
            if refusal:
                self.refused[name], found = refusal, (plan.last.folder, plan.last.manifest)
                verdict = f"{called} is not published: {refusal}. Version {plan.last.number} stays."
            elif new:
                compared = comparison_line(read_json(new.folder / "metrics.json")["refresh"])
                verdict = f"{called} went on from {plan.last.number}, and is published. {compared}"
        assert found
        self._workspace.confirm_lock()
        self._models.publish(name, found[0])
        self.know(node, found[0])
        if plan.what != "stay":
            self._conclude(name, plan, refusal)
        return *found, verdict

    def due(self, ledger: Ledger) -> float:
        """When the first of the models that wait should be trained."""
        refresh, times = self._recipe.refresh, [float("inf")]
        for node, plan in self._postponed.items():
            if plan.what == "start" or not plan.last:
                return 0
            seen, documents = self._state.last_given(node.name, plan.last), self._documents_of(node)
            if documents and backlog_of(documents, seen)[1] >= refresh.min_bytes:
                return 0
            later = [found for batch, found in ledger.times.items() if int(batch) > seen.batch]
            times.append(min(later, default=seen.time) + refresh.max_wait)
        return min(times)

    def _conclude(self, name: str, plan: Plan, refusal: str) -> None:
        with self._workspace.changing_state() as state:
            state.attempts.pop(name, None)
            if refusal:
                state.attempts[name] = plan.basis.model_copy(update={"refusal": refusal})
        if self._order.refresh:
            self._models.jobs.forget_refreshes(name)
            prune_versions(self._workspace, name, self._recipe.refresh.keep)

    def _documents_of(self, node: Node) -> Manifest | None:
        return self._made[found] if (found := node.upstream.get("documents")) else None

    def _replay(self, plan: Plan) -> Replay | None:
        if plan.what != "go on" or not plan.last:
            return None
        since, pinned = plan.last.lineage.basis.batch, self._state.generation.kept or 0
        return Replay(since=since, pinned=pinned, share=self._recipe.refresh.replay)
