"""A model's way from its key to a published version: train, score, describe, switch."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...schemas.config.recipe import Recipe
from ...schemas.config.refresh import Refresh
from ...schemas.errors import TextmillError
from ...schemas.memory import release_memory
from ...schemas.sources.file_segments import content_of
from ...schemas.storage.atomic import read_json, write_json, write_text
from ...schemas.storage.paths import Location, copy_file, locate, relative
from ...schemas.workspace.artifacts import FORMAT, MANIFEST, File, Manifest, Part, fingerprint
from ...schemas.workspace.ledger import Ledger
from ...schemas.workspace.lineage import LINEAGE, Lineage
from ...schemas.workspace.versions import Versions, find_model
from ...schemas.workspace.workspace import Workspace
from ...trainers.declarations import TASK
from ...trainers.loading import load
from ..engine.backend import Backend
from ..engine.observer import Progress
from ..engine.stages import BASELINE, MODEL, Node
from ..gate.verdicts import Verdict
from ..report.model_card import model_card
from ..report.redaction import Redactor, shared_recipe
from ..tracking.session import Tracking
from ..tracking.trackers import Subject, require_trackers
from .jobs import Jobs, keyed
from .policy import Given, Plan

_SCORES = ("similarity", "analogies")
_NEIGHBOURS_SHOWN = 6

# What goes on beside a training.
Meanwhile = Callable[[], AbstractContextManager[object]]
# Given a draft and its files, says whether it may be published.
Judge = Callable[[Location, Manifest], Verdict]


class Models:
    def __init__(
        self, recipe: Recipe, workspace: Workspace, nodes: list[Node], meanwhile: Meanwhile
    ):
        self.recipe, self.workspace, self._meanwhile = recipe, workspace, meanwhile
        self.jobs, self.redactor = Jobs(recipe, workspace), Redactor.of(recipe)
        for node in nodes:
            if node.stage == MODEL:
                Versions(workspace.root, node.name).refuse_strangers()
                require_trackers([*recipe.tracking])
        vectors = [n for n in nodes if n.stage == MODEL and n.has_words]
        models = (node.settings["model"] for node in vectors)
        self._inits = {p: _content_of(p) for model in models if (p := getattr(model, "init", None))}
        self._word_tests = None
        named = recipe.evaluation.similarity or recipe.evaluation.analogies
        if named and vectors:
            from ...trainers.vectors.scores import WordTests

            self._word_tests = WordTests.read(recipe.evaluation)

    def settings_of(self, node: Node) -> dict[str, Any]:
        """Those that make its key."""
        model = node.settings["model"]
        settings = keyed(model, self.recipe)
        if node.method.kind == TASK:
            return settings | {"method": model.method}
        if settings.get("init") and node.has_words:
            settings["init"] = self._inits[model.init]
        elif settings.get("init"):
            settings = {k: v for k, v in settings.items() if k not in model.architecture}
        if weights := self.recipe.corpus.weights:
            settings["weights"] = [*weights.values()]
        if node.has_words:
            settings["normalize"] = self.recipe.corpus.normalize
            settings["words"] = self.recipe.resolved_words.model_dump(
                include={"split", "lowercase", "unknown", "language"}
            )
        return settings

    def describe(self, node: Node, inputs: dict[str, str], plan: Plan) -> Manifest:
        """Evaluation files and a baseline are among the inputs, but are no part of the key."""
        settings, version = self.settings_of(node), node.method.version
        if plan.last and plan.what == "go on":
            settings["refresh"] = self.recipe.refresh.model_dump(include=Refresh.keyed)
            inputs = inputs | {"last": plan.last.manifest.content}
        key = fingerprint(version, settings, {k: v for k, v in inputs.items() if k != BASELINE})
        if plan.last and plan.what == "stay":
            last = plan.last.manifest
            key, settings, inputs = last.key, last.settings, last.inputs
        if node.has_words:
            inputs = inputs | {"evaluation": fingerprint(self._word_tests)}
        return Manifest(MODEL, key, settings, inputs, [])

    def has_excluded_text(self, version: Manifest, ledger: Ledger) -> bool:
        if not ledger.excluded:
            return False
        from ..incremental.provenance import excluded_in

        return bool(excluded_in(version, ledger))

    def find(
        self, name: str, wanted: Manifest, plan: Plan, scored: bool = True
    ) -> tuple[Location, Manifest] | None:
        """A version that has learned from excluded text is found only if it is to stay."""
        versions = Versions(self.workspace.root, name)
        current = plan.last.number if plan.last else versions.current()
        for number in sorted(versions.numbers(), key=lambda n: (n != current, -n)):
            found = Manifest.read((folder := versions.path(number)) / MANIFEST)
            is_complete = (
                found and found.inputs == wanted.inputs and LINEAGE in found.parts[0].files
            )
            if found and found.key == wanted.key and (is_complete or not scored):
                ledger = Ledger.read(self.workspace.ledger)
                if plan.what == "stay" or not self.has_excluded_text(found, ledger):
                    return folder, found
        return None

    def build(
        self, node: Node, wanted: Manifest, given: Given, backend: Backend, judge: Judge
    ) -> tuple[Location, Manifest]:
        versions, observer = Versions(self.workspace.root, node.name), backend.observer
        trained = self.find(node.name, wanted, given.plan, scored=False)
        subject = Subject(self.workspace.root.name, node.name, wanted.key, wanted.settings)
        trackers = [] if trained else [*self.recipe.tracking]
        with (
            versions.draft() as draft,
            Tracking(trackers, subject, self.workspace.logs, observer) as tracking,
        ):
            if trained:
                for name in trained[1].parts[0].files:
                    copy_file(trained[0] / name, draft / name)
                if not (draft / LINEAGE).exists() or node.method.kind == TASK:
                    self._complete(node, wanted, given, draft, None)
            else:
                with self._meanwhile():
                    self.jobs.run(self.jobs.of(node, wanted, given, draft), backend, tracking)
                    release_memory()
                    observer.advance(Progress("scoring"))
                    self._complete(node, wanted, given, draft, judge)
            tracking.metrics = self._finish(node, wanted, given.inputs, draft)
            self.workspace.confirm_lock()
            folder = versions.path(versions.add(draft))
        return folder, self.workspace.manifest(relative(folder, self.workspace.root))

    def publish(self, name: str, version: Location) -> None:
        Versions(self.workspace.root, name).publish(int(version.name))

    def _complete(
        self, node: Node, wanted: Manifest, given: Given, out: Path, judge: Judge | None
    ) -> None:
        """Adds to the trainer's files what the model carries, and where it comes from."""
        from ..incremental.provenance import FILE, write_provenance

        plan, inputs = given.plan, given.inputs
        about = {
            "format": FORMAT,
            **self.redactor.fields(wanted.settings),
            "kind": node.method.kind,
        }
        write_json(out / "model.json", about)
        if "mentions" in inputs:
            from ...trainers.knowledge.bundling import carry

            carry(inputs, out)
        lineage = Lineage(basis=plan.basis, roots=plan.roots, origin=wanted.key)
        forebears = [m for name, m in inputs.items() if m.stage == MODEL and name != BASELINE]
        if given.replay and (last := plan.last):
            lineage.origin, lineage.parent = last.lineage.origin, last.number
            forebears.append(last.manifest)
        write_provenance(out, given.documents, forebears)
        if judge:
            verdict = judge(out, replace(wanted, parts=[Part(files={FILE: File.at(out / FILE)})]))
            lineage.basis = plan.basis.model_copy(update={"refusal": verdict.refusal})
            if verdict.compared:
                metrics = read_json(out / "metrics.json")
                write_json(out / "metrics.json", metrics | {"refresh": verdict.compared})
        write_json(out / LINEAGE, lineage.model_dump())

    def _finish(
        self, node: Node, wanted: Manifest, inputs: dict[str, Manifest], out: Path
    ) -> dict[str, Any]:
        """Scores and describes a version. Gives its metrics."""
        metrics = {k: v for k, v in read_json(out / "metrics.json").items() if k not in _SCORES}
        if node.has_vectors:
            from ..report.word_map import map_words

            vectors = load(out)
            if self._word_tests and node.has_words:
                metrics |= self._word_tests.score(vectors)
            nearest = {w: vectors.neighbors(w, _NEIGHBOURS_SHOWN) for w in vectors.sample_words()}
            write_json(out / "neighbors.json", nearest)
            write_json(out / "map.json", map_words(vectors, nearest))
        if node.method.kind == TASK:
            from ..report.task_comparison import against_baseline

            metrics.pop(BASELINE, None)
            if baseline := inputs.get(BASELINE):
                metrics[BASELINE] = against_baseline(out, node.needs[BASELINE].name, baseline)
        write_json(out / "metrics.json", metrics := self.redactor.fields(metrics))
        write_text(out / "recipe.yaml", shared_recipe(self.recipe))
        about = read_json(out / "model.json")
        write_text(out / "README.md", model_card(node.name, about, metrics, inputs, out))
        files = {path.name: File.at(path) for path in sorted(out.iterdir())}
        settings = self.redactor.fields(wanted.settings)
        replace(wanted, settings=settings, parts=[Part(files=files)]).write(out / MANIFEST)
        return metrics


def _content_of(init: str) -> str:
    """A model's key depends on the vectors that it starts from, wherever they lie."""
    place = locate(init)
    if not place.is_file() and not (place := find_model(init) / "vectors.txt").is_file():
        raise TextmillError(f"{init} has no word vectors to start from. Check init.")
    return content_of(place)
