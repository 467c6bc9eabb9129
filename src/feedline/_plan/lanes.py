"""Lanes: a fixed number of independent sub-orders, which let each machine keep to its own blocks.

If ranks simply cut one block-shuffled order, each would need nearly every block. Instead the shuffled blocks are laid
end to end and cut into equal runs, the lanes. Position `p` of an epoch is record `p // lanes` of lane `p % lanes`, and
a step is sorted by lane before it is cut, so a rank gets the same few lanes step after step.

    blocks    | 7   | 2 | 9     | 0  | 4   | 8 | 1    | 5 |
    lanes     |   lane 0    |   lane 1   |    lane 2      |

A lane keeps its blocks in every epoch, so a warm disk stays useful. It takes them in a new order, a window of a few at
a time, and shuffles the records of each window.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from feedline._pickling import without_cached
from feedline._plan.keys import Ids, derive
from feedline._plan.order import Picks, Seeded, by_value
from feedline._plan.permutation import permute

DEFAULT_LANES = 64


class Route(NamedTuple):
    """One lane's parts of blocks in one epoch's order. Window `k` has those from `edges[k]` up to `edges[k + 1]`."""

    blocks: Ids
    starts: Ids
    stops: Ids
    edges: Ids


class Lanes:
    """Deals blocks to lanes. `sizes` count their records or, if unknown, their bytes. With no seed, order is kept."""

    def __init__(self, sizes: Ids, count: int, window: int, seed: int | None) -> None:
        self.count, self._window, self._seed = count, window, seed
        self._blocks = self._shuffled(np.flatnonzero(sizes), "blocks")
        self._bounds = np.concatenate([[0], np.cumsum(sizes[self._blocks])])
        self.route = lru_cache(maxsize=2 * count)(self._route)

    def within(self, lane: int, epoch: int, window: int, indexes: Ids, size: int) -> Ids:
        """Which of a window's `size` records stand at these indexes in the shuffled window."""
        return indexes if self._seed is None else permute(indexes, size, derive(self._seed, epoch, lane, window))

    def _route(self, lane: int, epoch: int) -> Route:
        each, longer = divmod(int(self._bounds[-1]), self.count)
        low = lane * each + min(lane, longer)
        high = low + each + (lane < longer)
        first, beyond = self._bounds.searchsorted(low, "right") - 1, self._bounds.searchsorted(high)
        parts = self._shuffled(np.arange(first, beyond if high > low else first), "route", epoch, lane)
        begins, ends = self._bounds[parts], self._bounds[parts + 1]
        # First windows differ in size, so that the lanes do not all fetch at the same step.
        stagger = self._window if len(parts) <= self._window else 1 + lane % self._window
        edges = np.unique([0, *range(stagger, len(parts), self._window), len(parts)])
        return Route(self._blocks[parts], np.maximum(begins, low) - begins, np.minimum(ends, high) - begins, edges)

    def _shuffled(self, values: Ids, *purpose: int | str) -> Ids:
        if self._seed is None:
            return values
        return values[permute(np.arange(len(values)), len(values), derive(self._seed, *purpose))]


@dataclass(frozen=True)
class Windowed(Seeded):
    """A shuffle that has `window` blocks of each lane open at a time."""

    window: int
    count: int

    @property
    def lanes(self) -> int:
        return self.count

    def resolve(self, picks: Picks) -> Picks:
        ids, (nth, lanes) = np.empty_like(picks.ids), np.divmod(picks.ids, self.count)
        for epoch, of_epoch in by_value(picks.epochs):
            for lane, of_lane in by_value(lanes[of_epoch]):
                indexes = of_epoch[of_lane]
                for chosen, found in self._records(lane, epoch, nth[indexes]):
                    ids[indexes[chosen]] = found
        return self.parent.resolve(replace(picks, ids=ids))

    def __str__(self) -> str:
        return f"{self.parent}.shuffle(seed={self.key}, window={self.window}, lanes={self.count})"

    __getstate__ = without_cached

    def _records(self, lane: int, epoch: int, nth: Ids) -> Iterator[tuple[Ids, Ids]]:
        route = self._lanes.route(lane, epoch)
        bounds = np.concatenate([[0], np.cumsum(route.stops - route.starts)])
        edges = bounds[route.edges]
        for window, chosen in by_value(edges.searchsorted(nth, "right") - 1):
            low, high = edges[window : window + 2].tolist()
            indexes = low + self._lanes.within(lane, epoch, window, nth[chosen] - low, high - low)
            parts = bounds.searchsorted(indexes, "right") - 1
            yield chosen, self._starts[route.blocks[parts]] + route.starts[parts] + indexes - bounds[parts]

    @cached_property
    def _starts(self) -> Ids:
        return self.parent.block_starts()

    @cached_property
    def _lanes(self) -> Lanes:
        return Lanes(np.diff(self._starts), self.count, self.window, self.key)
