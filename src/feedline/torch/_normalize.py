"""Normalising images on the device, so that a quarter of the bytes cross the bus."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import torch

from feedline._engine.batching import BatchMaker
from feedline._ops.fields import FieldOperation
from feedline._ops.reader import Chain
from feedline._ops.skipping import SkipErrors
from feedline.vision import Decode


def defer_normalization(maker: BatchMaker) -> tuple[BatchMaker, Callable[[Any], Any]]:
    """A maker that stops at uint8 pixels, and the function that finishes its batches.

    Nothing is deferred where a user's function would see the pixels.
    """
    operations = maker.reader.chain.operations
    place = max(
        (n for n, operation in enumerate(operations) if not isinstance(operation, FieldOperation | SkipErrors)),
        default=-1,
    )
    decode = operations[place] if place >= 0 else None
    if not isinstance(decode, Decode) or decode._format.dtype == np.uint8:
        return maker, _unchanged
    if maker.batching.collate.operations or maker.batching.chain.operations:
        return maker, _unchanged
    key: str | None = decode.key
    for operation in operations[place + 1 :]:
        if isinstance(operation, FieldOperation):
            key = next((new for new, old in operation._sources([key or ""]).items() if old == key), None)
    if key is None:
        return maker, _unchanged
    as_bytes = (*operations[:place], replace(decode, normalize=None, dtype=None), *operations[place + 1 :])
    return replace(maker, reader=replace(maker.reader, chain=Chain(as_bytes))), _normalizer(decode, key)


def _unchanged(batch: Any) -> Any:
    return batch


def _normalizer(decode: Decode, key: str) -> Callable[[Any], Any]:
    dtype = getattr(torch, decode._format.dtype.name)

    @cache
    def constants(device: torch.device) -> torch.Tensor:
        return torch.from_numpy(np.array([decode._format.scale, decode._format.bias], np.float32)).to(device)

    def normalize(batch: Any) -> Any:
        if isinstance(batch, torch.Tensor):  # The records were bare images.
            scale, bias = constants(batch.device)[..., None, None]
            return batch.float().mul_(scale).add_(bias).to(dtype)
        field = key if key in batch else "data"
        return {**batch, field: normalize(batch[field])}

    return normalize
