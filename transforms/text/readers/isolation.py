"""Runs a parser in a process of its own, so that a hang or a crash costs only its file."""

import atexit
import logging
import signal
import threading
import warnings
from collections.abc import Callable
from concurrent.futures import BrokenExecutor
from contextlib import suppress
from typing import Any, TypeVar

from .decoding import UnreadableError

SPARE_SECONDS = 60
SECONDS_PER_MEGABYTE = 20
MAX_MEMORY_BYTES = 4 << 30
IDLE_SECONDS = 30  # after which the process ends

Result = TypeVar("Result")

_of_thread = threading.local()
atexit.register(lambda: vars(_of_thread).clear())  # loky prints errors if that happens any later.


def isolated(parse: Callable[..., Result], *arguments: Any, size: int) -> Result:
    """`size` is that of the input, in bytes. Any failure is raised as an `UnreadableError`."""
    from loky import ProcessPoolExecutor

    if not hasattr(_of_thread, "process"):
        _of_thread.process = ProcessPoolExecutor(1, timeout=IDLE_SECONDS, initializer=_set_up)
    seconds = SPARE_SECONDS + SECONDS_PER_MEGABYTE * size // 10**6
    try:
        return _of_thread.process.submit(_call, parse, arguments, seconds).result()
    except BrokenExecutor as error:
        del _of_thread.process
        if "SIGALRM" in str(error):
            cause = f"took over {seconds:,} seconds"
        else:
            cause = f"crashed, or needed over {MAX_MEMORY_BYTES >> 30} GB"
        raise UnreadableError(f"its parser {cause}. Save it anew, or leave it out.") from None


def _set_up() -> None:
    import resource

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    logging.disable()
    warnings.simplefilter("ignore")
    with suppress(ValueError):  # A lower limit is set already, or the system has none.
        resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))


def _call(parse: Callable[..., Result], arguments: tuple[Any, ...], seconds: int) -> Result:
    signal.alarm(seconds)  # It ends the process even within C code, and when the parent is gone.
    try:
        return parse(*arguments)
    except UnreadableError:
        raise
    except MemoryError:
        raise UnreadableError(f"it needs over {MAX_MEMORY_BYTES >> 30} GB. Divide it.") from None
    except BaseException as error:  # such as a panic in Rust
        cause = " ".join(str(error).split()).rstrip(".")[:200] or type(error).__name__
        raise UnreadableError(
            f"it is damaged, too large, locked, or not what its name says ({cause}). "
            "Save it anew, or leave it out."
        ) from None
    finally:
        signal.alarm(0)
