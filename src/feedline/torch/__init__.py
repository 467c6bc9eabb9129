"""feedline for PyTorch."""

from feedline._extras import require

require("torch", "torch")

from feedline.torch._iterable import IterableDataset
from feedline.torch._loader import Loader

__all__ = ["IterableDataset", "Loader"]
