"""The files that `knowledge` names, as they are now."""

from dataclasses import dataclass

from .errors import TextmillError
from .knowledge import Table
from .pieces import content_of
from .settings import Settings
from .sources import files_at


@dataclass(frozen=True)
class TableFile:
    """`key` is the one of `knowledge` that names it, and `table.path` is the file's own."""

    key: str
    table: Table
    checksum: str


def list_tables(settings: Settings, *keys: str) -> list[TableFile]:
    found, named = {}, [(key, table) for key in keys for table in getattr(settings, key)]
    for key, table in named:
        for place in files_at(table.path, [], f"knowledge.{key}"):
            try:
                own = table.model_copy(update={"path": str(place)})
                if own.split != "train" or (key, place) not in found:  # held out, if ever listed so
                    found[key, place] = TableFile(key, own, content_of(place))
            except OSError as error:
                raise TextmillError(f"{place}: cannot read this file: {error.strerror}.") from None
    return [*found.values()]
