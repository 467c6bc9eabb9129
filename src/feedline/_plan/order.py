"""Orders: which record of a source stands at each position of each epoch."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence, Sized
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from feedline._plan.keys import Ids, derive
from feedline._plan.permutation import permute

_RECORDS_IN_A_BLOCK = 4096  # For data that has no blocks of its own.
_ENDLESS_STRIDE = 1 << 32  # Keeps the passes of one endless epoch apart from those of the next.


@dataclass(slots=True)  # Never changed, but a frozen one takes three times as long to make.
class Picks:
    """Records to read. An order turns positions into numbers in the source, and keeps the arrays parallel."""

    ids: Ids
    epochs: Ids
    """The pass that orders the record. A slice holds this at 0, which keeps its records the same."""
    visits: Ids
    """The pass that keys the record's random draws."""
    places: Ids | None = None
    """Where `Order.find` found them: a row of the position, the epoch and the visit for each."""

    @classmethod
    def at(cls, positions: Ids, epochs: Ids | int) -> Picks:
        each = np.full(len(positions), epochs, np.int64)
        return cls(positions, each, each)

    @classmethod
    def join(cls, parts: Sequence[Picks]) -> Picks:
        ids, epochs, visits, places = zip(*((p.ids, p.epochs, p.visits, p.places) for p in parts), strict=True)
        joined = None if any(each is None for each in places) else np.concatenate(places)
        return cls(np.concatenate(ids), np.concatenate(epochs), np.concatenate(visits), joined)

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, which: slice | Ids) -> Picks:
        places = None if self.places is None else self.places[which]
        return Picks(self.ids[which], self.epochs[which], self.visits[which], places)


class Order(ABC):
    """A pure map from positions to records. Its `str` goes into states, so it names all that the map depends on.

    Only `length`, `resolve` and `str` may need an index or a pass over the data.
    """

    @property
    @abstractmethod
    def length(self) -> int | None:
        """Positions in an epoch, or None if it has no end."""

    @abstractmethod
    def resolve(self, picks: Picks) -> Picks:
        """The records at these positions."""

    def find(self, picks: Picks) -> Picks:
        """`resolve`, for an epoch's whole order. The picks remember their places, which tell their neighbours."""
        found = self.resolve(picks)
        return Picks(found.ids, found.epochs, found.visits, np.array([picks.ids, picks.epochs, picks.visits]).T)

    @property
    def seed(self) -> int | None:
        """The seed of the last shuffle, if there is one."""
        return None

    @property
    def base(self) -> Order:
        """The order without its last shuffles and repeats. It is the same in every epoch, unless it has a variation."""
        return self

    @property
    def variation(self) -> str | None:
        """For a `base`: what gives it other records in each epoch, if anything does. Nothing can be planned over it."""
        return None

    @property
    def passes(self) -> int | None:
        """How often an epoch goes through `base`, or None if it has no end."""
        return 1

    @property
    def base_epochs(self) -> int:
        """How many of `base`'s epochs one epoch takes up, if it has an end. Copies share theirs."""
        return 1

    def over(self, base: Order) -> Order:
        """This order's last shuffles and repeats, applied to `base`."""
        return base

    @property
    def lanes(self) -> int:
        """Positions this far apart read the same blocks, so a step is sorted by their remainder before it is cut."""
        return 1

    @property
    def copies(self) -> int:
        """How many positions in a row hold one record."""
        return 1

    def group_at(self, position: int) -> range | None:
        """The positions whose records may share a step with this one's, if not all may."""
        return None

    def stand_in(self, position: int, key: int, attempt: int) -> int:
        """A position whose record may take the place of the bad one at `position`. `key` is a random number."""
        group = self.group_at(position) or range(self.length or 1 << 31)
        return group[key % len(group)]

    def ranks(self, positions: Ids, epoch: int) -> Ids:
        """Numbers that sort these positions' records as they were before `batch`."""
        return positions

    def block_starts(self) -> Ids:
        """The first position of each run of records that is read together, and last the length."""
        assert self.length is not None
        return np.append(np.arange(0, self.length, _RECORDS_IN_A_BLOCK), self.length)


class InBlocks(ABC):
    @abstractmethod
    def block_starts(self) -> Ids:
        """The number of each block's first record, and last the length."""


@dataclass(frozen=True)
class AsStored(Order):
    records: Sized | None
    """None if the records have no end."""
    lane_count: int = 1

    @property
    def lanes(self) -> int:
        return self.lane_count

    def block_starts(self) -> Ids:
        return self.records.block_starts() if isinstance(self.records, InBlocks) else super().block_starts()

    @cached_property
    def length(self) -> int | None:
        return None if self.records is None else len(self.records)

    @property
    def passes(self) -> int | None:
        return None if self.records is None else 1

    def resolve(self, picks: Picks) -> Picks:
        return picks

    def __str__(self) -> str:
        return "records"


