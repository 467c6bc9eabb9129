"""A torch process group as a `Collective`. It lies outside `feedline.torch` because the NumPy loader uses it too."""

import json
import os
import socket
import time
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch.utils.data import get_worker_info

from feedline._ranks import local_rank

_PATIENCE = 3.0  # Seconds to wait for the other ranks in the store. Some may have no loader, and never come.


@dataclass(frozen=True)
class TorchGroup:
    group: Any
    peers: int = 1
    """How many consecutive ranks form one replica, as under tensor parallelism. Each replica counts as one member."""
    device: torch.device | None = None
    """The loader's, for a back end that cannot work on the CPU."""
    sums_cheaply = True

    @property
    def rank(self) -> int:
        return dist.get_rank(self.group) // self.peers

    @property
    def size(self) -> int:
        return dist.get_world_size(self.group) // self.peers

    @property
    def members(self) -> list[int]:
        return dist.get_process_group_ranks(self.group)[self._peer :: self.peers]

    def sum(self, value: Any) -> torch.Tensor:
        """The result lies on a device that the group's back end takes."""
        total = torch.as_tensor(value)
        total = (torch.zeros_like(total) if self._peer else total.clone()).to(self._device_for(total.device))
        dist.all_reduce(total, group=self.group)
        return total

    def gather(self, value: Any) -> list[Any]:
        values, device = [None] * dist.get_world_size(self.group), self._device_for(torch.device("cpu"))
        with nullcontext() if device.type == "cpu" else torch.get_device_module(device.type).device(device):
            dist.all_gather_object(values, value, group=self.group)  # It uses the current device.
        return values[:: self.peers]

    def cores_on_machine(self, ours: list[int]) -> list[list[int]]:
        if get_worker_info() is not None:  # A forked worker of a DataLoader shares its parent's socket to the store.
            return []
        with suppress(dist.DistError):  # The store is gone once its host has finished.
            store, machine = job_store(), f"cores/on/{socket.gethostname()}"
            if store.add(f"cores/of/{dist.get_rank()}", 1) == 1:
                store.append(machine, json.dumps(ours) + "\n")
                meet(store, "cores/heard", dist.get_world_size())
            return [json.loads(line) for line in store.get(machine).splitlines()] if store.check([machine]) else []
        return []

    @property
    def _peer(self) -> int:
        return dist.get_rank(self.group) % self.peers

    def _device_for(self, preferred: torch.device) -> torch.device:
        kinds = [each.partition(":")[0] for each in dist.get_backend_config(self.group).split(",")]
        candidates = (preferred, torch.device("cpu"), self.device, torch.device(kinds[0]))
        return with_index(next(device for device in candidates if device is not None and device.type in kinds))


def world() -> TorchGroup | None:
    return TorchGroup(dist.group.WORLD) if dist.is_available() and dist.is_initialized() else None


def with_index(device: torch.device) -> torch.device:
    """This rank's GPU, where `device` is a plain "cuda" or "xpu". Batches and collectives both go by this rule.

    It is the GPU that the process group is bound to, else the current one. But the current one is 0 on every rank until
    `set_device` is called, so 0 gives way to the local rank's GPU, unless the process has its tensors on 0.
    """
    if device.type not in ("cuda", "xpu") or device.index is not None:
        return device
    bound = (everyone := world()) and everyone.group.bound_device_id
    if isinstance(bound, torch.device) and bound.type == device.type:
        return bound
    gpus = torch.get_device_module(device.type)
    current, local = gpus.current_device(), local_rank() % gpus.device_count()
    is_in_use = gpus.memory_reserved(0) and not gpus.memory_reserved(local)
    return torch.device(device.type, current if current or is_in_use else local)


def job_store() -> Any:
    """feedline's part of the rendezvous store. Unlike a collective, it lets a rank go on if the others do not come."""
    store = dist.distributed_c10d._get_default_store()  # noqa: SLF001
    return dist.PrefixStore(f"feedline/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}", store)  # type: ignore[attr-defined]


def meet(store: Any, key: str, count: int) -> None:
    """Adds this rank to a counter, and waits a few seconds at most for it to reach `count`."""
    heard, deadline = store.add(key, 1), time.monotonic() + _PATIENCE
    while heard < count and time.monotonic() < deadline:
        time.sleep(0.02)
        heard = store.add(key, 0)
