"""A column of integer lists, left in the arrays where they lie."""

from __future__ import annotations

from array import array
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline._plan.keys import Ids
from feedline._records.columns import View


class Ragged(View[Any]):
    """Row `i` is `lengths[i]` values from `starts[i]` in `arrays[which[i]]`.

    `form` is what users get for a row: a "list", or an array of that dtype. Tokens are lists, since `ids + [eos]`
    would quietly add to every element of an array.
    """

    def __init__(self, arrays: Mapping[int, NDArray[Any]], which: Ids, starts: Ids, lengths: Ids, form: str) -> None:
        self.arrays, self.which, self.starts, self.lengths, self.form = arrays, which, starts, lengths, form

    @classmethod
    def flat(cls, values: NDArray[Any], lengths: Ids, form: str = "list") -> Ragged:
        """Rows that lie end to end."""
        return cls({0: values}, np.zeros(len(lengths), np.int64), np.cumsum(lengths) - lengths, lengths, form)

    @classmethod
    def of(cls, rows: Sequence[Any]) -> Ragged | None:
        """None unless each row is a flat list, tuple, array or tensor of integers."""
        if isinstance(rows, Ragged):
            return rows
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
        if isinstance(rows, Ragged) or not len(rows):
            return rows if isinstance(rows, Ragged) else None
        if all(type(row) is list and {*map(type, row)} <= {int} for row in rows):
            return cls.of(rows)
        dtype = getattr(rows[0], "dtype", None)
        if all(type(row) is np.ndarray and row.ndim == 1 and row.dtype == dtype and dtype.kind in "iu" for row in rows):
            return cls.flat(np.concatenate(rows), np.array([len(row) for row in rows]), rows[0].dtype.str)
        return None

    def __len__(self) -> int:
        return len(self.lengths)

    def item(self, index: int) -> Any:
        start = self.starts.item(index)
        row = self.arrays[self.which.item(index)][start : start + self.lengths.item(index)]
        return row.tolist() if self.form == "list" else row.astype(self.form)

    def part(self, rows: slice) -> Ragged:
        return Ragged(self.arrays, self.which[rows], self.starts[rows], self.lengths[rows], self.form)

    def cut(self, rows: Ids | slice, starts: Ids | int, lengths: Ids) -> Ragged:
        """Runs of values out of some rows. Copies none."""
        return Ragged(self.arrays, self.which[rows], self.starts[rows] + starts, lengths, self.form)

    def joined(self) -> NDArray[Any]:
        """The rows end to end, in the type that they are stored in."""
        arrays, spans = self.arrays, (self.which.tolist(), self.starts.tolist(), (self.starts + self.lengths).tolist())
        rows = [arrays[which][start:stop] for which, start, stop in zip(*spans, strict=True)]
        return np.concatenate(rows) if rows else np.empty(0, np.int64)


def narrowest(values: NDArray[Any]) -> NDArray[Any]:
    """The integers in the smallest type that holds them all."""
    low, high = (int(values.min()), int(values.max())) if len(values) else (0, 0)
    fitting = ("u1", "i1", "u2", "i2", "u4", "i4", "i8", "u8")
    return values.astype(next(kind for kind in fitting if np.iinfo(kind).min <= low and high <= np.iinfo(kind).max))
