"""This process's place in a distributed job: the launchers' variables, and collectives between the ranks."""

import os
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
_LOCAL_COUNTS = (
    "LOCAL_WORLD_SIZE",
    "LOCAL_SIZE",
    "OMPI_COMM_WORLD_LOCAL_SIZE",
    "MPI_LOCALNRANKS",
    "SLURM_STEP_TASKS_PER_NODE",
    "SLURM_NTASKS_PER_NODE",
)

# A framework's module, and the adapter whose `world()` gives its default group.
_ADAPTERS = {"torch.distributed": "feedline._torch_group"}


class Collective(Protocol):
    """A group of ranks. Every member must make the same calls in the same order."""

    rank: int
    size: int

    @property
    def members(self) -> list[int]:
        """Each member's rank in the whole job."""

    def sum(self, value: Any) -> Any:
        """A number or a tensor, summed over the group."""

    def gather(self, value: Any) -> list[Any]:
        """Every member's value, in the order of their ranks."""


def world() -> Collective | None:
    """All ranks of the job, if the program has started a framework's process group. Never imports a framework."""
    groups = (import_module(adapter).world() for module, adapter in _ADAPTERS.items() if sys.modules.get(module))
    return next(filter(None, groups), None)


def global_rank() -> int:
    """For logging, so it is 0 if nothing says otherwise."""
    return group.rank if (group := world()) else _first_number(RANKS, least=0)


def local_rank() -> int:
    return _first_number(_LOCAL_RANKS, least=0)


def local_ranks() -> int:
    """How many ranks share this machine."""
    return _first_number(_LOCAL_COUNTS, least=1)


def _first_number(names: tuple[str, ...], least: int) -> int:
    for name in names:
        leading = os.environ.get(name, "").strip().split("(")[0].split(",")[0]  # Slurm writes "8(x2),4".
        if leading.isdecimal() and int(leading) >= least:
            return int(leading)
    return least
