"""The cores and the memory that this process may use.

Containers, Slurm and systemd limit both through Linux's control groups (cgroups). The machine's
own figures do not show those limits.
"""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

CGROUP_ROOT = Path("/sys/fs/cgroup")
CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")
# torch, BLAS and Arrow read the first, and each would otherwise start a thread for every core.
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "RAYON_NUM_THREADS")


def cores() -> int:
    return min([_visible_cores(), *(math.ceil(quota) for quota in _cpu_quotas())])


def installed_memory() -> int:
    import psutil

    limits = [psutil.virtual_memory().total]
    for group in _cgroups("memory"):
        for name in ("memory.max", "memory.limit_in_bytes"):
            with suppress(OSError, ValueError):  # "max" means no limit
                limits.append(int((group / name).read_text()))
    return min(limits)


def limit_thread_pools() -> None:
    """Limits libraries that are imported later to the CPU quota, unless the user set a limit."""
    allowed = cores()
    if allowed < _visible_cores():
        for name in _THREAD_VARIABLES:
            os.environ.setdefault(name, str(allowed))


def _visible_cores() -> int:
    affinity = getattr(os, "sched_getaffinity", None)
    return len(affinity(0)) if affinity else os.cpu_count() or 1


def _cpu_quotas() -> Iterator[float]:
    """Yields each quota in cores. An absent limit reads "max" in cgroups v2, and -1 in v1."""
    for group in _cgroups("cpu"):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):
                text = " ".join((group / name).read_text() for name in names)
                quota, period = map(int, text.split())
                if quota > 0:
                    yield quota / period


def _cgroups(controller: str) -> set[Path]:
    """Returns this process's cgroup and all of its ancestors, whose limits apply too."""
    groups = {CGROUP_ROOT, CGROUP_ROOT / controller}
    with suppress(OSError):
        for line in CGROUP_MEMBERSHIP.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controllers and controller not in controllers.split(","):
                continue
            # Version 2 has one tree for all controllers, and names none.
            root = CGROUP_ROOT / controller if controllers else CGROUP_ROOT
            group = PurePosixPath(path.lstrip("/"))
            groups |= {root / ancestor for ancestor in (group, *group.parents)}
    return groups
