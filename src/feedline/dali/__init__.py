"""feedline with NVIDIA DALI doing the decoding, or running your own graph."""

from feedline._extras import require

require("nvidia.dali", "dali", "nvidia-dali-cuda130")

from feedline.dali._batches import Batches
from feedline.dali._loader import Loader

__all__ = ["Batches", "Loader"]
