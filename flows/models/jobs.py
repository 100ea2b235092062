"""What a trainer is handed, and the folder in which it keeps its checkpoints."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ...schemas.config.recipe import Recipe
from ...schemas.config.settings import ModelSettings
from ...schemas.storage.paths import Url, children, copy_folder, remove_folder
from ...schemas.workspace.artifacts import STAGE_VERSIONS, Manifest, fingerprint
from ...schemas.workspace.ownership import remove_training
from ...schemas.workspace.workspace import Workspace
from ...trainers.declarations import TASK
from ...trainers.job import Job
from ...trainers.methods import plugin_record
from ...trainers.tasks.files import own_files
from ..engine.backend import Backend
from ..engine.stages import BASELINE, INIT, LABELS, MASKS, Node
from ..tracking.session import Tracking
from ..tracking.training_monitor import following
from .policy import Given

_REFRESH = "refresh-"
# These are part of the name of every stored checkpoint's folder, so they never change. The stages
# count by their content there, and a new version that writes the same must not lose a training.
_NAMED_VERSIONS = {
    **dict.fromkeys(("anchors", "ngrams", "init", "lexicon"), 1),
    **dict.fromkeys(("entities", "mentions", "lines", "tokenizer", "shards"), 2),
    "cooccurrence": 4,
}


def keyed(model: ModelSettings, recipe: Recipe) -> dict[str, Any]:
    """Those of its own settings that change what it learns."""
    settings = model.model_dump(mode="json", exclude=set(model.unkeyed))
    if group_size := getattr(model, "group_size", 0):
        settings["micro_batch"] = group_size  # the name that it has in stored keys
    if not settings.get("plain_encoder"):
        settings.pop("plain_encoder", None)
    return settings | {"seed": recipe.seed} | plugin_record(model)


@dataclass(frozen=True)
class Jobs:
    recipe: Recipe
    workspace: Workspace

    def of(self, node: Node, wanted: Manifest, given: Given, out: Path) -> Job:
        model, recipe, inputs = node.settings["model"], self.recipe, given.inputs
        if node.method.kind == TASK:
            return self.trials(node, [inputs], out)[0]
        last = given.plan.last if given.replay else None
        # Checkpoints serve any duration. A longer stream of masks begins with the shorter one.
        versions = _NAMED_VERSIONS | {MASKS: STAGE_VERSIONS[MASKS]}
        lineage = fingerprint(
            [node.method.version, *(versions.get(stage) for stage in inputs)],
            {key: value for key, value in wanted.settings.items() if key != model.duration},
            {stage: found.content for stage, found in inputs.items() if stage != MASKS},
        )
        folder = _REFRESH + wanted.key if last else lineage
        return Job(
            name=node.name,
            settings=model.continued(recipe.refresh) if last else model,
            seed=(recipe.seed + last.number) % 2**63 if last and node.has_words else recipe.seed,
            inputs=inputs,
            folder=self.workspace.training / node.name / folder,
            out=out,
            compute=recipe.compute.train,
            weights=recipe.corpus.weights,
            last=last.manifest if last else None,
            replay=given.replay,
        )

    def trials(self, node: Node, starts: list[dict[str, Manifest]], out: Path) -> list[Job]:
        """A fine-tuning from each of these inputs. What is kept of any other is removed.

        A folder goes by the weights that it starts from, so a task finds what a gate has run.
        """
        model, recipe, home = node.settings["model"], self.recipe, self.workspace.training
        settings, jobs = keyed(model, recipe) | {model.duration: node.method.version}, []
        for given in starts:
            inputs = {stage: made for stage, made in given.items() if stage != BASELINE}
            files = own_files(inputs[INIT].parts[0].files) if INIT in inputs else {}
            folder = home / node.name / fingerprint(settings, files, inputs[LABELS].content)
            jobs.append(
                Job(node.name, model, recipe.seed, inputs, folder, out, recipe.compute.train)
            )
        for folder in children(home / node.name):
            if folder not in [job.folder for job in jobs]:
                remove_training(folder)
        return jobs

    def run(self, job: Job, backend: Backend, tracking: Tracking) -> None:
        """With a bucket, the draft is on this machine, so workers hand over through the bucket."""
        out = job.folder / "out" if isinstance(job.folder, Url) else job.out
        with following(job, backend.observer, tracking):
            backend.train(replace(job, out=out))
        if out != job.out:
            self.workspace.confirm_lock()
            copy_folder(out, job.out)
            remove_folder(out)

    def forget_refreshes(self, name: str) -> None:
        """Their checkpoints serve only until one has ended."""
        for folder in children(self.workspace.training / name):
            if folder.name.startswith(_REFRESH):
                remove_training(folder)
