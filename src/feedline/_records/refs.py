"""References to rows of tables, which let a stream reorder records without taking them out of their columns."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import count, repeat
from typing import Any

from feedline._records.columns import Column, Columns, as_columns, cell
from feedline._records.ragged import Ragged


class Builder:
    """A table whose rows are made together when they are gathered. Its references hold recipes, not row numbers."""

    def build(self, recipes: list[Any]) -> Sequence[Any]:
        raise NotImplementedError

    def inputs(self, recipe: Any) -> "list[Ref]":
        """The records that a recipe keeps alive."""
        raise NotImplementedError


Ref = tuple[Any, Any]
"""A table of records and a row of it, or a `Builder` and a recipe."""


def refs_to(records: Sequence[Any]) -> list[Ref]:
    """Puts the records in tables that hold tokens as arrays and pickle quickly: one table for each set of fields."""
    if type(records) is Columns:
        table = Columns({name: _compact(column) for name, column in records.columns.items()}, len(records))
        return list(zip(repeat(table), range(len(records))))
    if (columns := as_columns(records)) is not None:
        return refs_to(columns)
    groups: defaultdict[tuple[Any, ...] | None, list[int]] = defaultdict(list)
    for index, record in enumerate(records):
        groups[tuple(record) if type(record) is dict else None].append(index)
    refs: dict[int, Ref] = {}
    for names, indexes in groups.items():
        rows = [records[index] for index in indexes]
        refs.update(zip(indexes, refs_to(rows) if names is not None else zip(repeat(rows), count()), strict=False))
    return [refs[index] for index in range(len(records))]


def gather(refs: Sequence[Ref], wanted: Callable[[Any], object] = lambda name: True) -> Sequence[Any]:
    """The records, as `Columns` of the `wanted` fields if all have the same. Tokens are not copied."""
    tables = {id(table): table for table, _ in refs}
    for builder in [table for table in tables.values() if isinstance(table, Builder)]:
        built = builder.build([recipe for table, recipe in refs if table is builder])
        if len(tables) == 1:
            return built
        rows, tables[id(builder)] = iter(range(len(built))), built
        refs = [(built, next(rows)) if table is builder else (table, row) for table, row in refs]
    fields = {tuple(filter(wanted, table.columns)) if type(table) is Columns else None for table in tables.values()}
    if len(fields) != 1 or (names := fields.pop()) is None:
        return [table[row] for table, row in refs]
    return Columns(
        {name: gather_column([(table.columns[name], row) for table, row in refs]) for name in names}, len(refs)
    )


def _compact(column: Column) -> Column:
    if isinstance(column, Ragged) or not isinstance(column, Sequence):
        return column
    cells = list(column)  # A lazy column is read now, in the worker.
    return Ragged.exactly(cells) or cells


def gather_column(cells: Sequence[Ref]) -> Column:
    """One column of these rows of other columns."""
    forms = {column.form if type(column) is Ragged else None for column, _ in cells}
    if len(forms) == 1 and (form := forms.pop()):
        return Ragged.of_runs([column.run(row) for column, row in cells], form)
    return [cell(column, row) for column, row in cells]
