"""`flat_map` on a stream. Workers make each record's results, and this stage hands them on one by one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from feedline._ops.operation import Context, Operation
from feedline._records.needs import Needs
from feedline._records.refs import Ref, refs_to
from feedline._records.values import size_of
from feedline._streams.stage import Cursor, Derived, Item, Lane, Stage


@dataclass(frozen=True)
class _Group:
    refs: list[Ref]
    nbytes: int


@dataclass(frozen=True)
class Grouping(Operation):
    """Puts each record's results in the form in which a stream moves records, while they are still in the worker."""

    tag = "Grouping"
    name = "flat_map"

    def apply(self, records: Sequence[Any], context: Context) -> Sequence[Any]:
        return [_Group(refs_to(results), size_of(results)) for results in records]

    def needs(self, after: Needs) -> Needs:
        return after


@dataclass(frozen=True, eq=False)
class Flattening(Derived):
    """The parent ends in `Grouping`. The cursor is the parent's before a record, and how many results were taken."""

    def open(self, lane: Lane, cursor: Cursor) -> Iterator[Item]:
        before, taken = cursor or (None, 0)
        return self._items(lane, self.parent.open(lane, before), before, taken)

    def narrowed(self, used: Needs) -> Stage:
        return self.with_parents(lambda parent: parent.narrowed(used))

    def __str__(self) -> str:
        return f"{self.parent}.flat_map(...)"

    def _items(self, lane: Lane, items: Iterator[Item], before: Cursor, taken: int) -> Iterator[Item]:
        empty = 0
        for (table, row), after, origin in items:
            refs = table[row].refs
            if empty := 0 if refs else empty + 1:
                self._require_progress(empty, lane, "gave flat_map() no results.\nCheck its function")
            for count, ref in enumerate(refs[taken:], taken + 1):
                yield ref, (before, count) if count < len(refs) else (after, 0), origin
            before, taken = after, 0
