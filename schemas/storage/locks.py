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

RENEW_SECONDS = 10.0
LEASE_SECONDS = 60.0
RETRY_SECONDS = 1.0

# The JSON record of the run that holds a lock. It is empty if the record could not be read.
Holder = dict[str, Any]


class FolderLock:
    """An operating system's file lock, which is freed when the process ends."""

    def __init__(self, root: Path):
        from filelock import FileLock

        self._root = root
        self._holder_file = root / ".holder"
        self._lock = FileLock(root / ".lock", thread_local=False)

    def try_acquire(self, this_run: Holder) -> Holder | None:
        """Returns None if the lock was acquired, or else the run that holds it."""
        from filelock import Timeout

        try:
            self._lock.acquire(timeout=0)
        except Timeout:
            return _read_holder(self._holder_file)
        if self._holder_file.exists():  # the last run died, perhaps in the middle of a file
            self._remove_temporary_files()
        write_json(self._holder_file, this_run, sync=False)
        return None

    def confirm(self) -> None:
        """Does nothing, since a file lock cannot be lost."""

    def release(self) -> None:
        self._holder_file.unlink(missing_ok=True)
        self._lock.release()

    def _remove_temporary_files(self) -> None:
        for path in list(self._root.rglob(f".*{TEMPORARY_SUFFIX}")):
            if path.is_dir() and not path.is_symlink():
                remove_folder(path)
            else:
                path.unlink(missing_ok=True)


class Lease:
    """Stands in for a lock in a bucket, which has none.

    A run writes its lease and then lists all leases. So of two runs that start together, at least
    one sees the other and backs off. Ages are measured by the store's clock.
    """

    def __init__(self, root: Url):
        self._root = root
        self._lease_file = root / ".leases" / uuid.uuid4().hex
        self._this_run: Holder = {}
        self._ended = threading.Event()
        self._renewer = threading.Thread(target=self._keep_renewing, daemon=True)

    def try_acquire(self, this_run: Holder) -> Holder | None:
        """Returns None if the lease was acquired, or else the run that holds it."""
        self._this_run = this_run
        holder = None
        for _ in range(3):
            write_json(self._lease_file, this_run)
            holder = self._other_holder()
            if holder is None:
                self._renewer.start()
                break
            self._lease_file.unlink(missing_ok=True)
            time.sleep(random.random() / 3)  # the other run may have backed off too
        return holder

    def confirm(self) -> None:
        """Raises if the lease is lost. A run that takes over an expired lease deletes its file."""
        if self._ended.is_set() or not self._lease_file.is_file():
            self._ended.set()
            raise TextmillError(
                f"This run lost touch with {self._root} for over {LEASE_SECONDS:.0f} s, and "
                "another took it over. Run again: finished work is kept."
            )

    def release(self) -> None:
        self._ended.set()
        self._renewer.join()
        with suppress(TransientError):  # the lease then expires by itself
            self._lease_file.unlink(missing_ok=True)

    def _keep_renewing(self) -> None:
        while not self._ended.wait(RENEW_SECONDS):
            with suppress(TextmillError):
                self.confirm()
                write_json(self._lease_file, self._this_run)

    def _other_holder(self) -> Holder | None:
        """Returns another run whose lease is valid, and deletes the expired leases on the way."""
        leases = self._lease_file.parent.files()
        now_ns = leases.pop(self._lease_file).st_mtime_ns
        for lease, stat in leases.items():
            holder = _read_holder(lease)
            if now_ns - stat.st_mtime_ns < LEASE_SECONDS * 1e9 and not _is_dead(holder):
                return holder
            lease.unlink(missing_ok=True)
        return None


@contextmanager
def locked(root: Location, on_wait: Callable[[str], None] | None) -> Iterator[Callable[[], None]]:
    """Holds a workspace's lock, and yields a function that raises if the lock has been lost.

    If another run holds the lock, this waits and calls `on_wait` with a message that names that
    run. Without `on_wait` it raises.
    """
    lock = Lease(root) if isinstance(root, Url) else FolderLock(root)
    _acquire(lock, root, on_wait)
    try:
        yield lock.confirm
    finally:
        lock.release()


def _acquire(
    lock: FolderLock | Lease, root: Location, on_wait: Callable[[str], None] | None
) -> None:
    in_bucket = isinstance(root, Url)
    this_run = {"host": socket.gethostname(), "process": os.getpid(), "processes": _pid_namespace()}
    last_message = ""
    while (holder := lock.try_acquire(this_run)) is not None:
        process = (
            f"process {holder['process']} on {holder['host']}" if holder else "unknown process"
        )
        message = f"{root} is in use by another run ({process})."
        if not on_wait:
            expiry = f" A dead run's lease ends in {LEASE_SECONDS:.0f} s." if in_bucket else ""
            raise TextmillError(f"{message} Wait for it, or stop it.{expiry}")
        if holder and message != last_message:
            on_wait(f"{message} Waiting for it.")
            last_message = message
        time.sleep(5 * RETRY_SECONDS if in_bucket else RETRY_SECONDS)


def _read_holder(path: Location) -> Holder:
    try:
        return read_json(path)
    except (OSError, ValueError, TextmillError):  # it was replaced or removed while it was read
        return {}


def _pid_namespace() -> str | None:
    """Identifies where process ids are valid. A host name will not do: containers may share it."""
    try:
        boot_id = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot_id} {Path('/proc/self/ns/pid').readlink()}"
    except OSError:
        return None


def _is_dead(holder: Holder) -> bool:
    import psutil

    if not holder.get("processes") or holder["processes"] != _pid_namespace():
        return False
    try:
        return psutil.Process(holder["process"]).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
