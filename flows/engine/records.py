"""Notes in the workspace's state which artifact is a node's current one."""

from datetime import UTC, datetime

from ...schemas.workspace.workspace import StageRecord, WorkspaceState
from ..graph.nodes import ALL_FILES, Node
from ..incremental.pinned_ids import start_generation
from ..report.redaction import paths_in
from .context import RunContext


def record_artifact(run: RunContext, node: Node, seconds: float, reused: bool) -> StageRecord:
    record = _new_record(run, node, seconds)
    is_first_of_new_ids = node.ids and run.options.rebuild and not run.ids.roots
    if is_first_of_new_ids:  # the old ids are dropped only once there are new ones
        start_generation(run.workspace)
    with run.workspace.updating_state() as state:
        state.inputs = paths_in(run.recipe)
        state.variables = state.variables | run.recipe.variables
        earlier = next((old for old in state.stages.values() if old.key == record.key), None)
        if reused and earlier:
            record.seconds = earlier.seconds
            record.finished = earlier.finished
        if not node.is_model:
            _forget_old_names(run, node, state)
        if node.ids:
            run.ids.adopt(node, run.manifest_of(node), state.generation)
        _insert(run, node, record, state)
    return record


def _new_record(run: RunContext, node: Node, seconds: float) -> StageRecord:
    manifest = run.manifest_of(node)
    is_pinned_copy = node.ids == ALL_FILES and run.last_pinned_batch is not None
    needs = {} if is_pinned_copy else node.needs
    return StageRecord(
        stage=node.stage,
        key=manifest.key,
        path=run.path_of(node),
        seconds=round(seconds, 3),
        finished=datetime.now(UTC).isoformat(timespec="seconds"),
        settings=manifest.settings,
        inputs=manifest.inputs,
        input_paths={name: run.path_of(need) for name, need in needs.items()},
        counters=manifest.counters,
        notes=manifest.notes,
    )


def _forget_old_names(run: RunContext, node: Node, state: WorkspaceState) -> None:
    """A stage's instances, such as `masks@encoder`, are renamed as models come and go."""
    names = {name for other in run.checked.graph.nodes for name in other.names}
    for name, record in list(state.stages.items()):
        if record.stage == node.stage and name not in names:
            del state.stages[name]


def _insert(run: RunContext, node: Node, record: StageRecord, state: WorkspaceState) -> None:
    """The report lists records in their order, which must not depend on what finished first."""
    is_new = node.name not in state.stages
    state.stages.update(dict.fromkeys(node.names, record))
    if not is_new:
        return
    nodes = run.checked.graph.nodes
    later = nodes[nodes.index(node) + 1 :] if node in nodes else []
    for other in later:
        if other in run.artifacts:
            for name in other.names:
                if name in state.stages:
                    state.stages[name] = state.stages.pop(name)
