"""Each machine's copies of the files in buckets, so that they can be memory-mapped.

A copy is named by its checksum and so never goes stale. The least recently used make room.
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

# A copy may be about to be opened, or still be being written.
_SPARED_SECONDS = 30
_TIDY_SECONDS = 10
_tidied = -float("inf")


def folder() -> Path:
    usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "textmill")
    return Path(os.environ.get("TEXTMILL_CACHE") or writable_or_temporary(usual))


@cache
def writable_or_temporary(usual: Path) -> Path:
    """A hardened container has no home to write to. The stand-in lasts as long as this process."""
    nearest = next(path for path in (usual, *usual.parents) if os.path.exists(path))  # noqa: PTH110
    if nearest.is_dir() and os.access(nearest, os.W_OK):
        return usual
    temporary = tempfile.mkdtemp(prefix="textmill-")
    atexit.register(shutil.rmtree, temporary, ignore_errors=True)
    return Path(temporary)


def place_of(checksum: str) -> Path:
    return folder() / "files" / checksum


def find(checksum: str, size: int) -> Path | None:
    path = place_of(checksum)
    with suppress(FileNotFoundError):
        if path.stat().st_size == size:
            os.utime(path)
            return path
    return None


def make_room() -> None:
    """Keeps the copies within TEXTMILL_CACHE_GB, or else half of what the disk can offer."""
    global _tidied
    (files := folder() / "files").mkdir(parents=True, exist_ok=True)
    if time.monotonic() - _tidied < _TIDY_SECONDS:
        return
    _tidied, copies = time.monotonic(), []
    for path in files.iterdir():
        with suppress(FileNotFoundError):  # other processes tidy too
            copies.append(((stat := path.stat()).st_mtime, stat.st_size, path))
    held = sum(size for _, size, _ in copies)
    limit = _limit() or (held + shutil.disk_usage(files).free) / 2
    for used, size, path in sorted(copies):
        if held <= limit or time.time() - used < _SPARED_SECONDS:
            break
        with suppress(OSError):
            path.unlink()
            held -= size


def _limit() -> float:
    try:
        return 1e9 * float(os.environ.get("TEXTMILL_CACHE_GB") or 0)
    except ValueError:
        raise TextmillError("TEXTMILL_CACHE_GB must be a number, such as 200.") from None
