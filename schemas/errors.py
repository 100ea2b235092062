"""The error that users are meant to read."""

import errno
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class TextmillError(Exception):
    """A mistake in the recipe, the data or the command. The message names cause and remedy."""


class TransientError(TextmillError):
    """A store, a node or the network failed. The same work may well succeed a little later."""


class Diverged(TextmillError):
    """A loss became NaN or infinite."""


@contextmanager
def explaining_a_full_disk(place: object) -> Iterator[None]:
    """Libraries in Rust and C++ report one only in their message."""
    try:
        yield
    except TextmillError:
        raise
    except Exception as error:
        by_number = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        if not by_number and not re.search(
            "No space left on|Disk quota exceeded|File too large", str(error)
        ):
            raise
        raise TextmillError(
            f"There is no space left on the disk to write to {place}. Free some, or move the "
            "workspace, and run again. What was finished is kept."
        ) from None


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or all of them if none is near."""
    known = list(known)
    if nearest := get_close_matches(name, known, n=1):
        return f"Did you mean {nearest[0]!r}?"
    return f"Choose from: {', '.join(known)}." if known else "There are none."
