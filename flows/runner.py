"""Walks the graph: keys each node, and builds those whose artifact is absent."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import Any

from ..schemas.artifacts import MANIFEST, STAGE_VERSIONS, Manifest, fingerprint
from ..schemas.errors import explaining_a_full_disk
from ..schemas.files import read_json
from ..schemas.knowledge import COLUMNS
from ..schemas.knowledge_files import TableFile, list_tables
from ..schemas.ledger import Ledger
from ..schemas.memory import release_memory
from ..schemas.places import Place, relative
from ..schemas.recipe import Recipe
from ..schemas.sources import list_files
from ..schemas.workspace import Record, Workspace
from .backend import Backend
from .knowledge_files import without_own_dumps
from .models import Models
from .observer import Observer, Outcome
from .stages import FETCHED, INIT, MODEL, STAGES, TAGGER, Graph, Node
from .starts import Start, suited


@dataclass(frozen=True)
class Result:
    """Each model's folder and `metrics.json`, the report, and what was not reused."""

    models: dict[str, Place]
    metrics: dict[str, dict[str, Any]]
    report: Place
    built: list[str]


class Run:
    """Making one finds the mistakes that can be known before any work."""

    def __init__(self, recipe: Recipe, stage: str | None = None):
        fetched = [node for node in Graph(recipe, stage).wanted if node.stage in FETCHED]
        self._starts = {init: Start(init) for init in (node.settings[INIT] for node in fetched)}
        for node in (node for node in fetched if node.stage == TAGGER):
            self._starts[node.settings[INIT]].require_tags()
        recipe, self.workspace = suited(recipe, self._starts), Workspace(recipe.workspace)
        self.workspace.refuse_strangers()
        sources = [*map(str, list_files(recipe.corpus, self.workspace.not_sources()))]
        self.recipe = recipe = without_own_dumps(recipe, {*sources})
        self.graph = Graph(recipe, stage)
        tables = [file.table.path for files in self._list_tables().values() for file in files[:1]]
        # Whoever works for this run must see these.
        self.shared_files = [str(self.workspace.log), *sources[:1], *tables]
        self._word_lists = _digests_of_word_lists(recipe)
        self._models = Models(recipe, self.workspace, self.graph.wanted)
        self._made: dict[Node, Manifest] = {}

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

    def execute(self, backend: Backend, observer: Observer, wait: bool = False) -> Result:
        """With `wait`, a workspace that is in use is waited for."""
        with (
            explaining_a_full_disk(self.workspace.root),
            self.workspace.locked(observer.say if wait else None),
        ):
            self._look_around()
            outcomes = [
                observer.follow(node.name, partial(self._bring_up_to_date, node, backend))
                for node in self.graph.wanted
            ]
            if self.workspace.report_is_stale():
                from .report import write_report

                write_report(self.workspace)
        metrics = {each.name: each.metrics for each in outcomes if each.record.stage == MODEL}
        models = {name: self.workspace.root / "models" / name for name in metrics}
        built = [each.name for each in outcomes if not each.reused]
        return Result(models, metrics, self.workspace.report, built)

    def _list_tables(self) -> dict[Node, list[TableFile]]:
        nodes = (node for node in self.graph.wanted if node.tables)
        return {node: list_tables(self.recipe.knowledge, *node.tables) for node in nodes}

    def _look_around(self) -> None:
        self._tables = self._list_tables()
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
        if node.stage in FETCHED:
            inputs = {"checkpoint": self._starts[node.settings[INIT]].digest}
        settings = {}
        for name, group in node.settings.items():
            fields = group.model_dump(mode="json", exclude={"sources", *COLUMNS})
            settings |= {f"{name}.{k}" if k in settings else k: v for k, v in fields.items()}
        # Files count by their content, and those of the corpus are in the ledger.
        settings |= {key: digest for key, digest in self._word_lists.items() if key in settings}
        if node.tables:
            inputs["files"] = fingerprint(self._tables[node])
        inputs = inputs or {"sources": fingerprint(self._files)}
        key = fingerprint(node.stage, STAGE_VERSIONS[node.stage], settings, inputs)
        return Manifest(node.stage, key, settings, inputs, [])

    def _find(self, node: Node, wanted: Manifest) -> tuple[Place, Manifest] | None:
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

    def _bring_up_to_date(self, node: Node, backend: Backend) -> Outcome:
        started, wanted = time.monotonic(), self._describe(node)
        inputs = {stage: self._made[need] for stage, need in node.needs.items()}
        reused = self._find(node, wanted)
        build = self._models.build if node.stage == MODEL else self._run_stage
        folder, self._made[node] = reused or build(node, wanted, inputs, backend)
        release_memory()
        self.workspace.confirm_lock()
        told = {}
        if node.stage == MODEL:
            self._models.publish(node.name, folder)
            told = {name: read_json(folder / f"{name}.json") for name in ("metrics", "history")}
        if node.stage == "documents" and self._ledger != self._known:
            self._ledger.write(self.workspace.ledger)
        record = self._record(node, folder, time.monotonic() - started, bool(reused))
        return Outcome(name=node.name, record=record, reused=bool(reused), **told)

    def _run_stage(
        self, node: Node, wanted: Manifest, inputs: dict[str, Manifest], backend: Backend
    ) -> tuple[Place, Manifest]:
        from ..transforms.store import Store

        store = Store(self.workspace.data, wanted.key)
        folder = self.workspace.data / node.stage / wanted.key
        if node.stage in FETCHED:
            with explaining_a_full_disk(folder):
                parts = [self._starts[node.settings[INIT]].bring(folder)]
        else:
            files = self._tables.get(node, None if inputs else self._files)
            transform = node.transform(store=store, **({} if files is None else {"files": files}))
            parts = backend.run_stage(transform, [manifest.parts for manifest in inputs.values()])
        manifest = Manifest(wanted.stage, wanted.key, wanted.settings, wanted.inputs, parts)
        manifest.write(folder / MANIFEST)
        return folder, manifest

    def _record(self, node: Node, folder: Place, seconds: float, reused: bool) -> Record:
        """Makes this artifact the node's current one."""
        state = self._state.model_copy(deep=True)  # a write that fails is tried again
        manifest, stages = self._made[node], state.stages
        record = Record(
            stage=node.stage,
            key=manifest.key,
            path=relative(folder, self.workspace.root),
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
                state.generation.pin(node.name, manifest.content)
        stages.update(dict.fromkeys(node.names, record))
        if state != self._state:
            self.workspace.write_state(state)
            self._state = state
        return record


def _digests_of_word_lists(recipe: Recipe) -> dict[str, str]:
    named = {
        key: paths for key in ("dictionary", "stop_words") if (paths := getattr(recipe.words, key))
    }
    if not named:
        return {}
    from ..transforms.text.word_lists import read_words

    return {key: fingerprint(read_words(paths, key)) for key, paths in named.items()}
