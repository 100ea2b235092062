"""A local cache of the files in buckets, so that they can be memory-mapped.

An entry is named by its checksum, and so never goes stale. The least recently used are evicted.
"""

import atexit
import os
import shutil
import tempfile
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

from ..errors import TextmillError

# A newer entry is never evicted, since it may be about to be opened, or still be being written.
_MIN_AGE_SECONDS = 30
_EVICTION_INTERVAL_SECONDS = 10
_last_eviction = -float("inf")


def folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "textmill")
    return Path(os.environ.get("TEXTMILL_CACHE") or writable_or_temporary(default))


@cache
def writable_or_temporary(default: Path) -> Path:
    """Returns `default` if it can be written, or else a folder that lasts as long as this process.

    A hardened container has no home folder to write to.
    """
    nearest = next(filter(os.path.exists, (default, *default.parents)))
    if nearest.is_dir() and os.access(nearest, os.W_OK):
        return default
    temporary = tempfile.mkdtemp(prefix="textmill-")
    atexit.register(shutil.rmtree, temporary, ignore_errors=True)
    return Path(temporary)


def entry_path(checksum: str) -> Path:
    return folder() / "files" / checksum


def find(checksum: str, size: int) -> Path | None:
    """Returns the entry if it is cached, and marks it as recently used."""
    path = entry_path(checksum)
    with suppress(FileNotFoundError):
        if path.stat().st_size == size:
            os.utime(path)
            return path
    return None


def evict_if_full() -> None:
    """Evicts entries down to TEXTMILL_CACHE_GB, or else to half of what the disk can offer."""
    global _last_eviction
    files = folder() / "files"
    files.mkdir(parents=True, exist_ok=True)
    if time.monotonic() - _last_eviction < _EVICTION_INTERVAL_SECONDS:
        return
    _last_eviction = time.monotonic()

    entries = []
    for path in files.iterdir():
        with suppress(FileNotFoundError):  # other processes evict too
            stat = path.stat()
            entries.append((stat.st_mtime, stat.st_size, path))
    total_bytes = sum(size for _, size, _ in entries)
    max_bytes = _configured_max_bytes() or (total_bytes + shutil.disk_usage(files).free) / 2
    for last_used, size, path in sorted(entries):
        if total_bytes <= max_bytes or time.time() - last_used < _MIN_AGE_SECONDS:
            break
        with suppress(OSError):
            path.unlink()
            total_bytes -= size


def _configured_max_bytes() -> float:
    try:
        return 1e9 * float(os.environ.get("TEXTMILL_CACHE_GB") or 0)
    except ValueError:
        raise TextmillError("TEXTMILL_CACHE_GB must be a number, such as 200.") from None
