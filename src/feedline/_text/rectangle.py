"""Rows of different lengths as one array."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline._ops.collate import batch_dtype
from feedline._records.ragged import Ragged
from feedline._text.fields import Rows
from feedline._workers.workspace import Workspace


def rectangle(
    rows: Rows, fill: float, multiple_of: int, left: bool, workspace: Workspace, masked: bool = True
) -> tuple[NDArray[Any], NDArray[np.int64]]:
    """The padded rows, and a mask of where their values lie. Floats keep their type.

    Unless `masked`, the mask may be empty.
    """
    lengths = rows.lengths
    shape = len(lengths), -(-(lengths.item(lengths.argmax()) or 1) // multiple_of) * multiple_of
    if isinstance(rows, Ragged) and isinstance(fill, int):
        mask = workspace.empty(shape, np.int64)
        pad(rows, fill, left, padded := workspace.empty(shape, np.int64), mask)
        return padded, mask
    arrays = list(map(np.asarray, rows if isinstance(rows, Ragged) else rows.arrays))
    filled = [array for array in arrays if len(array)] or arrays  # An empty list has no type or shape of its own.
    dtype = batch_dtype(np.result_type(*{array.dtype for array in filled}), filled[0].ndim - 1)
    dtype = np.dtype(float) if dtype.kind in "biu" and isinstance(fill, float) else dtype
    padded = workspace.empty((*shape, *filled[0].shape[1:]), dtype)
    filler, step = np.array(fill, dtype), -1 if left else 1
    for row, array in zip(padded[:, ::step], arrays, strict=True):  # Each value is written once: sound has millions.
        if length := len(array):
            row[:length] = array[::step]
        row[length:] = filler
    if not masked:
        return padded, np.empty(0, np.int64)
    mask = workspace.empty(shape, np.int64)
    for row, length in zip(mask[:, ::step], lengths.tolist(), strict=True):
        row[:length], row[length:] = 1, 0
    return padded, mask


def pad_with_numpy(rows: Ragged, fill: int, left: bool, padded: NDArray[np.int64], mask: NDArray[np.int64], /) -> None:
    """The native `pad`, for an installation without a compiler."""
    mask[:] = is_value = _is_value(rows.lengths, padded.shape[1], left)
    padded.fill(fill)
    padded[is_value] = rows.joined()


def _is_value(lengths: NDArray[Any], width: int, left: bool) -> NDArray[np.bool_]:
    columns = np.arange(width)
    return (columns[::-1] if left else columns) < lengths[:, None]


try:
    from feedline._records import _rows
except ImportError:
    pad = pad_with_numpy
else:
    pad = _rows.pad
