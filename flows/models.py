"""A model's way from its key to a published version: train, score, describe, switch."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..schemas.artifacts import FORMAT, MANIFEST, STAGE_VERSIONS, File, Manifest, Part, fingerprint
from ..schemas.errors import TextmillError
from ..schemas.files import read_json, write_json, write_text
from ..schemas.lineage import LINEAGE, Lineage, Version
from ..schemas.loading import dump_recipe
from ..schemas.memory import release_memory
from ..schemas.pieces import content_of
from ..schemas.places import (
    Place,
    Url,
    children,
    copy_folder,
    locate,
    on_disk,
    relative,
    remove_folder,
)
from ..schemas.recipe import Recipe
from ..schemas.refresh import Refresh, Replay
from ..schemas.versions import Versions, find_model
from ..schemas.workspace import Workspace
from ..trainers import methods
from ..trainers.job import Job
from ..trainers.methods import TASK, TRAINERS
from ..trainers.tasks.files import own_files
from .backend import Backend
from .following import following
from .observer import Progress
from .plans import Plan
from .stages import BASELINE, INIT, LABELS, MODEL, Node
from .trackers import Subject, require_trackers
from .tracking import Tracking
from .wording import model_card

_SCORES = ("similarity", "analogies")
_NEIGHBOURS_SHOWN = 6
_REFRESH = "refresh-"

# What goes on beside a training.
Meanwhile = Callable[[], AbstractContextManager[object]]


@dataclass(frozen=True)
class Given:
    """What a model is made of, and what is to become of it."""

    plan: Plan
    inputs: dict[str, Manifest]
    documents: Manifest | None
    replay: Replay | None  # if it goes on
    labels: Manifest | None = None  # of the task that a refresh is judged on


class Models:
    def __init__(
        self, recipe: Recipe, workspace: Workspace, nodes: list[Node], meanwhile: Meanwhile
    ):
        self.recipe, self.workspace, self._meanwhile = recipe, workspace, meanwhile
        for node in nodes:
            if node.stage == MODEL:
                Versions(workspace.root, node.name).refuse_strangers()
                require_trackers([*recipe.tracking])
        vectors = [n for n in nodes if n.stage == MODEL and self._has_words(n)]
        models = (node.settings["model"] for node in vectors)
        self._inits = {p: _content_of(p) for model in models if (p := getattr(model, "init", None))}
        self._word_tests = None
        named = recipe.evaluation.similarity or recipe.evaluation.analogies
        if named and vectors:
            from ..trainers.vectors.scores import WordTests

            self._word_tests = WordTests.read(recipe.evaluation)

    def settings_of(self, node: Node) -> dict[str, Any]:
        """Those that make its key."""
        model = node.settings["model"]
        settings = model.model_dump(mode="json", exclude=model.unkeyed) | {"seed": self.recipe.seed}
        if self._kind(node) == TASK:
            return settings | {"method": model.method}
        if settings.get("init") and self._has_words(node):
            settings["init"] = self._inits[model.init]
        elif settings.get("init"):
            settings = {k: v for k, v in settings.items() if k not in model.architecture}
        if weights := self.recipe.corpus.weights:
            settings["weights"] = [*weights.values()]
        if self._has_words(node):
            settings["normalize"] = self.recipe.corpus.normalize
            settings["words"] = self.recipe.words.model_dump(
                include={"split", "lowercase", "unknown"}
            )
        return settings

    def describe(self, node: Node, inputs: dict[str, str], plan: Plan) -> Manifest:
        """Evaluation files and a baseline are among the inputs, but are no part of the key."""
        settings, version = self.settings_of(node), TRAINERS[node.settings["model"].method].version
        if plan.last and plan.what == "go on":
            settings["refresh"] = self.recipe.refresh.model_dump(include=Refresh.keyed)
            inputs = inputs | {"last": plan.last.manifest.content}
        key = fingerprint(version, settings, {k: v for k, v in inputs.items() if k != BASELINE})
        if plan.last and plan.what == "stay":
            last = plan.last.manifest
            key, settings, inputs = last.key, last.settings, last.inputs
        if self._has_words(node):
            inputs = inputs | {"evaluation": fingerprint(self._word_tests)}
        return Manifest(MODEL, key, settings, inputs, [])

    def find(
        self, name: str, wanted: Manifest, scored: bool = True
    ) -> tuple[Place, Manifest] | None:
        versions = Versions(self.workspace.root, name)
        current = versions.current()
        for number in sorted(versions.numbers(), key=lambda n: (n != current, -n)):
            found = Manifest.read((folder := versions.path(number)) / MANIFEST)
            is_complete = (
                found and found.inputs == wanted.inputs and LINEAGE in found.parts[0].files
            )
            if found and found.key == wanted.key and (is_complete or not scored):
                return folder, found
        return None

    def build(
        self, node: Node, wanted: Manifest, given: Given, backend: Backend
    ) -> tuple[Place, Manifest]:
        versions, observer = Versions(self.workspace.root, node.name), backend.observer
        trained = self.find(node.name, wanted, scored=False)
        subject = Subject(self.workspace.root.name, node.name, wanted.key, wanted.settings)
        trackers = [] if trained else [*self.recipe.tracking]
        with (
            versions.draft() as draft,
            Tracking(trackers, subject, self.workspace.logs, observer) as tracking,
        ):
            if trained:
                copy_folder(trained[0], draft)
                (draft / MANIFEST).unlink()
                if not (draft / LINEAGE).exists() or self._kind(node) == TASK:
                    self._complete(node, wanted, given, draft, backend)
            else:
                with self._meanwhile():
                    self._train(self._job(node, wanted, given, draft), backend, tracking)
                    release_memory()
                    observer.advance(Progress("scoring"))
                    self._complete(node, wanted, given, draft, backend)
            tracking.metrics = self._finish(node, wanted, given.inputs, draft)
            self.workspace.confirm_lock()
            folder = versions.path(versions.add(draft))
        return folder, self.workspace.manifest(relative(folder, self.workspace.root))

    def publish(self, name: str, version: Place) -> None:
        Versions(self.workspace.root, name).publish(int(version.name))

    def forget_refreshes(self, name: str) -> None:
        """Their checkpoints serve only until one has ended."""
        for folder in children(self.workspace.training / name):
            if folder.name.startswith(_REFRESH):
                remove_folder(folder)

    def _train(self, job: Job, backend: Backend, tracking: Tracking) -> None:
        """With a bucket, the draft is on this machine, so workers hand over through the bucket."""
        out = job.folder / "out" if isinstance(job.folder, Url) else job.out
        with following(job, backend.observer, tracking):
            backend.train(replace(job, out=out))
        if out != job.out:
            self.workspace.confirm_lock()
            copy_folder(out, job.out)
            remove_folder(out)

    def _kind(self, node: Node) -> str:
        return TRAINERS[node.settings["model"].method].kind

    def _has_vectors(self, node: Node) -> bool:
        return self._kind(node) in ("vectors", "entities")

    def _has_words(self, node: Node) -> bool:
        return "lines" in TRAINERS[node.settings["model"].method].needs

    def _job(self, node: Node, wanted: Manifest, given: Given, out: Path) -> Job:
        model, recipe, inputs = node.settings["model"], self.recipe, given.inputs
        if self._kind(node) == TASK:
            self._forget_trials(node, job := self._trial_job(node, inputs, out))
            return job
        method, last = TRAINERS[model.method], given.replay and given.plan.last
        # Checkpoints serve any duration. A longer stream of masks begins with the shorter one.
        lineage = fingerprint(
            [method.version, *(STAGE_VERSIONS.get(stage) for stage in inputs)],
            {key: value for key, value in wanted.settings.items() if key != model.duration},
            {stage: found.content for stage, found in inputs.items() if stage != "masks"},
        )
        return Job(
            name=node.name,
            settings=model.continued(recipe.refresh) if last else model,
            seed=(recipe.seed + last.number) % 2**63
            if last and self._has_words(node)
            else recipe.seed,
            inputs=inputs,
            folder=self.workspace.training
            / node.name
            / (_REFRESH + wanted.key if last else lineage),
            out=out,
            compute=recipe.compute.train,
            weights=recipe.corpus.weights,
            last=last.manifest if last else None,
            replay=given.replay,
        )

    def _trial_job(self, node: Node, inputs: dict[str, Manifest], out: Path) -> Job:
        """Its folder goes by the weights that it starts from, so it finds what a gate has run."""
        model, inputs = node.settings["model"], {s: m for s, m in inputs.items() if s != BASELINE}
        files = own_files(inputs[INIT].parts[0].files) if INIT in inputs else {}
        settings = self.settings_of(node) | {model.duration: TRAINERS[model.method].version}
        folder = (
            self.workspace.training
            / node.name
            / fingerprint(settings, files, inputs[LABELS].content)
        )
        return Job(
            node.name, model, self.recipe.seed, inputs, folder, out, self.recipe.compute.train
        )

    def _forget_trials(self, node: Node, *but: Job) -> None:
        for folder in children(self.workspace.training / node.name):
            if folder not in [job.folder for job in but]:
                remove_folder(folder)

    def _complete(
        self, node: Node, wanted: Manifest, given: Given, out: Path, backend: Backend
    ) -> None:
        """Adds to the trainer's files what the model carries, and where it comes from."""
        from .provenance import write_provenance

        plan, inputs = given.plan, given.inputs
        about = {"format": FORMAT, **wanted.settings, "kind": self._kind(node)}
        write_json(out / "model.json", about)
        if "mentions" in inputs:
            from ..trainers.knowledge.carrying import carry

            carry(inputs, out)
        lineage = Lineage(basis=plan.basis, roots=plan.roots, origin=wanted.key)
        forebears = [m for name, m in inputs.items() if m.stage == MODEL and name != BASELINE]
        if given.replay and (last := plan.last):
            refusal = self._judge(node, given, last, given.replay, out)
            if node.gate and given.labels and not refusal:
                refusal = self._judge_on_task(node.gate, given.labels, last, out, backend)
            lineage.basis = plan.basis.model_copy(update={"refusal": refusal})
            lineage.origin, lineage.parent = last.lineage.origin, last.number
            forebears.append(last.manifest)
        write_provenance(out, given.documents, forebears)
        write_json(out / LINEAGE, lineage.model_dump())

    def _judge(self, node: Node, given: Given, last: Version, replay: Replay, out: Path) -> str:
        from . import gate

        metrics = read_json(out / "metrics.json")
        compared = metrics.get("refresh", {})
        if self._has_vectors(node):
            documents = given.documents if self._has_words(node) else None
            texts = gate.judged_texts(documents, replay) if documents else {}
            with on_disk(last.folder) as before:
                compared |= gate.compare_vectors(before, out, given.inputs, texts, self.recipe)
        write_json(out / "metrics.json", metrics | {"refresh": compared})
        return gate.refusal_of(compared, self.recipe.refresh.tolerance)

    def _judge_on_task(
        self, node: Node, labels: Manifest, last: Version, out: Path, backend: Backend
    ) -> str:
        from ..trainers.tasks.comparing import Scored
        from . import gate

        files, scores = {path.name: File.at(path) for path in out.iterdir()}, []
        versions = last.manifest, replace(last.manifest, parts=[Part(files=files)])
        jobs = [self._trial_job(node, {LABELS: labels, INIT: each}, out) for each in versions]
        self._forget_trials(node, *jobs)
        quiet = Tracking([], Subject("", node.name, "", {}), self.workspace.logs, backend.observer)
        for job in jobs:
            with Versions(self.workspace.root, node.name).draft() as draft:
                self._train(replace(job, out=draft), backend, quiet)
                scores.append(Scored.read(draft.joinpath, "dev"))
        metrics = read_json(out / "metrics.json")
        metrics["refresh"]["task"] = own = gate.compare_on_task(node.users[0], *scores)
        write_json(out / "metrics.json", metrics)
        return gate.task_refusal(own, self.recipe.refresh.tolerance)

    def _finish(
        self, node: Node, wanted: Manifest, inputs: dict[str, Manifest], out: Path
    ) -> dict[str, Any]:
        """Scores and describes a version. Gives its metrics."""
        metrics = {k: v for k, v in read_json(out / "metrics.json").items() if k not in _SCORES}
        if self._has_vectors(node):
            from .word_map import map_words

            vectors = methods.load(out)
            if self._word_tests and self._has_words(node):
                metrics |= self._word_tests.score(vectors)
            write_json(out / "metrics.json", metrics)
            nearest = {w: vectors.neighbors(w, _NEIGHBOURS_SHOWN) for w in vectors.sample_words()}
            write_json(out / "neighbors.json", nearest)
            write_json(out / "map.json", map_words(vectors, nearest))
        if self._kind(node) == TASK:
            from .comparing import against_baseline

            metrics.pop(BASELINE, None)
            if baseline := inputs.get(BASELINE):
                metrics[BASELINE] = against_baseline(out, node.needs[BASELINE].name, baseline)
            write_json(out / "metrics.json", metrics)
        write_text(out / "recipe.yaml", dump_recipe(self.recipe))
        about = read_json(out / "model.json")
        write_text(out / "README.md", model_card(node.name, about, metrics, inputs, out))
        files = {path.name: File.at(path) for path in sorted(out.iterdir())}
        replace(wanted, parts=[Part(files=files)]).write(out / MANIFEST)
        return metrics


def _content_of(init: str) -> str:
    """A model's key depends on the vectors that it starts from, wherever they lie."""
    place = locate(init)
    if not place.is_file() and not (place := find_model(init) / "vectors.txt").is_file():
        raise TextmillError(f"{init} has no word vectors to start from. Check init.")
    return content_of(place)
