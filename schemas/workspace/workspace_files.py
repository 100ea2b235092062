"""Tells what textmill wrote in any workspace from the user's files, so that no source reads it."""

import re
from contextlib import suppress

from ..errors import TextmillError
from ..storage.paths import Location, children
from .artifacts import STAGE_VERSIONS
from .ownership import KEY
from .workspace import MARKER, Workspace

_RECORDS = ("workspace.json", "ledger.json")
_LOGS = ("textmill.log", "tensorboard", "mlflow", "wandb")
_ARTIFACT = re.compile(f"{KEY}|receipts")


def is_workspace(folder: Location) -> bool:
    with suppress(OSError, TextmillError):  # a user's rights may begin further down
        return Workspace(folder).exists()
    return False


def possible_workspace(file: Location) -> Location | None:
    """The folder that a file's name would show to be one."""
    return file.parent if file.name in (MARKER, *_RECORDS) else None


def written_paths(root: Location) -> list[Location]:
    """`data/` and `logs/` are common names, so there only textmill's own entries count."""
    workspace = Workspace(root)
    paths = [path for path in workspace.own_paths if path != workspace.data]
    paths += [workspace.recipe, *(workspace.logs / name for name in _LOGS)]
    paths += [log for log in children(workspace.logs) if log.name.startswith("textmill.log.")]
    for stage in STAGE_VERSIONS:
        paths += [p for p in children(workspace.data / stage) if _ARTIFACT.fullmatch(p.name)]
    return paths
