"""This rank's share of the machine."""

import math
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from pathlib import Path

from feedline._ranks import allowed_cores, cores_on_machine, is_slurm_task, launchers_local_ranks, local_ranks

_OWN_CGROUPS = Path("/proc/self/cgroup")
_CGROUPS = Path("/sys/fs/cgroup")


def cores_per_rank() -> int:
    """This rank's share of the cores that affinity and the cgroups' quotas allow."""
    ours, everyones, ranks = allowed_cores(), cores_on_machine(), launchers_local_ranks()
    if len(everyones) >= ranks:  # Each core is divided among the ranks that may run on it.
        users = Counter(core for cores in everyones for core in cores)
        ranks, share = len(everyones), math.floor(sum(Fraction(1, users[core] or 1) for core in ours))
    else:  # The launcher's cores are divided evenly, whether or not it has bound each rank to some of them.
        share = min(len(ours), _launchers_cores(ours) // ranks)
    return max(1, min(share, *(quota // ranks for quota in _core_quotas()), len(ours)))


def memory_per_rank() -> int:
    """This rank's share, in bytes, of the memory that the machine has and the cgroups allow."""
    names = ("memory.max", "memory.high", "memory.limit_in_bytes")
    limits = [limit for folder in _cgroups("memory") for name in names for limit in _numbers(folder / name)]
    return min([os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), *limits]) // local_ranks()


def _launchers_cores(ours: set[int]) -> int:
    if is_slurm_task():
        granted = os.environ.get("SLURM_CPUS_ON_NODE", "")
        return int(granted) if granted.isdecimal() else os.cpu_count() or 1
    with suppress(OSError):  # The parent may have ended.
        return len(ours | allowed_cores(os.getppid()))
    return len(ours)


def _core_quotas() -> Iterator[int]:
    for folder in _cgroups("cpu"):
        version_1 = _numbers(folder / "cpu.cfs_quota_us") + _numbers(folder / "cpu.cfs_period_us")
        match _numbers(folder / "cpu.max") or version_1:
            case [quota, period]:
                yield math.ceil(quota / period)


def _cgroups(controller: str) -> Iterator[Path]:
    """This process's cgroup and all above it, in versions 1 and 2. Slurm and systemd put limits part of the way up."""
    for line in _text(_OWN_CGROUPS).splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            root, inner = _CGROUPS / controller if controllers else _CGROUPS, Path(name.lstrip("/"))
            yield from (root / part for part in (inner, *inner.parents))


def _numbers(path: Path) -> list[int]:
    """The file's numbers, without the "max" or -1 that stands for no limit."""
    return [int(word) for word in _text(path).split() if word.isdecimal()]


def _text(path: Path) -> str:
    with suppress(OSError):
        return path.read_text()
    return ""
