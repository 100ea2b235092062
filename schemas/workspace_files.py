"""Tells what textmill wrote in any workspace from the user's files, so that no source reads it."""

import re
from contextlib import suppress

from .artifacts import STAGE_VERSIONS
from .files import read_json
from .places import Place, children
from .workspace import Workspace

MARKER = ".textmill"
_RECORDS = ("workspace.json", "ledger.json")
_LOGS = ("textmill.log", "tensorboard", "mlflow", "wandb")
_ARTIFACT = re.compile(r"[0-9a-f]{16}|receipts")


def is_workspace(folder: Place) -> bool:
    with suppress(OSError):
        if (folder / MARKER).is_file() or Workspace(folder).log.is_file():
            return True
    return any(_is_record(folder / name) for name in _RECORDS)


def possible_workspace(file: Place) -> Place | None:
    """The folder that a file's name would show to be one."""
    if file.name in (MARKER, *_RECORDS):
        return file.parent
    return file.parent.parent if file.name == "textmill.log" else None


def written_paths(root: Place) -> list[Place]:
    """`data/` and `logs/` are common names, so there only textmill's own entries count."""
    workspace = Workspace(root)
    paths = [path for path in workspace.own_paths if path != workspace.data]
    paths += [workspace.recipe, *(workspace.logs / name for name in _LOGS)]
    paths += [log for log in children(workspace.logs) if log.name.startswith("textmill.log.")]
    for stage in STAGE_VERSIONS:
        paths += [p for p in children(workspace.data / stage) if _ARTIFACT.fullmatch(p.name)]
    return paths


def _is_record(file: Place) -> bool:
    with suppress(OSError, ValueError, RecursionError):
        fields = read_json(file) if file.is_file() else None
        return isinstance(fields, dict) and "format" in fields
    return False
