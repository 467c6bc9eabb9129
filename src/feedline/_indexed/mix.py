"""The source behind `mix`, for datasets."""

from __future__ import annotations

import copy
import math
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from feedline._errors import DataError, StateError, is_count
from feedline._indexed.mix_state import (
    DAMAGED,
    Rows,
    changed_mix_error,
    checked,
    difference,
    entries_of,
    present,
    restart_warning,
    saved_weights,
)
from feedline._log import warn
from feedline._ops.context import Share, TaskContext
from feedline._ops.reader import Reader
from feedline._ops.records import Records, Windows
from feedline._ops.tagging import tagged
from feedline._plan.keys import Ids, derive
from feedline._plan.mixing import Dealer, Entries, counts, since, whole_weights
from feedline._plan.order import AsStored, Order, Picks, by_value
from feedline._plan.schedule import Position


class Part(NamedTuple):
    reader: Reader
    order: Order

    @property
    def fingerprint(self) -> str:
        facts = self.reader.records.full_fingerprint(), str(self.order), self.order.length or 0, self.order.seed or 0
        return f"{derive(*facts):016x}"[:6]


@dataclass(frozen=True)
class Phase:
    """Where a resume last changed the mix, and how far each source had come by then: as a whole, or in each lane."""

    start: int = 0
    given: Mapping[str, int | list[int]] = field(default_factory=dict)


