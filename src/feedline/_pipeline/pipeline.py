"""What `Dataset` and `Stream` have in common."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np

from feedline._pipeline.arguments import one_of, require_callable, whole_number
from feedline._pipeline.batching import Batching, ByCount, Collate
from feedline._pipeline.fields import Rename, Select
from feedline._pipeline.maps import BatchedMap, Map, RandomMap
from feedline._pipeline.operation import Operation
from feedline._plan.schedule import Schedule
from feedline._plan.steps import Last


class Pipeline(ABC):
    """An immutable description of records and their batches. Each method returns a new one and reads nothing."""

    _batching: Batching | None = None

    def map(self, fn: Callable[[Any], Any] | Operation, batched: bool = False) -> Self:
        """Replaces each record with `fn(record)`; after `batch`, each micro-batch.

        If `batched`, `fn` takes a list of records and returns as many. Each result must depend on its record alone.
        """
        if isinstance(fn, Operation):
            self._require_records(f"map({type(fn).__name__}(...))")
            return self._then(fn)
        require_callable("map", fn)
        if batched:
            self._require_records("map(batched=True)")
        return self._then(BatchedMap(fn) if batched else Map(fn))

    def random_map(self, fn: Callable[[Any, np.random.Generator], Any]) -> Self:
        """Like `map`, with a generator keyed by the seed, the epoch, the record and the operation."""
        require_callable("random_map", fn)
        return self._then(RandomMap(fn))

    def rename(self, /, **new_names: str) -> Self:
        """Renames fields: `rename(old="new")`."""
        if len(set(new_names.values())) < len(new_names):
            raise ValueError(f"rename gives two fields one name: {new_names}.")
        return self._then(Rename(new_names))

    def select(self, *keys: str) -> Self:
        """Keeps these fields alone."""
        if not keys or not all(isinstance(key, str) for key in keys):
            raise TypeError(f"select takes the names of fields, as in select('image', 'label'), not {keys!r}.")
        return self._then(Select(keys))

    def batch(
        self,
        size: int | None = None,
        last: Last = "keep",
        collate: Collate | None = None,
        *,
        per_shard: int | None = None,
    ) -> Self:
        """Steps of `size` records over all ranks, or micro-batches of `per_shard` records on each.

        The epoch's remainder is a short step ("keep"), left out ("drop"), or filled with copies that `batch["valid"]`
        marks ("pad"). `collate` turns a list of records into a batch.
        """
        self._require_records("batch")
        if (size is None) == (per_shard is None):
            raise TypeError("batch takes either size, counted over all ranks, or per_shard.")
        one_of("last", last, Last)
        count = whole_number("size", size) if per_shard is None else whole_number("per_shard", per_shard)
        return self._with(_batching=Batching.of(ByCount(count, per_shard is not None, last), collate))

    @property
    @abstractmethod
    def _is_endless(self) -> bool: ...

    @property
    @abstractmethod
    def _needs_shuffle(self) -> bool:
        """Whether a framework that shuffles by default should."""

    @abstractmethod
    def _identity(self) -> dict[str, Any]:
        """All that a position depends on for its meaning, and nothing about where the data is mounted."""

    @abstractmethod
    def _schedule(self, shard: int = 0, shards: int = 1, accumulate: int = 1, limit: int | None = None) -> Schedule: ...

    @abstractmethod
    def _on_records(self, operation: Operation) -> Self: ...

    def _then(self, operation: Operation) -> Self:
        if self._batching is None:
            return self._on_records(operation)
        return self._with(_batching=replace(self._batching, chain=self._batching.chain.then(operation)))

    def _with(self, **changes: Any) -> Self:
        changed = copy.copy(self)
        vars(changed).update(changes)
        return changed

    def _require_records(self, method: str) -> None:
        if self._batching is not None:
            raise ValueError(f"{method} works on records, and these are already batched.\nMove it before batch().")
