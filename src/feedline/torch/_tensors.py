"""From batches of arrays to batches of tensors."""

import copy
from collections.abc import Callable, MutableMapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

_SHAREABLE = frozenset(map(np.dtype, ("bool", "uint8", "int32", "int64", "float16", "float32", "float64")))


def map_tensors(
    batch: Any,
    function: Callable[[torch.Tensor], torch.Tensor] = lambda tensor: tensor,
    movable: Callable[[Any], Any] | None = None,
) -> Any:
    """The batch with `function` applied to each array or tensor. Arrays become tensors that share their memory.

    `movable` instead gets, whole, each object that has a `to` method of its own, such as a `PackedSequence`.
    """
    if type(batch) is dict:
        return {key: map_tensors(value, function, movable) for key, value in batch.items()}
    if isinstance(batch, np.ndarray):
        if batch.dtype in _SHAREABLE and batch.flags.carray:
            return function(torch.from_numpy(batch))
        return batch if batch.dtype.kind in "OSUMm" or batch.dtype.names else function(_tensor(batch))
    if isinstance(batch, torch.Tensor):
        return function(batch)
    if movable is not None and _moves_itself(batch):
        return movable(batch)
    if isinstance(batch, MutableMapping):
        mapped = copy.copy(batch)  # Keeps the class, such as a tokenizer's BatchEncoding.
        for key, value in batch.items():
            mapped[key] = map_tensors(value, function, movable)
        return mapped
    if isinstance(batch, tuple):
        parts = [map_tensors(part, function, movable) for part in batch]
        return type(batch)(*parts) if hasattr(batch, "_fields") else tuple(parts)
    if isinstance(batch, list) and not (batch and isinstance(batch[0], str | bytes | int | float)):
        return [map_tensors(item, function, movable) for item in batch]
    return batch


def _moves_itself(value: Any) -> bool:
    """The `to` of transformers' batches only moves each field, which the loader can do ahead of use."""
    to = getattr(type(value), "to", None)
    return callable(to) and not str(getattr(to, "__module__", "")).startswith("transformers.")


def _tensor(array: NDArray[Any]) -> torch.Tensor:
    if not (array.flags.writeable and array.dtype.isnative) or any(stride < 0 for stride in array.strides):
        array = array.astype(array.dtype.newbyteorder("="), order="C")
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)
