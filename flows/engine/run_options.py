"""What a run is asked to do."""

from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import NamedTuple

from ...schemas.config.tokens import CheckpointImport
from ...schemas.storage.paths import Location
from ..hub.init_checkpoints import InitCheckpoint

# The suffixes of a download or a copy that has not ended.
UNFINISHED_SUFFIXES = (".tmp", ".temp", ".part", ".partial", ".crdownload", "._COPYING_", "~")


class ActiveTraining(NamedTuple):
    """What a run that takes in text must leave alone while another run trains."""

    batch: int  # the last batch of text that the training reads
    paths: list[str]  # of the artifacts that its run uses


class SourceFeed:
    """Decides when a source file may be read. `textmill watch` has a feed that waits for more."""

    # Whether it takes in text while a model trains. The run then does one thing at a time.
    works_during_training = False

    def __init__(self) -> None:
        # Kept from run to run, so that a watcher asks the hub about each only once.
        self.checkpoints: dict[CheckpointImport, InitCheckpoint] = {}

    def is_ready(self, path: Location, may_grow: bool) -> bool:
        return not path.name.endswith(UNFINISHED_SUFFIXES)

    def during(self, training: ActiveTraining) -> AbstractContextManager[object]:
        """The run enters this while a model trains."""
        return nullcontext()


# A flow's parameters must be plain data, so a watcher's feed reaches its flow this way.
FEED: ContextVar[SourceFeed | None] = ContextVar("feed", default=None)


@dataclass(frozen=True)
class RunOptions:
    stage: str | None = None  # builds only this stage or model, and what it needs
    refresh: bool = False  # keeps the ids, and continues each model from its last version
    rebuild: bool = False  # derives new ids where a refresh has kept them
    force: bool = False  # publishes what the gate would refuse
    trains: bool = True  # if not, the run only takes in text
    active_training: ActiveTraining | None = None  # whose run holds the lock meanwhile
    feed: SourceFeed = field(default_factory=lambda: FEED.get() or SourceFeed())

    def to_json(self) -> dict[str, object]:
        """The options that a Ray job is sent."""
        return {name: getattr(self, name) for name in ("stage", "refresh", "rebuild", "force")}
