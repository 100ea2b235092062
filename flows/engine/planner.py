"""Decides which nodes a run visits, and plans each. A dry run is this and nothing more."""

from collections.abc import Iterator

from ..graph.nodes import MASKS, OUTPUTS, Node, NodePlan
from ..models.budgets import has_budget
from ..models.planner import ModelPlanner
from ..outputs.delivery import is_delivered
from .context import RunContext
from .stage_planner import plan_stage

UP_TO_DATE = "up to date"


class Planner:
    def __init__(self, run: RunContext):
        self._run = run
        self.models = ModelPlanner(run)

    def nodes(self) -> list[Node]:
        """In an order in which each comes after all that it needs."""
        nodes = self._run.checked.graph.wanted
        asks_for_masks = (self._run.options.stage or "").partition("@")[0] == MASKS
        if self._masks_on_demand and not asks_for_masks:
            return [node for node in nodes if node.stage != MASKS]
        return list(nodes)

    def expand(self, node: Node) -> list[Node]:
        """What to visit for this node, once all that it needs has been visited.

        That is the node itself, nothing if a run that does not train must leave it, or a model with
        the masks that it is about to train on.
        """
        artifacts = self._run.artifacts
        if any(need not in artifacts for need in node.needs.values() if need.stage != MASKS):
            return [node] if self._run.options.trains else []
        if not node.is_model:
            return [node]
        if not self.awaits_timing(node):
            decision = self.models.decide(node)
            if not (decision.last or self._run.options.trains):
                return []
        masks = node.needs.get(MASKS)
        if (
            masks
            and masks not in artifacts
            and (self._masks_on_demand or masks not in self.nodes())
        ):
            return [masks, node]
        return [node]

    def awaits_timing(self, node: Node) -> bool:
        """Whether its budget must be turned into steps before anything is decided about it."""
        return self._run.options.trains and has_budget(node)

    def plan(self, node: Node) -> NodePlan:
        return self.models.plan(node) if node.is_model else plan_stage(self._run, node)

    def explain(self) -> Iterator[tuple[str, str]]:
        """Each node's name, and what a run would do with it."""
        for listed in self.nodes():
            for node in self.expand(listed):
                yield node.name, self._explain(node)

    @property
    def _masks_on_demand(self) -> bool:
        """In a stream, masks are made only for a model that is about to train on them."""
        options = self._run.options
        return self._run.last_pinned_batch is not None or options.refresh or not options.trains

    def _explain(self, node: Node) -> str:
        run = self._run
        missing = [need.name for need in node.needs.values() if need not in run.artifacts]
        if missing:
            return f"would run: it needs {' and '.join(missing)}"
        for search in run.checked.searches:
            if search.node is node:
                return f"would run: it needs a search of {len(search.trials)} trials"
        if self.awaits_timing(node):
            return "would run: its budget has not been turned into steps yet"
        plan = self.plan(node)
        if plan.stored:
            run.artifacts[node] = plan.stored
            if node.ids:
                run.ids.note_root(node, plan.stored.manifest)
        if node.is_model and (refusal := self.models.decisions[node].refusal):
            return f"would be refused: {refusal}"
        if not plan.stored:
            return f"would run: {self._why_stale(plan)}"
        if node.stage == OUTPUTS and not is_delivered(run, node):
            return "would run: its file is missing or out of date"
        version = plan.stored.folder.name
        if node.is_model and run.versions_of(node.name).current() != int(version):
            return f"would publish version {version}, if it passes the gate"
        return UP_TO_DATE

    def _why_stale(self, plan: NodePlan) -> str:
        run, wanted = self._run, plan.wanted
        last = run.state.stages.get(plan.node.name)
        if not last:
            return "it has not been built"
        before = run.redactor.fields(last.settings)
        now = run.redactor.fields(wanted.settings)
        changed = [key for key in now if before.get(key) != now[key]]
        changed += [name for name in wanted.inputs if last.inputs.get(name) != wanted.inputs[name]]
        if changed:
            return f"{', '.join(changed)} changed"
        if plan.node.ids and run.options.rebuild:
            return "its ids are derived anew"
        if last.key == wanted.key:
            return "its files are missing or damaged"
        return "textmill changed"
