"""The functions that start a pipeline from other datasets, or from code."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from feedline._pipeline.arguments import require_callable, whole_number
from feedline._pipeline.dataset import Dataset
from feedline._pipeline.mixing import Mix, Part, checked_weights
from feedline._pipeline.stored.cached import Shared
from feedline._plan.order import AsStored


def shared(build: Callable[[], Any], name: str) -> Dataset:
    """The records that `build()` returns or yields. One process stores them at first use, and all map that one copy.

    They are kept for later runs, until `name` or the function changes.
    """
    require_callable("shared", build)
    if not (isinstance(name, str) and name):
        raise TypeError(f"shared takes a name for the records, not {name!r}.")
    return Dataset(Shared(build, name))


def mix(
    sources: Mapping[str, Dataset],
    weights: Mapping[str, float] | None = None,
    size: int | None = None,
    *,
    temperature: float | None = None,
    may_change: bool = False,
) -> Dataset:
    """Records of each source in exact proportion. Each cycles through its own epochs.

    Args:
        sources: Unbatched datasets by name. Pack them first to weigh tokens instead of records.
        weights: A number for each name. By default each source's length to the power of `1 / temperature`.
        size: Records in an epoch, each going on where the last stopped. By default the mix is endless.
        temperature: 1, the default, keeps the natural proportions, and a higher one evens them out.
        may_change: Whether a state saved with other weights or sources may load. Each source goes on where it was.
    """
    if not (isinstance(sources, Mapping) and sources and all(isinstance(name, str) for name in sources)):
        raise TypeError('mix takes datasets by name, as in mix({"web": web, "code": code}).')
    for name, source in sources.items():
        if not isinstance(source, Dataset) or source._batching is not None:
            raise TypeError(f"mix takes unbatched datasets, and {name!r} is not one.\nBatch the mix instead.")
        if weights is None and source._is_endless:
            raise ValueError(f"{name!r} is endless, so it has no length to be weighed by.\nPass weights=.")
    if temperature is not None and (weights is not None or not 0 < temperature <= math.inf):
        raise ValueError("mix takes either weights, or a temperature above 0.")
    mixed = Mix(
        {name: Part(source._reader, source._order) for name, source in sources.items()},
        None if weights is None else checked_weights(list(sources), weights),
        temperature or 1,
        size if size is None else whole_number("size", size),
        may_change,
    )
    data = Dataset(mixed)
    return data._with(_order=AsStored(None)) if size is None else data
