"""The errors that are shown to users without a traceback."""

import errno
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class TextmillError(Exception):
    """A mistake in the recipe, the data or the command. The message names cause and remedy."""


class TransientError(TextmillError):
    """A store, a node or the network failed. The same work may well succeed a little later."""


class DivergedError(TextmillError):
    """A loss became NaN or infinite."""


class GpuMemoryError(TextmillError):
    """A GPU ran out of memory. A smaller micro-batch may fit."""


@contextmanager
def explaining_a_full_disk(path: object) -> Iterator[None]:
    """Turns a full disk into a `TextmillError` that names the path."""
    try:
        yield
    except TextmillError:
        raise
    except Exception as error:
        if not _is_disk_full(error):
            raise
        raise TextmillError(
            f"There is no space left on the disk to write to {path}. Free some, or move the "
            "workspace, and run again. What was finished is kept."
        ) from None


def _is_disk_full(error: Exception) -> bool:
    if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return True
    # Libraries in Rust and C++ set no errno, and report the cause only in their message.
    return bool(re.search("No space left on|Disk quota exceeded|File too large", str(error)))


def suggest(name: str, known: Iterable[str]) -> str:
    """Returns a sentence that offers the closest known name, or all of them if none is close."""
    known = list(known)
    if nearest := get_close_matches(name, known, n=1):
        return f"Did you mean {nearest[0]!r}?"
    return f"Choose from: {', '.join(known)}." if known else "There are none."
