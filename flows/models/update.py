"""Brings one model up to date: train, evaluate, gate, publish."""

from contextlib import ExitStack
from typing import TYPE_CHECKING, NamedTuple

from ...schemas.errors import DivergedError, TextmillError
from ...schemas.memory import release_memory
from ...schemas.storage.paths import copy_file
from ...schemas.workspace.lineage import LINEAGE, TrainingInputs, Version
from ...trainers.job import Job
from ..engine.backend import Backend
from ..engine.cleanup import prune_versions
from ..engine.context import RunContext
from ..engine.observer import Progress
from ..engine.run_options import ActiveTraining
from ..gate.verdicts import Verdict, verdict_line
from ..graph.nodes import Artifact, Node, NodePlan
from ..tracking.session import TrackingSession
from ..tracking.trackers import TrackedTraining
from .divergence import after_any_divergence
from .draft import Draft
from .jobs import checkpoint_key, forget_refresh_checkpoints, run_job, training_job
from .policy import Action, Decision, ModelInputs
from .reuse import versions_with_key

if TYPE_CHECKING:
    from ..gate.gate import Gate


class Release(NamedTuple):
    """The version that is published after a run, and how that came about."""

    published: Artifact
    verdict: Verdict
    summary: str  # for the user. Empty if nothing has happened to the model


def update_model(run: RunContext, plan: NodePlan, inputs: ModelInputs, backend: Backend) -> Release:
    node, decision = plan.node, inputs.decision
    published_before = run.versions_of(node.name).current()

    candidate, verdict = _find_or_make_version(run, plan, inputs, backend)
    challenger = _challenger(candidate, plan, decision)
    if challenger and not verdict:  # an earlier run has stored it
        verdict = _gate(run, node, inputs).judge(challenger.folder, challenger.manifest, backend)
    verdict = verdict or Verdict(refusal=decision.refusal)

    run.workspace.confirm_lock()
    if verdict.refusal or not candidate:
        if not decision.last:
            raise TextmillError(f"{node.name} is not published: {verdict.refusal}.")
        candidate = Artifact(decision.last.folder, decision.last.manifest)
    elif challenger:
        _gate(run, node, inputs).accept(challenger, verdict)
    run.versions_of(node.name).publish(int(candidate.folder.name))

    _record_attempt(run, node, decision, verdict.refusal)
    if run.options.refresh and decision.action is not Action.KEEP:
        forget_refresh_checkpoints(run, node)
        prune_versions(run.workspace, node.name, run.recipe.refresh.keep)
    return Release(
        candidate, verdict, verdict_line(decision, verdict, challenger, published_before)
    )


def _find_or_make_version(
    run: RunContext, plan: NodePlan, inputs: ModelInputs, backend: Backend
) -> tuple[Artifact | None, Verdict | None]:
    """Only a version that is trained now comes with its verdict."""
    if plan.stored:
        return plan.stored, None
    same_weights = next(versions_with_key(run, plan.node, plan.wanted.key, inputs.decision), None)
    if same_weights:
        return _evaluate_again(run, plan, inputs, same_weights), None
    try:
        return _train_version(run, plan, inputs, backend)
    except DivergedError:
        if inputs.decision.action is not Action.CONTINUE:
            # The user's settings are at fault, and not new text.
            raise
        return None, Verdict(refusal="its loss became NaN or infinite")


def _train_version(
    run: RunContext, plan: NodePlan, inputs: ModelInputs, backend: Backend
) -> tuple[Artifact, Verdict]:
    """The version is stored with its verdict, so a run that is killed comes to the same one."""
    node, wanted, workspace = plan.node, plan.wanted, run.workspace
    subject = TrackedTraining(workspace.root.name, node.name, wanted.key, wanted.settings)
    training = ActiveTraining(run.sources.ledger.batches, [*map(run.path_of, run.artifacts)])
    with ExitStack() as stack:
        folder = stack.enter_context(run.versions_of(node.name).draft())
        tracking = stack.enter_context(
            TrackingSession(list(run.recipe.tracking), subject, workspace.logs, backend.observer)
        )
        draft = Draft(run, plan, inputs, folder)
        with run.options.feed.during(training):
            _train(run, plan, inputs, training_job(run, plan, inputs, folder), backend, tracking)
            release_memory()
            backend.observer.advance(Progress("scoring"))
            draft.add_provenance()
            draft.evaluate()
            verdict = _gate(run, node, inputs).judge(folder, draft.provenance(), backend)
            draft.add_lineage(verdict)
        tracking.metrics = draft.metrics()
        return draft.store(), verdict


def _train(
    run: RunContext,
    plan: NodePlan,
    inputs: ModelInputs,
    job: Job,
    backend: Backend,
    tracking: TrackingSession,
) -> None:
    if plan.node.is_task or job.last:
        return run_job(run, job, backend, tracking)
    with after_any_divergence(job, checkpoint_key(plan, inputs.manifests, without="rate")) as job:
        run_job(run, job, backend, tracking)


def _evaluate_again(
    run: RunContext, plan: NodePlan, inputs: ModelInputs, same_weights: Artifact
) -> Artifact:
    """Only its evaluation files or its baseline have changed, so nothing is trained."""
    with run.versions_of(plan.node.name).draft() as folder:
        for name in same_weights.manifest.parts[0].files:
            copy_file(same_weights.folder / name, folder / name)
        draft = Draft(run, plan, inputs, folder)
        if plan.node.is_task or not (folder / LINEAGE).exists():
            draft.add_provenance()
            draft.add_lineage(verdict=None)
        draft.evaluate()
        return draft.store()


def _challenger(candidate: Artifact | None, plan: NodePlan, decision: Decision) -> Version | None:
    """The candidate, if it has other weights than the published version and so must be judged."""
    if not candidate:
        return None
    has_same_key = decision.last and decision.last.manifest.key == plan.wanted.key
    replaces_excluded = decision.has_excluded_text and decision.action is not Action.KEEP
    if has_same_key and not replaces_excluded:
        return None
    return Version.read(candidate.folder)


def _gate(run: RunContext, node: Node, inputs: ModelInputs) -> "Gate":
    from ..gate.gate import Gate  # it loads Arrow and numba, which a run with no work never needs

    return Gate(run, node, inputs)


def _is_undone(refused: TrainingInputs, decision: Decision) -> bool:
    """Whether the user has gone back from what was refused to what the published version had."""
    if not decision.last or decision.has_excluded_text:
        return False
    now = decision.basis
    published = decision.last.lineage.basis
    # The sources may never have changed, as when only their weights did.
    is_still_refused = now.same_data_as(refused) and not now.same_data_as(published)
    return now.same_sources_as(published) and not is_still_refused


def _record_attempt(run: RunContext, node: Node, decision: Decision, refusal: str) -> None:
    """Notes a refusal, so that the same data is not tried again, or forgets an earlier one."""
    if decision.action is Action.KEEP and not refusal:
        attempt = run.state.attempts.get(node.name)
        if not (attempt and attempt.refusal and _is_undone(attempt, decision)):
            return
    with run.workspace.updating_state() as state:
        state.attempts.pop(node.name, None)
        if refusal:
            state.attempts[node.name] = decision.basis.model_copy(update={"refusal": refusal})
