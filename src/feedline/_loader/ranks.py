"""What a loader asks of the other ranks, if the program has started torch.distributed. It never imports torch."""

import sys
from typing import Any

from feedline._loader.shard import Shard


def world_group(shard: Shard) -> Any:
    """The default process group, if it has one rank for each shard."""
    dist = sys.modules.get("torch.distributed")
    if shard.count == 1 or dist is None or not (dist.is_available() and dist.is_initialized()):
        return None
    return dist.group.WORLD if shard == Shard(dist.get_rank(), dist.get_world_size()) else None


def summed(values: Any, group: Any) -> Any:
    """A tensor or a number summed over the group, as a tensor on a device that its back end takes."""
    torch = sys.modules["torch"]
    values = torch.as_tensor(values).clone()
    if values.is_cpu and "gloo" not in torch.distributed.get_backend_config(group):
        values = values.to(torch.device("cuda", torch.cuda.current_device()))
    torch.distributed.all_reduce(values, group=group)
    return values


def on_any_rank(group: Any, flag: bool) -> bool:
    return bool(summed(int(flag), group))


def gathered(value: Any, group: Any) -> list[Any]:
    dist = sys.modules["torch.distributed"]
    values = [None] * dist.get_world_size(group)
    dist.all_gather_object(values, value, group=group)
    return values
