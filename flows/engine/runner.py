"""Walks the graph: keys each node, and builds those whose artifact is absent."""

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from typing import Any

from ...schemas.config.corpus import UNMATCHED, Corpus
from ...schemas.config.recipe import Recipe
from ...schemas.errors import TextmillError, explaining_a_full_disk
from ...schemas.machine import limit_thread_pools
from ...schemas.memory import release_memory
from ...schemas.sources.listing import list_files
from ...schemas.storage.atomic import read_json
from ...schemas.storage.paths import Location, relative
from ...schemas.workspace.artifacts import Manifest
from ...schemas.workspace.versions import Versions
from ...schemas.workspace.workspace import StageRecord, Workspace, WorkspaceState
from ..hub.init_checkpoints import start_for
from ..hub.init_checks import suited
from ..incremental.freshness import drift_of
from ..incremental.pinned_ids import (
    Ids,
    ids_have_excluded_text,
    keep_ids,
    require_provenance,
    start_generation,
)
from ..incremental.source_changes import Intake, without_empty_shares
from ..models.builder import Models
from ..models.planner import Planner
from ..report.freshness_formatting import drift_line
from ..report.redaction import paths_in
from .backend import Backend
from .cleanup import sweep
from .graph import RunGraph
from .knowledge_files import without_own_dumps
from .observer import Observer, Outcome
from .run_options import RunOptions, Training
from .stage_builder import DataStages
from .stages import FETCHED, INIT, MASKS, MODEL, RERANKER, TAGGER, WHOLE, Node


@dataclass(frozen=True)
class Result:
    """Each model's folder and `metrics.json`, the report, and what was not reused.

    `refused` says of each model whose new version was not published, why not.
    """

    models: dict[str, Location]
    metrics: dict[str, dict[str, Any]]
    report: Location
    built: list[str]
    refused: dict[str, str] = field(default_factory=dict)


