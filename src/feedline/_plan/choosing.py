"""The orders behind `take`, `split`, `sample` and `balance`, and the tables that they look positions up in.

This is part of the frozen order. Each reads its parent's epoch 0, as a slice does.
"""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

import numpy as np
from numpy.typing import NDArray

from feedline._plan.keys import Ids, Keys, record_keys
from feedline._plan.order import Order, Picks, pass_number
from feedline._plan.permutation import permute_each

Arrays = dict[str, NDArray[Any]]

_AT_ONCE = 1 << 14


class Table(Protocol):
    """Named arrays. The metadata's "name" stands for them in states."""

    @property
    def metadata(self) -> Mapping[str, Any]: ...

    def __getitem__(self, name: str) -> NDArray[Any]: ...


@dataclass(frozen=True)
class Chosen(Order):
    parent: Order
    table: Table

    def _from_parent(self, positions: NDArray[Any], visits: Ids) -> Picks:
        return self.parent.resolve(Picks(positions.astype(np.int64), np.zeros_like(visits), visits))


class Taken(Chosen):
    """The table is from `take_table`."""

    @property
    def length(self) -> int:
        return len(self.table["positions"])

    def resolve(self, picks: Picks) -> Picks:
        copies, visits = self.table.metadata["copies"], picks.visits
        if copies > 1:
            visits = pass_number(visits, self.table["nth"][picks.ids], copies)
        return self._from_parent(self.table["positions"][picks.ids], visits)

    def block_starts(self) -> Ids:
        if not self.table.metadata["rises"] or self.parent.length is None:
            return super().block_starts()
        return self.table["positions"].searchsorted(self.parent.block_starts())

    def __str__(self) -> str:
        return f"{self.parent}.take({self.table.metadata['name']})"


def take_table(positions: Ids) -> tuple[Arrays, dict[str, Any]]:
    """The positions and, if some repeat, which copy each one is."""
    by_size = np.argsort(positions, kind="stable")
    in_order = positions[by_size]
    arrays, facts = {"positions": positions}, {"copies": 1, "rises": bool((in_order == positions).all())}
    if (in_order[1:] == in_order[:-1]).any():
        arrays["nth"] = np.empty_like(positions)
        arrays["nth"][by_size] = np.arange(len(positions)) - in_order.searchsorted(in_order)
        facts["copies"] = int(arrays["nth"].max()) + 1
    return arrays, facts


@dataclass(frozen=True)
class SplitOff(Chosen):
    """One side of a split, in the parent's order. The table is from `split_table`, and serves both sides."""

    is_held_out: bool

    @property
    def length(self) -> int:
        assert self.parent.length is not None
        held = len(self.table["held"])
        return held if self.is_held_out else self.parent.length - held

    def resolve(self, picks: Picks) -> Picks:
        if self.is_held_out:
            return self._from_parent(self.table["held"][picks.ids], picks.visits)
        return self._from_parent(picks.ids + self.table["rest before"].searchsorted(picks.ids, "right"), picks.visits)

    def block_starts(self) -> Ids:
        held = self.table["held"].searchsorted(starts := self.parent.block_starts())
        return held if self.is_held_out else starts - held

    def __str__(self) -> str:
        return f"{self.parent}.split({self.table.metadata['name']})[{int(self.is_held_out)}]"


def split_table(held: NDArray[Any]) -> Arrays:
    """The held-out positions in rising order, and how many of the other records come before each."""
    held = np.sort(held).astype(np.int64)
    return {"held": held, "rest before": held - np.arange(len(held))}


def stratified(sizes: Ids, count: int, seed: int) -> Ids:
    """`count` indexes into classes of these sizes that lie end to end. Each class gives its share, to within one."""
    total = max(int(sizes.sum()), 1)
    # In Python's integers, since a product may pass 64 bits.
    shares, remainders = np.array([divmod(size * count, total) for size in sizes.tolist()], np.int64).T.copy()
    keys = record_keys(seed, "stratify", np.zeros_like(sizes), np.arange(len(sizes)))
    shares[np.lexsort([keys, -remainders])[: count - shares.sum()]] += 1
    starts, ends, found = sizes.cumsum() - sizes, shares.cumsum(), np.arange(count)
    for first in range(0, count, _AT_ONCE):
        run = found[first : first + _AT_ONCE]
        of = ends.searchsorted(run, "right")
        run[:] = starts[of] + permute_each(run - ends[of] + shares[of], sizes[of], keys[of])
    return found


