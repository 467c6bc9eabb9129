"""Normalising images on the device, so that a quarter of the bytes cross the bus."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch

from feedline.vision._format import Format


def normalizer(format: Format, key: str) -> Callable[[Any], Any]:
    """The function that turns the uint8 pixels in a batch's field `key` into this format."""
    dtype = getattr(torch, format.dtype.name)

    @cache
    def constants(device: torch.device) -> torch.Tensor:
        return torch.from_numpy(np.array([format.scale, format.bias], np.float32)).to(device)

    def normalize(batch: Any) -> Any:
        if isinstance(batch, torch.Tensor):  # The records were bare images.
            scale, bias = constants(batch.device)[..., None, None]
            return batch.float().mul_(scale).add_(bias).to(dtype)
        field = key if key in batch else "data"
        return {**batch, field: normalize(batch[field])}

    return normalize
