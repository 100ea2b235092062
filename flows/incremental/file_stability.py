"""Tells the files that are complete from those that are still being written."""

import signal
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ...schemas.storage.paths import Location
from ...schemas.workspace.ledger import stamp_of

# In times the usual wait: how long a silent writer is waited for, and a log that was started anew.
OPEN_PATIENCE, GROWING_PATIENCE = 30, 3


@dataclass
class _Seen:
    stamp: list[int]
    changed: float
    stirred: float  # since when it has not been at rest
    is_settled: bool = False


class Settling:
    def __init__(self) -> None:
        self.seconds, self._seen = 0.0, dict[Location, _Seen]()

    def look(self, paths: Iterable[Location]) -> dict[Location, tuple[list[int], bool]]:
        """Each one's stamp, and whether it has settled. All others are forgotten."""
        self._seen = {path: seen for path in paths if (seen := self._look_at(path))}
        return {path: (seen.stamp, seen.is_settled) for path, seen in self._seen.items()}

    def is_settled(self, path: Location, may_grow: bool) -> bool:
        if not (seen := self._look_at(path)):
            return False
        waited = time.monotonic() - seen.stirred
        return seen.is_settled or (may_grow and waited >= GROWING_PATIENCE * self.seconds)

    def _look_at(self, path: Location) -> _Seen | None:
        try:
            stamp, seen, now = stamp_of(path), self._seen.get(path), time.monotonic()
        except OSError:
            return None
        if not seen:  # only then is the disk's clock believed
            seen = _Seen(stamp, now - max(0, time.time() - stamp[1] / 1e9), now)
        elif seen.stamp != stamp:
            seen = _Seen(stamp, now, now if seen.is_settled else seen.stirred)
        quiet = now - seen.changed
        seen.is_settled = (
            seen.is_settled
            or not isinstance(path, Path)  # an object appears whole
            or quiet >= OPEN_PATIENCE * self.seconds
            or (quiet >= self.seconds and not _has_a_writer(path))
        )
        self._seen[path] = seen
        return seen


def _has_a_writer(path: Path) -> bool:
    """Linux refuses a lease on a file that is open for writing. Elsewhere nobody can tell."""
    if sys.platform != "linux":
        return False
    import fcntl

    with suppress(OSError), path.open("rb") as file:
        fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # which is ignored, should one open it now
        try:
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        except BlockingIOError:
            return True
    return False