@dataclass(frozen=True)
class Drawn(Chosen):
    """Other records in each epoch, in a random order. Each position has its own draws for random operations."""

    size: int | None
    """None for as many as the parent has."""
    key: int
    shuffled_with: int | None
    """The seed of a shuffle that came before. It keys the order too, or changing it would do nothing."""

    verb: ClassVar[str]

    @abstractmethod
    def _draw(self, positions: Ids, epochs: Ids) -> NDArray[Any]:
        """The parent's positions."""

    @property
    def length(self) -> int:
        records = int(self.table.metadata["records"])  # Even with a size, so that bad weights are found now.
        return self.size or records

    @property
    def seed(self) -> int:
        return self.key

    @property
    def variation(self) -> str:
        return f"{self.verb}(), whose epochs hold different records"

    def resolve(self, picks: Picks) -> Picks:
        return self._from_parent(self._draw(picks.ids, picks.epochs), pass_number(picks.visits, picks.ids, self.length))

    def __str__(self) -> str:
        shuffle = "" if self.shuffled_with is None else f".shuffle(seed={self.shuffled_with})"
        return f"{self.parent}{shuffle}.{self.verb}({self.table.metadata['name']}, size={self.length}, seed={self.key})"

    def _keys(self, purpose: str, first: Ids, second: Ids) -> Keys:
        return record_keys(self.key, f"{self.verb}/{self.shuffled_with}/{purpose}", first, second)


class Sampled(Drawn):
    """Independent draws. The table is from `weight_table`."""

    verb = "sample"

    def _draw(self, positions: Ids, epochs: Ids) -> Ids:
        sums = self.table["sums"]
        return sums.searchsorted(_below(self._keys("draw", epochs, positions), int(sums[-1])), "right")


def weight_table(weights: NDArray[np.float64]) -> Arrays:
    """Running sums of whole weights, as fine as 62 bits allow. A weight above 0 stays so, and NaN counts as 0.

    One division and one rounding give the same bits on every machine, where a sum of floats would not.
    """
    sums, largest, scale = np.empty(len(weights), np.int64), np.nanmax(weights), 2.0 ** (62 - len(weights).bit_length())
    for first in range(0, len(weights), _AT_ONCE):
        run = weights[first : first + _AT_ONCE]
        sums[first : first + _AT_ONCE] = np.where(run > 0, np.maximum(np.rint(run / largest * scale), 1), 0)
    return {"sums": np.cumsum(sums, out=sums)}


class Balanced(Drawn):
    """Rounds that hold each class once, in a new order each time. The table is from `class_table`.

    Over all epochs, draw `n` takes the next record of class `n % classes`, which starts a new shuffle of its records
    when it has given them all. So any stretch of draws is even to within one, and any draw can be found at once.
    """

    verb = "balance"

    def _draw(self, positions: Ids, epochs: Ids) -> NDArray[Any]:
        bounds, zeros = self.table["bounds"][1:], np.zeros_like(positions)
        classes = len(bounds) - 1
        start = positions - positions % classes
        width = np.minimum(self.length - start, classes)
        in_round = permute_each(positions - start, width, self._keys("round", epochs, start))
        nth, turn = np.divmod(epochs * self.length + start + in_round, classes)
        of = permute_each(turn, zeros + classes, self._keys("classes", zeros, zeros))
        cycle, within = np.divmod(nth, sizes := bounds[of + 1] - bounds[of])
        places: Ids = bounds[of] + permute_each(within, sizes, self._keys("cycle", cycle, of))
        return self.table["members"][places]


def class_table(codes: NDArray[np.int32], classes: int) -> Arrays:
    """The positions sorted by class, with the skipped ones first, and the bounds of each of those runs."""
    runs = (codes + 1).astype(np.min_scalar_type(classes))  # NumPy sorts 16 bits in linear time.
    members = np.argsort(runs, kind="stable").astype(np.uint32 if len(codes) < 1 << 32 else np.int64)
    return {"members": members, "bounds": np.append(0, np.bincount(runs, minlength=classes + 1).cumsum())}


def _below(keys: Keys, limit: int) -> Ids:
    """`key * limit >> 64`: a whole number below `limit` for each key. A remainder would favour the low ones."""
    bits, mask = np.uint64(32), np.uint64(0xFFFF_FFFF)
    high, low, (limit_high, limit_low) = keys >> bits, keys & mask, map(np.uint64, divmod(limit, 1 << 32))
    middle = high * limit_low + (low * limit_low >> bits)
    carried = low * limit_high + (middle & mask)
    return np.asarray(high * limit_high + (middle >> bits) + (carried >> bits), np.int64)
