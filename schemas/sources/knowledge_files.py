"""Lists the files that the recipe's `knowledge` section names, with their current checksums."""

from collections import defaultdict
from dataclasses import dataclass

from ..config.knowledge import KnowledgeTable
from ..config.settings import Settings
from ..errors import TextmillError
from ..storage.paths import Location
from .file_segments import content_id
from .listing import conflicting_keys, files_at


@dataclass(frozen=True)
class TableFile:
    """One file of a knowledge base."""

    key: str  # the key of `knowledge` that names the file, such as "triples"
    table: KnowledgeTable  # its `path` is this one file, and not the recipe's folder or glob
    checksum: str


def list_tables(settings: Settings, *keys: str) -> list[TableFile]:
    """A file that several entries name is read once, unless they take different things from it."""
    tables_by_file: dict[tuple[str, Location], list[KnowledgeTable]] = defaultdict(list)
    for key in keys:
        for entry in getattr(settings, key):
            for path in files_at(entry.path, skip=[], key=f"knowledge.{key}"):
                table = entry.model_copy(update={"path": str(path)})
                _merge_or_append(table, tables_by_file[key, path])
    files = []
    for (key, path), tables in tables_by_file.items():
        try:
            checksum = content_id(path)
        except OSError as error:
            raise TextmillError(f"{path}: cannot read this file: {error.strerror}.") from None
        files += [TableFile(key, table, checksum) for table in tables]
    return files


def _merge_or_append(table: KnowledgeTable, tables: list[KnowledgeTable]) -> None:
    """Merges the table into an earlier entry for its file, or appends it if they read other data.

    A key that is set wins over a default, so a file that any entry lists as held out stays so.
    """
    options = table.model_dump(exclude_defaults=True)
    for index, earlier in enumerate(tables):
        earlier_options = earlier.model_dump(exclude_defaults=True)
        conflicts = conflicting_keys(options, earlier_options)
        if not conflicts:
            tables[index] = KnowledgeTable(**earlier_options | options)
            return
        reads_other_data = "columns" in conflicts or "id_prefix" in conflicts
        if not reads_other_data:
            raise TextmillError(
                f"{table.path} is listed twice with different {conflicts[0]}. Keep one."
            )
    tables.append(table)
