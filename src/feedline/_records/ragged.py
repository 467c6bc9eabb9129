"""A column of integer lists, left in the arrays where they lie."""

from __future__ import annotations

from array import array
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline._plan.keys import Ids
from feedline._records.columns import View

_INTEGERS = [np.iinfo(np.dtype(kind)) for kind in ("u1", "i1", "u2", "i2", "u4", "i4", "i8", "u8")]


class Ragged(View[Any]):
    """Row `i` is `lengths[i]` values from `starts[i]` in `arrays[which[i]]`.

    `form` is what users get for a row: a "list", or an array of that dtype. Tokens are lists, since `ids + [eos]`
    would quietly add to every element of an array.
    """

    def __init__(self, arrays: Mapping[int, NDArray[Any]], which: Ids, starts: Ids, lengths: Ids, form: str) -> None:
        self.arrays, self.which, self.starts, self.lengths, self.form = arrays, which, starts, lengths, form
        self._is_flat = False

    @classmethod
    def flat(cls, values: NDArray[Any], lengths: Ids, form: str = "list") -> Ragged:
        """Rows that lie end to end."""
        rows = cls({0: values}, np.zeros(len(lengths), np.int64), lengths.cumsum() - lengths, lengths, form)
        rows._is_flat = True
        return rows

    @classmethod
    def of_runs(cls, runs: Sequence[tuple[NDArray[Any], int, int]], form: str) -> Ragged:
        """Rows from what `run` gave."""
        arrays, starts, lengths = zip(*runs, strict=True)
        return cls(dict(enumerate(arrays)), np.arange(len(runs)), np.array(starts), np.array(lengths), form)

    @classmethod
    def of(cls, rows: Sequence[Any]) -> Ragged | None:
        """None unless each row is a flat list, tuple, array or tensor of integers."""
        if (found := cls.exactly(rows)) is not None and found.form != "<u8":
            return found
        values, lengths = array("q"), []
        try:
            for row in rows:
                if not isinstance(row, list | tuple) and getattr(row, "ndim", 0) != 1:
                    return None
                values.fromlist(row if isinstance(row, list) else list(row) if isinstance(row, tuple) else row.tolist())
                lengths.append(len(row))
        except (TypeError, OverflowError):
            return None
        return cls.flat(np.frombuffer(values, np.int64), np.array(lengths, np.int64))

    @classmethod
    def exactly(cls, rows: Sequence[Any]) -> Ragged | None:
        """As `of`, but None also where a row would come back as another type."""
        if isinstance(rows, Ragged):
            return rows
        rows = list(rows)
        if (kinds := set(map(type, rows))) == {list}:
            lengths = np.fromiter(map(len, rows), np.int64)
            values = np.empty(lengths.sum(), np.int64)
            return cls.flat(narrowest(values), lengths) if _flatten(rows, values) else None
        if kinds == {np.ndarray} and {(row.ndim, row.dtype) for row in rows} == {(1, dtype := rows[0].dtype)}:
            lengths = np.fromiter(map(len, rows), np.int64)
            return cls.flat(np.concatenate(rows), lengths, dtype.str) if dtype.kind in "iu" else None
        return None

    def __reduce__(self) -> tuple[Any, ...]:
        """Only its own rows travel."""
        return _flat, (self.joined(), self.lengths, self.form)

    @property
    def nbytes(self) -> int:
        return int(self.lengths.sum()) * self.run(0)[0].itemsize if len(self) else 0

    def __len__(self) -> int:
        return len(self.lengths)

    def run(self, index: int) -> tuple[NDArray[Any], int, int]:
        """The array that holds a row, and the row's start and length."""
        return self.arrays[self.which.item(index)], self.starts.item(index), self.lengths.item(index)

    def item(self, index: int) -> Any:
        values, start, length = self.run(index)
        row = values[start : start + length]
        return row.tolist() if self.form == "list" else row.astype(self.form)

    def part(self, rows: slice) -> Ragged:
        return Ragged(self.arrays, self.which[rows], self.starts[rows], self.lengths[rows], self.form)

    def cut(self, rows: Ids | slice, starts: Ids | int, lengths: Ids) -> Ragged:
        """Runs of values out of some rows. Copies none."""
        return Ragged(self.arrays, self.which[rows], self.starts[rows] + starts, lengths, self.form)

    def joined(self) -> NDArray[Any]:
        """The rows end to end, in the type that they are stored in. It may be no copy."""
        if self._is_flat:
            return self.arrays[0]
        arrays, spans = self.arrays, (self.which.tolist(), self.starts.tolist(), (self.starts + self.lengths).tolist())
        rows = [arrays[which][start:stop] for which, start, stop in zip(*spans, strict=True)]
        return np.concatenate(rows) if rows else np.empty(0, np.int64)

    def widened(self) -> NDArray[np.int64]:
        """The rows end to end, in a new array of int64."""
        _join(self, values := np.empty(self.lengths.sum(), np.int64))
        return values


def _flat(values: NDArray[Any], lengths: Ids, form: str) -> Ragged:
    return Ragged.flat(values, lengths, form)  # cloudpickle would send the class method itself by value.


def narrowest(values: NDArray[Any]) -> NDArray[Any]:
    """The integers in the smallest type that holds them all."""
    low, high = (int(values.min()), int(values.max())) if len(values) else (0, 0)
    return values.astype(next(kind.dtype for kind in _INTEGERS if kind.min <= low and high <= kind.max), copy=False)


def flatten_with_python(rows: list[list[Any]], values: NDArray[np.int64], /) -> bool:
    """The native `flatten`, for an installation without a compiler."""
    items = list(chain.from_iterable(rows))
    with suppress(OverflowError):
        if {*map(type, items)} <= {int}:
            values[:] = items
            return True
    return False


def join_with_numpy(rows: Ragged, values: NDArray[np.int64], /) -> None:
    """The native `join`, likewise."""
    values[:] = rows.joined()


try:
    from feedline._records import _rows
except ImportError:
    _flatten, _join = flatten_with_python, join_with_numpy
else:
    _flatten, _join = _rows.flatten, _rows.join
