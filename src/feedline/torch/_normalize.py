"""Normalising images on the device, so that a quarter of the bytes cross the bus."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch

from feedline._engine.batching import BatchMaker
from feedline.vision._format import Format


def defer_normalization(maker: BatchMaker) -> tuple[BatchMaker, Callable[[Any], Any]]:
    """A maker that stops at uint8 pixels, and the function that finishes its batches.

    Nothing is deferred where a user's function would see the pixels.
    """
    host, split = maker.split("tensors") or (maker, None)
    if split is None or split.blocker or not split.fields:
        return maker, _unchanged
    return host, _normalizer(split.device.format, split.fields[0])


def _unchanged(batch: Any) -> Any:
    return batch


def _normalizer(format: Format, key: str) -> Callable[[Any], Any]:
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
