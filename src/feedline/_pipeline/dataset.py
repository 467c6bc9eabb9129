"""`Dataset`: an immutable description of records, their order and their batches."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, SupportsIndex, get_args, overload

import numpy as np

from feedline._pipeline.arguments import require_callable, whole_number
from feedline._pipeline.batching import Batching, BatchMaker, ByCount, Collate
from feedline._pipeline.fields import Rename, Select
from feedline._pipeline.maps import Map, RandomMap
from feedline._pipeline.operation import Operation
from feedline._pipeline.reader import Reader
from feedline._pipeline.run import Run
from feedline._pipeline.skipping import SkipCount, SkipErrors
from feedline._plan.order import AsStored, Order, Picks, Repeated, Shuffled, Sliced
from feedline._plan.schedule import Schedule
from feedline._plan.steps import Last
from feedline._sources.source import Source
from feedline._workers.workspace import Workspace

_READ_AT_ONCE = 64


class Dataset:
    """Records from a source. Each method returns a new dataset and reads nothing.

    `len`, indexing and iteration see epoch 0, and after `batch` they see whole steps. A `Loader` gives later epochs,
    shards and workers.
    """

    def __init__(self, source: Source) -> None:
        if not isinstance(source, Source):
            raise TypeError(
                f"Dataset takes a feedline.Source, not a {type(source).__name__}.\n"
                "Use feedline.sequence() for anything with a length and items."
            )
        self._reader = Reader(source)
        self._order: Order = AsStored(len(source))
        self._batching: Batching | None = None

    @property
    def source(self) -> Source:
        """Where the records come from. That of an image folder has `classes`."""
        return self._reader.source

    def shuffle(self, seed: int = 0) -> Dataset:
        """A full permutation, new each epoch, that costs no memory. The seed also keys all random operations."""
        self._require_records("shuffle")
        if self._order.length is None:
            raise ValueError("An endless dataset cannot be shuffled.\nCall shuffle() before repeat().")
        seed = whole_number("seed", seed, least=None)
        return self._with(_order=Shuffled(self._order, seed), _reader=replace(self._reader, seed=seed))

    def map(self, fn: Callable[[Any], Any] | Operation) -> Dataset:
        """Replaces each record with `fn(record)`; after `batch`, each micro-batch."""
        if isinstance(fn, Operation):
            self._require_records(f"map({type(fn).__name__}(...))")
            return self._then(fn)
        require_callable("map", fn)
        return self._then(Map(fn))

    def random_map(self, fn: Callable[[Any, np.random.Generator], Any]) -> Dataset:
        """Like `map`, with a generator keyed by the seed, the epoch, the record and the operation."""
        require_callable("random_map", fn)
        return self._then(RandomMap(fn))

    def skip_errors(self, limit: int = 100) -> Dataset:
        """Replaces a record that cannot be read, or that an earlier operation fails on, with another of the dataset.

        The stand-in is the same on any ranks. Each skip is logged, and one past `limit` in a shard's epoch raises.
        I/O errors are retried and never skipped.
        """
        guard = SkipErrors(whole_number("limit", limit, least=0))
        return self._with(_reader=replace(self._reader, chain=self._reader.chain.then(guard)))

    def rename(self, /, **new_names: str) -> Dataset:
        """Renames fields: `rename(old="new")`."""
        if len(set(new_names.values())) < len(new_names):
            raise ValueError(f"rename gives two fields one name: {new_names}.")
        return self._then(Rename(new_names))

    def select(self, *keys: str) -> Dataset:
        """Keeps these fields alone."""
        if not keys or not all(isinstance(key, str) for key in keys):
            raise TypeError(f"select takes the names of fields, as in select('image', 'label'), not {keys!r}.")
        return self._then(Select(keys))

    def repeat(self, times: int | None = None) -> Dataset:
        """`times` passes as one epoch, each with its own order and draws. Endless by default."""
        times = None if times is None else whole_number("times", times)
        if self._length is None:
            return self
        if self._batching is None:
            return self._with(_order=Repeated(self._order, times))
        assert self._batching.laps is not None
        return self._with(_batching=replace(self._batching, laps=times and times * self._batching.laps))

    def batch(
        self,
        size: int | None = None,
        last: Last = "keep",
        collate: Collate | None = None,
        *,
        per_shard: int | None = None,
    ) -> Dataset:
        """Steps of `size` records over all ranks, or micro-batches of `per_shard` records on each.

        The epoch's remainder is a short step ("keep"), left out ("drop"), or filled with copies that `batch["valid"]`
        marks ("pad"). `collate` turns a list of records into a batch.
        """
        self._require_records("batch")
        if (size is None) == (per_shard is None):
            raise TypeError("batch takes either size, counted over all ranks, or per_shard.")
        if last not in get_args(Last):
            raise ValueError(f'last must be "keep", "drop" or "pad", not {last!r}.')
        count = whole_number("size", size) if per_shard is None else whole_number("per_shard", per_shard)
        return self._with(_batching=Batching.of(ByCount(count, per_shard is not None, last), collate))

    def __len__(self) -> int:
        if self._length is None:
            raise TypeError("An endless dataset has no length.\nGive repeat() a count, or the loader steps=.")
        return self._length

    def __bool__(self) -> bool:
        return self._length != 0

    @overload
    def __getitem__(self, index: slice) -> Dataset: ...
    @overload
    def __getitem__(self, index: SupportsIndex) -> Any: ...
    def __getitem__(self, index: SupportsIndex | slice) -> Any:
        """A record, or a step. A slice holds the same records in every epoch, so two slices make a safe split."""
        return self._slice(index) if isinstance(index, slice) else self.__getitems__([index])[0]

    def __getitems__(self, indexes: list[SupportsIndex]) -> list[Any]:
        """Several items in one read, as torch's `DataLoader` asks for them."""
        return self._items([self._position(index) for index in indexes], SkipCount("one read"))

    def __iter__(self) -> Iterator[Any]:
        positions = itertools.count() if self._length is None else iter(range(self._length))
        skips = SkipCount("one pass")
        while chunk := list(itertools.islice(positions, 1 if self._batching else _READ_AT_ONCE)):
            yield from self._items(chunk, skips)

    def _items(self, positions: list[int], skips: SkipCount) -> list[Any]:
        if self._batching is None:
            picks = self._order.resolve(Picks.at(np.array(positions, np.int64), 0))
            run = Run(Workspace(), range(len(picks)))
            records = list(self._reader.read(picks, run, self._order)) if positions else []
            skips.add(run.skipped)
            return records
        schedule, make = self._schedule(), self._batch_maker()
        steps = [make(next(schedule.tasks(schedule.at(0, step))), Workspace()) for step in positions]
        skips.add(skip for made in steps for skip in made.skipped)
        return [made.batch for made in steps]

    @property
    def _length(self) -> int | None:
        return self._order.length if self._batching is None else self._schedule().steps_per_epoch

    def _schedule(self, shard: int = 0, shards: int = 1, accumulate: int = 1, limit: int | None = None) -> Schedule:
        assert self._batching is not None
        steps = self._batching.grouping.steps(self._order, shards * accumulate)
        return Schedule(self._order, steps, shard, accumulate, self._batching.laps, limit)

    def _batch_maker(self) -> BatchMaker:
        assert self._batching is not None
        return BatchMaker(self._reader, self._order, self._batching)

    def _position(self, index: SupportsIndex) -> int:
        position, length = whole_number("An index", index, least=None), self._length
        if position < 0 and length is not None:
            position += length
        if position < 0 or (length is not None and position >= length):
            raise IndexError(f"Index {index} is out of range for a dataset of length {length}.")
        return position

    def _slice(self, part: slice) -> Dataset:
        length = self._length
        if length is None:
            if part.stop is None or min(part.start or 0, part.stop, part.step or 1) < 0:
                raise ValueError("A slice of an endless dataset needs a stop, and no negative numbers.")
            length = part.stop
        positions = range(length)[part]
        if self._batching is not None:
            grouping = self._batching.grouping
            if (
                not isinstance(grouping, ByCount)
                or grouping.per_shard
                or (self._batching.laps, positions.step) != (1, 1)
            ):
                raise ValueError("These batches cannot be sliced.\nSlice the records before batching them.")
            size = grouping.size
            return self._with(_batching=None)[positions.start * size : positions.stop * size]._with(
                _batching=self._batching
            )
        return self._with(_order=Sliced(self._order, positions))

    def _then(self, operation: Operation) -> Dataset:
        if self._batching is None:
            return self._with(_reader=replace(self._reader, chain=self._reader.chain.then(operation)))
        return self._with(_batching=replace(self._batching, chain=self._batching.chain.then(operation)))

    def _with(self, **changes: Any) -> Dataset:
        changed = copy.copy(self)
        vars(changed).update(changes)
        return changed

    def _require_records(self, method: str) -> None:
        if self._batching is not None:
            raise ValueError(f"{method} works on records, and these are already batched.\nMove it before batch().")
