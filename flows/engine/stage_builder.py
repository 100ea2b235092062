"""Executes a data stage: hands its transform to the backend, and stores the artifact."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from ... import transforms
from ...schemas.errors import TextmillError, explaining_a_full_disk
from ...schemas.storage.paths import Location, children
from ...schemas.workspace.artifacts import MANIFEST, Part
from ...schemas.workspace.ledger import Ledger, UnreadableFile
from ...schemas.workspace.ownership import KEY_PATTERN
from ..graph.nodes import (
    ALL_FILES,
    DOCUMENTS,
    FETCHED,
    INIT,
    LABELS,
    OUTPUTS,
    RERANKER,
    TAGGER,
    Artifact,
    Node,
    NodePlan,
)
from ..incremental.pinned_ids import ids_have_excluded_text
from ..outputs.applied import transform_arguments
from .backend import Backend
from .context import RunContext
from .observer import Observer
from .stage_planner import code_settings, kept_ids_argument, plan_stage, settings_groups

if TYPE_CHECKING:
    from ...transforms.engine.store import Store

_SOURCE_BLOCK = re.compile(rf"block-{KEY_PATTERN}-\d+\.lz4")


def execute_stage(run: RunContext, plan: NodePlan, backend: Backend) -> Artifact:
    node = plan.node
    if node.stage == DOCUMENTS:
        return _read_documents(run, plan, backend)
    if plan.stored:
        return plan.stored
    artifact = _build(run, plan, backend)
    if node.ids == ALL_FILES:  # from now on the generation's copy stands for it
        return run.ids.pin(node, artifact.manifest) or artifact
    return artifact


def commit_documents(run: RunContext, observer: Observer) -> None:
    """Writes the ledger, and removes excluded text from the gate's examples and the kept ids."""
    run.sources.commit()
    ledger = run.sources.ledger
    if not ledger.excluded:
        return
    from ..gate.held_out import remove_excluded

    remove_excluded(run.workspace, ledger)
    may_drop_ids = run.last_pinned_batch is not None and not run.options.active_training
    if may_drop_ids and ids_have_excluded_text(run.workspace, ledger):
        observer.say("The kept ids came from excluded text, so a new generation starts.")
        run.start_new_generation()


def _read_documents(run: RunContext, plan: NodePlan, backend: Backend) -> Artifact:
    """Runs the stage again after each thing that parsing finds out. Finished work is reused."""
    sources, node = run.sources, plan.node
    while True:
        artifact = plan.stored or _try_reading(run, node, backend)
        keeps_ids = run.last_pinned_batch is not None
        if artifact and not sources.revise(artifact.manifest, keeps_ids, run.options.rebuild):
            return artifact
        plan = plan_stage(run, node)


def _try_reading(run: RunContext, node: Node, backend: Backend) -> Artifact | None:
    """Gives None if a stream has set an unreadable file aside, and the stage must run again."""
    _require_readable_files(run, node)
    arguments = settings_groups(run, node) | run.sources.transform_arguments()
    try:
        # Planned only now, since the arguments leave out files whose last good text is lost.
        artifact = _build(run, plan_stage(run, node), backend, arguments)
    except TextmillError as error:
        if not run.sources.set_aside(error):
            raise
        return None
    for path in children(artifact.folder):
        if _SOURCE_BLOCK.fullmatch(path.name):  # a copy of a large file, excluded text and all
            path.unlink(missing_ok=True)
    return artifact


def _require_readable_files(run: RunContext, node: Node) -> None:
    """The last good text of an unreadable file has been through the steps of its own time."""
    last = run.state.stages.get(DOCUMENTS)
    if not last or last.settings.get("code") == code_settings(node).get("code"):
        return
    if not node.setting("corpus").steps:
        return
    for file in run.sources.files:
        if isinstance(file, UnreadableFile):
            raise TextmillError(
                f"corpus.steps or their code have changed, and {file.path} cannot be read again. "
                "Mend it, or take it out of the sources."
            )


def _build(
    run: RunContext, plan: NodePlan, backend: Backend, arguments: dict[str, Any] | None = None
) -> Artifact:
    from ...transforms.engine.store import Store

    node, key = plan.node, plan.wanted.key
    folder = run.workspace.data / node.stage / key
    store = Store(run.workspace.data, key)
    if node.stage in FETCHED or node.stage == LABELS:
        parts = [_import_files(run, node, folder)]
    else:
        transform = _transform(node, store, arguments or _arguments(run, node))
        inputs = [run.manifest_of(need).parts for need in node.needs.values()]
        parts = backend.run_stage(transform, inputs)
    manifest = replace(plan.wanted, parts=parts, receipts=sorted(store.used))
    manifest.write(folder / MANIFEST)
    return Artifact(folder, manifest)


def _import_files(run: RunContext, node: Node, folder: Location) -> Part:
    """Checkpoints and labelled files need no Beam job."""
    if node.stage == LABELS:
        from ...transforms.text.labelled.splits import write_splits

        settings, ledger = node.setting("settings"), run.sources.ledger
        if not ledger.excluded:
            return write_splits(settings, folder)
        return write_splits(settings, folder, _exclusion_test(ledger))
    with explaining_a_full_disk(folder):
        return run.options.feed.checkpoints[node.setting(INIT)].copy_to(folder)


def _exclusion_test(ledger: Ledger) -> Callable[[str, str], bool]:
    """Whether a task's document is an excluded one, by its id or as a copy."""
    from ...transforms.corpus.exclusions import Exclusions
    from ...transforms.text.labelled.collections import corpus_forms

    ids = set(ledger.excluded)
    exclusions = Exclusions.of(ledger.excluded, ledger.excluded_texts)

    def is_excluded(id: str, text: str) -> bool:
        return id in ids or any(
            exclusions.matching_hash(form.encode()) for form in corpus_forms(text)
        )

    return is_excluded


def _transform(node: Node, store: "Store", arguments: dict[str, Any]) -> Any:
    return getattr(transforms, node.transform)(store=store, **arguments)


def _arguments(run: RunContext, node: Node) -> dict[str, Any]:
    device = "cpu" if run.recipe.compute.train.device == "cpu" else "auto"
    if node.stage == OUTPUTS:
        return transform_arguments(run, node, device)
    arguments: dict[str, Any] = dict(node.settings)
    if kept := kept_ids_argument(run, node):
        arguments["kept"] = kept
    if node.tables:
        arguments["files"] = run.tables[node]
    # Transforms know nothing of networks, so the linker is handed the ways to open them.
    if TAGGER in node.needs:
        from ...trainers.knowledge.tagger import open_tagger

        arguments["open_tagger"] = partial(open_tagger, device=device)
    if RERANKER in node.needs:
        from ...trainers.knowledge.linker.opening import open_shared_linker

        arguments["open_linker"] = partial(open_shared_linker, device=device)
    return arguments
