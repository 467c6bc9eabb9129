"""Normalising images on the device, so that a quarter of the bytes cross the bus."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import numpy as np
import torch

from feedline.vision._format import Format


def normalizer(formats: Format | tuple[Format, ...], key: str) -> Callable[[Any], Any]:
    """The function that turns the uint8 pixels in a batch's field `key` into a format: one for each view."""

    @cache
    def constants(format: Format, device: torch.device) -> torch.Tensor:
        return torch.from_numpy(np.array([format.scale, format.bias], np.float32)).to(device)

    def convert(pixels: torch.Tensor, format: Format) -> torch.Tensor:
        if format.name == "uint8":
            return pixels
        scale, bias = constants(format, pixels.device)[..., None, None]
        return pixels.float().mul_(scale).add_(bias).to(getattr(torch, format.name))

    def normalize(batch: Any) -> Any:
        if isinstance(batch, Mapping):
            field = key if key in batch else "data"  # Bare images lie there in a batch that has "valid".
            return {**batch, field: normalize(batch[field])}
        return tuple(map(convert, batch, formats)) if isinstance(formats, tuple) else convert(batch, formats)

    return normalize
