"""Steps that each hold one group: the records that have one value of a field.

Each group is ordered and batched as if a filter had kept it alone, and `_plan/interleave.py` says whose turn it is.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import NamedTuple, Protocol

import numpy as np

from feedline._pickling import without_cached
from feedline._plan.interleave import Interleave
from feedline._plan.keys import Ids
from feedline._plan.order import Filtered, Order, Picks, by_value
from feedline._plan.steps import FixedSteps, LastOrFill, Steps

_SIZES = 1 << 20
_ORDERS_KEPT = 1024


class Groups(Protocol):
    @property
    def members(self) -> Ids:
        """Positions of an order's base, group after group, and rising within each."""

    @property
    def starts(self) -> Ids:
        """Where each group starts in `members`, and last their number."""

    @property
    def digest(self) -> str: ...

    def name(self, group: int) -> str:
        """For messages."""


class _Members(NamedTuple):
    values: Ids
    digest: str = ""


@dataclass(frozen=True)
class _Positions(Order):
    """An order's positions themselves, in its blocks."""

    of: Order

    @property
    def length(self) -> int | None:
        return self.of.length

    def resolve(self, picks: Picks) -> Picks:
        return picks

    def block_starts(self) -> Ids:
        return self.of.block_starts()


@dataclass(frozen=True)
class Grouped(Order):
    """The parent's records, group after group. Its shuffles and repeats apply to each group. It must have an end."""

    parent: Order
    groups: Groups

    @cached_property
    def starts(self) -> Ids:
        """Each group's first position, and last the length."""
        assert self.parent.passes is not None
        return self.groups.starts * self.parent.passes

    @property
    def length(self) -> int:
        return int(self.starts[-1])

    @property
    def seed(self) -> int | None:
        return self.parent.seed

    @property
    def lanes(self) -> int:
        return self.parent.lanes

    @property
    def copies(self) -> int:
        return self.parent.copies

    def resolve(self, picks: Picks) -> Picks:
        return self.parent.base.resolve(self._in_base(picks))

    def group_at(self, position: int) -> range:
        group = int(self.starts.searchsorted(position, "right")) - 1
        return range(*self.starts[group : group + 2].tolist())

    def ranks(self, positions: Ids, epoch: int) -> Ids:
        return self._in_base(Picks.at(positions, epoch)).ids

    def __str__(self) -> str:
        return f"{self.parent}, in {len(self.starts) - 1} groups ({self.groups.digest[:8]})"

    __getstate__ = without_cached

    def _in_base(self, picks: Picks) -> Picks:
        ids, epochs, visits = (np.empty_like(picks.ids) for _ in range(3))
        for group, rows in by_value(self.starts.searchsorted(picks.ids, "right") - 1):
            found = self._order_of(group).resolve(replace(picks[rows], ids=picks.ids[rows] - self.starts[group]))
            ids[rows], epochs[rows], visits[rows] = found.ids, found.epochs, found.visits
        return Picks(ids, epochs, visits)

    @cached_property
    def _order_of(self) -> Callable[[int], Order]:
        """Orders are kept, since a windowed shuffle deals its blocks to lanes at first use."""
        parent, members, starts = self.parent, self.groups.members, self.groups.starts

        def order_of(group: int) -> Order:
            return parent.over(Filtered(_Positions(parent.base), _Members(members[starts[group] : starts[group + 1]])))

        return lru_cache(_ORDERS_KEPT)(order_of)


