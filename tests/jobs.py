"""A whole job in one process: every shard's loader, in lockstep."""

import contextlib
import json

import numpy as np

import feedline as fl


def plain(cell):
    return cell.tolist() if isinstance(cell, np.ndarray) else cell


def rows(batch):
    """A batch as records that `==` compares exactly."""
    if isinstance(batch, tuple):
        return list(zip(*map(rows, batch), strict=True))
    if not isinstance(batch, dict):
        return batch.tolist() if isinstance(batch, np.ndarray) else [plain(cell) for cell in batch]
    return [dict(zip(batch, cells, strict=True)) for cells in zip(*map(rows, batch.values()), strict=True)]


class Job(contextlib.ExitStack):
    def __init__(self, data, shards=1, accumulate=1, state=None, workers=0, executor="thread", **options):
        super().__init__()
        options["executor"] = executor
        self.loaders = [
            self.enter_context(
                fl.Loader(data, shard=fl.Shard(index, shards), accumulate=accumulate, workers=workers, **options)
            )
            for index in range(shards)
        ]
        for loader in self.loaders if state else ():
            loader.load_state_dict(json.loads(json.dumps(state)))

    def steps(self, until_epoch):
        """Each step's records over all shards. Fails if one shard ends an epoch before another."""
        while self.loaders[0].epoch < until_epoch:
            iterators = [iterator for iterator in map(iter, self.loaders) for _ in range(self.loaders[0].accumulate)]
            while True:
                parts = [next(iterator, None) for iterator in iterators]
                if any(part is None for part in parts):
                    assert all(part is None for part in parts)
                    break
                assert all(rows(part) for part in parts)
                yield [row for part in parts for row in rows(part)]


def run(data, epochs=1, **options):
    with Job(data, **options) as job:
        return list(job.steps(epochs))


def flat(steps):
    return [row for step in steps for row in step]
