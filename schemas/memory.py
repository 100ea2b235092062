"""How much memory the work may take."""

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from pydantic import ByteSize, TypeAdapter

from .machine import installed_memory

# Partitions and key ranges are sized so that one call of a step takes no more than this.
TASK_BYTES = 450_000_000
_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8


def memory_here(setting: str | None) -> int:
    """The bytes that `compute.memory` allows on this machine."""
    if not setting:
        return installed_memory() // 2
    return int(TypeAdapter(ByteSize).validate_python(setting))


def _set_option(number: int, value: int) -> None:
    """Of glibc's allocator."""
    if sys.platform == "linux" and (set_option := getattr(ctypes.CDLL(None), "mallopt", None)):
        set_option(number, value)


@contextmanager
def reusing_memory() -> Iterator[None]:
    """glibc would hand a step's tensors back to the system, and fault them in again in the next."""
    _set_option(_MMAP_THRESHOLD, 32 << 20)  # the highest that it would reach by itself
    _set_option(_TRIM_THRESHOLD, 2**31 - 1)
    try:
        yield
    finally:
        _set_option(_TRIM_THRESHOLD, 64 << 20)


def use_one_heap() -> None:
    """For a process that lasts. New threads would get heaps of their own, which each keep some."""
    _set_option(_ARENA_MAX, 1)


def release_memory() -> None:
    """Allocators keep what was freed, which would add one stage's peak to the next one's."""
    if arrow := sys.modules.get("pyarrow"):
        arrow.default_memory_pool().release_unused()
    if sys.platform == "linux":
        with suppress(AttributeError):  # it is glibc's alone
            ctypes.CDLL(None).malloc_trim(0)
