"""Orders: which record of a source stands at each position of each epoch."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from feedline._plan.keys import Ids, derive
from feedline._plan.permutation import permute

_ENDLESS_STRIDE = 1 << 32  # Keeps the passes of one endless epoch apart from those of the next.


@dataclass(frozen=True)
class Picks:
    """Records to read. An order turns positions into numbers in the source, and keeps the arrays parallel."""

    ids: Ids
    epochs: Ids
    """The pass that orders the record. A slice holds this at 0, which keeps its records the same."""
    visits: Ids
    """The pass that keys the record's random draws."""

    @classmethod
    def at(cls, positions: Ids, epochs: Ids | int) -> Picks:
        each = np.full(len(positions), epochs, np.int64)
        return cls(positions, each, each)

    @classmethod
    def join(cls, parts: Sequence[Picks]) -> Picks:
        return cls(*map(np.concatenate, zip(*((part.ids, part.epochs, part.visits) for part in parts), strict=True)))

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, which: slice | Ids) -> Picks:
        return Picks(self.ids[which], self.epochs[which], self.visits[which])


class Order(ABC):
    """A pure map from positions to records. Its `str` goes into states, so it names all that the map depends on."""

    @property
    @abstractmethod
    def length(self) -> int | None:
        """Positions in an epoch, or None if it has no end."""

    @property
    @abstractmethod
    def seed(self) -> int | None:
        """The seed of the last shuffle, if there is one."""

    @abstractmethod
    def resolve(self, picks: Picks) -> Picks:
        """The records at these positions."""


@dataclass(frozen=True)
class AsStored(Order):
    size: int | None

    @property
    def length(self) -> int | None:
        return self.size

    @property
    def seed(self) -> None:
        return None

    def resolve(self, picks: Picks) -> Picks:
        return picks

    def __str__(self) -> str:
        return "records"


@dataclass(frozen=True)
class Derived(Order):
    """An order made from another."""

    parent: Order

    @property
    def length(self) -> int | None:
        return self.parent.length

    @property
    def seed(self) -> int | None:
        return self.parent.seed


@dataclass(frozen=True)
class Shuffled(Derived):
    """A full permutation, new each epoch."""

    key: int

    @property
    def seed(self) -> int:
        return self.key

    def resolve(self, picks: Picks) -> Picks:
        assert self.length is not None
        return self.parent.resolve(replace(picks, ids=_permute_by_epoch(picks, self.length, self.key, "shuffle")))

    def __str__(self) -> str:
        return f"{self.parent}.shuffle(seed={self.key})"


@dataclass(frozen=True)
class Repeated(Derived):
    """Several of the parent's epochs as one, each with its own order and draws."""

    times: int | None

    @property
    def length(self) -> int | None:
        size = self.parent.length
        assert size is not None
        return size * self.times if self.times is not None else None if size else 0

    def resolve(self, picks: Picks) -> Picks:
        assert self.parent.length is not None
        passes, ids = np.divmod(picks.ids, self.parent.length)
        stride = self.times or _ENDLESS_STRIDE
        return self.parent.resolve(Picks(ids, picks.epochs * stride + passes, picks.visits * stride + passes))

    def __str__(self) -> str:
        return f"{self.parent}.repeat({self.times or ''})"


@dataclass(frozen=True)
class Sliced(Derived):
    """Some positions of the parent's epoch 0.

    The records stay the same in every epoch, so two slices of one shuffle never leak into each other. A slice of
    shuffled data still takes a new order each epoch.
    """

    positions: range

    @property
    def length(self) -> int:
        return len(self.positions)

    def resolve(self, picks: Picks) -> Picks:
        ids = picks.ids
        if self.seed is not None and picks.epochs.any():
            ids = np.where(picks.epochs == 0, ids, _permute_by_epoch(picks, self.length, self.seed, "slice"))
        ids = self.positions.start + ids * self.positions.step
        return self.parent.resolve(Picks(ids, np.zeros_like(picks.epochs), picks.visits))

    def __str__(self) -> str:
        return f"{self.parent}[{self.positions.start}:{self.positions.stop}:{self.positions.step}]"


def _permute_by_epoch(picks: Picks, size: int, seed: int, purpose: str) -> Ids:
    ids = np.empty_like(picks.ids)
    for epoch in np.unique(picks.epochs).tolist():
        chosen = picks.epochs == epoch
        ids[chosen] = permute(picks.ids[chosen], size, derive(seed, epoch, purpose))
    return ids
