"""Records held field by field, so that built-in operations need no Python loop over them."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from operator import itemgetter
from typing import Any, TypeVar, overload

import numpy as np
from numpy.typing import NDArray

T = TypeVar("T")
Column = Sequence[Any] | NDArray[Any]
DICTS = (dict, Mapping)
"""For `isinstance`, which takes five times as long to ask an abstract class alone."""


class View(Sequence[T]):
    """A sequence whose items are made when they are asked for."""

    def item(self, index: int) -> T:
        raise NotImplementedError

    def part(self, rows: slice) -> Sequence[T]:
        """Some of the items, still unmade if a subclass can see to that."""
        return self[rows]

    def to_read(self) -> Iterable[T]:
        """The items, for a caller that changes and keeps none of them, and so needs no copies."""
        return self

    @overload
    def __getitem__(self, index: int) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> list[T]: ...
    def __getitem__(self, index: int | slice) -> T | list[T]:
        return [self.item(i) for i in range(len(self))[index]] if isinstance(index, slice) else self.item(index)

    def __iter__(self) -> Iterator[T]:
        return map(self.item, range(len(self)))


class Columns(View[dict[str, Any]]):
    """A sequence of dict records, stored as one column a field. To other code it is like a list of dicts."""

    def __init__(self, columns: Mapping[str, Column], length: int) -> None:
        self.columns = columns
        self._length = length

    def __len__(self) -> int:
        return self._length

    def part(self, rows: slice) -> "Columns":
        columns = {name: c.part(rows) if hasattr(c, "part") else c[rows] for name, c in self.columns.items()}
        return Columns(columns, rows.stop - rows.start)

    def item(self, index: int) -> dict[str, Any]:
        return {name: cell(column, index) for name, column in self.columns.items()}


class Tuples(View[tuple[Any, ...]]):
    """A column of tuples, stored as one column for each of their items."""

    def __init__(self, columns: Sequence[Column]) -> None:
        self.columns = columns

    def __len__(self) -> int:
        return len(self.columns[0])

    def part(self, rows: slice) -> "Tuples":
        return Tuples([column[rows] for column in self.columns])

    def item(self, index: int) -> tuple[Any, ...]:
        return tuple(cell(column, index) for column in self.columns)


class Unstacked(np.ndarray[Any, Any]):
    """An array with as many rows as its record has things, such as boxes. A batch holds these in a list."""

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False, /) -> Any:
        """A sum or a maximum is a plain number."""
        return array.view(Unstacked) if array.ndim else array[()]


class UnstackedList(list[Any]):
    """The same, for rows that make no array of numbers, such as names or polygons."""


def unstacked_fields(records: Sequence[Any]) -> list[str]:
    """The fields that a batch would hold as lists, judged by the first record, and with nothing read."""
    if isinstance(records, Columns):
        first = {name: column[0] for name, column in records.columns.items() if type(column) is list and column}
    else:
        first = records[0] if type(records) is list and records and type(records[0]) is dict else {}
    return [name for name, value in first.items() if type(value) in (Unstacked, UnstackedList)]


def with_unstacked(record: Any, fields: Sequence[str]) -> Any:
    """Marks these fields again, where a user's function has made them anew."""
    if type(record) is not dict:
        return record
    found = {name: record.get(name) for name in fields}
    arrays = {name: value.view(Unstacked) for name, value in found.items() if type(value) is np.ndarray}
    return record | arrays | {name: UnstackedList(value) for name, value in found.items() if type(value) is list}


def as_columns(records: Sequence[Any], kinds: Any = None) -> Columns | None:
    """None unless all are dicts with the same fields in the same order. `kinds` admits other mappings."""
    if isinstance(records, Columns):
        return records
    is_mapping = all(isinstance(record, kinds) for record in records) if kinds else set(map(type, records)) == {dict}
    if not is_mapping or len(fields := set(map(tuple, records))) != 1:
        return None
    return Columns({name: list(map(itemgetter(name), records)) for name in fields.pop()}, len(records))


def column_of(records: Sequence[Any], name: str, refusal: Callable[[int], Exception], may_be_bare: bool) -> Column:
    """One field of records whose other fields may differ. If `may_be_bare`, a record that is no dict is its value."""
    if isinstance(records, Columns) and name in records.columns:
        return records.columns[name]
    for index, record in enumerate(records):
        if not (name in record if isinstance(record, DICTS) else may_be_bare):
            raise refusal(index)
    return [record[name] if isinstance(record, DICTS) else record for record in records]


def cell(column: Column, index: int) -> Any:
    """The value as a record has it: a number in an array becomes a Python number."""
    return column.item(index) if isinstance(column, np.ndarray) and column.ndim == 1 else column[index]
