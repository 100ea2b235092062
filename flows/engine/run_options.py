"""What a run is asked to do."""

from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import NamedTuple

from ...schemas.config.tokens import Init
from ...schemas.storage.paths import Location
from ..hub.init_checkpoints import Start

# Those of a download or a copy that has not ended.
UNFINISHED_SUFFIXES = (".tmp", ".temp", ".part", ".partial", ".crdownload", "._COPYING_", "~")


class Training(NamedTuple):
    """One that is under way."""

    batch: int  # the last that it reads
    paths: list[str]  # of the artifacts that its run has


class Feed:
    """How a refresh meets the sources. `textmill watch` has one that is more patient."""

    def __init__(self) -> None:
        self.starts: dict[Init, Start] = {}

    def is_ready(self, path: Location, may_grow: bool) -> bool:
        return not path.name.endswith(UNFINISHED_SUFFIXES)

    def meanwhile(self, training: Training) -> AbstractContextManager[object]:
        """Is entered while a model trains."""
        return nullcontext()


# A flow's parameters must be plain data, so a watcher's feed reaches its flow this way.
FEED: ContextVar[Feed | None] = ContextVar("feed", default=None)


@dataclass(frozen=True)
class RunOptions:
    stage: str | None = None
    refresh: bool = False
    rebuild: bool = False
    force: bool = False  # publishes what the gate would refuse
    trains: bool = True
    beside: Training | None = None  # whose run holds the lock meanwhile
    feed: Feed = field(default_factory=lambda: FEED.get() or Feed())

    def plain(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in ("stage", "refresh", "rebuild", "force")}
