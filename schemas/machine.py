"""The cores and the memory that this process may use.

Containers, Slurm and systemd limit both through Linux's control groups. The machine's own figures
do not show those limits.
"""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

CONTROL_GROUPS, MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
# torch, BLAS and Arrow read the first, and each would otherwise start a thread for every core.
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "RAYON_NUM_THREADS")


def cores() -> int:
    return min([_visible_cores(), *(math.ceil(quota) for quota in _cpu_quotas())])


def installed_memory() -> int:
    import psutil

    limits = [psutil.virtual_memory().total]
    for group in _groups("memory"):
        for name in ("memory.max", "memory.limit_in_bytes"):
            with suppress(OSError, ValueError):  # "max" is no limit
                limits.append(int((group / name).read_text()))
    return min(limits)


def limit_thread_pools() -> None:
    """Of the libraries that are imported afterwards, to the CPU quota. The user's values stand."""
    if (allowed := cores()) < _visible_cores():
        for name in _THREAD_VARIABLES:
            os.environ.setdefault(name, str(allowed))


def _visible_cores() -> int:
    affinity = getattr(os, "sched_getaffinity", None)
    return len(affinity(0)) if affinity else os.cpu_count() or 1


def _cpu_quotas() -> Iterator[float]:
    """In cores. No limit is "max" in version 2 of control groups, and -1 in version 1."""
    for group in _groups("cpu"):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):
                text = " ".join((group / name).read_text() for name in names)
                quota, period = map(int, text.split())
                if quota > 0:
                    yield quota / period


def _groups(controller: str) -> set[Path]:
    """This process's group and all above it, whose limits hold too."""
    groups = {CONTROL_GROUPS, CONTROL_GROUPS / controller}
    with suppress(OSError):
        for line in MEMBERSHIP.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controllers and controller not in controllers.split(","):
                continue
            # Version 2 has one tree for all controllers, and names none.
            root = CONTROL_GROUPS / controller if controllers else CONTROL_GROUPS
            group = PurePosixPath(path.lstrip("/"))
            groups |= {root / each for each in (group, *group.parents)}
    return groups
