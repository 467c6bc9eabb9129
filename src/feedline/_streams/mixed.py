"""A mix of streams, made inside each lane."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from typing import Any

import numpy as np

from feedline._indexed.mix_state import saved_weights
from feedline._ops.context import Share
from feedline._plan.keys import derive
from feedline._plan.mixing import Dealer, Entries, since
from feedline._streams.stage import Cursor, Item, Lane, Stage
from feedline._streams.tagging import Tagger
from feedline._streams.work import SHARES

_DEALT_AT_ONCE = (32, 2048)  # Few at first, since the first batch waits for every lane.


class _PartCursors(Mapping[str, Cursor]):
    """Each part's cursor after some record. A dict for each record would take time and memory for every part.

    They are those of `base` after the first `moves` of `log`, a list that later records share and append to.
    """

    def __init__(self, base: Mapping[str, Cursor], log: list[tuple[str, Cursor]], moves: int) -> None:
        self._base, self._log, self._moves = base, log, moves

    def moved(self, key: str, cursor: Cursor) -> "_PartCursors":
        """For the latest alone."""
        if self._moves > len(self._base) + 16:
            return _PartCursors(self._all, [(key, cursor)], 1)
        self._log.append((key, cursor))
        return _PartCursors(self._base, self._log, self._moves + 1)

    def __getitem__(self, key: str) -> Cursor:
        return self._all[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._all)

    def __len__(self) -> int:
        return len(self._all)

    @cached_property
    def _all(self) -> dict[str, Cursor]:
        return {**self._base, **dict(self._log[: self._moves])}


@dataclass(frozen=True, eq=False)
class Mixed(Stage):
    """The cursor is the count of the lane's records, and each part's cursor under that part's name and fingerprint.

    So when the mix changes, a part goes on from where it was, unless its own data has changed.
    """

    parts: Mapping[str, Stage]
    weights: tuple[int, ...]
    may_change: bool
    later: Entries = ()
    """The entries of a schedule after its first."""
    tag: str | None = None

    @property
    def parents(self) -> tuple[Stage, ...]:
        return tuple(self.parts.values())

    regroups = False
    only_reorders = True
    is_endless = True

    def with_parents(self, changed: Callable[[Stage], Stage]) -> Stage:
        return replace(self, parts={name: changed(part) for name, part in self.parts.items()})

    def describe(self) -> dict[str, list[Any]]:
        """Each part's weight and fingerprint, as a state has them."""
        return {name: list(row) for name, row in self._rows.items()}

    @cached_property
    def cursor_keys(self) -> list[str]:
        return [f"{name}#{fingerprint}" for name, (_, fingerprint) in self._rows.items()]

    def open(self, lane: Lane, cursor: Cursor) -> Iterator[Item]:
        taken, cursors = cursor or (0, dict[str, Cursor]())
        to_come = zip(*(weights for _, weights in since(self._entries, taken * lane.lanes)), strict=True)
        parts = zip(self.parents, self.cursor_keys, map(any, to_come), strict=True)
        opened = [part.open(lane, cursors.get(key)) if is_used else iter(()) for part, key, is_used in parts]
        return self._items(lane, opened, taken, _PartCursors(cursors, [], 0))

    def __str__(self) -> str:
        return "mix(...)"

    @property
    def _entries(self) -> Entries:
        return (0, self.weights), *self.later

    @cached_property
    def _rows(self) -> dict[str, tuple[int | str, str]]:
        parts = zip(self.parts.items(), saved_weights(self._entries), strict=True)
        return {name: (weight, f"{derive(str(part)):016x}"[:6]) for (name, part), weight in parts}

    def _items(self, lane: Lane, opened: list[Iterator[Item]], taken: int, cursors: _PartCursors) -> Iterator[Item]:
        if self not in lane.shared.notes:
            lane.shared.notes[self] = (
                Dealer(self._entries, lane.lanes),
                self.tag and Tagger(self.tag, lane.shared.work),
                [(Share(name, 1, None),) for name in self.parts],
            )
        (dealer, tagger, whole), names, keys = lane.shared.notes[self], list(self.parts), self.cursor_keys

        def next_of(given: int, source: int) -> Item:
            nonlocal cursors
            ref, cursor, origin = next(opened[source])
            cursors = cursors.moved(keys[source], cursor)
            shares = (Share.of(names[source], origin[SHARES]),) if origin[SHARES] else whole[source]
            ref = tagger.tagged(ref, names[source], origin) if tagger else ref
            return ref, (given, cursors), (*origin[:SHARES], shares)  # The mix goes on when one part ends a pass.

        size, most = _DEALT_AT_ONCE
        while True:
            sources = dealer.sources(np.arange(taken, taken + size) * lane.lanes + lane.number)
            yield from map(next_of, count(taken + 1), sources.tolist())
            taken, size = taken + size, min(4 * size, most)