class Mix(Records):
    """One endless sequence, of which each epoch takes the next `size` records. Sources are kept in order of name."""

    variation = "mix(), whose epochs hold different records"
    record_inputs = "size= in mix()"

    def __init__(
        self,
        parts: Mapping[str, Part],
        weights: Mapping[str, float] | None,
        temperature: float,
        size: int | None,
        may_change: bool,
        later: Entries = (),
        tag: str | None = None,
    ) -> None:
        """`later` has the entries of a schedule after its first."""
        self.parts = dict(sorted(parts.items()))
        self.size = size
        self.may_change = may_change
        self.later, self.tag = later, tag
        self.phase = Phase()
        self.lanes = common_lanes({name: part.order.lanes for name, part in parts.items()})
        self._given_weights, self._temperature = weights, temperature

    def __len__(self) -> int:
        if self.size is None:
            raise TypeError("An endless mix has no length.\nPass size= to mix(), or steps= to the loader.")
        return self.size

    @cached_property
    def weights(self) -> list[int]:
        if self._given_weights is not None:
            return whole_weights([self._given_weights[name] for name in self.parts])
        sizes = [part.order.length or 0 for part in self.parts.values()]
        if not any(sizes):
            raise DataError("Every source of this mix is empty.\nCheck their paths and filters.")
        if self._temperature == 1:
            return whole_weights(sizes)
        # Rounded, since the last bits of a power differ between machines.
        return whole_weights(
            [size and max(1, round(1e6 * (size / max(sizes)) ** (1 / self._temperature))) for size in sizes]
        )

    @property
    def pairs_records(self) -> bool:
        return any(part.reader.pairs_records for part in self.parts.values())

    @property
    def readers(self) -> list[Reader]:
        return [part.reader for part in self.parts.values()]

    @property
    def skip_limit(self) -> int:
        return max(part.reader.skip_limit for part in self.parts.values())

    def epoch_size(self) -> int | None:
        return self.size

    def fingerprint(self) -> str:
        """`mix_state` describes the parts, since they may change."""
        return "mix"

    def full_fingerprint(self) -> str:
        fingerprints = {name: fingerprint for name, (_, fingerprint) in self._rows.items()}
        return str([self.weights, self.size, fingerprints, *self.later])

    def mix_state(self) -> dict[str, Any]:
        """Each source's weight, fingerprint, and records given before `start`. One that has left keeps its count."""
        given = self.phase.given
        sources = {name: [0, "", copy.copy(count)] for name, count in given.items()}
        sources |= {name: [*row, copy.copy(given.get(name, 0))] for name, row in self._rows.items()}
        return {"start": self.phase.start, "sources": sources}

    def restored(self, mix_state: Any, position: Position, order: Order) -> Mix:
        start, was = checked(mix_state)
        phase = Phase(start, {name: copy.copy(given) for name, (_, _, given) in was.items() if given})
        # Everything before this point of the mix's sequence has been delivered, and if `is_clean` nothing after it.
        here = position.lap * (self.size or 0) * order.base_epochs + position.offset
        is_clean = not position.micro and (not position.offset or isinstance(order, AsStored))
        if change := difference(was, self._rows, self._drawn(position, order, here if is_clean else None)):
            if not self.may_change:
                raise changed_mix_error(change)
            if not is_clean:
                raise StateError(
                    f"The mix has changed ({change}), and this state lies inside a step, or inside an epoch "
                    "that is shuffled, sliced or repeated after mix().\nUse a state from the end of one."
                )
            if not is_count(here):
                raise StateError(DAMAGED)
            phase = self._changed_at(here, was, phase if here >= start else Phase())
        restored = copy.copy(self)
        restored.phase = phase
        vars(restored).pop("_dealers", None)
        return restored

    def windows(self, order: Order) -> Iterator[Windows]:
        for name in self._used():
            yield from self.parts[name].reader.records.windows(self.parts[name].order)

    def read_picks(self, picks: Picks, context: TaskContext) -> Sequence[Any]:
        records: list[Any] = [None] * len(picks)
        for name, indexes, inner in self._dealt(picks):
            (reader, order), own = self.parts[name], context.only(indexes)
            own.shares = None if context.shares is None else {}
            for index, record in zip(indexes, reader.read(inner, own, order), strict=True):
                records[index] = (
                    tagged(record, self.tag, name, partial(self.where, picks, index)) if self.tag else record
                )
            if context.shares is not None:
                context.shares.update(dict.fromkeys(own.indexes, Share(name, 1, None)))
                context.shares.update({n: Share.of(name, [share]) for n, share in (own.shares or {}).items()})
        return records

    @property
    def remote_bytes(self) -> float:
        return max(part.reader.remote_bytes for part in self.parts.values())

    def prefetch_picks(self, picks: Picks) -> None:
        for name, _, inner in self._dealt(picks):
            self.parts[name].reader.prefetch(inner)

    def origins(self, picks: Picks) -> Ids:
        found, names = np.empty_like(picks.ids), self._names
        for name, indexes, inner in self._dealt(picks):
            found[indexes] = self.parts[name].reader.records.origins(inner) * len(names) + bisect_left(names, name)
        return found

    def locate_pick(self, pick: Picks) -> str:
        ((name, _, inner),) = self._dealt(pick)
        return f"{self.parts[name].reader.locate(inner, 0)}, in {name!r}"

    @property
    def _entries(self) -> Entries:
        return (0, tuple(self.weights)), *self.later

    @cached_property
    def _names(self) -> list[str]:
        return list(self.parts)

    @cached_property
    def _rows(self) -> dict[str, tuple[int | str, str]]:
        parts = zip(self.parts.items(), saved_weights(self._entries), strict=True)
        return {name: (weight, part.fingerprint) for (name, part), weight in parts}

    @cached_property
    def _dealers(self) -> tuple[Dealer, Dealer]:
        """For the positions before the phase, and for those in it."""
        for name in self._used() if self.later else ():  # Now, and not when the schedule comes to it.
            self._order_of(name)
        return Dealer(self._entries, self.lanes), Dealer(since(self._entries, self.phase.start), self.lanes)

    def _used(self) -> list[str]:
        by_source = zip(*(weights for _, weights in self._entries), strict=True)
        return [name for name, weights in zip(self.parts, by_source, strict=True) if any(weights)]

    def _order_of(self, name: str) -> Order:
        if (order := self.parts[name].order).length == 0:
            raise DataError(f"The source {name!r} of this mix is empty.\nFix it, or give it a weight of 0.")
        return order

    def _dealt(self, picks: Picks) -> Iterator[tuple[str, list[int], Picks]]:
        positions = picks.ids + picks.epochs * (self.size or 0)
        # A slice of a mix holds the same records in each epoch, and they still get new draws.
        redraws = (picks.visits - picks.epochs) << 32
        for is_current, chosen in by_value((positions >= self.phase.start).astype(np.int64)):
            phase = self.phase if is_current else Phase()
            for source, indexes, nth in self._dealers[is_current].deal(positions[chosen] - phase.start):
                name, places = self._names[source], chosen[indexes]
                if given := phase.given.get(name):
                    nth = nth + _by_lane(given, self.lanes)[nth % self.lanes]
                cycles, nth = _cycled(nth, order := self._order_of(name))
                yield name, places.tolist(), order.find(Picks(nth, cycles, cycles + redraws[places]))

    def _drawn(self, position: Position, order: Order, exactly: int | None) -> float:
        """The position of the mix from which on nothing was delivered. Infinite if a state cannot tell."""
        if not isinstance(order.base, AsStored):
            return math.inf
        if exactly is not None:
            return exactly
        return (position.lap + 1) * self.size * order.base_epochs if self.size and order.passes else math.inf

    def _changed_at(self, here: int, was: Rows, phase: Phase) -> Phase:
        """The phase that takes over from the saved one at this position."""
        entries, since_start = entries_of(was), here - phase.start
        if self.later or len(entries) > 1:
            names, moved = present(was), Dealer(since(entries, phase.start), self.lanes).counts(since_start)
        else:  # Without a schedule a state has one count for each source, so the lane that is furthest along decides.
            names = sorted(was)
            moved = counts(since_start, [was[name][0] for name in names], self.lanes).max(axis=1, keepdims=True)
        given = dict(phase.given)
        for name, more in zip(names, moved, strict=True):
            lanes = (_by_lane(given.get(name, 0), len(more)) + more).tolist()
            given[name] = lanes if len(set(lanes)) > 1 else lanes[0]
        other = {name for name, (_, now) in self._rows.items() if name in was and was[name][1] not in ("", now)}
        if restarted := sorted(name for name in other if given[name]):
            warn(restart_warning(restarted))
        return Phase(here, {name: count for name, count in sorted(given.items()) if count and name not in other})


def common_lanes(lanes: Mapping[str, int]) -> int:
    """The number that the sources with lanes agree on, or 1."""
    if len(found := set(lanes.values()) - {1}) > 1:
        raise ValueError(f"The sources of a mix must have the same number of lanes, and these have {dict(lanes)}.")
    return max(found, default=1)


def _cycled(positions: Ids, order: Order) -> tuple[Ids, Ids]:
    """The epoch of each of a source's positions, and the position within it. Each lane starts again by itself."""
    if order.length is None:
        return np.zeros_like(positions), positions
    lanes = order.lanes
    if not 1 < lanes <= order.length:
        return np.divmod(positions, order.length)
    nth, lane = np.divmod(positions, lanes)
    cycles, nth = np.divmod(nth, -((lane - order.length) // lanes))
    return cycles, nth * lanes + lane


def _by_lane(given: int | list[int], lanes: int) -> Ids:
    """If the counts are of another number of lanes, the furthest decides."""
    return np.array(given) if isinstance(given, list) and len(given) == lanes else np.full(lanes, np.max(given))
