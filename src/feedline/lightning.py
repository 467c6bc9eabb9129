"""feedline for Lightning. A `feedline.torch.Loader` also works when passed straight to a Trainer."""

from feedline._extras import require

require("lightning", "lightning")

from collections.abc import Mapping
from functools import partial
from typing import Any

from lightning.pytorch import LightningDataModule

from feedline._loader import loader as numpy_loader
from feedline.torch import Loader
from feedline.torch._foreign import ForeignBatches
from feedline.torch._lightning.callback import Hooks, callback_for

__all__ = ["DataModule"]


class DataModule(LightningDataModule):  # type: ignore[misc]
    """Each argument is a batched dataset or a `feedline.torch.Loader`, or a list or dict of these."""

    def __init__(self, *, train: Any = None, val: Any = None, test: Any = None, predict: Any = None) -> None:
        super().__init__()
        for stage, data in {"train": train, "val": val, "test": test, "predict": predict}.items():
            # Lightning takes a method that a class defines as a promise of data, so only the given stages get one.
            if data is not None:
                setattr(self, f"{stage}_dataloader", partial(_given, _loaders(stage, data)))

    def setup(self, stage: str) -> None:
        """Adds the callback where the entry point did not, as in a checkout that was never installed."""
        if not any(isinstance(callback, Hooks) for callback in self.trainer.callbacks):
            self.trainer.callbacks.insert(0, callback_for("lightning.pytorch"))


def _loaders(stage: str, data: Any) -> Any:
    if isinstance(data, Mapping):
        return {name: _loaders(stage, part) for name, part in data.items()}
    if isinstance(data, list | tuple):
        return [_loaders(stage, part) for part in data]
    if isinstance(data, Loader | ForeignBatches):
        return data
    if isinstance(data, numpy_loader.Loader):
        raise TypeError(f"Lightning needs tensors, and {stage}= yields NumPy arrays.\nUse feedline.torch.Loader.")
    return Loader(data)


def _given(loaders: Any) -> Any:
    return loaders
