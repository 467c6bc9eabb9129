"""The source behind `mix`, for datasets."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from feedline._errors import DataError, StateError, is_count
from feedline._indexed.mix_state import DAMAGED, changed_mix_error, checked, difference
from feedline._ops.context import TaskContext
from feedline._ops.reader import Reader
from feedline._ops.records import Records, Windows
from feedline._plan.keys import Ids, derive
from feedline._plan.mixing import counts, deal, whole_weights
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
    """Where the present weights took over, and how many records each source had given by then."""

    start: int = 0
    given: Mapping[str, int] = field(default_factory=dict)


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
    ) -> None:
        self.parts = dict(sorted(parts.items()))
        self.size = size
        self.may_change = may_change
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
    def runs_user_code(self) -> bool:
        return any(part.reader.runs_user_code for part in self.parts.values())

    @property
    def skip_limit(self) -> int:
        return max(part.reader.skip_limit for part in self.parts.values())

    def epoch_size(self) -> int | None:
        return self.size

    def fingerprint(self) -> str:
        """`mix_state` describes the parts, since they may change."""
        return "mix"

    def full_fingerprint(self) -> str:
        return str([self.weights, self.size, {name: part.fingerprint for name, part in self.parts.items()}])

    def mix_state(self) -> dict[str, Any]:
        """Each source's weight, fingerprint, and records given before `start`. One that has left keeps its count."""
        sources = {name: [0, "", given] for name, given in self.phase.given.items()}
        for (name, part), weight in zip(self.parts.items(), self.weights, strict=True):
            sources[name] = [weight, part.fingerprint, self.phase.given.get(name, 0)]
        return {"start": self.phase.start, "sources": sources}

    def restored(self, mix_state: Any, position: Position, order: Order) -> Mix:
        (start, was), now = checked(mix_state), self.mix_state()["sources"]
        phase = Phase(start, {name: given for name, (_, _, given) in was.items() if given})
        if change := difference(was, now):
            if not self.may_change:
                raise changed_mix_error(change)
            if position.micro or (position.offset and not isinstance(order, AsStored)):
                raise StateError(
                    f"The mix has changed ({change}), and this state lies inside a step, or inside an epoch "
                    "that is shuffled, sliced or repeated after mix().\nUse a state from the end of one."
                )
            # Everything before this point of the mix's sequence was delivered under the old weights.
            here = position.lap * (self.size or 0) * order.base_epochs + position.offset
            if not is_count(here):
                raise StateError(DAMAGED)
            phase, names = phase if here >= start else Phase(), sorted(was)
            since = dict(zip(names, counts(here - phase.start, [was[n][0] for n in names], self.lanes), strict=True))
            same = [name for name in names if name not in now or was[name][1] in ("", now[name][1]) or not now[name][1]]
            phase = Phase(here, {name: given for name in same if (given := phase.given.get(name, 0) + since[name])})
        restored = copy.copy(self)
        restored.phase = phase
        return restored

    def windows(self, order: Order) -> Iterator[Windows]:
        for part, weight in zip(self.parts.values(), self.weights, strict=True):
            yield from part.reader.records.windows(part.order) if weight else ()

    def read_picks(self, picks: Picks, context: TaskContext) -> Sequence[Any]:
        records: list[Any] = [None] * len(picks)
        for name, indexes, inner in self._dealt(picks):
            reader, order = self.parts[name]
            for index, record in zip(indexes, reader.read(inner, context.only(indexes), order), strict=True):
                records[index] = record
        return records

    @property
    def remote_bytes(self) -> float:
        return max(part.reader.remote_bytes for part in self.parts.values())

    def prefetch_picks(self, picks: Picks) -> None:
        for name, _, inner in self._dealt(picks):
            self.parts[name].reader.prefetch(inner)

    def origins(self, picks: Picks) -> Ids:
        found, names = np.empty_like(picks.ids), list(self.parts)
        for name, indexes, inner in self._dealt(picks):
            found[indexes] = self.parts[name].reader.records.origins(inner) * len(names) + names.index(name)
        return found

    def locate_pick(self, pick: Picks) -> str:
        ((name, _, inner),) = self._dealt(pick)
        return f"{self.parts[name].reader.locate(inner, 0)}, in {name!r}"

    def _dealt(self, picks: Picks) -> Iterator[tuple[str, list[int], Picks]]:
        positions, names = picks.ids + picks.epochs * (self.size or 0), list(self.parts)
        for is_current, chosen in by_value((positions >= self.phase.start).astype(np.int64)):
            phase = self.phase if is_current else Phase()
            for source, indexes, nth in deal(positions[chosen] - phase.start, self.weights, self.lanes):
                order = self.parts[names[source]].order
                if order.length == 0:
                    raise DataError(
                        f"The source {names[source]!r} of this mix is empty.\nFix it, or give it a weight of 0."
                    )
                nth = nth + phase.given.get(names[source], 0)
                cycles, nth = _cycled(nth, order)
                # A slice of a mix holds the same records in each epoch, and they still get new draws.
                visits = cycles + ((picks.visits - picks.epochs)[chosen[indexes]] << 32)
                yield names[source], chosen[indexes].tolist(), order.find(Picks(nth, cycles, visits))


def common_lanes(lanes: Mapping[str, int]) -> int:
    """The number that the sources with lanes agree on, or 1."""
    if len(found := set(lanes.values()) - {1}) > 1:
        raise ValueError(f"The sources of a mix must have the same number of lanes, and these have {dict(lanes)}.")
    return max(found, default=1)


def _cycled(positions: Ids, order: Order) -> tuple[Ids, Ids]:
    """The epoch of each of a source's positions, and the position within it. Each lane starts again by itself."""
    if order.length is None:
        return np.zeros_like(positions), positions
    lanes = order.lanes if order.length >= order.lanes else 1
    nth, lane = np.divmod(positions, lanes)
    cycles, nth = np.divmod(nth, -((lane - order.length) // lanes))
    return cycles, nth * lanes + lane


def checked_weights(names: Sequence[str], weights: Mapping[str, float]) -> dict[str, float]:
    if not isinstance(weights, Mapping) or set(weights) != set(names):
        raise ValueError(f"weights must be a dict with a number for each of {sorted(names)}, not {weights!r}.")
    if not all(isinstance(weight, Real) and 0 <= weight < math.inf for weight in weights.values()):
        raise ValueError(f"Each weight must be a number from 0 up, and these are {dict(weights)}.")
    if not any(weights.values()):
        raise ValueError("At least one weight must be above 0.")
    return {name: float(weight) for name, weight in weights.items()}
