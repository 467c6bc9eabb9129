"""What a mix of many sources costs, in CPU time, through a `Loader` with no workers.

    python benchmarks/mixing.py

Each loader is one of 16 shards, and the sources make up their records. "Beyond reading" takes off the time to get as
many records by `source[i]`, which is mostly that of their shuffles. A stream cannot be read so, and has nothing taken
off. A schedule has 300 entries, and a dataset's loader starts past the last of them.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

import numpy as np

import feedline as fl

MICRO_BATCH, SHARDS, LANES, ENTRIES = 4, 16, 64, 300


class Numbers(fl.Source):
    def __init__(self, size: int) -> None:
        self.size = size

    def __len__(self) -> int:
        return self.size

    def read(self, ids: np.ndarray) -> list[dict[str, int]]:
        return [{"id": number} for number in ids.tolist()]


def source(number: int, kind: str) -> fl.Dataset | fl.Stream:
    """Every fourth is small, since those are shuffled by another method."""
    data = fl.Dataset(Numbers(1_000_000 + number if number % 4 else 2000 + number % 2000))
    if kind == "datasets in lanes":
        return data.shuffle(number, window=2, lanes=LANES)
    return data.shuffle(number).stream(LANES) if kind == "streams" else data.shuffle(number)


def weights(names: list[str], kind: str) -> Any:
    rng = np.random.default_rng(0)

    def unequal() -> dict[str, float]:
        return dict(zip(names, rng.uniform(1, 10, len(names)).tolist(), strict=True))

    if kind == "schedule":
        return {1_000_000 * entry: unequal() for entry in range(ENTRIES)}
    return unequal() if kind == "unequal" else dict.fromkeys(names, 1)


def cpu_ms(work: Callable[[], object], times: int = 1) -> float:
    start = time.process_time()
    for _ in range(times):
        work()
    return 1e3 * (time.process_time() - start) / times


def batch_ms(batches: Iterator[Any], count: int) -> float:
    for _ in islice(batches, count):  # Each source and lane is opened by its first record.
        pass
    return cpu_ms(batches.__next__, count)


def reading_ms(sources: list[Any], count: int) -> float:
    """For a micro-batch of records from any of the sources, each in one of this shard's lanes."""
    chosen = np.random.default_rng(0).integers(len(sources), size=(2 * count, MICRO_BATCH)).tolist()
    return batch_ms(([sources[n][lane] for lane, n in enumerate(row)] for row in chosen), count)


def measure(kind: str, count: int, weighing: str, batches: int) -> None:
    sources = {f"source {number}": source(number, kind) for number in range(count)}
    chosen, start = weights(list(sources), weighing), time.process_time()
    data = fl.mix(sources, chosen).batch(MICRO_BATCH * SHARDS)
    loader = fl.Loader(data, shard=(3, SHARDS), steps=10_000_000, workers=0)
    if weighing == "schedule" and kind != "streams":
        loader.set_epoch(1)  # A seek past all the entries.
    mixed = iter(loader)
    next(mixed)
    first = time.process_time() - start
    each = batch_ms(mixed, batches)
    reading = 0 if kind == "streams" else reading_ms(list(sources.values()), batches)
    loader.state_dict()
    cells = f"{first:.2f} s", f"{each:.2f} ms", f"{each - reading:.2f} ms", f"{cpu_ms(loader.state_dict, 5):.2f} ms"
    print("|", " | ".join([kind, weighing, f"{count:,}", *cells]), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sources", type=int, nargs="+", default=[50, 500, 5000])
    parser.add_argument("--weights", nargs="+", default=["equal", "unequal", "schedule"])
    parser.add_argument("--batches", type=int, default=1000)
    arguments = parser.parse_args()
    print("| Sources | Weights | Number | To the first batch | A micro-batch of 4 | Beyond reading | `state_dict()` |")
    print("|---" * 7 + "|")
    for kind in ("datasets", "datasets in lanes", "streams"):
        for weighing in arguments.weights:
            for count in arguments.sources:
                if weighing != "schedule" or count <= 500:
                    measure(kind, count, weighing, arguments.batches)


if __name__ == "__main__":
    main()
