"""Limits of control groups, in the files that Linux shows them in."""

import os

import psutil
import pytest

from textmill.schemas import machine
from textmill.schemas.config.compute import Compute


@pytest.fixture
def groups(tmp_path, monkeypatch):
    """Puts this process in control groups with the given files, on a machine of 96 cores."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(96)), raising=False)
    monkeypatch.setattr(machine, "CGROUP_ROOT", tmp_path / "cgroup")
    monkeypatch.setattr(machine, "CGROUP_MEMBERSHIP", tmp_path / "membership")

    def join(membership, files):
        machine.CGROUP_MEMBERSHIP.write_text(membership)
        for name, text in files.items():
            path = machine.CGROUP_ROOT / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text + "\n")

    return join


def quota(folder, microseconds):
    return {f"{folder}/cpu.cfs_quota_us": microseconds, f"{folder}/cpu.cfs_period_us": "100000"}


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/\n", {"cpu.max": "400000 100000"}, 4),
        ("0::/\n", {"cpu.max": "50000 100000"}, 1),
        ("0::/\n", {"cpu.max": "max 100000"}, 96),
        ("0::/\n", {"cpu.max": "20000000 100000"}, 96),
        ("0::/a/b\n", {"a/cpu.max": "250000 100000", "a/b/cpu.max": "max 100000"}, 3),
        ("0::/a\n", {"other/cpu.max": "100000 100000"}, 96),
        ("3:cpu,cpuacct:/docker/1f\n", quota("cpu", "200000"), 2),  # it sees only its own group
        ("3:cpu:/job\n2:cpuset:/set\n", quota("cpu/job", "600000") | quota("cpu/set", "1"), 6),
        ("3:cpu:/\n", quota("cpu", "-1"), 96),
    ],
)
def test_cores_follow_the_tightest_quota(groups, membership, files, expected):
    groups(membership, files)

    assert machine.cores() == Compute().train.local_threads() == expected


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/\n", {"memory.max": "2000000"}, 2_000_000),
        ("0::/job/step\n", {"job/memory.max": "3000000", "job/step/memory.max": "max"}, 3_000_000),
        ("4:memory:/job\n", {"memory/job/memory.limit_in_bytes": "4000000"}, 4_000_000),
        ("4:memory:/\n", {"memory/memory.limit_in_bytes": "9223372036854771712"}, None),
    ],
)
def test_memory_follows_the_tightest_limit(groups, membership, files, expected):
    groups(membership, files)

    assert machine.installed_memory() == (expected or psutil.virtual_memory().total)


def test_libraries_get_the_quota_unless_the_user_has_chosen(groups, monkeypatch):
    groups("0::/\n", {"cpu.max": "400000 100000"})
    monkeypatch.setattr(os, "environ", {"RAYON_NUM_THREADS": "2"})

    machine.limit_thread_pools()

    assert os.environ == {"OMP_NUM_THREADS": "4", "RAYON_NUM_THREADS": "2"}