@dataclass(frozen=True)
class GroupedSteps(Steps):
    """Steps of `size` records of one group. A short last step comes right after the one that it may borrow from.

    An offset holds three numbers: the step's index in the lap, the records that the step before has lent to it, and
    the step size, since with `per_shard=` that changes with the shards and the index then means other records.
    """

    order: Grouped
    size: int
    last: LastOrFill
    parts: int

    def count(self, offset: int = 0) -> int:
        return self._total - self._unpacked(offset)[0] if self._is_ours(offset) else 1  # `obstacle` refuses the other.

    def start(self, lap: int, offset: int, steps: int) -> int:
        if not steps:
            return offset
        index, lent = min(self._unpacked(offset)[0] + steps, self._total), 0
        if index < self._total:
            group, nth = self._interleave.step(lap, index)
            lent = nth * self.size - self._steps_of(group).start(lap, 0, nth)
        return (index * self.size + lent) * _SIZES + self.size % _SIZES

    def micro_batch(self, lap: int, offset: int, part: int) -> tuple[Ids, int]:
        group, within = self._located(lap, offset)
        positions, real = self._steps_of(group).micro_batch(lap, within, part)
        return positions + self.order.starts[group], real

    @property
    def usual_size(self) -> int:
        return self.size

    def records(self, steps: int) -> int:
        given = self._total * self.size if self.last == "drop" else self.order.length
        return given * min(steps, self._total) // max(1, self._total)

    def filling(self) -> LastOrFill | None:
        return next(filter(None, (self._steps_of(group).filling() for group in self._unlike_groups())), None)

    def obstacle(self, lap: int = 0, offset: int = 0) -> str | None:
        if not self._is_ours(offset):
            return (
                f"it lies inside an epoch whose groups were cut into steps of {offset % _SIZES} records, and steps now "
                f"have {self.size}.\nKeep per_shard times shards times accumulate as it was, or use a state from the "
                "end of an epoch. batch(size) resumes on any number of shards."
            )
        if problem := FixedSteps(None, self.size, self.last, self.parts).obstacle():
            return problem
        next_steps = [(group, 0) for group in self._unlike_groups()]
        if offset and self.count(offset) > 0:
            group, within = self._located(lap, offset)
            if within % self.size and not 0 < self._lengths[group] - within <= self.size < self._lengths[group]:
                return f"its offset, {offset}, starts no step.\nUse another checkpoint."
            next_steps.append((group, within))
        for group, within in next_steps:
            if self._steps_of(group).obstacle(lap, within):
                return self._too_small(group, within)
        return None

    def _too_small(self, group: int, within: int) -> str:
        length = int(self._lengths[group])
        return (
            f"the group {self.order.groups.name(group)} has {length} records, and its last step of "
            f"{(length - within) % self.size} cannot fill {self.parts} micro-batches (shards times accumulate).\n"
            'Use last="pad" to fill such steps with marked copies, or last="drop" to leave them out.'
        )

    def _is_ours(self, offset: int) -> bool:
        return not offset or offset % _SIZES == self.size % _SIZES

    def _unpacked(self, offset: int) -> tuple[int, int]:
        return divmod(offset // _SIZES, self.size)

    def _located(self, lap: int, offset: int) -> tuple[int, int]:
        """The group of the step at `offset`, and that step's offset among the group's own."""
        index, lent = self._unpacked(offset)
        group, nth = self._interleave.step(lap, index)
        return group, nth * self.size - lent

    def _steps_of(self, group: int) -> FixedSteps:
        order, (first, stop) = self.order, self.order.groups.starts[group : group + 2].tolist()
        period = (stop - first) * order.copies if order.lanes > 1 else None
        return FixedSteps(int(self._lengths[group]), self.size, self.last, self.parts, order.lanes, period)

    def _unlike_groups(self) -> list[int]:
        """One group of each length, from the smallest on."""
        return list(np.unique(self._lengths, return_index=True)[1].tolist())

    @cached_property
    def _lengths(self) -> Ids:
        return np.diff(self.order.starts)

    @cached_property
    def _counts(self) -> Ids:
        """Each group's steps."""
        return self._lengths // self.size if self.last == "drop" else -(-self._lengths // self.size)

    @cached_property
    def _total(self) -> int:
        return int(self._counts.sum())

    @cached_property
    def _interleave(self) -> Interleave:
        may_borrow = (self._counts > 1) & (self._counts * self.size > self._lengths)
        return Interleave(self._counts, may_borrow.astype(np.int64), self.order.seed)
