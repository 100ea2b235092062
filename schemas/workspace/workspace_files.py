"""Finds the files that textmill wrote in any workspace, so that no source reads them as text."""

import re
from contextlib import suppress

from ..errors import TextmillError
from ..storage.paths import Location, children
from .artifacts import STAGE_VERSIONS
from .ownership import KEY_PATTERN
from .workspace import MARKER, Workspace

_STATE_FILES = ("workspace.json", "ledger.json")
_LOG_NAMES = ("textmill.log", "tensorboard", "mlflow", "wandb")
_ARTIFACT_FOLDER = re.compile(f"{KEY_PATTERN}|receipts")


def is_workspace(folder: Location) -> bool:
    with suppress(OSError, TextmillError):  # the user may have access only to its subfolders
        return Workspace(folder).exists()
    return False


def possible_workspace(file: Location) -> Location | None:
    """Returns the file's folder if the file has a name by which workspaces are recognised."""
    return file.parent if file.name in (MARKER, *_STATE_FILES) else None


def written_paths(root: Location) -> list[Location]:
    """Returns the files and folders that textmill writes in a workspace.

    `data/` and `logs/` are common names, so within them only textmill's own entries count.
    """
    workspace = Workspace(root)
    paths = [path for path in workspace.reserved_paths if path != workspace.data]
    paths += [workspace.recipe, *(workspace.logs / name for name in _LOG_NAMES)]
    paths += [log for log in children(workspace.logs) if log.name.startswith("textmill.log.")]
    for stage in STAGE_VERSIONS:
        folders = children(workspace.data / stage)
        paths += [folder for folder in folders if _ARTIFACT_FOLDER.fullmatch(folder.name)]
    return paths