@dataclass(frozen=True)
class Sliced(Order):
    """Some positions of the parent's epoch 0, so that two slices of one shuffle never leak into each other."""

    parent: Order
    positions: range

    @property
    def length(self) -> int:
        return len(self.positions)

    def resolve(self, picks: Picks) -> Picks:
        ids = self.positions.start + picks.ids * self.positions.step
        return self.parent.resolve(Picks(ids, np.zeros_like(picks.epochs), picks.visits))

    def block_starts(self) -> Ids:
        if self.positions.step < 0 or self.parent.length is None or self.parent.base is not self.parent:
            return super().block_starts()
        return np.clip(-((self.positions.start - self.parent.block_starts()) // self.positions.step), 0, self.length)

    def __str__(self) -> str:
        return f"{self.parent}[{self.positions.start}:{self.positions.stop}:{self.positions.step}]"


class Choice(Protocol):
    @property
    def values(self) -> Ids:
        """Rising positions."""

    @property
    def digest(self) -> str: ...


@dataclass(frozen=True)
class Filtered(Order):
    parent: Order
    kept: Choice

    @property
    def length(self) -> int:
        return len(self.kept.values)

    def resolve(self, picks: Picks) -> Picks:
        return self.parent.resolve(replace(picks, ids=self.kept.values[picks.ids]))

    def block_starts(self) -> Ids:
        return self.kept.values.searchsorted(self.parent.block_starts())

    def __str__(self) -> str:
        return f"{self.parent}.filter(<{self.length} records, {self.kept.digest[:8]}>)"


@dataclass(frozen=True)
class Arranged(Order):
    """The parent's records, all of them, in another sequence."""

    parent: Order

    @property
    def length(self) -> int | None:
        return self.parent.length

    @property
    def seed(self) -> int | None:
        return self.parent.seed

    @property
    def base(self) -> Order:
        return self.parent.base

    @property
    def passes(self) -> int | None:
        return self.parent.passes

    @property
    def base_epochs(self) -> int:
        return self.parent.base_epochs

    def over(self, base: Order) -> Order:
        return replace(self, parent=self.parent.over(base))


@dataclass(frozen=True)
class Seeded(Arranged):
    """Holds the seed of a shuffle that is done elsewhere, and leaves the parent's order as it is."""

    key: int

    @property
    def seed(self) -> int:
        return self.key

    def resolve(self, picks: Picks) -> Picks:
        return self.parent.resolve(picks)

    def __str__(self) -> str:
        return str(self.parent)


@dataclass(frozen=True)
class Shuffled(Seeded):
    """A full permutation, new each epoch."""

    def resolve(self, picks: Picks) -> Picks:
        assert self.length is not None
        return self.parent.resolve(replace(picks, ids=_permute_by_epoch(picks, self.length, self.key, "shuffle")))

    def __str__(self) -> str:
        return f"{self.parent}.shuffle(seed={self.key})"


@dataclass(frozen=True)
class Reshuffled(Seeded):
    """A slice of shuffled data: unchanged in epoch 0, and in a new order in each later epoch."""

    def resolve(self, picks: Picks) -> Picks:
        assert self.length is not None
        if picks.epochs.any():
            ids = np.where(picks.epochs == 0, picks.ids, _permute_by_epoch(picks, self.length, self.key, "slice"))
            picks = replace(picks, ids=ids)
        return self.parent.resolve(picks)


@dataclass(frozen=True)
class Repeated(Arranged):
    """Several of the parent's epochs as one, each with its own order and draws."""

    times: int | None

    @property
    def length(self) -> int | None:
        size = self.parent.length
        assert size is not None
        return size * self.times if self.times is not None else None if size else 0

    @property
    def passes(self) -> int | None:
        return self.times and self.parent.passes and self.times * self.parent.passes

    @property
    def base_epochs(self) -> int:
        return (self.times or 1) * self.parent.base_epochs

    def resolve(self, picks: Picks) -> Picks:
        assert self.parent.length is not None
        passes, ids = np.divmod(picks.ids, self.parent.length)
        laps = (pass_number(epochs, passes, self.times) for epochs in (picks.epochs, picks.visits))
        return self.parent.resolve(Picks(ids, *laps))

    @property
    def lanes(self) -> int:
        return self.parent.lanes

    @property
    def copies(self) -> int:
        return self.parent.copies

    def __str__(self) -> str:
        return f"{self.parent}.repeat({self.times or ''})"


@dataclass(frozen=True)
class RepeatedEach(Arranged):
    """Each of the parent's records several times in a row, each time with its own draws."""

    times: int

    @property
    def length(self) -> int | None:
        return self.parent.length and self.parent.length * self.times

    @property
    def passes(self) -> int | None:
        return self.parent.passes and self.parent.passes * self.times

    @property
    def lanes(self) -> int:
        """Each copy has a lane beside those of the other copies, so a shard still reads the same blocks."""
        return 1 if self.parent.lanes == 1 else self.parent.lanes * self.times

    @property
    def copies(self) -> int:
        return self.parent.copies * self.times

    def resolve(self, picks: Picks) -> Picks:
        ids, nth = np.divmod(picks.ids, self.times)
        return self.parent.resolve(Picks(ids, picks.epochs, pass_number(picks.visits, nth, self.times)))

    def __str__(self) -> str:
        return f"{self.parent}.repeat_each({self.times})"


def pass_number(epoch: Any, nth: Any, times: int | None) -> Any:
    """A unique number for the `nth` pass of an epoch. Each epoch has `times` passes, or with None no end."""
    return epoch * (times or _ENDLESS_STRIDE) + nth


def by_value(values: Ids) -> Iterator[tuple[int, Ids]]:
    """Each distinct value, and the indexes at which it occurs."""
    if len(values) and values[0] == values[-1] and (values == values[0]).all():
        yield int(values[0]), np.arange(len(values))
    else:
        for value in np.unique(values).tolist():
            yield value, np.flatnonzero(values == value)


def _permute_by_epoch(picks: Picks, size: int, seed: int, purpose: str) -> Ids:
    ids = np.empty_like(picks.ids)
    for epoch, indexes in by_value(picks.epochs):
        ids[indexes] = permute(picks.ids[indexes], size, derive(seed, epoch, purpose))
    return ids
