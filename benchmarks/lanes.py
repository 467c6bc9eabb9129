"""How well a windowed shuffle mixes, and what it makes a large job download and keep. From the plan, with no I/O.

    python benchmarks/lanes.py

The results depend on no machine, and are printed as Markdown tables.
"""

import argparse
import math
from itertools import islice

import numpy as np

import feedline as fl
from feedline._plan.lanes import Route
from feedline._plan.order import InBlocks
from feedline._plan.schedule import Schedule

CLASSES, PER_CLASS, PER_SHARD_FILE = 1000, 1280, 1000
RECORDS, RECORD_BYTES, BLOCK_BYTES, RANKS_A_NODE = 10**10, 2000, 64_000_000, 8


class Blocks(fl.Source, InBlocks):
    """Records that are their own numbers, in blocks of about `usual` each."""

    def __init__(self, records: int, usual: int, spread: float = 0.0) -> None:
        sizes = np.random.default_rng(0).uniform(1 - spread, 1 + spread, records // usual)
        self.starts = np.round(np.concatenate([[0], np.cumsum(sizes)]) * (records / sizes.sum())).astype(np.int64)

    def __len__(self) -> int:
        return int(self.starts[-1])

    def read(self, ids: np.ndarray) -> np.ndarray:
        return ids

    def block_starts(self) -> np.ndarray:
        return self.starts


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*names: str) -> None:
    print()
    row(*names)
    print("|---" * len(names) + "|")


def picked(schedule: Schedule, first: int, steps: int) -> np.ndarray:
    """One shard's records, a row for each step."""
    return np.stack([task.picks.ids for task in islice(schedule.batches(schedule.at(0, first)), steps)])


def mean_distinct(rows: np.ndarray) -> float:
    return 1 + np.count_nonzero(np.diff(np.sort(rows), axis=1)) / len(rows)


def mixing(step: int = 1024, ranks: int = 8, run: int = 10) -> None:
    """Sorted by class, as ImageNet's files are: the hardest case, since a block then holds one or two classes."""
    data = fl.Dataset(Blocks(CLASSES * PER_CLASS, PER_SHARD_FILE))
    shapes = [(64, 1), (64, 2), (64, 4), (64, 8), (64, 16), (8, 4), (256, 1), (256, 4)]
    orders = {
        "No shuffle": (data, 1),
        **{f"`window={w}, lanes={lanes}`": (data.shuffle(0, w, lanes), w * lanes) for lanes, w in shapes},
        "Full shuffle": (data.shuffle(0), len(data) // PER_SHARD_FILE),
    }
    header("Order", "Blocks open", f"Classes in a step of {step:,}", f"In {run} steps", f"On one of {ranks} ranks")
    for name, (order, open_blocks) in orders.items():
        schedule = order.batch(step)._program().schedule()
        classes = picked(schedule, 0, schedule.steps_per_epoch) // PER_CLASS
        counts = (mean_distinct(classes.reshape(-1, size)) for size in (step, run * step, step // ranks))
        row(name, f"{open_blocks:,}", *(f"{count:.0f}" for count in counts))


def lanes_read(schedule: Schedule, node: int) -> np.ndarray:
    """By a node's ranks. The pattern repeats once the steps have come round to lane 0."""
    steps, lanes = schedule.steps, schedule.order.lanes
    offsets = np.arange(lanes // math.gcd(lanes, steps.usual_size)) * steps.usual_size
    parts = range(node * RANKS_A_NODE, (node + 1) * RANKS_A_NODE)
    return np.unique(np.concatenate([steps.micro_batch(0, at, part)[0] for at in offsets for part in parts]) % lanes)


def most_held(routes: list[Route], block_bytes: np.ndarray, windows: int) -> int:
    """The peak bytes of `windows` windows in a row of each of these lanes, which all advance at one rate."""
    times, changes = [], []
    for route in routes:
        edges = np.concatenate([[0], np.cumsum(route.stops - route.starts)])[route.edges]
        sizes = np.add.reduceat(block_bytes[route.blocks], route.edges[:-1])
        times += [edges[np.maximum(np.arange(len(sizes)) + 1 - windows, 0)], edges[1:]]
        changes += [sizes, -sizes]
    times, changes = np.concatenate(times), np.concatenate(changes)
    return int(np.cumsum(changes[np.lexsort((changes, times))]).max())


def check(data: fl.Dataset, nodes: int, routes: list[Route], steps: int = 64) -> None:
    """The records that the last node's ranks are really given, in mid-epoch, lie in the blocks counted for it."""
    ranks = nodes * RANKS_A_NODE
    schedules = [data._program().schedule(rank, ranks) for rank in range(ranks - RANKS_A_NODE, ranks)]
    ids = np.concatenate([picked(each, each.steps_per_epoch // 2, steps).ravel() for each in schedules])
    blocks = data.source.starts.searchsorted(ids, "right") - 1
    if not np.isin(blocks, np.concatenate([route.blocks for route in routes])).all():
        raise SystemExit("A rank reads a block outside the lanes of its node.")


def scale(window: int = 4) -> None:
    """A node fetches each block of each lane that its ranks read, once an epoch, and nothing is kept from before."""
    source = Blocks(RECORDS, BLOCK_BYTES // RECORD_BYTES, spread=0.2)
    block_bytes = np.diff(source.starts) * RECORD_BYTES
    print(
        f"\n{len(source):,} records, {block_bytes.sum() / 1e12:.0f} TB in {len(block_bytes):,} blocks, window {window}"
    )
    header("Nodes", "Step", "`lanes=`", "Fetched ÷ data", "Busiest node fetches", "Its open windows", "With the next")
    cases = [(128, 8192, lanes) for lanes in (16, 64, 128, 256, 1024)]
    cases += [(128, 8000, 1024), (96, 8192, 128), (96, 8192, 1024), (8, 8192, 1024), (1, 8192, 1024), (1, 8192, 64)]
    for nodes, step, lanes in cases:
        data = fl.Dataset(source).shuffle(0, window, lanes).batch(step)
        schedule = data._program().schedule(0, nodes * RANKS_A_NODE)
        layout = schedule.order._lanes
        routes = [[layout.route(lane, 0) for lane in lanes_read(schedule, node).tolist()] for node in range(nodes)]
        check(data, nodes, routes[-1])
        fetched = [block_bytes[np.unique(np.concatenate([route.blocks for route in own]))].sum() for own in routes]
        held = [max(most_held(own, block_bytes, windows) for own in routes) for windows in (1, 2)]
        ratio = f"{sum(fetched) / block_bytes.sum():.2f}"
        row(nodes, f"{step:,}", lanes, ratio, f"{max(fetched) / 1e9:,.0f} GB", *(f"{n / 1e9:.1f} GB" for n in held))


def main() -> None:
    parts = {"mixing": mixing, "scale": scale}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", choices=parts)
    only = parser.parse_args().only
    for part in [parts[only]] if only else parts.values():
        part()


if __name__ == "__main__":
    main()
