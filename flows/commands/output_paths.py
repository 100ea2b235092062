"""Where a command may write the file that it is asked for."""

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
    """`inputs` are the models, workspaces and files that the command reads.

    Even with `force`, no target is one of those, a file that a workspace was made from, or a part
    of a workspace or a model. Links are followed.
    """
    targets, read = [*targets], [*map(locate, inputs)]
    folders = dict.fromkeys(folder for place in (*read, *targets) for folder in _lineage(place))
    workspaces = [Workspace(folder) for folder in folders if is_workspace(folder)]
    sources = [source for workspace in workspaces for source in _sources(workspace)]
    for target in targets:
        if reason := _reason_to_keep(target, read, sources, workspaces):
            raise TextmillError(f"{target} {reason}, so it is never written to. Choose another.")
    for target in targets:
        is_link = isinstance(target, Path) and target.is_symlink()
        if not force and (is_link or target.exists()):
            raise TextmillError(f"{target} exists. Choose another name, or add --force.")


def _reason_to_keep(
    target: Location, read: list[Location], sources: list[Location], workspaces: list[Workspace]
) -> str | None:
    if _is_among(target, read):
        return "is what this command reads"
    if _is_among(target, sources):
        return "is a file that a workspace is made from"
    for folder in _lineage(target):
        if _is_model(folder):
            return f"lies in the model {folder}"
        for workspace in workspaces:
            if _is_among(folder, [*workspace.own_paths, workspace.logs]):
                return f"belongs to the workspace {workspace.root}"
    return None


def _lineage(place: Location) -> Iterator[Location]:
    """The place and the folders above it, as it is spelled and as its links lead."""
    starts = [place]
    if isinstance(place, Path):
        # Writing replaces a link itself, so where that lies counts as well as where it leads.
        real_parent = Path(os.path.realpath(place.parent))
        starts = [Path(os.path.realpath(place)), Path(os.path.normpath(real_parent / place.name))]
        starts += [] if ".." in place.parts else [place]
    for folder in starts:
        yield folder
        while folder.parent != folder:
            yield (folder := folder.parent)


def _is_model(folder: Location) -> bool:
    return _has(folder, "model.json") and _has(folder, MANIFEST)


def _has(folder: Location, name: str) -> bool:
    try:
        return (folder / name).exists()
    except (PermissionError, TextmillError):  # a user's rights may begin further down
        return False


def _sources(workspace: Workspace) -> list[Location]:
    """The corpus as it was last read, and the files that the recipe's other keys name now."""
    ledger = Ledger.read(workspace.ledger)
    corpus = {source["path"] for source in ledger.corpus.get("sources", ())}
    named = set(workspace.read_state().inputs) - corpus - {str(workspace.root)}
    tables = (file for path in named for file in files_at(path, [], "", {}))
    return [*map(locate, ledger.entries), *tables, workspace.recipe]


def _is_among(place: Location, others: Sequence[Location]) -> bool:
    """Under any of its names, also on a disk that ignores case."""
    return _identity(place) in map(_identity, others)


def _identity(place: Location) -> object:
    if not isinstance(place, Path):
        return place.scheme, place.key
    try:
        return (stat := place.stat()).st_dev, stat.st_ino
    except OSError:
        return os.path.realpath(place)
