"""What a run is asked to do."""

from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field

from ..schemas.places import Place
from ..schemas.tokens import Init
from .starts import Start

# Those of a download or a copy that has not ended.
UNFINISHED_SUFFIXES = (".tmp", ".temp", ".part", ".partial", ".crdownload", "._COPYING_", "~")


class Feed:
    """How a refresh meets the sources. `textmill watch` has one that is more patient."""

    def __init__(self) -> None:
        self.starts: dict[Init, Start] = {}

    def is_ready(self, path: Place, may_grow: bool) -> bool:
        return not path.name.endswith(UNFINISHED_SUFFIXES)

    def meanwhile(self, batch: int) -> AbstractContextManager[object]:
        """Is entered while a model trains on the text up to this batch."""
        return nullcontext()


# A flow's parameters must be plain data, so a watcher's feed reaches its flow this way.
FEED: ContextVar[Feed | None] = ContextVar("feed", default=None)


@dataclass(frozen=True)
class Order:
    stage: str | None = None
    refresh: bool = False
    rebuild: bool = False
    trains: bool = True
    beside: int | None = None  # the last batch of a training that holds the lock meanwhile
    feed: Feed = field(default_factory=lambda: FEED.get() or Feed())

    def plain(self) -> dict[str, object]:
        return {"stage": self.stage, "refresh": self.refresh, "rebuild": self.rebuild}
