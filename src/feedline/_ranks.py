"""This process's place in a distributed job: the launchers' variables, and collectives between the ranks."""

import os
import re
import sys
from importlib import import_module
from typing import Any, Protocol

# Innermost launcher first: under `srun torchrun`, Slurm counts nodes and torchrun counts ranks.
RANK_AND_COUNT = (
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
    ("SLURM_PROCID", "SLURM_NTASKS"),
)
RANKS = (*(rank for rank, _ in RANK_AND_COUNT), "LOCAL_RANK")
_LOCAL_RANKS = ("LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID")
_LOCAL_COUNTS = ("LOCAL_WORLD_SIZE", "LOCAL_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS")

# A framework's module, and the adapter whose `world()` gives its default group.
_ADAPTERS = {"torch.distributed": "feedline._torch_group", "jax.distributed": "feedline._jax_group"}

inherited_groups: list[object] = []
"""torch's default group as it was when this process was forked. Its sockets are the parent's."""


def _note_fork() -> None:
    if group := getattr(sys.modules.get("torch.distributed"), "group", None):
        inherited_groups.append(group.WORLD)


os.register_at_fork(after_in_child=_note_fork)


class Collective(Protocol):
    """A group of ranks. Every member must call `sum` and `gather` in the same order."""

    sums_cheaply: bool
    """Whether a sum at every step leaves training undisturbed."""

    @property
    def rank(self) -> int: ...

    @property
    def size(self) -> int: ...

    @property
    def members(self) -> list[int]:
        """Each member's rank in the whole job."""

    def sum(self, value: Any) -> Any:
        """A number or a tensor, summed over the group."""

    def gather(self, value: Any) -> list[Any]:
        """Every member's value, in the order of their ranks."""

    def cores_on_machine(self, ours: list[int]) -> list[list[int]]:
        """The cores of each rank on this machine that has asked too. It is no collective, so it cannot hang."""


def world() -> Collective | None:
    """All ranks of the job, if the program has started a framework's process group. Never imports a framework."""
    groups = (import_module(adapter).world() for module, adapter in _ADAPTERS.items() if sys.modules.get(module))
    return next(filter(None, groups), None)


def global_rank() -> int:
    """For logging, so it is 0 if nothing says otherwise."""
    return group.rank if (group := world()) else _first_number(RANKS)


def torchruns_ranks() -> int:
    """How many ranks torchrun or a launcher like it has started, or 1."""
    return _first_number(("WORLD_SIZE",), least=1, default=1)


def local_rank() -> int:
    return _first_number(_LOCAL_RANKS)


def local_ranks() -> int:
    """How many ranks share this machine."""
    return max(launchers_local_ranks(), len(cores_on_machine()))


def launchers_local_ranks() -> int:
    """What the variables say, or 1. Lightning's launcher and `torch.multiprocessing.spawn` set none of them."""
    return _first_number(_LOCAL_COUNTS, least=1, default=_slurm_tasks_here())


def is_slurm_task() -> bool:
    """Whether Slurm started this rank, and not a launcher inside the job."""
    return "SLURM_PROCID" in os.environ and not os.environ.keys() & {"LOCAL_RANK", *_LOCAL_COUNTS}


def allowed_cores(process: int = 0) -> set[int]:
    """The cores that a process, by default this one, may run on."""
    return set(os.sched_getaffinity(process) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1))


def cores_on_machine() -> list[list[int]]:
    """The allowed cores of each rank on this machine, as far as the process group can tell. It may be empty."""
    ours = allowed_cores()
    if "LOCAL_WORLD_SIZE" in os.environ and len(ours) == os.cpu_count():
        return []  # The launcher has counted the ranks, and has bound none.
    return group.cores_on_machine(sorted(ours)) if (group := world()) else []


def _slurm_tasks_here() -> int:
    tasks = os.environ.get("SLURM_STEP_TASKS_PER_NODE") or os.environ.get("SLURM_NTASKS_PER_NODE", "")
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", tasks)  # "8(x2),4" is two nodes of 8 tasks and one of 4.
    by_node = [int(count) for count, nodes in runs for _ in range(int(nodes or 1))] or [1]
    return max(1, by_node[min(_first_number(("SLURM_NODEID",)), len(by_node) - 1)])


def _first_number(names: tuple[str, ...], least: int = 0, default: int = 0) -> int:
    texts = (os.environ.get(name, "").strip() for name in names)
    return next((int(text) for text in texts if text.isdecimal() and int(text) >= least), default)
