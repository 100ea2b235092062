"""Keeps a second run out of a workspace. A dead run's lock frees itself."""

import os
import random
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ..errors import TextmillError, TransientError
from .atomic import TEMPORARY_SUFFIX, read_json, write_json
from .paths import Location, Url, remove_folder

RENEW_SECONDS, LEASE_SECONDS = 10.0, 60.0
RETRY_SECONDS = 1.0


class FolderLock:
    """The operating system's own, which it frees when the process ends."""

    def __init__(self, root: Path):
        from filelock import FileLock

        self._root, self._holder = root, root / ".holder"
        self._lock = FileLock(root / ".lock", thread_local=False)

    def take(self, me: dict[str, Any]) -> dict[str, Any] | None:
        """Gives the holder, if there is another."""
        from filelock import Timeout

        try:
            self._lock.acquire(timeout=0)
        except Timeout:
            return _read(self._holder)
        if self._holder.exists():  # the last run died, perhaps in the middle of a file
            for path in list(self._root.rglob(f".*{TEMPORARY_SUFFIX}")):
                is_folder = path.is_dir() and not path.is_symlink()
                remove_folder(path) if is_folder else path.unlink(missing_ok=True)
        write_json(self._holder, me, sync=False)
        return None

    def confirm(self) -> None:
        pass

    def release(self) -> None:
        self._holder.unlink(missing_ok=True)
        self._lock.release()


class Lease:
    """Buckets have no locks. A run writes its lease and then lists them all, so of two that start
    together at least one sees the other, and steps back. Ages are told by the store's clock.
    """

    def __init__(self, root: Url):
        self._root, self._own = root, root / ".leases" / uuid.uuid4().hex
        self._over = threading.Event()
        self._keeper = threading.Thread(target=self._keep, daemon=True)

    def take(self, me: dict[str, Any]) -> dict[str, Any] | None:
        self._me = me
        for _ in range(3):
            write_json(self._own, me)
            if (rival := self._rival()) is None:
                self._keeper.start()
                return None
            self._own.unlink(missing_ok=True)
            time.sleep(random.random() / 3)  # it may have stepped back too
        return rival  # pyright: ignore[reportPossiblyUnboundVariable]

    def confirm(self) -> None:
        """Whoever takes over a lapsed lease deletes it, so one that is still there is good."""
        if self._over.is_set() or not self._own.is_file():
            self._over.set()
            raise TextmillError(
                f"This run lost touch with {self._root} for over {LEASE_SECONDS:.0f} s, and "
                "another took it over. Run again: finished work is kept."
            )

    def release(self) -> None:
        self._over.set()
        self._keeper.join()
        with suppress(TransientError):  # then it lapses
            self._own.unlink(missing_ok=True)

    def _keep(self) -> None:
        while not self._over.wait(RENEW_SECONDS):
            with suppress(TextmillError):
                self.confirm()
                write_json(self._own, self._me)

    def _rival(self) -> dict[str, Any] | None:
        leases = self._own.parent.files()
        now = leases.pop(self._own).st_mtime_ns
        for lease, stat in leases.items():
            holder = _read(lease)
            if now - stat.st_mtime_ns < LEASE_SECONDS * 1e9 and not _is_dead(holder):
                return holder
            lease.unlink(missing_ok=True)
        return None


@contextmanager
def locked(root: Location, waiting: Callable[[str], None] | None) -> Iterator[Callable[[], None]]:
    """Gives a function that raises if the lock has been lost. With `waiting`, which is told who
    holds the lock, it waits its turn.
    """
    lock, told = Lease(root) if isinstance(root, Url) else FolderLock(root), ""
    me = {"host": socket.gethostname(), "process": os.getpid(), "processes": _process_table()}
    while (holder := lock.take(me)) is not None:
        who = f"process {holder['process']} on {holder['host']}" if holder else "unknown process"
        busy = f"{root} is in use by another run ({who})."
        if not waiting:
            lapse = f" A dead run's lease ends in {LEASE_SECONDS:.0f} s." * isinstance(root, Url)
            raise TextmillError(f"{busy} Wait for it, or stop it.{lapse}")
        if holder and busy != told:
            waiting(f"{(told := busy)} Waiting for it.")
        time.sleep(RETRY_SECONDS * (1 + 4 * isinstance(root, Url)))
    try:
        yield lock.confirm
    finally:
        lock.release()


def _read(holder: Location) -> dict[str, Any]:
    try:
        return read_json(holder)
    except (OSError, ValueError, TextmillError):  # it was replaced or removed while it was read
        return {}


def _process_table() -> str | None:
    """Equal where process ids mean the same. Containers may share a host name, and not these."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot} {Path('/proc/self/ns/pid').readlink()}"
    except OSError:
        return None


def _is_dead(holder: dict[str, Any]) -> bool:
    import psutil

    if not holder.get("processes") or holder["processes"] != _process_table():
        return False
    try:
        return psutil.Process(holder["process"]).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
