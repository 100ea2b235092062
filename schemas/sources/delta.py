"""Replays a Delta Lake table's log to find the files that hold its current rows."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

from ..errors import TextmillError
from ..storage.paths import Location, resolve_relative

LOG_FOLDER = "_delta_log"
_COMMIT = re.compile(r"(\d{20})\.json")
_CHECKPOINT = re.compile(r"(\d{20})\.checkpoint(?:\.\d{10}\.(\d{10}))?\.parquet")


def live_files(table: Location, log: list[Location]) -> set[Location]:
    added: dict[str, dict[str, Any]] = {}
    configuration: dict[str, str] = {}
    for file in _log_files_to_replay(table, log):
        actions = _read_actions(file)
        # One commit may remove a file and add it again, in either order.
        for removed in filter(None, (action.get("remove") for action in actions)):
            added.pop(removed["path"], None)
        for action in actions:
            if add := action.get("add"):
                added[add["path"]] = add
            if metadata := action.get("metaData"):
                configuration = dict(metadata.get("configuration") or {})
            if action.get("sidecar"):
                raise _unreadable_table(table, "its checkpoints have sidecars")
    if any(add.get("deletionVector") for add in added.values()):
        raise _unreadable_table(table, "its files hold rows that deletion vectors remove")
    if configuration.get("delta.columnMapping.mode", "none") != "none":
        raise _unreadable_table(table, "its files have other names for its columns")
    return {resolve_relative(table, unquote(path)) for path in added}


def _log_files_to_replay(table: Location, log: list[Location]) -> Iterator[Location]:
    """Yields the parts of the last complete checkpoint, and then each commit since."""
    commits: dict[int, Location] = {}
    checkpoints: dict[tuple[int, int], list[Location]] = defaultdict(list)
    for file in log:
        if match := _COMMIT.fullmatch(file.name):
            commits[int(match[1])] = file
        elif match := _CHECKPOINT.fullmatch(file.name):
            part_count = int(match[2] or 1)
            checkpoints[int(match[1]), part_count].append(file)
    complete = [
        (version, part_count)
        for (version, part_count), parts in checkpoints.items()
        if len(parts) == part_count
    ]
    checkpoint_version, part_count = max(complete, default=(-1, 0))
    yield from checkpoints[checkpoint_version, part_count]
    for version in range(checkpoint_version + 1, max(commits, default=0) + 1):
        if version not in commits:
            raise _unreadable_table(table, f"its log lacks version {version}")
        yield commits[version]


def _read_actions(file: Location) -> list[dict[str, Any]]:
    try:
        if file.name.endswith(".json"):
            return [json.loads(line) for line in file.read_bytes().splitlines() if line.strip()]
        import pyarrow as pa
        from pyarrow.parquet import ParquetFile

        checkpoint = ParquetFile(pa.BufferReader(file.read_bytes()))
        columns = ["add.path", "add.deletionVector", "metaData.configuration", "sidecar"]
        return checkpoint.read(columns, use_threads=False).to_pylist()
    except (ValueError, OSError):
        raise _unreadable_table(file.parent.parent, f"{file.name} in its log is damaged") from None


def _unreadable_table(table: Location, cause: str) -> TextmillError:
    return TextmillError(
        f"{table} is a Delta table that textmill cannot read: {cause}. Export it as Parquet."
    )
