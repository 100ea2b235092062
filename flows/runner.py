"""Walks the graph: keys each node, and builds those whose artifact is absent."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from ..schemas.artifacts import MANIFEST, STAGE_VERSIONS, Manifest, fingerprint
from ..schemas.files import read_json
from ..schemas.ledger import Ledger, list_files
from ..schemas.recipe import Recipe, cores
from ..schemas.workspace import Record, Workspace
from .display import Display
from .models import Models, Trainer, train_here
from .stages import MODEL, STAGES, Graph, Node


@dataclass(frozen=True)
class Result:
    """Each model's folder and `metrics.json`, the report, and what was not reused."""

    models: dict[str, Path]
    metrics: dict[str, dict[str, Any]]
    report: Path
    built: list[str]


# Runs the work of one named node, which says how it went.
Scheduler = Callable[[str, Callable[[], str]], object]


class Run:
    """Making one finds the mistakes that can be known before any work."""

    def __init__(self, recipe: Recipe, stage: str | None = None):
        self.recipe, self.workspace = recipe, Workspace(recipe.workspace)
        self.graph, self.display = Graph(recipe, stage), Display()
        self.workspace.refuse_strangers()
        list_files(recipe.corpus, self.workspace.not_sources())
        self._models = Models(recipe, self.workspace, self.display, self.graph.wanted)
        self._made: dict[Node, Manifest] = {}
        self._built: list[str] = []

    def explain(self) -> Iterator[tuple[str, str]]:
        """What `execute` would do with each node, and why. It writes nothing."""
        self._look_around()
        for node in self.graph.wanted:
            if waiting := [need.name for need in node.needs.values() if need not in self._made]:
                yield node.name, f"would run: it needs {' and '.join(waiting)}"
                continue
            wanted = self._describe(node)
            if found := self._find(node, wanted):
                self._made[node] = found[1]
            yield node.name, "up to date" if found else f"would run: {self._why(node, wanted)}"

    def execute(
        self, trainer: Trainer = train_here, schedule: Scheduler = lambda _, work: work()
    ) -> Result:
        with self.workspace.locked():
            self._look_around()
            for node in self.graph.wanted:
                schedule(node.name, lambda node=node: self._bring_up_to_date(node, trainer))
            if self.workspace.report_is_stale():
                from .report import write_report

                write_report(self.workspace)
        names = [node.name for node in self.graph.wanted if node.stage == MODEL]
        models = {name: self.workspace.root / "models" / name for name in names}
        metrics = {name: read_json(folder / "metrics.json") for name, folder in models.items()}
        return Result(models, metrics, self.workspace.report, self._built)

    def _look_around(self) -> None:
        self._state = self.workspace.read_state()
        self._known = Ledger.read(self.workspace.ledger)
        self._ledger, self._files = self._known.scan(
            self.recipe.corpus, self.workspace.not_sources()
        )

    def _describe(self, node: Node) -> Manifest:
        """The manifest that this node should have, but for its parts."""
        inputs = {stage: self._made[need].content for stage, need in node.needs.items()}
        if node.stage == MODEL:
            return self._models.describe(node, inputs)
        settings = {}
        for group in node.settings.values():
            settings |= group.model_dump(mode="json", exclude={"sources"})
        inputs = inputs or {"sources": fingerprint(self._files)}
        key = fingerprint(node.stage, STAGE_VERSIONS[node.stage], settings, inputs)
        return Manifest(node.stage, key, settings, inputs, [])

    def _find(self, node: Node, wanted: Manifest) -> tuple[Path, Manifest] | None:
        if node.stage == MODEL:
            return self._models.find(node.name, wanted)
        folder = self.workspace.data / node.stage / wanted.key
        return (folder, found) if (found := Manifest.read(folder / MANIFEST)) else None

    def _why(self, node: Node, wanted: Manifest) -> str:
        if not (last := self._state.stages.get(node.name)):
            return "it has not been built"
        changed = [key for key, value in wanted.settings.items() if last.settings.get(key) != value]
        changed += [
            name for name, digest in wanted.inputs.items() if last.inputs.get(name) != digest
        ]
        if changed:
            return f"{', '.join(changed)} changed"
        return "its files are missing or damaged" if last.key == wanted.key else "textmill changed"

    def _bring_up_to_date(self, node: Node, trainer: Trainer) -> str:
        started, wanted = time.monotonic(), self._describe(node)
        inputs = {stage: self._made[need] for stage, need in node.needs.items()}
        found = reused = self._find(node, wanted)
        if not found:
            if node.stage == MODEL:
                found = self._models.build(node, wanted, inputs, trainer)
            else:
                found = self._run_stage(node, wanted, inputs)
            self._built.append(node.name)
        folder, self._made[node] = found
        if node.stage == MODEL:
            self._models.publish(node.name, folder)
        if node.stage == "documents" and self._ledger != self._known:
            self._ledger.write(self.workspace.ledger)
        record = self._record(node, folder, time.monotonic() - started, bool(reused))
        return self.display.finished(node.name, record, bool(reused))

    def _run_stage(
        self, node: Node, wanted: Manifest, inputs: dict[str, Manifest]
    ) -> tuple[Path, Manifest]:
        with self.display.bar(node.name) as bar:
            from ..transforms.pool import Pool
            from ..transforms.store import Store

            store = Store(self.workspace.data, wanted.key)
            transform = node.transform(store=store, **({} if inputs else {"files": self._files}))
            pool = Pool(self.recipe.compute.data.workers or cores(), bar.show)
            parts = pool.run(transform, *(manifest.parts for manifest in inputs.values()))
        manifest = Manifest(wanted.stage, wanted.key, wanted.settings, wanted.inputs, parts)
        folder = self.workspace.data / node.stage / wanted.key
        manifest.write(folder / MANIFEST)
        return folder, manifest

    def _record(self, node: Node, folder: Path, seconds: float, reused: bool) -> Record:
        """Makes this artifact the node's current one."""
        manifest, stages, before = self._made[node], self._state.stages, self._state.model_dump()
        record = Record(
            stage=node.stage,
            key=manifest.key,
            path=folder.relative_to(self.workspace.root).as_posix(),
            seconds=round(seconds, 3),
            finished=datetime.now(UTC).isoformat(timespec="seconds"),
            settings=manifest.settings,
            inputs=manifest.inputs,
            input_paths={stage: stages[need.name].path for stage, need in node.needs.items()},
            counters=manifest.counters,
            notes=manifest.notes,
        )
        earlier = next((old for old in stages.values() if old.path == record.path), None)
        if reused and earlier:
            record.seconds, record.finished = earlier.seconds, earlier.finished
        if node.stage != MODEL:  # a stage's instances are renamed as models come and go
            names = {name for other in self.graph.nodes for name in other.names}
            for name in [n for n, r in stages.items() if r.stage == node.stage and n not in names]:
                del stages[name]
            if STAGES[node.stage].defines_ids:
                self._state.generation.pin(node.name, manifest.content)
        stages.update(dict.fromkeys(node.names, record))
        if self._state.model_dump() != before:
            self.workspace.write_state(self._state)
        return record
