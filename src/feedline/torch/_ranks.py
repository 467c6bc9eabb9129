"""What the torch loader asks of torch.distributed: a shard, and whether all ranks see the same data."""

import json
import os
import traceback
from collections import Counter
from collections.abc import Mapping
from functools import partial
from typing import Any

import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh

from feedline._errors import DataError, printable
from feedline._loader.shard import Shard
from feedline._plan.keys import derive
from feedline._torch_group import TorchGroup, ask_store, meet

_built_at: Counter[int] = Counter()


def shard_in(group: Any) -> tuple[Shard, TorchGroup]:
    """This rank's shard in a process group or a mesh dimension."""
    if isinstance(group, DeviceMesh):
        if group.ndim != 1:
            raise ValueError(
                f"This mesh has {group.ndim} dimensions, named {group.mesh_dim_names}.\n"
                'Pass the data-parallel one, as in shard=mesh["dp"].'
            )
        group = group.get_group()
    if not isinstance(group, dist.ProcessGroup):
        raise TypeError(
            f"shard must be a feedline.Shard, a DeviceMesh dimension or a process group with this rank, not {group!r}."
        )
    ranks = TorchGroup.of(group)
    return Shard(ranks.rank, ranks.size), ranks


def name_after_caller() -> str:
    """A name that the loaders built by the same code on each rank share.

    A count of all loaders would not do: one loader built on a single rank would mismatch all later ones.
    """
    frames = traceback.walk_stack(None)
    call_site = derive(*(f"{os.path.basename(frame.f_code.co_filename)}:{line}" for frame, line in frames))
    _built_at[call_site] += 1
    return f"{call_site:x}/{_built_at[call_site]}"


def require_same_data(name: str, identity: Mapping[str, Any], shard: Shard, peers: list[int] | None) -> None:
    """Raises if a peer's loader of this name has other data.

    It goes through the rendezvous store: a collective would hang if only one rank reads a batch.
    """
    if shard.count == 1 or not (dist.is_available() and dist.is_initialized()):
        return
    if peers is None and shard.count != dist.get_world_size():
        return
    key, mine = f"data/{derive(str(peers)):x}/{name}", {"rank": dist.get_rank(), "data": dict(identity)}
    if theirs := ask_store(partial(_other_opinion, key, mine, shard.count)):
        raise DataError(_disagreement(identity, theirs))


def _other_opinion(key: str, mine: dict[str, Any], count: int, store: Any) -> dict[str, Any] | None:
    first: dict[str, Any] = json.loads(store.compare_set(f"{key}/first", "", json.dumps(mine)))
    if first["data"] != mine["data"]:
        store.set(f"{key}/other", json.dumps(mine))
        store.add(f"{key}/heard", 1)
        return first
    meet(store, f"{key}/heard", count)  # A rank that comes later with other data still raises its own error.
    return json.loads(store.get(f"{key}/other")) if store.check([f"{key}/other"]) else None


def _disagreement(mine: Mapping[str, Any], theirs: Mapping[str, Any]) -> str:
    key = next((key for key in mine if theirs["data"].get(key) != mine[key]), "fingerprint")
    remedy = (
        "Give every node the same files: their names, sizes and labels must agree. So must any pack() or cache()."
        if key in ("records", "fingerprint")
        else "Build the same dataset on every rank, seed included: the loader gives each its own share."
    )
    found = f"rank {dist.get_rank()} has {key} {mine[key]}, and rank {theirs['rank']} has {theirs['data'].get(key)}"
    return f"The ranks see different data: {printable(found)}.\n{remedy}"
