"""The memory that a stream's records take in the training process, with Python's own objects.

`size_of` counts a record's contents alone, and must stay as it is, because it sizes the chunks of stored caches.
"""

from collections.abc import Iterable
from typing import Any

from feedline._records.columns import Columns
from feedline._records.ragged import Ragged
from feedline._records.refs import Builder, Ref
from feedline._records.values import size_of

REF_BYTES = 400
"""About what a reference takes, with its cursor and its origin."""

_TABLE_BYTES, _COLUMN_BYTES = 500, 700


def footprint(value: Any) -> int:
    kind = type(value)
    if kind is str:  # One character beyond Latin-1 makes all take two or four bytes.
        return int(value.__sizeof__())
    if kind is Columns:
        return _TABLE_BYTES + sum(_COLUMN_BYTES + footprint(column) for column in value.columns.values())
    if kind is dict:
        return int(value.__sizeof__()) + sum(map(footprint, value.values()))
    if kind is list and value and not isinstance(value[0], int | float):
        return int(value.__sizeof__()) + sum(map(footprint, value))
    return size_of(value)


def held_by(refs: Iterable[Ref]) -> int:
    """The references and their records, without the other records of their tables. It costs a few µs for each."""
    tables: dict[int, Any] = {}
    rows: dict[tuple[int, int], int] = {}
    waiting, count = list(refs), 0
    while waiting:
        (table, row), count = waiting.pop(), count + 1
        if isinstance(table, Builder):
            waiting += table.inputs(row)
        else:
            tables[id(table)], rows[id(table), row] = table, _row_bytes(table, row)
    # Each tagged row has a table of its own, which shares all columns but one with its neighbours.
    columns = {id(column) for table in tables.values() if type(table) is Columns for column in table.columns.values()}
    return count * REF_BYTES + sum(rows.values()) + len(tables) * _TABLE_BYTES + len(columns) * _COLUMN_BYTES


def _row_bytes(table: Any, row: int) -> int:
    if type(table) is Columns:
        return sum(_row_bytes(column, row) for column in table.columns.values())
    if type(table) is Ragged:
        values, _, length = table.run(row)
        return length * values.itemsize
    return footprint(table[row])
