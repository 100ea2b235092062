"""Makes the `Job` that a trainer is handed, with the folder in which it keeps its checkpoints."""

from dataclasses import replace
from pathlib import Path

from ...schemas.config.compute import TrainCompute
from ...schemas.methods.neural import NeuralSettings
from ...schemas.storage.paths import Url, children, copy_folder, remove_folder
from ...schemas.workspace.artifacts import STAGE_VERSIONS, Manifest, fingerprint
from ...schemas.workspace.ownership import remove_training
from ...trainers.job import Job
from ...trainers.tasks.files import backbone_files
from ..engine.backend import Backend
from ..engine.context import RunContext
from ..graph.nodes import BASELINE, INIT, MASKS, Node, NodePlan
from ..tracking.session import TrackingSession
from ..tracking.training_monitor import monitoring
from .policy import ModelInputs
from .reuse import learning_settings

_REFRESH_PREFIX = "refresh-"
_TIMING_RATE = 1e-6  # One timing serves every rate, so it must not diverge with any of them.
# These are part of the name of every stored checkpoint's folder, so they never change. The stages
# count by their content there, and a new version that writes the same must not lose a training.
_VERSIONS_IN_FOLDER_NAMES = {
    **dict.fromkeys(("anchors", "ngrams", "init", "lexicon"), 1),
    **dict.fromkeys(("entities", "mentions", "lines", "tokenizer", "shards"), 2),
    "cooccurrence": 4,
}


def training_job(run: RunContext, plan: NodePlan, inputs: ModelInputs, out: Path) -> Job:
    node, recipe = plan.node, run.recipe
    if node.is_task:
        return fine_tuning_jobs(run, node, [inputs.manifests], out)[0]
    home = run.workspace.training / node.name
    job = Job(
        name=node.name,
        settings=node.model,
        seed=recipe.seed,
        inputs=inputs.manifests,
        folder=home / checkpoint_key(plan, inputs.manifests),
        out=out,
        compute=_compute_of(run, node),
        weights=recipe.corpus.weights,
    )
    last = inputs.decision.last
    if not (last and inputs.replay):
        return job
    return replace(
        job,
        settings=node.model.continued(recipe.refresh),
        # Word vectors draw the old text that they replay themselves, and each refresh draws anew.
        seed=(recipe.seed + last.number) % 2**63 if node.has_words else recipe.seed,
        folder=home / f"{_REFRESH_PREFIX}{plan.wanted.key}",
        last=last.manifest,
        replay=inputs.replay,
    )


def timing_job(
    run: RunContext, node: Node, settings: NeuralSettings, key: str
) -> Job[NeuralSettings]:
    """The job by which a budget is turned into steps. It writes no checkpoint and no model."""
    folder = run.workspace.training / node.name / key
    return Job(
        name=node.name,
        settings=settings.model_copy(update={"rate": _TIMING_RATE}),
        seed=run.recipe.seed,
        inputs={role: run.manifest_of(need) for role, need in node.needs.items()},
        folder=folder,
        out=folder / "out",
        compute=_compute_of(run, node),
        weights=run.recipe.corpus.weights,
    )


def _compute_of(run: RunContext, node: Node) -> TrainCompute:
    """No GPU is reserved for a method that cannot use one, so no part of it may take one."""
    compute = run.recipe.compute.train
    if node.method.uses_gpu:
        return compute
    return compute.model_copy(update={"device": "cpu", "vectors": "kernels"})


def checkpoint_key(plan: NodePlan, manifests: dict[str, Manifest], without: str = "") -> str:
    """It leaves out the steps or epochs, so a longer training resumes from a shorter one.

    For the same reason it leaves out the masks, since a longer stream begins with the shorter one.
    """
    node = plan.node
    versions = _VERSIONS_IN_FOLDER_NAMES | {MASKS: STAGE_VERSIONS[MASKS]}
    left_out = node.model.duration, without
    settings = {key: value for key, value in plan.wanted.settings.items() if key not in left_out}
    if MASKS in manifests and (factor := manifests[MASKS].counters.get("examples_per_row")):
        settings["fill"] = factor
    return fingerprint(
        [node.method.version, *(versions.get(stage) for stage in manifests)],
        settings,
        {stage: manifest.content for stage, manifest in manifests.items() if stage != MASKS},
    )


def fine_tuning_jobs(
    run: RunContext, node: Node, starts: list[dict[str, Manifest]], out: Path
) -> list[Job]:
    """One job for each of these inputs. The checkpoints of any other start are removed.

    A folder is named for the weights that it starts from, so a task finds what the gate has run.
    """
    home = run.workspace.training / node.name
    # The method's version stands in place of the number of seeds, which may grow.
    settings = learning_settings(node.model, run.recipe)
    settings[node.model.duration] = node.method.version
    jobs = []
    for manifests in starts:
        inputs = {role: manifest for role, manifest in manifests.items() if role != BASELINE}
        weights = backbone_files(inputs[INIT].parts[0].files) if INIT in inputs else {}
        data = [each.content for role, each in inputs.items() if role != INIT]
        job = Job(
            name=node.name,
            settings=node.model,
            seed=run.recipe.seed,
            inputs=inputs,
            folder=home / fingerprint(settings, weights, *data),
            out=out,
            compute=_compute_of(run, node),
        )
        jobs.append(job)
    for folder in children(home):
        if folder not in [job.folder for job in jobs]:
            remove_training(folder)
    return jobs


def run_job(run: RunContext, job: Job, backend: Backend, tracking: TrackingSession) -> None:
    """With a bucket, the draft is on this machine, so workers hand over through the bucket."""
    out = job.folder / "out" if isinstance(job.folder, Url) else job.out
    with monitoring(job, backend.observer, tracking):
        backend.train(replace(job, out=out))
    if out != job.out:
        run.workspace.confirm_lock()
        copy_folder(out, job.out)
        remove_folder(out)


def forget_refresh_checkpoints(run: RunContext, node: Node) -> None:
    """They serve only to resume a refresh that has not ended."""
    for folder in children(run.workspace.training / node.name):
        if folder.name.startswith(_REFRESH_PREFIX):
            remove_training(folder)
