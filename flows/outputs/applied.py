"""An output's model: what it gives, how it counts in a key, and how a worker gets at it."""

from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from ...schemas.config.outputs import Output, ResultKind
from ...schemas.errors import TextmillError
from ...schemas.storage.atomic import read_json
from ...schemas.storage.paths import Location, local_copy
from ...schemas.workspace.artifacts import MANIFEST, File, Manifest, fingerprint
from ...schemas.workspace.ownership import shared_files
from ...schemas.workspace.versions import find_model, version_label
from ...trainers.methods import stored_method
from ..graph.nodes import APPLIED, Node

if TYPE_CHECKING:
    from ..engine.context import RunContext


class AppliedModel(NamedTuple):
    label: str  # as the rows name it, such as `search@3`
    content: str
    folder: Location | None  # None for a checkpoint from outside


def output_of(run: "RunContext", node: Node) -> Output:
    return run.recipe.outputs[node.users[0]]


def results_of(node: Node, output: Output) -> ResultKind:
    """It can be known before the model is trained."""
    from ...trainers.applying.opening import choose_results

    model = node.needs.get(APPLIED)
    try:
        if model and not model.is_model:
            if output.results not in (None, "embeddings"):
                raise TextmillError("a checkpoint that textmill has not trained gives embeddings.")
            return "embeddings"
        if model:
            return choose_results(model.method, model.model.method_name, output.results)
        about = read_json(find_model(output.model) / "model.json")
        return choose_results(stored_method(about), about["method"], output.results)
    except TextmillError as error:
        raise TextmillError(f"outputs.{node.users[0]}: {error}") from None


def applied_model(run: "RunContext", node: Node) -> AppliedModel:
    name = output_of(run, node).model
    model = node.needs.get(APPLIED)
    if model and not model.is_model:
        return AppliedModel(run.redactor.text(name), run.manifest_of(model).content, None)
    folder = run.artifacts[model].folder if model else find_model(name)
    if manifest := Manifest.read(folder / MANIFEST):
        return AppliedModel(version_label(folder), manifest.content, folder)
    with local_copy(folder) as copy:  # an export, or a copy that its user has changed
        checksums = [File.at(file).checksum for file in shared_files(copy)]
    return AppliedModel(version_label(folder), fingerprint(checksums), folder)


def transform_arguments(run: "RunContext", node: Node, device: str) -> dict[str, Any]:
    from ...trainers.applying.opening import results_for
    from ...transforms.corpus.outputs import Applier

    model, kind = applied_model(run, node), results_of(node, output_of(run, node))
    if model.folder:
        source = str(model.folder)
        method = stored_method(read_json(model.folder / "model.json"))
        has_network = method.uses_gpu and kind != "mentions"
    else:
        source, has_network = (
            tuple(run.manifest_of(node.needs[APPLIED]).parts[0].files.items()),
            True,
        )
    apply = partial(results_for, source, kind, device if has_network else "cpu")
    return {"applier": Applier(apply, has_network), "model_key": fingerprint(model.content, kind)}
