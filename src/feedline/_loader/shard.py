"""Finding this process's place among the ranks."""

import os
import warnings
from dataclasses import dataclass

from feedline._arguments import whole_number
from feedline._ranks import RANK_AND_COUNT, RANKS, world

_REMEDY = "Initialise torch.distributed first, or pass shard=feedline.Shard(index, count)."


@dataclass(frozen=True)
class Shard:
    """A rank's place among the data-parallel replicas: `index` of `count`. Never a device id."""

    index: int
    count: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "index", whole_number("A shard's index", self.index, least=0))
        object.__setattr__(self, "count", whole_number("A shard's count", self.count))
        if self.index >= self.count:
            raise ValueError(f"A shard's index must be below its count, and this is {self}.")


def find_shard() -> Shard:
    """The shard that torch.distributed or the launcher gives. Raises rather than guess that there is one rank."""
    if group := world():
        return Shard(group.rank, group.size)
    for index_name, count_name in RANK_AND_COUNT:
        index, count = _number(index_name), _number(count_name)
        if index is not None and count is not None:
            if count_name == "SLURM_NTASKS" and count > 1:
                _warn_outside_srun(count)
            return Shard(index, count)
        if count is not None and count > 1:
            raise RuntimeError(f"{count_name} is {count}, but {index_name} is not set.\n{_REMEDY}")
    for name in RANKS:
        if (index := _number(name)) is not None and index > 0:
            raise RuntimeError(f"{name} is {index}, but nothing says how many ranks there are.\n{_REMEDY}")
    return Shard(0, 1)


def _number(name: str) -> int | None:
    text = os.environ.get(name, "").strip()
    try:
        return int(text) if text and int(text) >= 0 else None  # Some launchers write -1 for "not distributed".
    except ValueError:
        raise RuntimeError(f"{name} is {text!r}, which is no number.\n{_REMEDY}") from None


def _warn_outside_srun(count: int) -> None:
    if "SLURM_JOB_ID" in os.environ and not {"SLURM_STEP_ID", "SLURM_STEPID"} & os.environ.keys():
        warnings.warn(
            f"SLURM_NTASKS is {count}, so this process reads one shard of {count}, but srun did not start it. "
            "If it trains alone, pass shard=feedline.Shard(0, 1).",
            stacklevel=1,
        )
