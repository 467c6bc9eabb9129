"""What the ranks do. A launch costs seconds, so each job reports on many things, and the tests judge the reports."""

import hashlib
import os
from dataclasses import astuple
from datetime import timedelta
from itertools import islice
from pathlib import Path
from unittest import mock

import numpy as np
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh

import feedline as fl
from feedline.torch import Loader
from feedline.vision import IMAGENET, Decode

EPOCHS = 2
STEPS_ON_FOUR, STEPS_ON_TWO = 4, 7


def ids():
    """Ids 0 to 102, each with a random draw, in 8 steps of 12 and one of 7."""
    return fl.sequence(range(103)).shuffle(seed=1).random_map(_with_draw).batch(12)


def images(folder):
    decode = Decode(32, crop="random", flip=True, normalize=IMAGENET)
    return fl.image_folder(folder).shuffle(seed=2).map(decode).batch(8)


def rows(batch):
    """A batch of `ids` or `images`, in tensors or arrays, as one JSON value a record."""
    if "image" not in batch:
        return [list(row) for row in zip(batch["id"].tolist(), batch["draw"].tolist(), strict=True)]
    digests = [hashlib.sha256(np.asarray(image).tobytes()).hexdigest() for image in batch["image"]]
    return [list(row) for row in zip(batch["path"], batch["label"].tolist(), digests, strict=True)]


def on_four(image_folder):
    _start_group()
    alone, _ = dist.new_subgroups(1)
    # Ranks 0 and 2 make one group and 1 and 3 the other, so that a place in a group is not the rank.
    pair, _ = dist.new_subgroups_by_enumeration([[0, 2], [1, 3]])
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
    return {
        "resume": _stint(None, STEPS_ON_FOUR),
        "21 records": _evaluate(21),
        "21 records alone": _evaluate(21, alone),
        "3 records": _evaluate(3),
        "group": _train(Loader(ids(), shard=pair)),
        "dp": _train(Loader(images(image_folder), shard=mesh["dp"])),
        "tp": _train(Loader(images(image_folder), shard=mesh["tp"])),
    }


def on_two(state, folders):
    _start_group()
    rank = dist.get_rank()
    peeked = Loader(ids())
    if rank == 1:
        next(iter(peeked))
    dist.barrier()  # Rank 0 has no batch yet, so a peek that waited for it would never get here.
    return {
        "peeked": _train(peeked),
        "resume": _stint(state, STEPS_ON_TWO),
        "21 records": _evaluate(21),
        "mounted elsewhere": _train(Loader(images(Path(folders, ["images", "copy"][rank])))),
        "other files": _first_error(Loader(images(Path(folders, ["images", "renamed"][rank])))),
    }


def on_three(state, image_folder):
    early = Loader(ids())
    report = {
        "numpy before the group": _train(fl.Loader(ids())),
        "torch before the group": _train(Loader(ids())),
    }
    # As under a launcher that sets nothing: only the group, once it exists, can tell these loaders their shard.
    with _without_launcher():
        late = Loader(ids())
        len(late)
    _start_group()
    with _without_launcher():
        report["numpy from the group"] = _train(fl.Loader(ids()))
        report["torch from the group"] = _train(Loader(ids()))
        report["built with no launcher"] = _train(late)
    return report | {
        "built before the group": _train(early),
        "ids": _train(Loader(ids(), workers=2)),
        "accumulated": _train(Loader(ids(), workers=2, accumulate=2)),
        "images": _train(Loader(images(image_folder), workers=dist.get_rank())),
        "resume": _stint(state, None),
    }


def _with_draw(record, rng):
    return {"id": record, "draw": int(rng.integers(1 << 40))}


def _start_group():
    dist.init_process_group("gloo", timeout=timedelta(seconds=90))


def _without_launcher():
    kept = {name: value for name, value in os.environ.items() if not name.endswith(("RANK", "WORLD_SIZE"))}
    return mock.patch.dict(os.environ, kept, clear=True)


def _batches(loader):
    """Every batch that is left, with an all-reduce for each, which ranks that disagree on their count cannot pass."""
    while loader.epoch < EPOCHS:
        for batch in loader:
            if dist.is_initialized():
                dist.all_reduce(torch.ones(1))
            yield rows(batch)


def _train(loader):
    with loader:
        return {"len": len(loader), "shard": astuple(loader.shard), "batches": list(_batches(loader))}


def _stint(state, steps):
    with Loader(ids(), workers=2, prefetch=8) as loader:
        if state is not None:
            loader.load_state_dict(state)
        return {"batches": list(islice(_batches(loader), steps)), "state": loader.state_dict()}


def _evaluate(count, group=None):
    """The count of valid records and the sum of their squares, reduced over the ranks at every step."""
    totals, steps = torch.zeros(2, dtype=torch.int64), 0
    records = [{"value": value} for value in range(1, count + 1)]
    with Loader(fl.sequence(records).batch(8, last="pad"), shard=group) as loader:
        for batch in loader:
            values = batch["value"][batch["valid"]]
            step = torch.tensor([len(values), int(values.square().sum())])
            dist.all_reduce(step, group=group)
            totals += step
            steps += 1
        return {"totals": totals.tolist(), "steps": steps, "len": len(loader)}


def _first_error(loader):
    """The message that stops this rank, and how many batches it got first."""
    delivered = 0
    try:
        with loader:
            for _ in loader:
                delivered += 1
    except fl.DataError as error:
        return {"message": str(error), "delivered": delivered}
    return {"message": None, "delivered": delivered}
