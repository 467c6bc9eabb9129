"""Arrow columns as NumPy values, for `arrays=True`. A row's value never depends on the rows that are read with it."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

_HUGGING_FACE = b"datasets.features.features.Array"


def values_of(array: Any, field: Any) -> list[Any]:
    """As `to_pylist()`, with NumPy's scalars for numbers, and an array of its own for each list of them."""
    kind = array.type
    if pa.types.is_dictionary(kind) and _is_number(kind.value_type):
        return values_of(array.dictionary_decode(), field)
    if isinstance(kind, pa.FixedShapeTensorType):
        return [_tensor(row, kind) for row in values_of(array.storage, field)]
    if isinstance(kind, pa.BaseExtensionType) and pa.types.is_nested(kind.storage_type):
        array, kind = array.storage, kind.storage_type
    if _is_list(kind):
        lists = _Lists(array, _declared_shape(field))
        return [lists.item(row) for row in range(len(array))]
    if _is_number(kind):
        return _with_nulls(list(_numbers(array)), _nulls(array))
    if pa.types.is_struct(kind) and 0 < len(names := {child.name: None for child in kind}) == kind.num_fields:
        rows = zip(*map(values_of, array.flatten(), kind), strict=True)
        return _with_nulls([dict(zip(names, row, strict=True)) for row in rows], _nulls(array))
    return list(array.to_pylist())


def joined(runs: list[pa.RecordBatch]) -> list[pa.RecordBatch]:
    """Copying scattered rows together costs less than converting each by itself."""
    try:
        return list(pa.Table.from_batches(runs).combine_chunks().to_batches()) if len(runs) > 1 else runs
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):  # Such as dictionaries that overflow when they are merged.
        return runs


class _Level(NamedTuple):
    """The lists at one depth. List `i` holds the items from `offsets[i]` to `offsets[i + 1]` of the next."""

    offsets: NDArray[Any]
    nulls: NDArray[np.bool_] | None
    width: int
    """The size of this axis in an array that is empty, and so has no list to tell it."""


class _Lists:
    """Some rows of a column of lists, of any depth."""

    def __init__(self, array: Any, shape: Sequence[int | None]) -> None:
        self._levels: list[_Level] = []
        while _is_list(array.type):
            declared = shape[len(self._levels)] if len(self._levels) < len(shape) else None
            nulls, width, field = _nulls(array), getattr(array.type, "list_size", declared or 0), array.type.value_field
            offsets, array = _children(array)
            self._levels.append(_Level(offsets, nulls, width))
        if pa.types.is_dictionary(array.type) and _is_number(array.type.value_type):
            array = array.dictionary_decode()
        items: Any = _numbers(array) if _is_number(array.type) else values_of(array, field)
        nulls = _nulls(array) if _is_number(array.type) else None
        if nulls is not None and pa.types.is_floating(array.type):
            items, nulls = np.where(nulls, items.dtype.type(np.nan), items), None
        self._items, self._nulls = items, nulls

    def item(self, index: int, depth: int = 0) -> Any:
        offsets, nulls, _ = self._levels[depth]
        if nulls is not None and nulls[index]:
            return None
        start, stop = offsets.item(index), offsets.item(index + 1)
        if isinstance(self._items, np.ndarray) and (array := self._array(start, stop, depth + 1)) is not None:
            return array
        if depth + 1 < len(self._levels):
            return [self.item(inner, depth + 1) for inner in range(start, stop)]
        items = self._items[start:stop]
        return items if self._nulls is None else _with_nulls(items.tolist(), self._nulls[start:stop])

    def _array(self, start: int, stop: int, depth: int) -> NDArray[Any] | None:
        """These items of a level as one array, unless their lengths differ or they hold a null."""
        shape = [stop - start]
        for offsets, nulls, width in self._levels[depth:]:
            lengths = offsets[start + 1 : stop + 1] - offsets[start:stop]
            shape.append(lengths.item(0) if len(lengths) else width)
            if (lengths != shape[-1]).any() or (nulls is not None and nulls[start:stop].any()):
                return None
            start, stop = offsets.item(start), offsets.item(stop)
        if self._nulls is not None and self._nulls[start:stop].any():
            return None
        return np.array(self._items[start:stop].reshape(shape))  # A view would be read-only, and keep its file mapped.


def _children(array: Any) -> tuple[NDArray[Any], Any]:
    """Where each list starts and the last one ends, and the items of just these lists."""
    if not len(array):
        return np.zeros(1, np.int64), array.values.slice(0, 0)
    if pa.types.is_fixed_size_list(array.type):
        size = array.type.list_size
        return np.arange(len(array) + 1) * size, array.values.slice(array.offset * size, len(array) * size)
    if pa.types.is_list_view(array.type) or pa.types.is_large_list_view(array.type):
        return np.append(0, _numbers(array.value_lengths().fill_null(0)).cumsum()), array.flatten()
    offsets = _numbers(array.offsets)
    return offsets - offsets[0], array.values.slice(offsets.item(0), offsets.item(-1) - offsets.item(0))


def _tensor(row: Any, kind: Any) -> Any:
    if row is None:
        return None
    stored = row if isinstance(row, np.ndarray) else np.fromiter(row, object)
    tensor = stored.reshape(kind.shape).transpose(kind.permutation or range(len(kind.shape)))
    return tensor.tolist() if tensor.dtype == object else np.asarray(tensor, order="C")


def _declared_shape(field: Any) -> Sequence[int | None]:
    """That of Hugging Face's Array2D to Array5D. They are plain lists with metadata until `datasets` is imported."""
    if isinstance(field.type, pa.ExtensionType):
        name, about = field.type.extension_name.encode(), field.type.__arrow_ext_serialize__()
    else:
        name, about = ((field.metadata or {}).get(b"ARROW:extension:" + key, b"") for key in (b"name", b"metadata"))
    match name.startswith(_HUGGING_FACE) and json.loads(about):
        case [list(shape), _] if all(isinstance(size, int | None) for size in shape):
            return shape
    return ()


def _is_number(kind: Any) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind))


def _is_list(kind: Any) -> bool:
    kinds = pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType
    return type(kind) in kinds  # A map is a subclass of a list.


def _with_nulls(values: list[Any], nulls: NDArray[np.bool_] | None) -> list[Any]:
    for index in () if nulls is None else np.flatnonzero(nulls).tolist():
        values[index] = None
    return values


# By buffers, because PyArrow's own conversions import pandas, and turn integers with nulls into floats.


def _numbers(array: Any) -> NDArray[Any]:
    kind, data = array.type, array.buffers()[1]
    if pa.types.is_boolean(kind):
        return _bits(data, array)
    letter = "f" if pa.types.is_floating(kind) else "i" if pa.types.is_signed_integer(kind) else "u"
    dtype = np.dtype(f"{letter}{kind.byte_width}")
    return np.frombuffer(data, dtype, len(array), array.offset * dtype.itemsize) if len(array) else np.empty(0, dtype)


def _nulls(array: Any) -> NDArray[np.bool_] | None:
    return ~_bits(array.buffers()[0], array) if array.null_count else None


def _bits(data: Any, array: Any) -> NDArray[np.bool_]:
    first, skipped = divmod(array.offset, 8)
    packed = np.frombuffer(data or b"", np.uint8)[first:]
    return np.unpackbits(packed, count=skipped + len(array), bitorder="little")[skipped:].view(np.bool_)
