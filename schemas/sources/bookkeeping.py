"""What Spark, Dask, Delta Lake and `datasets` keep in a folder beside its data."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from ..errors import TextmillError
from ..storage.paths import Location, children
from .delta import LOG, live_files

# By their whole names, since users' own files may start with an underscore too.
_BOOKKEEPING = re.compile(
    r"/(?:_temporary/\d+|_delta_log|_spark_metadata|_symlink_format_manifest)/"
    r"|/(?:_SUCCESS|_metadata|_common_metadata|_started_\d+|_committed_(?:vacuum)?\d+"
    r"|deletion_vector_[\w-]+\.bin|dataset_dict\.json|dataset_infos\.json)$"
    r"|(?:_\$folder\$|\._COPYING_)$"
)
_TRANSACTION = re.compile(r"-tid-(\d+)-")
_SHARD = re.compile(r"data-\d{5}-of-\d{5}\.arrow")
_CACHED = re.compile(r"cache-[0-9a-f]{16}(_\d+_of_\d+)?\.arrow")


def without_bookkeeping(files: Sequence[Location], root: Location) -> list[Location]:
    """Of the files found under `root`, those that their writer would read."""
    by_folder: dict[Location, list[Location]] = defaultdict(list)
    for file in files:
        by_folder[file.parent].append(file)
    unwanted = {*_not_live_in_delta(files)}
    for folder, held in by_folder.items():
        names = {file.name for file in held}
        passed_over = {*_uncommitted(folder, names), *_beside_a_dataset(folder, names)}
        unwanted.update(file for file in held if file.name in passed_over)
    start = len(_path_of(root).rstrip("/"))
    return [f for f in files if f not in unwanted and not _BOOKKEEPING.search(_path_of(f), start)]


def _path_of(place: Location) -> str:
    return getattr(place, "key", None) or str(place)


def _not_live_in_delta(files: Sequence[Location]) -> Iterator[Location]:
    """A table's folder still holds the rows that were deleted or overwritten."""
    whole = {file.parent.parent for file in files if file.parent.name == LOG}
    by_table: dict[Location, list[Location]] = defaultdict(list)
    for file in files:
        if file.name.endswith(".parquet") and file.parent.name != LOG:
            is_prefixed = file.parent.parent in whole  # by a few random letters
            by_table[file.parent.parent if is_prefixed else _above_partitions(file.parent)].append(
                file
            )
    for table in whole | {*by_table}:
        if not (log := children(table / LOG)):
            continue
        live = live_files(table, log)
        unlisted = live - {*by_table[table]} if table in whole else ()
        if lost := [file for file in unlisted if not file.is_file()]:
            raise TextmillError(
                f"{min(map(str, lost))} is in the Delta table's log, but not in its folder. Copy "
                "the whole table again."
            )
        yield from (file for file in by_table[table] if file not in live)


def _above_partitions(folder: Location) -> Location:
    while ("=" in folder.name or folder.name == "_change_data") and folder.parent != folder:
        folder = folder.parent
    return folder


def _uncommitted(folder: Location, names: set[str]) -> Iterator[str]:
    """Databricks leaves the files of a write that failed, and of one that was overwritten."""
    written = {name: found[1] for name in names if (found := _TRANSACTION.search(name))}
    beside = {file.name for file in children(folder)} if written else set[str]()
    for name, id in written.items():
        if f"_started_{id}" in beside and f"_committed_{id}" not in beside:
            yield name
    for name in beside:
        if name.startswith("_committed_"):
            yield from _object_in(folder / name).get("removed", ())


def _beside_a_dataset(folder: Location, names: set[str]) -> Iterator[str]:
    """`save_to_disk` lists its shards. Others are left from an earlier save, or cached by `map`."""
    if not any(name.endswith(".arrow") for name in names):
        return
    yield "dataset_info.json"
    if (folder / "dataset_info.json").is_file():
        yield from filter(_CACHED.fullmatch, names)
    state = _object_in(folder / "state.json") if (folder / "state.json").is_file() else {}
    if "_data_files" in state:
        shards = {shard["filename"] for shard in state["_data_files"]}
        yield "state.json"
        yield from filter(_SHARD.fullmatch, names - shards)


def _object_in(file: Location) -> dict[str, Any]:
    try:
        return dict(json.loads(file.read_bytes()))
    except (ValueError, TypeError):
        return {}
