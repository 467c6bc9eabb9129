"""This rank's share of the machine."""

import math
import os
from contextlib import suppress
from pathlib import Path

from feedline._ranks import local_ranks


def cores_per_rank() -> int:
    """This rank's share of the cores that affinity and the container's quota allow."""
    machine = os.cpu_count() or 1
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else machine
    ranks = local_ranks()
    # Slurm and MPI bind each rank to cores of its own, which are not to be divided again.
    is_bound = allowed * ranks <= machine and "LOCAL_WORLD_SIZE" not in os.environ
    return max(1, min(allowed if is_bound else allowed // ranks, (_core_quota() or machine) // ranks))


def memory_per_rank() -> int:
    """This rank's share, in bytes, of the memory that the machine has and the container allows."""
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            memory = min(memory, int(Path("/sys/fs/cgroup", name).read_text()))
    return memory // local_ranks()


def _core_quota() -> int | None:
    for names in (("cpu.max",), ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us")):
        try:
            quota, period = map(int, " ".join(Path("/sys/fs/cgroup", name).read_text() for name in names).split())
        except (OSError, ValueError):
            continue
        if quota > 0:
            return math.ceil(quota / period)
    return None
