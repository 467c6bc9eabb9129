"""What a torch dataset cannot be told, and finds out from its caller. Every use of their inner names is here."""

from types import FrameType


def batch_size_of(caller: FrameType) -> int | None:
    """The `batch_size` of the `DataLoader` that is asking for an item, if it is one and has one."""
    if caller.f_globals.get("__name__") != "torch.utils.data._utils.fetch":
        return None
    indices = caller.f_locals.get("possibly_batched_index")
    return None if indices is None else len(indices)


def is_accelerate(caller: FrameType) -> bool:
    """Whether it is a loader from `accelerator.prepare`, which calls `set_epoch` on every rank before each loop."""
    return caller.f_globals.get("__name__") == "accelerate.data_loader"
