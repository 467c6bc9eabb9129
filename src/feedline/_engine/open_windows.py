"""Whether the blocks that a machine's lanes hold open fit in its block cache."""

from collections.abc import Iterator

from feedline._ops.records import Windows
from feedline._plan.schedule import Schedule
from feedline._ranks import local_ranks
from feedline._storage import block_cache
from feedline._storage.cache_quota import QuotaError, in_units


def require_quota(windows: Iterator[Windows], schedule: Schedule) -> None:
    """Raises if they do not fit, since each batch would then evict the blocks that the next one needs."""
    shards = schedule.shards
    ours = [(-(-each.lanes * min(local_ranks(), shards) // shards), each) for each in windows]
    needed = sum(each.bytes_for(lanes * each.window) for lanes, each in ours)
    if needed and needed > (capacity := block_cache.capacity()):
        held = " and ".join(f"{lanes} lanes of {each.window} blocks" for lanes, each in ours)
        raise QuotaError(
            f"This machine holds {held} open, which needs about {in_units(needed)}, and its block cache may take "
            f"{in_units(capacity)}.\nSet FEEDLINE_CACHE_SIZE to {in_units(2 * needed)}, which leaves room to fetch "
            "ahead, or choose fewer lanes= or a smaller window=, which changes the order."
        )
