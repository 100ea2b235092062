"""The memory budget, and the tuning of glibc's allocator."""

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pydantic import ByteSize, TypeAdapter

from .machine import installed_memory

# Partitions and key ranges are sized so that one call of a step takes no more than this.
TASK_BYTES = 450_000_000

# The numbers of mallopt's parameters, from malloc.h.
_TRIM_THRESHOLD = -1
_MMAP_THRESHOLD = -3
_ARENA_MAX = -8

HUGE_PAGE_MODE = Path("/sys/kernel/mm/transparent_hugepage/enabled")

_retaining: set[object] = set()  # A watcher runs data stages while a model trains.


def memory_budget(setting: str | None) -> int:
    """Returns the number of bytes that `compute.memory` allows on this machine."""
    if not setting:
        return installed_memory() // 2
    return int(TypeAdapter(ByteSize).validate_python(setting))


def _mallopt(parameter: int, value: int) -> None:
    """Sets a parameter of glibc's allocator, and does nothing under any other C library."""
    if sys.platform != "linux":
        return
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(parameter, value)


@contextmanager
def retaining_freed_memory() -> Iterator[None]:
    """Keeps freed memory in the process while the block runs.

    glibc would otherwise return each step's large arrays to the system, and page-fault them in
    again in the next step. Blocks of over 32 MB are still returned: keeping those too fragments the
    heap, and glibc does it only for the main thread, which is not the one that trains under Ray.
    """
    block = object()
    _retaining.add(block)
    _mallopt(_MMAP_THRESHOLD, 32 << 20)  # the highest that it would reach by itself
    _mallopt(_TRIM_THRESHOLD, 2**31 - 1)
    try:
        yield
    finally:
        _retaining.remove(block)
        if not _retaining:
            _mallopt(_TRIM_THRESHOLD, 64 << 20)


def use_huge_pages() -> None:
    """Has torch ask for huge pages, so a large new tensor takes one page fault for each 2 MB.

    torch reads the variable when it allocates its first tensor. The user's own value is kept.
    """
    with suppress(OSError):  # only Linux has the file
        if "[madvise]" in HUGE_PAGE_MODE.read_text():  # in the other modes, asking changes nothing
            os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")


def use_one_malloc_arena() -> None:
    """Limits a long-lived process to one malloc arena, since each arena retains freed memory."""
    _mallopt(_ARENA_MAX, 1)


def release_memory() -> None:
    """Returns freed memory to the system, so that one stage's peak is not added to the next's."""
    if arrow := sys.modules.get("pyarrow"):
        arrow.default_memory_pool().release_unused()
    if sys.platform == "linux":
        with suppress(AttributeError):  # only glibc has malloc_trim
            ctypes.CDLL(None).malloc_trim(0)
