"""The default collation: a list of records to one batch."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from feedline._errors import DataError
from feedline._records.cells import tensor_as_array
from feedline._records.columns import Columns, Tuples, Unstacked, UnstackedList
from feedline._records.ragged import Ragged
from feedline._workers.workspace import Workspace

IN_BATCH = "record {} of the batch".format
"""Locates a record where nothing more is known of it."""

_NUMBERS = (int, float, complex, np.number, np.bool_)
_OTHER_SHAPE = (
    "Give them one shape, or pass collate= to batch(): feedline.Pad(pad_id) for tokens, with fields= for other "
    "sequences. A field with a row for each box belongs in Decode's per_box=. After a Decode with a list of sizes, "
    'pass group_by="bucket" to batch().'
)


def collate(records: Sequence[Any], locate: Callable[[int], str], workspace: Workspace) -> Any:
    """Stacks numbers and arrays, follows dicts and tuples, and keeps all else as lists.

    Integers become int64, except in arrays of bytes, which are pixels.
    """
    return _Merger(locate, workspace).merge(records, "record")


class Collation(ABC):
    """A built-in `collate=`. It is also a plain function of a list of records, as torch's `DataLoader` wants."""

    @abstractmethod
    def _collate(self, records: Sequence[Any], locate: Callable[[int], str], workspace: Workspace) -> Any: ...

    def __call__(self, records: Sequence[Any]) -> Any:
        return self._collate(records, IN_BATCH, Workspace())


def collate_with(
    collation: Collation | None, records: Sequence[Any], locate: Callable[[int], str], workspace: Workspace
) -> Any:
    """A batch from a built-in collation, or from the default one."""
    return (collate if collation is None else collation._collate)(records, locate, workspace)  # noqa: SLF001


class _Merger:
    def __init__(self, locate: Callable[[int], str], workspace: Workspace) -> None:
        self._locate = locate
        self._workspace = workspace

    def merge(self, values: Any, field: str) -> Any:
        if isinstance(values, Columns):
            return {key: self.merge(column, f"{field}[{key!r}]") for key, column in values.columns.items()}
        if isinstance(values, Tuples):
            return tuple(self.merge(column, f"{field}[{index}]") for index, column in enumerate(values.columns))
        if isinstance(values, np.ndarray) and values.dtype.kind not in "OSU":
            return values.astype(batch_dtype(values.dtype, values.ndim - 1), copy=False)
        if type(values) is Ragged and values.form == "list" and values.lengths.min() == values.lengths.max():
            rows = self._workspace.empty((len(values), int(values.lengths[0])), np.dtype(np.int64))
            rows.reshape(-1)[:] = values.joined()
            return rows
        values = list(values)
        first = values[0]
        if isinstance(first, str | bytes) or any(value is None for value in values):
            return values
        if any(map(_is_unstacked, values)):
            return [_unstacked(value) for value in values]
        if isinstance(first, Mapping):
            self._require_equal(values, field, "fields", _keys, "Keep the common fields with select().")
            return {key: self.merge([value[key] for value in values], f"{field}[{key!r}]") for key in first}
        if isinstance(first, tuple):
            self._require_equal(values, field, "length", _length, "Make the tuples alike with map().")
            parts = [self.merge(part, f"{field}[{index}]") for index, part in enumerate(zip(*values, strict=True))]
            return type(first)(*parts) if hasattr(first, "_fields") else tuple(parts)
        if all(isinstance(value, _NUMBERS) for value in values):
            return self._numbers(values)
        arrays = [as_array(value) for value in values]
        return values if any(array is None for array in arrays) else self._stack(arrays, field)

    def _numbers(self, values: list[Any]) -> Any:
        array = np.array(values)
        if array.dtype.kind in "fO" and all(isinstance(value, int) for value in values):
            return values  # Past 64 bits, where a float would lose digits.
        return array.astype(batch_dtype(array.dtype, 0), copy=False)

    def _stack(self, arrays: list[Any], field: str) -> NDArray[Any]:
        self._require_equal(arrays, field, "shape", np.shape, _OTHER_SHAPE)
        dtype = batch_dtype(np.result_type(*{array.dtype for array in arrays}), arrays[0].ndim)
        return np.stack(arrays, out=self._workspace.empty((len(arrays), *arrays[0].shape), dtype))

    def _require_equal(self, values: list[Any], field: str, what: str, of: Callable[[Any], Any], remedy: str) -> None:
        expected = of(values[0])
        for index, value in enumerate(values):
            if of(value) != expected:
                self._refuse(index, f"{field} has {what} {of(value)}", f"has {expected}", remedy)

    def _refuse(self, index: int, found: str, expected: str, remedy: str) -> NoReturn:
        raise DataError(f"{self._locate(index)}: {found}, and {self._locate(0)} in its batch {expected}.\n{remedy}")


def _is_unstacked(value: Any) -> bool:
    return type(value) is UnstackedList or (type(value) is Unstacked and value.ndim > 0)


def _unstacked(value: Any) -> Any:
    if type(value) is not Unstacked:
        return list(value) if type(value) is UnstackedList else value
    return np.asarray(value, batch_dtype(value.dtype, value.ndim - 1))


def _keys(value: Any) -> set[Any] | None:
    return set(value) if isinstance(value, Mapping) else None


def _length(value: Any) -> int | None:
    return len(value) if isinstance(value, tuple | list) else None


def batch_dtype(dtype: np.dtype[Any], record_dimensions: int) -> np.dtype[Any]:
    is_pixels = dtype.itemsize == 1 and record_dimensions > 0
    if dtype.kind in "iu" and dtype != np.uint64 and not is_pixels:
        return np.dtype(np.int64)
    return dtype


def as_array(value: Any) -> NDArray[Any] | None:
    """The numbers in an array, a tensor or a regular list; None for anything else."""
    if type(value).__module__.startswith("torch") and hasattr(value, "detach"):
        return tensor_as_array(value.detach())
    if not isinstance(value, (np.ndarray, list, *_NUMBERS)):
        return None
    try:
        array = np.asarray(value)
    except ValueError:
        return None
    if isinstance(value, list) and not array.size:
        return array.astype(np.int64)
    return None if array.dtype.kind in "OSU" else array
