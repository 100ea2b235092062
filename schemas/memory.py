"""How much memory the work may take."""

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pydantic import ByteSize, TypeAdapter

# Partitions and key ranges are sized so that one call of a step takes no more than this.
TASK_BYTES = 450_000_000


def memory_here(setting: str | None) -> int:
    """The bytes that `compute.memory` allows on this machine."""
    return (
        int(TypeAdapter(ByteSize).validate_python(setting)) if setting else _installed_memory() // 2
    )


def _installed_memory() -> int:
    """The machine's, or its container's."""
    import psutil

    limits = [psutil.virtual_memory().total]
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            limits.append(int(Path("/sys/fs/cgroup", name).read_text()))
    return min(limits)


@contextmanager
def reusing_memory() -> Iterator[None]:
    """glibc would hand a step's tensors back to the system, and fault them in again in the next."""
    trim_threshold, mmap_threshold = -1, -3
    set_option = getattr(ctypes.CDLL(None), "mallopt", None) if sys.platform == "linux" else None
    set_option = set_option or (lambda *_: 0)
    set_option(mmap_threshold, 32 << 20)  # the highest that it would reach by itself
    set_option(trim_threshold, 2**31 - 1)
    try:
        yield
    finally:
        set_option(trim_threshold, 64 << 20)


def release_memory() -> None:
    """Allocators keep what was freed, which would add one stage's peak to the next one's."""
    if arrow := sys.modules.get("pyarrow"):
        arrow.default_memory_pool().release_unused()
    if sys.platform == "linux":
        with suppress(AttributeError):  # it is glibc's alone
            ctypes.CDLL(None).malloc_trim(0)
