"""One run of a recipe, from its graph to its published models.

Each node of the graph takes the same path once its inputs exist:

    a data stage:   plan -> execute -> record
    a model:        plan -> train -> evaluate -> gate -> publish -> record

A node is planned only then, because its key depends on the content of its inputs.
"""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from ...schemas.config.corpus import UNMATCHED_IDS_NOTE
from ...schemas.config.recipe import Recipe
from ...schemas.config.settings import ModelSettings
from ...schemas.errors import TextmillError, explaining_a_full_disk
from ...schemas.machine import limit_thread_pools
from ...schemas.memory import release_memory, use_huge_pages
from ...schemas.storage.atomic import read_json
from ...schemas.storage.paths import Location
from ...schemas.workspace.workspace import MODEL
from ..graph.nodes import DOCUMENTS, OUTPUTS, RERANKER, Node, NodePlan
from ..incremental.freshness import drift_of
from ..incremental.pinned_ids import ensure_ids_provenance, pin_ids
from ..models.reuse import has_excluded_text
from ..models.update import update_model
from ..outputs.delivery import deliver, is_delivered
from ..report.formatting import comparison_rows
from ..report.freshness_formatting import drift_line
from ..search.winners import PendingSearch
from .backend import Backend
from .cleanup import sweep
from .context import RunContext
from .observer import Observer, Outcome
from .planner import UP_TO_DATE, Planner
from .preflight import check_recipe
from .records import record_artifact
from .run_options import RunOptions
from .scheduler import Scheduler
from .stage_builder import commit_documents, execute_stage


@dataclass(frozen=True)
class Result:
    """Each model's folder and `metrics.json`, the report, and the nodes that were not reused.

    `refused` gives the reason for each model whose new version was not published.
    """

    models: dict[str, Location]
    metrics: dict[str, dict[str, Any]]
    report: Location
    built: list[str]
    refused: dict[str, str] = field(default_factory=dict)


