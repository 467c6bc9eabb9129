"""A torch process group as a `Collective`. It lies outside `feedline.torch` because the NumPy loader uses it too."""

import json
import multiprocessing
import os
import socket
import time
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Self, TypeVar

import torch
import torch.distributed as dist

from feedline._ranks import inherited_groups, local_rank

_T = TypeVar("_T")

_PATIENCE = 3.0  # Seconds to wait for the other ranks in the store. Some may have no loader, and never come.


@dataclass(frozen=True)
class TorchGroup:
    group: Any
    """None for the default group, which the program may destroy and start again."""
    process: int
    processes: int
    """This process's rank in the group, and the group's size. They are still known once the group is destroyed."""
    peers: int = 1
    """How many consecutive ranks form one replica, as under tensor parallelism. Each replica counts as one member."""
    device: torch.device | None = None
    """The loader's, for a back end that cannot work on the CPU."""
    sums_cheaply = True

    @classmethod
    def of(cls, group: Any) -> Self:
        return cls(group, dist.get_rank(group), dist.get_world_size(group))

    @property
    def rank(self) -> int:
        return self.process // self.peers

    @property
    def size(self) -> int:
        return self.processes // self.peers

    @property
    def members(self) -> list[int]:
        return dist.get_process_group_ranks(self.group or dist.group.WORLD)[self._peer :: self.peers]

    def sum(self, value: Any) -> torch.Tensor:
        """The result lies on a device that the group's back end takes."""
        total = torch.as_tensor(value)
        total = (torch.zeros_like(total) if self._peer else total.clone()).to(self._device_for(total.device))
        dist.all_reduce(total, group=self.group)
        return total

    def gather(self, value: Any) -> list[Any]:
        values, device = [None] * self.processes, self._device_for(torch.device("cpu"))
        with nullcontext() if device.type == "cpu" else torch.get_device_module(device.type).device(device):
            dist.all_gather_object(values, value, group=self.group)  # It uses the current device.
        return values[:: self.peers]

    def cores_on_machine(self, ours: list[int]) -> list[list[int]]:
        return ask_store(partial(_share_cores, ours)) or []

    @property
    def _peer(self) -> int:
        return self.process % self.peers

    def _device_for(self, preferred: torch.device) -> torch.device:
        kinds = [each.partition(":")[0] for each in dist.get_backend_config(self.group).split(",")]
        candidates = (preferred, torch.device("cpu"), self.device, torch.device(kinds[0]))
        return with_index(next(device for device in candidates if device is not None and device.type in kinds))


def world() -> TorchGroup | None:
    return TorchGroup.of(None) if dist.is_available() and dist.is_initialized() else None


def with_index(device: torch.device) -> torch.device:
    """This rank's GPU, where `device` is a plain "cuda" or "xpu". Batches and collectives both go by this rule.

    It is the GPU that the process group is bound to, else the current one. But the current one is 0 on every rank until
    `set_device` is called, so 0 gives way to the local rank's GPU, unless the process has its tensors on another.
    """
    if device.type not in ("cuda", "xpu") or device.index is not None:
        return device
    bound = (everyone := world()) and getattr(dist.group.WORLD, "bound_device_id", None)
    if isinstance(bound, torch.device) and bound.type == device.type:
        return bound
    gpus = torch.get_device_module(device.type)
    current, local = gpus.current_device(), local_rank() % gpus.device_count()
    # A rank of `torch.multiprocessing.spawn` has no local rank, so only its model tells which GPU is its own.
    candidates = (local, *range(gpus.device_count() if everyone else 1))
    return torch.device(device.type, current or next(filter(gpus.memory_reserved, candidates), local))


def ask_store(question: Callable[[Any], _T]) -> _T | None:
    """Calls `question` with feedline's part of the rendezvous store, or gives None if this process cannot use it.

    Unlike a collective, the store lets a rank go on if the others do not come.
    """
    # A forked child would read its parent's replies. A pool's worker, a daemon, may import feedline after the fork.
    if dist.group.WORLD in inherited_groups or multiprocessing.current_process().daemon:
        return None
    with suppress(RuntimeError):  # The store is gone once its host has finished, and MPI's is only a placeholder.
        store = dist.distributed_c10d._get_default_store()  # noqa: SLF001
        return question(dist.PrefixStore(f"feedline/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}", store))  # type: ignore[attr-defined]
    return None


def meet(store: Any, key: str, count: int) -> None:
    """Adds this rank to a counter, and waits a few seconds at most for it to reach `count`."""
    heard, deadline = store.add(key, 1), time.monotonic() + _PATIENCE
    while heard < count and time.monotonic() < deadline:
        time.sleep(0.02)
        heard = store.add(key, 0)


def _share_cores(ours: list[int], store: Any) -> list[list[int]]:
    machine = f"cores/on/{socket.gethostname()}"
    if store.add(f"cores/of/{dist.get_rank()}", 1) == 1:
        store.append(machine, json.dumps(ours) + "\n")
        meet(store, "cores/heard", dist.get_world_size())
    return [json.loads(line) for line in store.get(machine).splitlines()] if store.check([machine]) else []
