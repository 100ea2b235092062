"""Checks that a command's output would not overwrite anything that matters."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from ...schemas.errors import TextmillError
from ...schemas.sources.listing import files_at
from ...schemas.storage.paths import Location, locate
from ...schemas.workspace.artifacts import MANIFEST
from ...schemas.workspace.ledger import Ledger
from ...schemas.workspace.workspace import Workspace
from ...schemas.workspace.workspace_files import is_workspace


def require_writable(targets: Iterable[Location], inputs: Sequence[str], force: bool) -> None:
    """Refuses a target that exists, unless `force` is set.

    `inputs` are the models, workspaces and files that the command reads. Even with `force`, a
    target may not be one of those, a file that a workspace was made from, or a part of a workspace
    or a model. Links are followed.
    """
    targets = list(targets)
    input_paths = [locate(path) for path in inputs]
    folders = dict.fromkeys(
        folder for path in (*input_paths, *targets) for folder in _with_ancestors(path)
    )
    workspaces = [Workspace(folder) for folder in folders if is_workspace(folder)]
    sources = [source for workspace in workspaces for source in _sources(workspace)]
    for target in targets:
        if reason := _protection_of(target, input_paths, sources, workspaces):
            raise TextmillError(f"{target} {reason}, so it is never written to. Choose another.")
    for target in targets:
        is_link = isinstance(target, Path) and target.is_symlink()
        if not force and (is_link or target.exists()):
            raise TextmillError(f"{target} exists. Choose another name, or add --force.")


def _protection_of(
    target: Location, inputs: list[Location], sources: list[Location], workspaces: list[Workspace]
) -> str | None:
    if _is_among(target, inputs):
        return "is what this command reads"
    if _is_among(target, sources):
        return "is a file that a workspace is made from"
    for folder in _with_ancestors(target):
        if _is_model(folder):
            return f"lies in the model {folder}"
        for workspace in workspaces:
            if _is_among(folder, [*workspace.reserved_paths, workspace.logs]):
                return f"belongs to the workspace {workspace.root}"
    return None


def _with_ancestors(path: Location) -> Iterator[Location]:
    """Yields the path and the folders above it, both as written and with links resolved."""
    starts = [path]
    if isinstance(path, Path):
        # Writing replaces a link itself, so where that lies counts as well as where it leads.
        real_parent = Path(os.path.realpath(path.parent))
        starts = [Path(os.path.realpath(path)), Path(os.path.normpath(real_parent / path.name))]
        if ".." not in path.parts:
            starts.append(path)
    for folder in starts:
        yield folder
        while folder.parent != folder:
            folder = folder.parent
            yield folder


def _is_model(folder: Location) -> bool:
    return _contains(folder, "model.json") and _contains(folder, MANIFEST)


def _contains(folder: Location, name: str) -> bool:
    try:
        return (folder / name).exists()
    except (PermissionError, TextmillError):  # the user may have rights only to folders below
        return False


def _sources(workspace: Workspace) -> list[Location]:
    """Lists the corpus's files as last read, and those that the recipe's other keys name now."""
    ledger = Ledger.read(workspace.ledger)
    corpus = {source["path"] for source in ledger.corpus.get("sources", ())}
    state = workspace.read_state()
    other_inputs = set(state.inputs) - corpus - {str(workspace.root), *state.outputs}
    tables = (file for path in other_inputs for file in files_at(path, [], "", {}))
    return [*map(locate, ledger.entries), *tables, workspace.recipe]


def _is_among(path: Location, others: Sequence[Location]) -> bool:
    """Matches a file under any of its names, also on a disk that ignores case."""
    return _identity(path) in map(_identity, others)


def _identity(path: Location) -> object:
    if not isinstance(path, Path):
        return path.scheme, path.key
    try:
        stat = path.stat()
    except OSError:
        return os.path.realpath(path)
    return stat.st_dev, stat.st_ino
