"""Whether the blocks that a machine's lanes hold open fit in its block cache."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from feedline._indexed.mix import Mix
from feedline._ops.reader import Reader
from feedline._plan.lanes import Windowed
from feedline._plan.order import Order
from feedline._plan.schedule import Schedule
from feedline._ranks import local_ranks
from feedline._sources.source import Blocked
from feedline._storage import block_cache
from feedline._storage.cache_quota import NoRoomError, in_units
from feedline._streams.crew import Stages
from feedline._streams.reading import FromBlocks, FromPlan


class Windows(NamedTuple):
    lanes: int
    window: int
    room_for: Callable[[int], int]


def of_dataset(reader: Reader, order: Order | None) -> Iterator[Windows]:
    if isinstance(reader.source, Mix):
        for part, weight in zip(reader.source.parts.values(), reader.source.weights, strict=True):
            yield from of_dataset(*part) if weight else ()
    elif isinstance(reader.source, Blocked):
        while order is not None and not isinstance(order, Windowed):
            order = getattr(order, "parent", None)
        if order is not None:
            yield Windows(order.count, order.window, reader.source.room_for)


def of_stream(stages: Stages) -> Iterator[Windows]:
    for stage in stages.stages:
        if isinstance(stage, FromBlocks):
            yield Windows(stage.lanes, stage.window, stage.blocks.room_for)
        elif isinstance(stage, FromPlan):
            yield from of_dataset(stage.reader, stage.order)


def require_room(windows: Iterator[Windows], schedule: Schedule) -> None:
    """Without room, each batch would push out the blocks that the next one needs."""
    shards = schedule.steps.parts // schedule.accumulate
    ours = [(-(-each.lanes * min(local_ranks(), shards) // shards), each) for each in windows]
    needed = sum(each.room_for(lanes * each.window) for lanes, each in ours)
    if needed and needed > (capacity := block_cache.capacity()):
        held = " and ".join(f"{lanes} lanes of {each.window} blocks" for lanes, each in ours)
        raise NoRoomError(
            f"This machine holds {held} open, which needs about {in_units(needed)}, and its block cache may take "
            f"{in_units(capacity)}.\nSet FEEDLINE_CACHE_SIZE to {in_units(2 * needed)}, which leaves room to fetch "
            "ahead, or choose fewer lanes= or a smaller window=, which changes the order."
        )
