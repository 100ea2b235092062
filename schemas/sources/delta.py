"""The files that make a Delta Lake table now, by its log."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

from ..errors import TextmillError
from ..storage.paths import Location, follow

LOG = "_delta_log"
_COMMIT = re.compile(r"(\d{20})\.json")
_CHECKPOINT = re.compile(r"(\d{20})\.checkpoint(?:\.\d{10}\.(\d{10}))?\.parquet")


def live_files(table: Location, log: list[Location]) -> set[Location]:
    added: dict[str, dict[str, Any]] = {}
    settings: dict[str, str] = {}
    for file in _history(table, log):
        actions = _actions(file)
        # One commit may remove a file and add it again, in either order.
        for removed in filter(None, (action.get("remove") for action in actions)):
            added.pop(removed["path"], None)
        for action in actions:
            if add := action.get("add"):
                added[add["path"]] = add
            if about := action.get("metaData"):
                settings = dict(about.get("configuration") or {})
            if action.get("sidecar"):
                raise _refusal(table, "its checkpoints have sidecars")
    if any(add.get("deletionVector") for add in added.values()):
        raise _refusal(table, "its files hold rows that deletion vectors remove")
    if settings.get("delta.columnMapping.mode", "none") != "none":
        raise _refusal(table, "its files have other names for its columns")
    return {follow(table, unquote(path)) for path in added}


def _history(table: Location, log: list[Location]) -> Iterator[Location]:
    """The last whole checkpoint, and each commit since."""
    commits = {int(found[1]): file for file in log if (found := _COMMIT.fullmatch(file.name))}
    checkpoints: dict[tuple[int, int], list[Location]] = defaultdict(list)
    for file in log:
        if found := _CHECKPOINT.fullmatch(file.name):
            checkpoints[int(found[1]), int(found[2] or 1)].append(file)
    whole = [key for key, parts in checkpoints.items() if len(parts) == key[1]]
    start = max(whole, default=(-1, 0))
    yield from checkpoints[start]
    for version in range(start[0] + 1, max(commits, default=0) + 1):
        if version not in commits:
            raise _refusal(table, f"its log lacks version {version}")
        yield commits[version]


def _actions(file: Location) -> list[dict[str, Any]]:
    try:
        if file.name.endswith(".json"):
            return [json.loads(line) for line in file.read_bytes().splitlines() if line.strip()]
        import pyarrow as pa
        from pyarrow.parquet import ParquetFile

        checkpoint = ParquetFile(pa.BufferReader(file.read_bytes()))
        needed = ["add.path", "add.deletionVector", "metaData.configuration", "sidecar"]
        return checkpoint.read(needed, use_threads=False).to_pylist()
    except (ValueError, OSError):
        raise _refusal(file.parent.parent, f"{file.name} in its log is damaged") from None


def _refusal(table: Location, cause: str) -> TextmillError:
    return TextmillError(
        f"{table} is a Delta table that textmill cannot read: {cause}. Export it as Parquet."
    )
