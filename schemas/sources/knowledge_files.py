"""The files that `knowledge` names, as they are now."""

from dataclasses import dataclass

from ..config.knowledge import KnowledgeTable
from ..config.settings import Settings
from ..errors import TextmillError
from ..storage.paths import Location
from .file_segments import content_of
from .listing import files_at


@dataclass(frozen=True)
class TableFile:
    """`key` is the one of `knowledge` that names it, and `table.path` is the file's own."""

    key: str
    table: KnowledgeTable
    checksum: str


def list_tables(settings: Settings, *keys: str) -> list[TableFile]:
    """A file that several entries name is read once, unless they take different things from it."""
    found: dict[tuple[str, Location], list[KnowledgeTable]] = {}
    for key in keys:
        for table in getattr(settings, key):
            for place in files_at(table.path, [], f"knowledge.{key}"):
                _add(
                    table.model_copy(update={"path": str(place)}),
                    found.setdefault((key, place), []),
                )
    files = []
    for (key, place), tables in found.items():
        try:
            checksum = content_of(place)
        except OSError as error:
            raise TextmillError(f"{place}: cannot read this file: {error.strerror}.") from None
        files += [TableFile(key, table, checksum) for table in tables]
    return files


def _add(table: KnowledgeTable, listed: list[KnowledgeTable]) -> None:
    """Defaults give way to what is set, so a file that is ever listed as held out stays so."""
    given = table.model_dump(exclude_defaults=True)
    for number, earlier in enumerate(listed):
        before = earlier.model_dump(exclude_defaults=True)
        clashes = [key for key in given if before.get(key, given[key]) != given[key]]
        if not clashes:
            listed[number] = KnowledgeTable(**before | given)
            return
        if not {"columns", "id_prefix"} & {*clashes}:
            raise TextmillError(
                f"{table.path} is listed twice with different {clashes[0]}. Keep one."
            )
    listed.append(table)
