"""Writes an output's file from its stage's blocks. A workspace knows the files that it wrote."""

from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

from ...schemas.config.recipe import Recipe
from ...schemas.errors import TextmillError
from ...schemas.storage.paths import Location, lies_in, locate
from ...schemas.workspace.artifacts import fingerprint
from ...schemas.workspace.workspace import WorkspaceState
from ..commands.output_paths import require_writable
from ..engine.run_options import RunOptions
from ..graph.nodes import APPLIED, INIT, Node
from .applied import applied_model, output_of, results_of

if TYPE_CHECKING:
    from ..engine.context import RunContext


def check_output(recipe: Recipe, node: Node, state: WorkspaceState, options: RunOptions) -> None:
    name = node.users[0]
    output = recipe.outputs[name]
    results_of(node, output)
    if (model := node.needs.get(APPLIED)) and not model.is_model:
        config = options.feed.checkpoints[model.setting(INIT)].model_config
        if config.causal or config.decoder_layers:
            raise TextmillError(
                f"{output.model} is no encoder. Make it a model's init first, with steps: 0."
            )
    if [other.path for other in recipe.outputs.values()].count(output.path) > 1:
        raise TextmillError(f"Two outputs have the path {output.path}. Change one.")
    target = locate(output.path)
    for source in recipe.corpus.sources:
        if lies_in(target, locate(source.path)) or _fits_glob(output.path, source.path):
            raise TextmillError(
                f"{target} lies among the sources, and would be read as text. Put it elsewhere."
            )
    if output.path not in state.outputs:
        require_writable([target], [recipe.workspace], options.force)


def is_delivered(run: "RunContext", node: Node) -> bool:
    path = output_of(run, node).path
    return locate(path).is_file() and run.state.outputs.get(path) == _stamp(run, node, locate(path))


def deliver(run: "RunContext", node: Node) -> None:
    import pyarrow as pa

    from ...trainers.applying.opening import close_models
    from .tables import write_table

    close_models()
    path, label = output_of(run, node).path, applied_model(run, node).label
    with run.workspace.updating_state() as state:  # The file is ours even if this run is killed.
        state.outputs = state.outputs | {path: ""}
    blocks = (part.table("results") for part in run.manifest_of(node).parts)
    write_table(locate(path), (t.append_column("model", pa.repeat(label, len(t))) for t in blocks))
    with run.workspace.updating_state() as state:
        state.outputs = state.outputs | {path: _stamp(run, node, locate(path))}


def _stamp(run: "RunContext", node: Node, target: Location) -> str:
    stat = target.stat()
    label = applied_model(run, node).label
    return fingerprint(run.manifest_of(node).key, label, stat.st_size, stat.st_mtime_ns)


def _fits_glob(path: str, glob: str) -> bool:
    return fnmatchcase(path, glob) or fnmatchcase(path, f"{glob}/*")
