"""What a stage is, and what it may ask of the loader that runs it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from typing import Any, NamedTuple

from feedline._errors import DataError
from feedline._ops.records import Windows
from feedline._plan.order import pass_number
from feedline._records.needs import Needs
from feedline._records.refs import Ref
from feedline._streams.work import Origin, Shared

Cursor = Any
"""A lane's position in a stage, as JSON that only that stage understands. None is the start."""

Item = tuple[Ref, Cursor, Origin]
"""A reference to a record, the cursor that resumes just after it, and where it was read."""

_MOST_UNUSED = 1 << 15  # Records in a row, in one lane.
_NO_TOKENS = "have no tokens, or were dropped as too long.\nCheck the tokenizer, key= and max_tokens"


class Lane(NamedTuple):
    number: int
    lanes: int
    lap: int
    """The pass over the data, which keys its order and its draws."""
    shared: Shared


class Stage(ABC):
    """A frozen description. Its `str` goes into states, so it names all that its cursors depend on."""

    only_reorders = False
    """Whether it hands on its parents' records as they are, and looks into none."""

    @abstractmethod
    def open(self, lane: Lane, cursor: Cursor) -> Iterator[Item]:
        """The lane's items from `cursor` on. It starts fetching at once, and waits only when an item is asked for."""

    @property
    def parents(self) -> tuple[Stage, ...]:
        return ()

    @property
    def is_endless(self) -> bool:
        return any(parent.is_endless for parent in self.parents)

    @property
    def may_be_endless(self) -> bool:
        return self.is_endless or any(parent.may_be_endless for parent in self.parents)

    @property
    def regroups(self) -> bool:
        """Whether it or a stage before it joins records, and so has a remainder at the end of each pass."""
        return any(parent.regroups for parent in self.parents)

    @property
    def is_large(self) -> bool:
        """Whether the data is expensive to fetch again, and large enough for each lane to have blocks of its own."""
        return any(parent.is_large for parent in self.parents)

    def cycling(self) -> Stage:
        """The same stage, starting again whenever it ends."""
        return self if self.is_endless else Cycled(self, None)

    def with_parents(self, changed: Callable[[Stage], Stage]) -> Stage:
        return self

    def narrowed(self, used: Needs) -> Stage:
        """The same stage, whose records may lack the fields that are not used."""
        return self.with_parents(lambda parent: parent.narrowed(used)) if self.only_reorders else self

    def walk(self) -> Iterator[Stage]:
        yield self
        for parent in self.parents:
            yield from parent.walk()


class Working(Stage):
    """A stage that has tasks for the workers, and so a number in the `StreamWork`."""

    def windows(self) -> Iterator[Windows]:
        """The blocks that its lanes keep open."""
        return iter(())


@dataclass(frozen=True, eq=False)
class Derived(Stage):
    parent: Stage

    @property
    def parents(self) -> tuple[Stage, ...]:
        return (self.parent,)

    def with_parents(self, changed: Callable[[Stage], Stage]) -> Stage:
        return replace(self, parent=changed(self.parent))

    def cycling(self) -> Stage:
        """A stage that joins records repeats its input instead of its output, so rows stay full between passes."""
        return replace(self, parent=self.parent.cycling()) if self.regroups else super().cycling()

    def _require_progress(self, unused: int, lane: Lane, problem: str = _NO_TOKENS) -> None:
        """Raises after a long run of records that gave no output, since an endless stream would then hang."""
        if unused >= _MOST_UNUSED and self.may_be_endless:
            raise DataError(
                f"The last {unused:,} records in lane {lane.number} {problem}, or filter such records out first."
            )


@dataclass(frozen=True, eq=False)
class Cycled(Derived):
    """Several passes over each lane. The cursor is the pass, the lane's shift, and the parent's cursor.

    In an endless stream of little data, each lane takes over its neighbour's records after every pass, so that no
    record is seen more often than another. Large data stays in its lanes, to avoid fetching it twice, unless a lane is
    empty.
    """

    times: int | None

    only_reorders = True

    @property
    def is_endless(self) -> bool:
        return self.times is None or super().is_endless

    def cycling(self) -> Stage:
        return self if self.is_endless else self.parent.cycling()

    def open(self, lane: Lane, cursor: Cursor) -> Iterator[Item]:
        cycle, shift, inner = cursor or (0, 0, None)
        return self._items(lane, cycle, shift, inner is not None, self._pass(lane, cycle, shift, inner))

    def __str__(self) -> str:
        return f"{self.parent}.repeat({self.times or ''})"

    def _pass(self, lane: Lane, cycle: int, shift: int, cursor: Cursor) -> Iterator[Item]:
        lap = pass_number(lane.lap, cycle, self.times)
        return self.parent.open(lane._replace(number=(lane.number + shift) % lane.lanes, lap=lap), cursor)

    def _is_empty(self, lane: Lane, cycle: int) -> bool:
        """Looks at all lanes of one pass, since a shuffle can keep a few records out of one lane for many passes."""
        return not any(next(self._pass(lane, cycle, shift, None), None) for shift in range(lane.lanes))

    def _items(self, lane: Lane, cycle: int, shift: int, has_given: bool, items: Iterator[Item]) -> Iterator[Item]:
        empty = 0
        while True:
            # `map`, unlike a loop's variable, keeps no record alive while the lane waits.
            yield from map(partial(_in_cycle, cycle, shift), items, counter := count())
            has_given = has_given or next(counter) > 0
            cycle, empty = cycle + 1, 0 if has_given else empty + 1
            if cycle == self.times:
                return
            if self.times is None and empty and empty % lane.lanes == 0 and self._is_empty(lane, cycle):
                raise nothing_passes()
            shift += self.times is None and bool(shift or not has_given or not self.is_large)
            has_given, items = False, self._pass(lane, cycle, shift, None)


def _in_cycle(cycle: int, shift: int, item: Item, _: int) -> Item:
    ref, cursor, origin = item
    return ref, (cycle, shift, cursor), (*origin, cycle)


def nothing_passes() -> DataError:
    return DataError(
        "The stream yields nothing: its source is empty, or no record passes its filters.\nCheck the paths and filters."
    )
