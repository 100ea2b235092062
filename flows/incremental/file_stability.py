"""Tells the files that are complete from those that are still being written."""

import signal
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ...schemas.storage.paths import Location
from ...schemas.workspace.ledger import stamp_of

# Both are multiples of `refresh.settle`.
OPEN_FILE_WAIT = 30  # for a file that does not change, but is still open for writing
GROWING_FILE_WAIT = 3  # for a log that was started anew and keeps changing


class FileState(NamedTuple):
    stamp: list[int]
    is_settled: bool


@dataclass(kw_only=True)
class _Observation:
    """The times are those of `time.monotonic`."""

    stamp: list[int]
    changed_at: float
    unsettled_since: float
    is_settled: bool = False


class FileStability:
    """A file has settled once it is closed and has not changed for `settle_seconds`."""

    def __init__(self) -> None:
        self.settle_seconds = 0.0
        self._observations: dict[Location, _Observation] = {}

    def scan(self, paths: Iterable[Location]) -> dict[Location, FileState]:
        """The state of those of the files that exist. All other files are forgotten."""
        self._observations = {path: seen for path in paths if (seen := self._observe(path))}
        return {
            path: FileState(seen.stamp, seen.is_settled)
            for path, seen in self._observations.items()
        }

    def is_settled(self, path: Location, may_grow: bool) -> bool:
        seen = self._observe(path)
        if not seen:
            return False
        waited = time.monotonic() - seen.unsettled_since
        return seen.is_settled or (may_grow and waited >= GROWING_FILE_WAIT * self.settle_seconds)

    def _observe(self, path: Location) -> _Observation | None:
        try:
            stamp = stamp_of(path)
        except OSError:
            return None
        now = time.monotonic()
        seen = self._observations.get(path)
        if not seen:
            # The disk's clock may differ from ours, so it is trusted only at first sight.
            age = max(0, time.time() - stamp[1] / 1e9)
            seen = _Observation(stamp=stamp, changed_at=now - age, unsettled_since=now)
        elif seen.stamp != stamp:
            since = now if seen.is_settled else seen.unsettled_since
            seen = _Observation(stamp=stamp, changed_at=now, unsettled_since=since)
        if not seen.is_settled:
            seen.is_settled = self._is_complete(path, unchanged_for=now - seen.changed_at)
        self._observations[path] = seen
        return seen

    def _is_complete(self, path: Location, unchanged_for: float) -> bool:
        if not isinstance(path, Path):  # an object in a bucket appears all at once
            return True
        if unchanged_for >= OPEN_FILE_WAIT * self.settle_seconds:
            return True
        return unchanged_for >= self.settle_seconds and not _has_a_writer(path)


def _has_a_writer(path: Path) -> bool:
    """Linux refuses a lease on a file that is open for writing. Other systems cannot tell."""
    if sys.platform != "linux":
        return False
    import fcntl

    with suppress(OSError), path.open("rb") as file:
        # A writer that opens the file now breaks the lease. SIGURG, unlike SIGIO, is ignored.
        fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
        try:
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        except BlockingIOError:
            return True
    return False
