"""A mix of streams, made inside each lane."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import count

import numpy as np

from feedline._plan.keys import derive
from feedline._plan.mixing import deal
from feedline._streams.stage import Cursor, Item, Lane, Stage
from feedline._streams.work import PASSES

_DEALT_AT_ONCE = 256


@dataclass(frozen=True, eq=False)
class Mixed(Stage):
    """The cursor is the count of the lane's records, and each part's cursor under that part's name and fingerprint.

    So when the mix changes, a part goes on from where it was, unless its own data has changed.
    """

    parts: Mapping[str, Stage]
    weights: tuple[int, ...]
    may_change: bool

    @property
    def parents(self) -> tuple[Stage, ...]:
        return tuple(self.parts.values())

    regroups = False
    only_reorders = True

    def with_parents(self, changed: Callable[[Stage], Stage]) -> Stage:
        return replace(self, parts={name: changed(part) for name, part in self.parts.items()})

    def describe(self) -> dict[str, list[object]]:
        """Each part's weight and fingerprint, as a state has them."""
        parts = zip(self.parts.items(), self.weights, strict=True)
        return {name: [weight, f"{derive(str(part)):016x}"[:6]] for (name, part), weight in parts}

    def open(self, lane: Lane, cursor: Cursor) -> Iterator[Item]:
        taken, cursors = cursor or (0, dict[str, Cursor]())
        if self not in lane.shared.notes:
            lane.shared.notes[self] = [f"{name}#{facts[1]}" for name, facts in self.describe().items()]
        keys: list[str] = lane.shared.notes[self]
        parts = zip(self.parents, keys, self.weights, strict=True)
        opened = [part.open(lane, cursors.get(key)) if weight else iter(()) for part, key, weight in parts]
        return self._items(lane, opened, keys, taken, cursors)

    def __str__(self) -> str:
        return "mix(...)"

    def _items(
        self, lane: Lane, opened: list[Iterator[Item]], keys: list[str], taken: int, cursors: dict[str, Cursor]
    ) -> Iterator[Item]:
        def next_of(given: int, source: int) -> Item:
            nonlocal cursors
            ref, cursor, origin = next(opened[source])
            cursors = {**cursors, keys[source]: cursor}
            return ref, (given, cursors), origin[:PASSES]  # The mix goes on when one part ends a pass.

        for start in count(taken, _DEALT_AT_ONCE):
            sources = np.empty(_DEALT_AT_ONCE, np.int64)
            positions = np.arange(start, start + _DEALT_AT_ONCE) * lane.lanes + lane.number
            for source, places, _ in deal(positions, self.weights, lane.lanes):
                sources[places] = source
            yield from map(next_of, count(start + 1), sources.tolist())
