"""Reads the calling frame for what torch and Accelerate do not tell a dataset. It relies on their private names."""

import sys
from types import FrameType


def callers_batch_size() -> int | None:
    """The `batch_size` of the `DataLoader` that is asking for an item. None for another caller, or no batching."""
    caller = _callers_frame("torch.utils.data._utils.fetch")
    indices = caller and caller.f_locals.get("possibly_batched_index")
    return None if indices is None else len(indices)


def called_by_accelerate() -> bool:
    """Whether the caller is a loader from `accelerator.prepare`, which calls `set_epoch` before each loop."""
    return _callers_frame("accelerate.data_loader") is not None


def _callers_frame(module: str) -> FrameType | None:
    """The frame that called the dataset's method, if it belongs to this module."""
    frame = sys._getframe(3)  # noqa: SLF001
    return frame if frame.f_globals.get("__name__") == module else None
