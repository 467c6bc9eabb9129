"""A torch process group as a `Collective`. It lies outside `feedline.torch` because the NumPy loader uses it too."""

from typing import Any

import torch
import torch.distributed as dist


class TorchGroup:
    def __init__(self, group: Any) -> None:
        self.rank, self.size = dist.get_rank(group), dist.get_world_size(group)
        self._group = group

    @property
    def members(self) -> list[int]:
        return dist.get_process_group_ranks(self._group)

    def sum(self, value: Any) -> torch.Tensor:
        """The result lies on a device that the group's back end takes."""
        total = torch.as_tensor(value).clone()
        if total.is_cpu and "gloo" not in dist.get_backend_config(self._group):
            total = total.to(torch.device("cuda", torch.cuda.current_device()))
        dist.all_reduce(total, group=self._group)
        return total

    def gather(self, value: Any) -> list[Any]:
        values = [None] * self.size
        dist.all_gather_object(values, value, group=self._group)
        return values


def world() -> TorchGroup | None:
    return TorchGroup(dist.group.WORLD) if dist.is_available() and dist.is_initialized() else None
