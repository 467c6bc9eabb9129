"""Boxes: corners in pixels, which follow an image's crop, and the fields that have a row for each."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline._records.columns import Unstacked, UnstackedList
from feedline.vision._faults import BadImage
from feedline.vision._geometry import Axis, Framing, Placement, Stored

_REMEDY = "Give each box as [left, top, right, bottom] in pixels"
_LEAST_SIDE = 16  # In a smaller image, a box may really lie within its first pixel.


def read_boxes(value: Any, stored: Stored) -> NDArray[np.float64]:
    """Shaped (N, 4)."""
    try:
        boxes = np.asarray(value, np.float64)
    except (TypeError, ValueError):
        raise BadImage("it is not a table of numbers", _REMEDY) from None
    if boxes.shape != (0,) and (boxes.ndim != 2 or boxes.shape[1] != 4):
        raise BadImage("it is None" if value is None else f"it has shape {boxes.shape}, not (N, 4)", _REMEDY)
    boxes = boxes.reshape(-1, 4)
    if (is_bad := ~np.isfinite(boxes).all(axis=1)).any():
        raise BadImage(f"box {is_bad.argmax()} is {boxes[is_bad.argmax()].tolist()}", _REMEDY)
    if (is_bad := (boxes[:, 2:] < boxes[:, :2]).any(axis=1)).any():
        raise BadImage(
            f"box {is_bad.argmax()}, {boxes[is_bad.argmax()].tolist()}, ends before it starts",
            f"{_REMEDY}: to COCO's width and height, add its x and y",
        )
    if min(stored.width, stored.height) >= _LEAST_SIDE and boxes.max(initial=0) <= 1 and (boxes % 1).any():
        raise BadImage(
            f"they all lie within one pixel, as {boxes[0].tolist()} does",
            f"{_REMEDY}: multiply shares by the image's width and height",
        )
    return boxes


def framed_boxes(boxes: NDArray[np.float64], framing: Framing, placement: Placement) -> tuple[Any, NDArray[np.bool_]]:
    """The boxes that have some area inside the crop, clipped to it and in the output's pixels; and which they are."""
    across, down = _edges(boxes[:, ::2], placement.x), _edges(boxes[:, 1::2], placement.y)
    across, down = (down, across) if placement.transposed else (across, down)
    moved = (np.stack([across, down], axis=2) + framing.corner(placement)).reshape(-1, 4).astype(np.float32)
    is_kept = (moved[:, 2] > moved[:, 0]) & (moved[:, 3] > moved[:, 1])
    return moved[is_kept].view(Unstacked), is_kept


def kept_rows(value: Any, is_kept: NDArray[np.bool_]) -> Any:
    """The rows of a `per_box` field that belong to the boxes that are kept: an array if they are numbers."""
    count = len(value) if isinstance(value, list | tuple) or getattr(value, "shape", ()) != () else None
    if count != len(is_kept):
        raise BadImage(
            f"it has {'no' if count is None else count} rows for {len(is_kept)} boxes",
            "Give it one for each box, take it out of per_box=",
        )
    try:
        rows = np.asarray(value)
    except ValueError:  # Rows of different lengths, such as polygons.
        rows = np.empty(0, object)
    if rows.dtype.kind not in "biuf":
        return UnstackedList(row for row, keeps in zip(value, is_kept.tolist(), strict=True) if keeps)
    is_empty_list = count == 0 and isinstance(value, list | tuple)
    return (rows.astype(np.int64) if is_empty_list else rows[is_kept]).view(Unstacked)


def _edges(edges: NDArray[np.float64], axis: Axis) -> NDArray[np.float64]:
    moved = ((edges - axis.begin) * (axis.size / (axis.end - axis.begin))).clip(0, axis.size)
    return axis.size - moved[:, ::-1] if axis.reversed else moved
