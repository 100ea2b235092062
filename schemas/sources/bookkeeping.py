"""Leaves out the files that Spark, Dask, Delta Lake and `datasets` keep beside their data."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from ..errors import TextmillError
from ..storage.paths import Location, Url, children
from .delta import LOG_FOLDER, live_files

# These are matched by their whole names, since users' own files may start with an underscore too.
_BOOKKEEPING = re.compile(
    r"/(?:_temporary/\d+|_delta_log|_spark_metadata|_symlink_format_manifest)/"
    r"|/(?:_SUCCESS|_metadata|_common_metadata|_started_\d+|_committed_(?:vacuum)?\d+"
    r"|deletion_vector_[\w-]+\.bin|dataset_dict\.json|dataset_infos\.json)$"
    r"|(?:_\$folder\$|\._COPYING_)$"
)
_TRANSACTION_ID = re.compile(r"-tid-(\d+)-")
_DATASET_SHARD = re.compile(r"data-\d{5}-of-\d{5}\.arrow")
_DATASET_CACHE = re.compile(r"cache-[0-9a-f]{16}(_\d+_of_\d+)?\.arrow")


def without_bookkeeping(files: Sequence[Location], root: Location) -> list[Location]:
    """Keeps only those of the files under `root` that the tool which wrote them would read."""
    files_by_folder: dict[Location, list[Location]] = defaultdict(list)
    for file in files:
        files_by_folder[file.parent].append(file)
    skipped = set(_dead_delta_files(files))
    for folder, siblings in files_by_folder.items():
        names = {file.name for file in siblings}
        skipped_names = {*_uncommitted_names(folder, names), *_dataset_extras(folder, names)}
        skipped.update(file for file in siblings if file.name in skipped_names)
    root_length = len(_path_text(root).rstrip("/"))
    return [
        file
        for file in files
        if file not in skipped and not _BOOKKEEPING.search(_path_text(file), root_length)
    ]


def _path_text(path: Location) -> str:
    return path.key if isinstance(path, Url) else str(path)


def _dead_delta_files(files: Sequence[Location]) -> Iterator[Location]:
    """Yields the files of Delta tables whose rows have been deleted or overwritten."""
    # A table whose log is among the files was listed whole, and not through a glob or a partition.
    whole_tables = {file.parent.parent for file in files if file.parent.name == LOG_FOLDER}
    files_by_table: dict[Location, list[Location]] = defaultdict(list)
    for file in files:
        if file.name.endswith(".parquet") and file.parent.name != LOG_FOLDER:
            files_by_table[_table_of(file, whole_tables)].append(file)
    for table in whole_tables | set(files_by_table):
        log = children(table / LOG_FOLDER)
        if not log:
            continue
        live = live_files(table, log)
        if table in whole_tables:
            _require_files(live - set(files_by_table[table]))
        yield from (file for file in files_by_table[table] if file not in live)


def _table_of(file: Location, whole_tables: set[Location]) -> Location:
    """Returns the folder that would be the file's Delta table, above any partition folders."""
    folder = file.parent
    if folder.parent in whole_tables:  # Delta may put files under a prefix of random letters
        return folder.parent
    while ("=" in folder.name or folder.name == "_change_data") and folder.parent != folder:
        folder = folder.parent
    return folder


def _require_files(live: set[Location]) -> None:
    if missing := [str(file) for file in live if not file.is_file()]:
        raise TextmillError(
            f"{min(missing)} is in the Delta table's log, but not in its folder. Copy "
            "the whole table again."
        )


def _uncommitted_names(folder: Location, names: set[str]) -> Iterator[str]:
    """Yields the files that Databricks left from a write that failed or was overwritten."""
    transaction_ids = {}
    for name in names:
        if match := _TRANSACTION_ID.search(name):
            transaction_ids[name] = match[1]
    if not transaction_ids:
        return
    all_names = {file.name for file in children(folder)}
    for name, id in transaction_ids.items():
        if f"_started_{id}" in all_names and f"_committed_{id}" not in all_names:
            yield name
    for name in all_names:
        if name.startswith("_committed_"):
            yield from _read_json_object(folder / name).get("removed", ())


def _dataset_extras(folder: Location, names: set[str]) -> Iterator[str]:
    """Yields the files of a saved `datasets` folder that are not its current shards.

    `save_to_disk` lists its shards. Other Arrow files are left from an earlier save, or were cached
    by `map`.
    """
    if not any(name.endswith(".arrow") for name in names):
        return
    yield "dataset_info.json"
    if (folder / "dataset_info.json").is_file():
        yield from filter(_DATASET_CACHE.fullmatch, names)
    state_file = folder / "state.json"
    state = _read_json_object(state_file) if state_file.is_file() else {}
    if "_data_files" in state:
        shards = {shard["filename"] for shard in state["_data_files"]}
        yield "state.json"
        yield from filter(_DATASET_SHARD.fullmatch, names - shards)


def _read_json_object(file: Location) -> dict[str, Any]:
    try:
        return dict(json.loads(file.read_bytes()))
    except (ValueError, TypeError):
        return {}