class Run:
    def __init__(self, recipe: Recipe, options: RunOptions | None = None):
        """Raises for the mistakes that can be known before any work."""
        limit_thread_pools()
        use_huge_pages()
        self.options = options or RunOptions()
        self._written = recipe
        self.checked = check_recipe(recipe, self.options)
        self.recipe = self.checked.recipe
        self.workspace = self.checked.workspace
        self._built: set[str] = set()
        self._has_acted = False

    def explain(self) -> Iterator[tuple[str, str]]:
        """What `execute` would do with each node, and why. It writes nothing."""
        self._open()
        return self._planner.explain()

    def is_up_to_date(self) -> bool:
        return all(action == UP_TO_DATE for _, action in self.explain())

    def first_new_model(self) -> ModelSettings | None:
        """The settings of the first model that this run trains and the workspace has never had."""
        if self.checked.searches or not self.options.trains:
            return None
        built = self.workspace.read_state().stages
        models = (node for node in self.checked.graph.wanted if node.is_model)
        return next((node.model for node in models if node.name not in built), None)

    def execute(self, backend: Backend, observer: Observer, wait: bool = False) -> Result:
        """With `wait`, it waits for a workspace that is in use."""
        with self.workspace.locked(observer.say if wait else None):
            result = self.bring_up_to_date(backend, observer)
            backend.wind_down()
            self._summarise(result, observer)
            if self.workspace.report_is_stale():
                from ..report.report import write_report

                with explaining_a_full_disk(self.workspace.root):
                    write_report(self.workspace)
        return result

    def bring_up_to_date(self, backend: Backend, observer: Observer) -> Result:
        """The caller holds the workspace's lock."""
        with explaining_a_full_disk(self.workspace.root):
            self._save_gate_examples_and_ids()
            while self.checked.searches and self.options.trains:
                self._search(self.checked.searches[0], backend, observer)
            self._open()
            context = self._context
            if context.last_pinned_batch is not None and not self.options.refresh:
                observer.say(
                    f"The ids of generation {context.state.generation.number} are kept. "
                    "`textmill run --rebuild` derives new ones."
                )
            try:
                outcomes = self._visit_nodes(backend, observer)
            finally:  # One model's failure leaves the others published.
                self._update_registry(observer)
            self._has_acted = not all(outcome.reused for outcome in outcomes.values())
            if self.options.refresh and self._built:
                self._remove_outdated_artifacts()
        models = [outcome for node, outcome in outcomes.items() if node.is_model]
        return Result(
            models={model.name: self.workspace.root / "models" / model.name for model in models},
            metrics={model.name: model.metrics for model in models},
            report=self.workspace.report,
            built=[node.name for node in outcomes if node.name in self._built],
            refused={model.name: model.refusal for model in models if model.refusal},
        )

    def news(self) -> str:
        """What has changed in the sources, in a sentence or two."""
        changes = self._context.sources.news()
        if not changes:
            return ""
        manifests = (artifact.manifest for artifact in self._context.artifacts.values())
        counters = next((m.counters for m in manifests if m.stage == DOCUMENTS), {})
        return f"{changes}. Training documents: {counters.get('train', 0):,}."

    def drift(self) -> str:
        """How well the kept ids fit the new text."""
        manifests = [artifact.manifest for artifact in self._context.artifacts.values()]
        return drift_line(drift_of(manifests, self._context.last_pinned_batch)) or ""

    def warnings(self) -> list[str]:
        context = self._context
        warnings = context.sources.problems()
        for node, artifact in context.artifacts.items():
            if node.stage == DOCUMENTS:
                warnings += [
                    note for note in artifact.manifest.notes if note.startswith(UNMATCHED_IDS_NOTE)
                ]
        if not context.sources.ledger.excluded:
            return warnings
        for name, record in self.workspace.read_state().stages.items():
            published = self.workspace.current(name) if record.stage == MODEL else None
            if published and has_excluded_text(published, context.sources.ledger):
                warnings.append(
                    f"{name} has learned from excluded text, and is published until it is trained "
                    "again."
                )
        return warnings

    def next_training_time(self) -> float:
        """When a watcher should train the models that this run postponed, if no more text comes."""
        return self._planner.models.next_training_time()

    def _open(self) -> None:
        self._context = RunContext(self.checked, self.options)
        self._planner = Planner(self._context)

    def _visit_nodes(self, backend: Backend, observer: Observer) -> dict[Node, Outcome]:
        at_once = 1 if self.options.feed.works_during_training else backend.concurrency
        return Scheduler(self._planner, self._update_node, backend, observer, at_once).run()

    def _search(self, search: PendingSearch, backend: Backend, observer: Observer) -> None:
        """Builds what the trials need, runs them, and checks the recipe anew with the winner."""
        from ..search.results import run_search
        from ..search.trials import TrialPlanner, recipe_with_trials

        options = replace(self.options, stage=None)
        checked = check_recipe(recipe_with_trials(self._written, search), options)
        self._context = RunContext(checked, options)
        self._planner = planner = TrialPlanner(self._context, search)
        self._visit_nodes(backend, observer)
        run_search(search, planner.trials(), self.workspace, backend, observer)
        self.checked = check_recipe(self._written, self.options)
        self.recipe = self.checked.recipe

    def _update_node(self, node: Node, backend: Backend) -> Outcome:
        started = time.monotonic()
        plan = self._planner.plan(node)
        if node.is_model:
            return self._update_model(plan, backend, started)
        return self._update_stage(plan, backend, started)

    def _update_stage(self, plan: NodePlan, backend: Backend, started: float) -> Outcome:
        context, node = self._context, plan.node
        if RERANKER in node.needs and not plan.stored:
            self._planner.models.require_current_ids(node.needs[RERANKER])
        artifact = context.artifacts[node] = execute_stage(context, plan, backend)
        reused = plan.stored is not None and plan.stored.manifest.key == artifact.manifest.key
        if node.stage == OUTPUTS and not is_delivered(context, node):
            deliver(context, node)
            reused = False
        self._finish_node(node, reused)
        if node.stage == DOCUMENTS:
            commit_documents(context, backend.observer)
        record = record_artifact(context, node, time.monotonic() - started, reused)
        return Outcome(name=node.name, record=record, reused=reused)

    def _update_model(self, plan: NodePlan, backend: Backend, started: float) -> Outcome:
        context, node = self._context, plan.node
        release = update_model(context, plan, self._planner.models.inputs_of(node), backend)
        context.artifacts[node] = release.published
        reused = plan.stored is not None
        self._finish_node(node, reused)
        return Outcome(
            name=node.name,
            record=record_artifact(context, node, time.monotonic() - started, reused),
            reused=reused and not release.summary,
            metrics=read_json(release.published.folder / "metrics.json"),
            history=read_json(release.published.folder / "history.json"),
            verdict=release.summary,
            refusal=release.verdict.refusal,
            comparison=comparison_rows(release.verdict.compared),
        )

    def _finish_node(self, node: Node, reused: bool) -> None:
        if not reused:
            self._built.update(node.names)
            release_memory()
        self.workspace.confirm_lock()

    def _save_gate_examples_and_ids(self) -> None:
        """Stores the gate's examples and the ids, before this run replaces what they came from."""
        state = self.workspace.read_state()
        models = {name for name, record in state.stages.items() if record.stage == MODEL}
        if not models <= state.gates.keys():
            from ..gate.gate import adopt_published

            adopt_published(self.workspace)
        # After a refused `run`, the workspace has the ids of data that was not accepted.
        attempts = [state.attempts.get(node.name) for node in self.checked.graph.nodes]
        was_refused = any(attempt and attempt.refusal for attempt in attempts)
        if self.options.refresh and not was_refused:
            pin_ids(self.workspace)
        ensure_ids_provenance(self.workspace)

    def _update_registry(self, observer: Observer) -> None:
        for name in self.workspace.read_state().registered:
            from ..sharing.registry import follow

            try:
                if moved := follow(self.workspace, name):
                    observer.say(moved)
            except TextmillError as error:
                observer.warn(str(error))

    def _remove_outdated_artifacts(self) -> None:
        """Those that were current before this run stay, since someone may still be reading them."""
        in_use = [record.path for record in self._context.state.stages.values()]
        if self.options.active_training:
            in_use += self.options.active_training.paths
        sweep(self.workspace, in_use)

    def _summarise(self, result: Result, observer: Observer) -> None:
        if self._context.last_pinned_batch is not None or self.options.refresh:
            if news := self.news():
                observer.say(news)
            elif not self._has_acted:
                observer.say("No source has anything new.")
            if result.built and (drift := self.drift()):
                observer.say(drift)
        for warning in self.warnings():
            observer.warn(warning)
