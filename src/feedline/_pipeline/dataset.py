"""`Dataset`: an immutable description of records, their order and their batches."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self, SupportsIndex, overload

import numpy as np
from numpy.typing import NDArray

from feedline._arguments import whole_number
from feedline._cache.cached import Cached
from feedline._cache.field_values import FieldValues
from feedline._cache.lengths import Lengths
from feedline._cache.measured import IsTrue, Measured
from feedline._cache.passes import Pass
from feedline._describing import call, changed, described
from feedline._engine.batching import UNBATCHED, Batching, ByCount, Collate
from feedline._indexed.buckets import BySides, ByTokens
from feedline._indexed.by_length import FieldLengths, WithinBudget
from feedline._indexed.flattened import Flattened
from feedline._indexed.groups import grouped
from feedline._indexed.mix import Mix
from feedline._indexed.packing import packed
from feedline._indexed.program import DatasetProgram
from feedline._log import warn
from feedline._ops.context import TaskContext
from feedline._ops.flat_map import FlatMap
from feedline._ops.maps import Predicate
from feedline._ops.operation import Operation
from feedline._ops.reader import Reader
from feedline._ops.skipping import SkipCount, SkipErrors
from feedline._pipeline import choosing
from feedline._pipeline.pipeline import Pipeline
from feedline._pipeline.stream import Stream
from feedline._plan.choosing import Drawn
from feedline._plan.lanes import DEFAULT_LANES, Windowed
from feedline._plan.order import (
    AsStored,
    Filtered,
    Order,
    Picks,
    Repeated,
    RepeatedEach,
    Seeded,
    Shuffled,
)
from feedline._plan.steps import Last
from feedline._sources.source import Source
from feedline._storage.paths import PathLike, absolute
from feedline._streams.from_dataset import stage_of
from feedline._text.budget import Budget
from feedline._text.length_budget import LengthBudget
from feedline._text.rows import PackMode
from feedline._workers.choice import ExecutorChoice, checked_executor
from feedline._workers.workspace import Workspace

_READ_AT_ONCE = 64


class Dataset(Pipeline):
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
        self._calls = (call("Dataset", [source], {}),)
        self._reader = Reader(source)
        self._order: Order = AsStored(source)

    @property
    def source(self) -> Source:
        """Where the records come from. That of an image folder has `classes`."""
        return self._reader.source

    @described
    def shuffle(self, seed: int = 0, window: int | None = None, lanes: int = DEFAULT_LANES) -> Dataset:
        """A permutation, new each epoch, that costs no memory. The seed also keys all random operations.

        It is a full one by default. For data that is expensive to read at random, give `window`: each of `lanes` equal
        parts of the data then shuffles within that many blocks at a time.
        """
        self._require_records("shuffle")
        if self._order.passes is None:
            raise ValueError("An endless dataset cannot be shuffled.\nCall shuffle() before repeat().")
        seed = whole_number("seed", seed, least=None)
        if window is None:
            self._warn_of_random_reads("a full shuffle", "shuffle a few blocks at a time with window=")
            order: Order = Shuffled(self._order, seed)
        else:
            order = Windowed(self._order, seed, whole_number("window", window), whole_number("lanes", lanes))
        return changed(self, _order=order, _reader=replace(self._reader, seed=seed))

    @described
    def repeat_each(self, times: int) -> Dataset:
        """Each record `times` times in a row, with other draws each time. Copies in one micro-batch share a decode."""
        self._require_records("repeat_each")
        order, times = self._order, whole_number("times", times)
        if isinstance(order, Repeated) and order.times is None:  # What packs or streams looks for this one last.
            return changed(self, _order=Repeated(RepeatedEach(order.parent, times), None))
        return changed(self, _order=RepeatedEach(order, times))

    @described
    def take(self, ids: Sequence[int] | NDArray[Any]) -> Dataset:
        """The records `self[i]` for each of `ids`, in that order. As with a slice, they are the same in every epoch."""
        self._require_records("take")
        return changed(self, _order=choosing.taken(self._order, ids))

    def split(self, fraction: float, seed: int = 0, stratify: str | None = None) -> tuple[Dataset, Dataset]:
        """The rest and a random held-out part of `round(fraction * length)` records. No record is ever in both.

        Both keep this dataset's order, shuffles and repeats. With `stratify`, each value of that field is held out in
        proportion, to within one record.
        """
        self._require_records("split")
        seed = whole_number("seed", seed, least=None)
        rest, held_out = choosing.split(self._reader, self._order, fraction, seed, stratify)
        made = call("split", [fraction], {"seed": seed} | ({} if stratify is None else {"stratify": stratify}))
        return (
            changed(self, _order=rest, _calls=(*self._calls, f"{made}[0]")),
            changed(self, _order=held_out, _calls=(*self._calls, f"{made}[1]")),
        )

    @described
    def sample(self, weights: str | Sequence[float] | NDArray[Any], size: int | None = None, seed: int = 0) -> Dataset:
        """`size` independent draws, new each epoch, with chances in proportion to a field or to an array of weights.

        By default an epoch has as many records as this dataset. They come in a random order, so they need no shuffle.
        """
        self._require_records("sample")
        return self._drawn(choosing.sampled(self._reader, self._order, weights, size, seed))

    @described
    def balance(self, key: str = "label", size: int | None = None, seed: int = 0) -> Dataset:
        """Every value of a field equally often in each epoch, to within one. It needs no shuffle.

        Each value gives all its records before it repeats any, and goes on in the next epoch where it stopped. By
        default an epoch has as many records as this dataset.
        """
        self._require_records("balance")
        return self._drawn(choosing.balanced(self._reader, self._order, key, size, seed))

    @described
    def stream(self, lanes: int | None = None) -> Stream:
        """Goes on as a `Stream`, which filters and packs on the fly. Unless fully shuffled, files need no index.

        `lanes` is that of a windowed shuffle, else 64 by default.
        """
        self._require_records("stream")
        lanes = lanes if lanes is None else whole_number("lanes", lanes)
        if (fixed := self._program().lanes) and lanes not in (None, fixed):
            raise ValueError(f"This data is shuffled in {fixed} lanes, not {lanes}.\nLeave lanes= out here.")
        lanes = lanes or fixed or DEFAULT_LANES
        return Stream(stage_of(self._reader, self._order, lanes), lanes, self._order.seed)

    @described
    def cache(
        self,
        dir: PathLike | None = None,
        version: str = "",
        *,
        workers: int | None = None,
        executor: ExecutorChoice | None = None,
    ) -> Dataset:
        """Stores the records so far at first use, built by all ranks together and mapped by all.

        It is built again when the files, a tokenizer, a function or `version` changes. Data in memory needs a
        `version`. `workers` and `executor` are as for a loader.
        """
        self._require_records("cache")
        workers = workers if workers is None else whole_number("workers", workers, least=0)
        over = Pass(self._reader, self._order.base, "cache()", str(version), workers, checked_executor(executor))
        if not over.can_be_stored:
            raise ValueError(
                "cache() cannot tell when these records change, since they come from memory or have no fingerprint.\n"
                'Pass version="1", and change it whenever they do.'
            )
        source = Cached(over, None if dir is None else Path(absolute(dir)))
        return self._over(source, self._order.over(AsStored(source)))

    def count_tokens(self, key: str = "input_ids") -> int:
        """The total over the records, repeats aside. A cache knows it; other data takes one stored pass."""
        return self._lengths(key, "count_tokens").total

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
        if isinstance(index, list) or getattr(index, "shape", None):
            raise TypeError("A dataset takes one index or a slice.\nFor several records, use take(ids).")
        if not isinstance(index, slice):
            return self.__getitems__([index])[0]
        bounds = ":".join("" if bound is None else str(bound) for bound in (index.start, index.stop, index.step))
        *before, last = self._calls
        return changed(self._slice(index), _calls=(*before, f"{last}[{bounds.removesuffix(':')}]"))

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
            picks = self._order.find(Picks.at(np.array(positions, np.int64), 0))
            context = TaskContext(Workspace(), range(len(picks)))
            records = list(self._reader.read(picks, context, self._order)) if positions else []
            skips.add(context.skipped)
            return records
        schedule, work = self._program().schedule(), self._program().work
        steps = [work(work.task(next(schedule.batches(schedule.at(0, step)))), Workspace()) for step in positions]
        skips.add(skip for result in steps for skip in result.skipped)
        return [result.value for result in steps]

    def _program(self) -> DatasetProgram:
        return DatasetProgram(self._batching or UNBATCHED, self._reader, self._order)

    @property
    def _length(self) -> int | None:
        return self._order.length if self._batching is None else self._program().schedule().steps_per_epoch

    def _warn_of_random_reads(self, what: str, remedy: str) -> None:
        if cost := self._reader.records.random_access_cost:
            warn(
                f"{cost}, so {what} reads much of the data for each record.\n"
                f"Add .cache() to store the records for random access, or {remedy}."
            )

    def _lengths(self, key: str, method: str) -> Lengths:
        self._require_records(method)
        if isinstance(self._order, Windowed) and method != "count_tokens":
            self._warn_of_random_reads(f"{method}(), which plans over all records,", "call .stream() first")
        return Lengths(self._reader, self._order.base, key, f"{method}()")

    def _drawn(self, order: Drawn) -> Self:
        self._warn_of_random_reads(f"{order.verb}()", "weigh whole sources with mix()")
        return changed(self, _order=order, _reader=replace(self._reader, seed=order.seed))

    def _over(self, source: Source, order: Order) -> Self:
        return changed(self, _reader=Reader(source, seed=self._reader.seed), _order=order)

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
            if type(grouping) is not ByCount or grouping.per_shard or (self._batching.laps, positions.step) != (1, 1):
                raise ValueError("These batches cannot be sliced.\nSlice the records before batching them.")
            records = changed(self, _batching=None)[positions.start * grouping.size : positions.stop * grouping.size]
            return changed(records, _batching=self._batching)
        return changed(self, _order=choosing.sliced(self._order, positions))

    def _on_records(self, operation: Operation) -> Self:
        return changed(self, _reader=replace(self._reader, chain=self._reader.chain.then(operation)))

    def _filtered(self, fn: Callable[[Any], object], version: str) -> Self:
        reader = replace(self._reader, chain=self._reader.chain.then(Predicate(fn)))
        kept = Measured(Pass(reader, self._order.base, "filter()", version), IsTrue())
        return changed(self, _order=self._order.over(Filtered(self._order.base, kept)))

    def _flattened(self, operation: Operation, version: str) -> Self:
        reader = replace(self._reader, chain=self._reader.chain.then(operation))
        verb = "flat_map()" if isinstance(operation, FlatMap) else f"{operation.name}(stride=)"
        source = Flattened(Pass(reader, self._order.base, verb, version))
        return self._over(source, self._order.over(AsStored(source)))

    def _guarded(self, guard: SkipErrors) -> Self:
        """The pass that counts a flat_map's results comes first, so it needs the guard too."""
        if not (isinstance(self.source, Flattened) and isinstance(self._order.base, AsStored)):
            return self._on_records(guard)
        source = self.source.guarded(guard)
        reader = replace(self._reader, source=source, chain=self._reader.chain.then(guard))
        return changed(self, _reader=reader, _order=self._order.over(AsStored(source)))

    def _repeated(self, times: int | None) -> Self:
        if self._batching is None:
            return changed(self, _order=Repeated(self._order, times))
        assert self._batching.laps is not None
        return changed(self, _batching=replace(self._batching, laps=times and times * self._batching.laps))

    def _for_tokens(self) -> Any:
        """A mix or a sample has other records in each epoch, so no plan over their lengths could hold."""
        return self.stream() if isinstance(self.source, Mix) or self._order.base.variation else self

    def _by_tokens(self, key: str, budget: Budget, last: Last, per_step: int | None, collate: Collate) -> Self:
        base, seed = self._order.base, self._order.seed
        grouping = (BySides if budget.other_keys else ByTokens)(
            self._lengths(key, "batch_by_tokens"), budget, seed, last, per_step
        )
        batching = replace(Batching.of(grouping, collate), laps=self._order.passes)
        fitting = self._then(budget.truncation(key)) if budget.too_long == "truncate" else self
        return changed(fitting, _order=base if seed is None else Seeded(base, seed), _batching=batching)

    def _by_length(
        self, key: str, budget: LengthBudget, last: Last, per_step: int | None, collate: Collate | None, version: str
    ) -> Self:
        if self._reader.has_partners:
            raise ValueError("batch_by_length() would part Mixup's records from their partners.\nUse batch().")
        base, seed = self._order.base, self._order.seed
        if isinstance(self._order, Windowed):
            self._warn_of_random_reads("batch_by_length(), which plans over all records,", "call .stream() first")
        lengths = FieldLengths(FieldValues(self._reader, base, key, "batch_by_length()", version), budget)
        grouping = ByTokens(lengths, budget, seed, last, per_step)
        batching = replace(Batching.of(grouping, collate), laps=self._order.passes)
        order = WithinBudget(base if seed is None else Seeded(base, seed), grouping)
        return changed(self, _order=order, _batching=batching)

    def _by_group(self, key: str, count: ByCount, collate: Collate | None, version: str) -> Self:
        order, batching = grouped(self._reader, self._order, key, count, collate, version)
        return changed(self, _order=order, _batching=batching)

    def _packed(self, key: str, length: int, mode: PackMode, pad_id: int, keep: tuple[str, ...]) -> Self:
        return self._over(*packed(self._lengths(key, "pack"), self._order, length, mode, pad_id, keep))
