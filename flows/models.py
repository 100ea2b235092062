"""A model's way from its key to a published version: train, score, describe, switch."""

import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from ..schemas.artifacts import FORMAT, MANIFEST, STAGE_VERSIONS, File, Manifest, Part, fingerprint
from ..schemas.files import read_json, write_json, write_text
from ..schemas.loading import dump_recipe
from ..schemas.recipe import Recipe
from ..schemas.versions import Versions
from ..schemas.workspace import Workspace
from ..trainers import methods
from ..trainers.job import Job
from ..trainers.methods import METHODS
from .display import Display
from .stages import MODEL, Node
from .wording import model_card

# Trains a job, on as many workers as it asks for.
Trainer = Callable[[Job], None]
_SCORES = ("similarity", "analogies")
_NEIGHBOURS_SHOWN = 6


def train_here(job: Job) -> None:
    methods.train(replace(job, workers=1, threads=job.workers * job.threads))


class Models:
    def __init__(self, recipe: Recipe, workspace: Workspace, display: Display, nodes: list[Node]):
        self.recipe, self.workspace, self.display = recipe, workspace, display
        for node in nodes:
            if node.stage == MODEL:
                Versions(workspace.root, node.name).refuse_strangers()
        self._word_tests = None
        named = recipe.evaluation.similarity or recipe.evaluation.analogies
        if named and any(node.stage == MODEL and self._kind(node) == "vectors" for node in nodes):
            from ..trainers.vectors.scores import WordTests

            self._word_tests = WordTests.read(recipe.evaluation)

    def describe(self, node: Node, inputs: dict[str, str]) -> Manifest:
        """Evaluation files are listed among the inputs, but are no part of the key."""
        model = node.settings["model"]
        settings = model.model_dump(mode="json", exclude=model.unkeyed) | {"seed": self.recipe.seed}
        if self._kind(node) == "vectors":
            settings["words"] = self.recipe.words.model_dump(include={"split", "lowercase"})
        key = fingerprint(METHODS[model.method].version, settings, inputs)
        if self._kind(node) == "vectors":
            inputs = inputs | {"evaluation": fingerprint(self._word_tests)}
        return Manifest(MODEL, key, settings, inputs, [])

    def find(
        self, name: str, wanted: Manifest, scored: bool = True
    ) -> tuple[Path, Manifest] | None:
        versions = Versions(self.workspace.root, name)
        for folder in map(versions.path, reversed(versions.numbers())):
            found = Manifest.read(folder / MANIFEST)
            if found and found.key == wanted.key and (not scored or found.inputs == wanted.inputs):
                return folder, found
        return None

    def build(
        self, node: Node, wanted: Manifest, inputs: dict[str, Manifest], trainer: Trainer
    ) -> tuple[Path, Manifest]:
        versions = Versions(self.workspace.root, node.name)
        draft = versions.draft()
        try:
            if trained := self.find(node.name, wanted, scored=False):
                shutil.copytree(trained[0], draft, dirs_exist_ok=True)
                (draft / MANIFEST).unlink()
            else:
                job = self._job(node, wanted, inputs, draft)
                with self.display.watching(job):
                    trainer(job)
            with self.display.bar(node.name, "scoring"):
                self._finish(node, wanted, inputs, draft)
            folder = versions.path(versions.add(draft))
        finally:
            shutil.rmtree(draft, ignore_errors=True)
        return folder, self.workspace.manifest(str(folder))

    def publish(self, name: str, version: Path) -> None:
        Versions(self.workspace.root, name).publish(int(version.name))

    def _kind(self, node: Node) -> str:
        return METHODS[node.settings["model"].method].kind

    def _job(self, node: Node, wanted: Manifest, inputs: dict[str, Manifest], out: Path) -> Job:
        model, recipe = node.settings["model"], self.recipe
        method = METHODS[model.method]
        # Checkpoints serve any duration. A longer stream of masks begins with the shorter one.
        lineage = fingerprint(
            [method.version, *(STAGE_VERSIONS[stage] for stage in inputs)],
            {key: value for key, value in wanted.settings.items() if key != model.duration},
            {stage: found.content for stage, found in inputs.items() if stage != "masks"},
        )
        workers, threads = recipe.compute.train.layout(method.spreads)
        board = self.workspace.tensorboard / node.name / wanted.key
        return Job(
            name=node.name,
            settings=model,
            seed=recipe.seed,
            inputs=inputs,
            folder=self.workspace.training / node.name / lineage,
            out=out,
            tensorboard=board if "tensorboard" in recipe.tracking else None,
            threads=threads,
            workers=workers,
        )

    def _finish(self, node: Node, wanted: Manifest, inputs: dict[str, Manifest], out: Path) -> None:
        """Adds to the trainer's files all that makes a version."""
        about = {"format": FORMAT, "kind": self._kind(node), **wanted.settings}
        write_json(out / "model.json", about)
        metrics = {k: v for k, v in read_json(out / "metrics.json").items() if k not in _SCORES}
        if self._kind(node) == "vectors":
            vectors = methods.load(out)
            metrics |= self._word_tests.score(vectors) if self._word_tests else {}
            write_json(out / "metrics.json", metrics)
            nearest = {w: vectors.neighbors(w, _NEIGHBOURS_SHOWN) for w in vectors.sample_words()}
            write_json(out / "neighbors.json", nearest)
        write_text(out / "recipe.yaml", dump_recipe(self.recipe))
        write_text(out / "README.md", model_card(node.name, about, metrics, inputs))
        files = {path.name: File.at(path) for path in sorted(out.iterdir())}
        replace(wanted, parts=[Part(files=files)]).write(out / MANIFEST)