class Run:
    """Making one finds the mistakes that can be known before any work."""

    def __init__(self, recipe: Recipe, order: RunOptions | None = None):
        limit_thread_pools()
        self.order = order = order or RunOptions()
        self._has_data = recipe.has_data
        _check_steps(recipe.corpus)
        fetched = [node for node in RunGraph(recipe, order.stage).wanted if node.stage in FETCHED]
        starts = order.feed.starts
        for node in fetched:
            start = starts.setdefault(node.settings[INIT], start_for(node.settings[INIT]))
            if node.stage == TAGGER:
                start.require_tags()
        recipe, self.workspace = suited(recipe, starts), Workspace(recipe.workspace)
        self.workspace.refuse_strangers()
        faults = {} if self._is_a_stream(self.workspace.read_state()) else None
        sources = [*map(str, list_files(recipe.corpus, self.workspace.not_sources(), faults))]
        self._corpus, recipe = recipe.corpus, without_empty_shares(recipe, faults or {})
        self.recipe = recipe = without_own_dumps(recipe, {*sources})
        self.graph = RunGraph(recipe, order.stage)
        self._stages = DataStages(recipe, self.workspace, self.graph.wanted, starts)
        tables = [file.table.path for files in self._stages.tables.values() for file in files[:1]]
        # Whoever works for this run must see these.
        self.shared_files = [str(self.workspace.log), *sources[:1], *tables]
        self._models = Models(recipe, self.workspace, self.graph.wanted, self._meanwhile)
        self._made: dict[Node, Manifest] = {}
        self._paths: dict[Node, str] = {}
        self._built: list[str] = []
        self._has_acted = False

    def explain(self) -> Iterator[tuple[str, str]]:
        """What `execute` would do with each node, and why. It writes nothing."""
        self._look_around()
        for node in self._steps():
            if waiting := [need.name for need in node.needs.values() if need not in self._made]:
                yield node.name, f"would run: it needs {' and '.join(waiting)}"
                continue
            if found := self._find(node, wanted := self._describe(node)):
                self._made[node] = found[1]
                self._planner.know(node, found[0])
                if node.ids:
                    self._ids.note(node, found[1])
            if node.stage == MODEL and (refusal := self._planner.plans[node].refusal):
                yield node.name, f"would be refused: {refusal}"
            elif not found:
                yield node.name, f"would run: {self._why(node, wanted)}"
            elif node.stage == MODEL and not self._is_published(node, found[0]):
                yield node.name, f"would publish version {found[0].name}, if it passes the gate"
            else:
                yield node.name, "up to date"

    def execute(self, backend: Backend, observer: Observer, wait: bool = False) -> Result:
        """With `wait`, a workspace that is in use is waited for."""
        with self.workspace.locked(observer.say if wait else None):
            result = self.bring_up_to_date(backend, observer)
            if self._kept is not None or self.order.refresh:
                news = self.news() or ("" if self._has_acted else "No source has anything new.")
                drift = self.drift() if result.built else ""
                for line in filter(None, [news, drift]):
                    observer.say(line)
            for remark in self.remarks():
                observer.warn(remark)
            if self.workspace.report_is_stale():
                from ..report.report import write_report

                with explaining_a_full_disk(self.workspace.root):
                    write_report(self.workspace)
        return result

    def bring_up_to_date(self, backend: Backend, observer: Observer) -> Result:
        """The caller holds the lock."""
        order, workspace = self.order, self.workspace
        with explaining_a_full_disk(workspace.root):
            self._prepare()
            self._look_around()
            if self._kept is not None and not order.refresh:
                observer.say(
                    f"The ids of generation {self._state.generation.number} are kept. "
                    "`textmill run --rebuild` derives new ones."
                )
            outcomes = [
                observer.follow(node.name, partial(self._bring_up_to_date, node, backend))
                for node in self._steps()
            ]
            self._has_acted = not all(outcome.reused for outcome in outcomes)
            if order.refresh and self._built:  # someone may still be reading what was current
                before = [record.path for record in self._state.stages.values()]
                sweep(workspace, before + (order.beside.paths if order.beside else []))
        metrics = {each.name: each.metrics for each in outcomes if each.record.stage == MODEL}
        models = {name: workspace.root / "models" / name for name in metrics}
        return Result(models, metrics, workspace.report, self._built, self._planner.refused)

    def news(self) -> str:
        counters = next((m.counters for m in self._made.values() if m.stage == "documents"), {})
        news = self._intake.news()
        return f"{news}. Training documents: {counters.get('train', 0):,}." if news else ""

    def drift(self) -> str:
        return drift_line(drift_of(self._made.values(), self._kept)) or ""

    def remarks(self) -> list[str]:
        read = (made for made in self._made.values() if made.stage == "documents")
        lacking = [note for made in read for note in made.notes if note.startswith(UNMATCHED)]
        return self._intake.problems() + lacking + self._published_exclusions()

    def due(self) -> float:
        """The time at which a watcher should train, if nothing more comes."""
        return self._planner.due()

    def _published_exclusions(self) -> list[str]:
        stages, ledger = self.workspace.read_state().stages, self._intake.ledger
        models = [name for name in stages if stages[name].stage == MODEL and ledger.excluded]
        return [
            f"{name} has learned from excluded text, and is published until it is trained again."
            for name in models
            if (version := self.workspace.current(name))
            and self._models.has_excluded_text(version, ledger)
        ]

    def _prepare(self) -> None:
        """Stores what must outlast the artifacts that this run may replace."""
        workspace = self.workspace
        state = workspace.read_state()
        if any(r.stage == MODEL and name not in state.gates for name, r in state.stages.items()):
            from ..gate.gate import adopt_published

            adopt_published(workspace)
        # After a refused `run`, the workspace has the ids of data that was not accepted.
        attempts = (state.attempts.get(node.name) for node in self.graph.nodes)
        if self.order.refresh and not any(attempt and attempt.refusal for attempt in attempts):
            keep_ids(workspace)
        require_provenance(workspace)

    def _meanwhile(self) -> AbstractContextManager[object]:
        training = Training(self._intake.ledger.batches, [*self._paths.values()])
        return self.order.feed.meanwhile(training)

    def _is_a_stream(self, state: WorkspaceState) -> bool:
        order = self.order
        is_kept = state.generation.kept is not None and self._has_data
        return order.refresh or (is_kept and not order.rebuild)

    def _look_around(self) -> None:
        self._state = state = self.workspace.read_state()
        order, is_a_stream = self.order, self._is_a_stream(state)
        self._kept = state.generation.kept if is_a_stream else None
        walls = {given.batch for given in (order.beside, *state.attempts.values()) if given}
        walls.add(self._kept or 0)
        for name in (name for name, record in state.stages.items() if record.stage == MODEL):
            versions = Versions(self.workspace.root, name)
            if is_a_stream and (published := versions.read(versions.current())):
                walls.add(published.lineage.basis.batch)
        is_ready = order.feed.is_ready if is_a_stream else None
        self._intake = Intake(self._corpus, self.workspace, is_ready, [*filter(None, walls)])
        self._look_at_the_ids(state)

    def _look_at_the_ids(self, state: WorkspaceState) -> None:
        self._ids = Ids(self.workspace, self._kept is not None, self._made)
        self._stages.look_around(self._intake, self._ids, state, self._kept)
        self._planner = Planner(
            self._models, self.order, state, self._ids, self._intake, self._made
        )

    def _after_documents(self, observer: Observer) -> None:
        """Removes excluded text from the gate's examples, and drops the ids that came from it."""
        workspace, ledger = self.workspace, self._intake.ledger
        self._intake.commit()
        if not ledger.excluded:
            return
        from ..gate.held_out import remove_excluded

        remove_excluded(workspace, ledger)
        is_free = self._kept is not None and not self.order.beside
        if is_free and ids_have_excluded_text(workspace, ledger):
            observer.say("The kept ids came from excluded text, so a new generation starts.")
            start_generation(workspace, kept=ledger.batches)
            self._kept = ledger.batches
            self._look_at_the_ids(workspace.read_state())

    def _steps(self) -> Iterator[Node]:
        """In a stream, masks are made only for a model that is about to train on them."""
        order, made = self.order, self._made
        is_a_stream = self._kept is not None or order.refresh or not order.trains
        is_asked_for = (order.stage or "").partition("@")[0] == MASKS
        for node in self.graph.wanted:
            if node.stage == MASKS and is_a_stream and not is_asked_for:
                continue
            has_inputs = all(need in made for need in node.needs.values() if need.stage != MASKS)
            if node.stage == MODEL and has_inputs:
                if not self._planner.plan(node, self._stages.knowledge):
                    continue
                if is_a_stream and (masks := node.needs.get(MASKS)) and masks not in made:
                    yield masks
            if has_inputs or order.trains:
                yield node

    def _describe(self, node: Node) -> Manifest:
        """The manifest that this node should have, but for its parts."""
        if node.stage != MODEL:
            return self._stages.describe(node, self._made)
        inputs = {stage: self._made[need].content for stage, need in node.needs.items()}
        return self._models.describe(node, inputs, self._planner.plans[node])

    def _find(self, node: Node, wanted: Manifest) -> tuple[Location, Manifest] | None:
        if node.stage == MODEL:
            return self._models.find(node.name, wanted, self._planner.plans[node])
        return self._stages.find(node, wanted)

    def _why(self, node: Node, wanted: Manifest) -> str:
        if not (last := self._state.stages.get(node.name)):
            return "it has not been built"
        before, now = (self._models.redactor.fields(each.settings) for each in (last, wanted))
        changed = [key for key, value in now.items() if before.get(key) != value]
        changed += [
            name for name, digest in wanted.inputs.items() if last.inputs.get(name) != digest
        ]
        if changed:
            return f"{', '.join(changed)} changed"
        if node.ids and self.order.rebuild:
            return "its ids are derived anew"
        return "its files are missing or damaged" if last.key == wanted.key else "textmill changed"

    def _is_published(self, model: Node, version: Location) -> bool:
        return Versions(self.workspace.root, model.name).current() == int(version.name)

    def _bring_up_to_date(self, node: Node, backend: Backend) -> Outcome:
        started, decision = time.monotonic(), None
        found = self._find(node, wanted := self._describe(node))
        if node.stage == MODEL:
            decision = self._planner.carry_out(node, wanted, found, backend)
            folder, made = decision.folder, decision.manifest
        elif node.stage == "documents":
            folder, made = self._stages.read_documents(node, found, backend, self.order.rebuild)
            found = found if found and found[1].key == made.key else None
        else:
            if not found and (reranker := node.needs.get(RERANKER)):
                self._require_todays_ids(reranker)
            folder, made = found or self._stages.build(node, wanted, self._made, backend)
        self._made[node], self._paths[node] = made, relative(folder, self.workspace.root)
        if not found:
            self._built.append(node.name)
            release_memory()
        self.workspace.confirm_lock()
        if node.stage == "documents":
            self._after_documents(backend.observer)
        record = self._record(node, time.monotonic() - started, bool(found))
        if not decision:
            return Outcome(name=node.name, record=record, reused=bool(found))
        return Outcome(
            name=node.name,
            record=record,
            reused=bool(found) and not decision.verdict,
            metrics=read_json(folder / "metrics.json"),
            history=read_json(folder / "history.json"),
            verdict=decision.verdict,
            refusal=decision.refusal,
            comparison=decision.comparison,
        )

    def _require_todays_ids(self, reranker: Node) -> None:
        if self._planner.has_other_ids(reranker):
            raise TextmillError(
                f"The linker needs {reranker.name}, whose published version has other entities. "
                "Mend the data, or publish a new one with --force."
            )

    def _record(self, node: Node, seconds: float, reused: bool) -> StageRecord:
        """Makes this artifact the node's current one."""
        manifest, path = self._made[node], self._paths[node]
        needs = {} if node.ids == WHOLE and self._kept is not None else node.needs
        record = StageRecord(
            stage=node.stage,
            key=manifest.key,
            path=path,
            seconds=round(seconds, 3),
            finished=datetime.now(UTC).isoformat(timespec="seconds"),
            settings=manifest.settings,
            inputs=manifest.inputs,
            input_paths={stage: self._paths[need] for stage, need in needs.items()},
            counters=manifest.counters,
            notes=manifest.notes,
        )
        if node.ids and self.order.rebuild and not self._ids.roots:  # not before there are new ones
            start_generation(self.workspace)
        with self.workspace.changing_state() as state:
            stages = state.stages
            state.inputs = paths_in(self.recipe)
            state.variables = state.variables | self.recipe.variables
            earlier = next((old for old in stages.values() if old.key == record.key), None)
            if reused and earlier:
                record.seconds, record.finished = earlier.seconds, earlier.finished
            if node.stage != MODEL:  # a stage's instances are renamed as models come and go
                names = {name for other in self.graph.nodes for name in other.names}
                for name in {n for n, old in stages.items() if old.stage == node.stage} - names:
                    del stages[name]
            if node.ids:
                self._ids.take(node, manifest, state.generation)
            stages.update(dict.fromkeys(node.names, record))
        return record


def _check_steps(corpus: Corpus) -> None:
    if corpus.steps:
        from ...transforms.text.cleaning.steps import TextSteps

        TextSteps(corpus.steps)
