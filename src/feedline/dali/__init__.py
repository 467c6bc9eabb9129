"""feedline with NVIDIA DALI doing the decoding, or running your own graph."""

from feedline._extras import require

require("nvidia.dali", "dali")

from feedline.dali._batches import Batches
from feedline.dali._loader import Loader

__all__ = ["Batches", "Loader"]
