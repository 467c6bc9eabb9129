"""What `Dataset` and `Stream` have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self, TypeVar

import numpy as np

from feedline._arguments import one_of, require_callable, whole_number
from feedline._describing import Described, changed, described
from feedline._engine.batching import UNBATCHED, Batching, ByCount, Collate, by_count
from feedline._engine.program import Program
from feedline._ops.fields import Rename, RenameEither, Select
from feedline._ops.flat_map import FlatMap
from feedline._ops.maps import BatchedMap, Map, RandomMap
from feedline._ops.operation import BuiltIn, Operation, operation_of
from feedline._ops.skipping import SkipErrors
from feedline._ops.writing import declared
from feedline._plan.steps import Last
from feedline._text.budget import Budget, TooLong, keys_of
from feedline._text.length_budget import LengthBudget, TooLongToCut
from feedline._text.rows import PackMode, names_to_keep


class Pipeline(Described, ABC):
    """An immutable description of records and their batches. Each method returns a new one and reads nothing."""

    _batching: Batching | None = None

    @described
    def map(
        self,
        fn: Callable[[Any], Any] | BuiltIn | Operation,
        batched: bool = False,
        *,
        writes: str | Sequence[str] | None = None,
    ) -> Self:
        """Replaces each record with `fn(record)`; after `batch`, each micro-batch.

        If `batched`, `fn` takes a list of records and returns as many. Each result must depend on its record alone.
        With `writes`, `fn` sets those fields and the others stay, so planning by another field need not call it.
        """
        if isinstance(fn, BuiltIn | Operation):
            self._require_records(f"map({type(fn).__name__}(...))")
            if writes is not None:
                raise TypeError(f"{type(fn).__name__} knows which fields it writes.\nLeave writes= out.")
            return self._then(operation_of(fn) if isinstance(fn, BuiltIn) else fn)
        require_callable("map", fn)
        if batched:
            self._require_records("map(batched=True)")
        return self._then(declared(BatchedMap(fn) if batched else Map(fn), writes))

    @described
    def random_map(
        self, fn: Callable[[Any, np.random.Generator], Any], *, writes: str | Sequence[str] | None = None
    ) -> Self:
        """Like `map`, with a generator keyed by the seed, the epoch, the record and the operation."""
        require_callable("random_map", fn)
        return self._then(declared(RandomMap(fn), writes))

    @described
    def flat_map(self, fn: Callable[[Any], Iterable[Any]], *, version: str = "") -> Self:
        """Replaces each record with those that `fn(record)` returns or yields: any number, or none.

        A stream makes them on the fly. A dataset counts them in one stored pass, as for `filter`, and calls `fn` again
        to read one. Add `cache()` after it if that is expensive.
        """
        self._require_records("flat_map")
        require_callable("flat_map", fn)
        return self._flattened(FlatMap(fn), str(version))

    @described
    def filter(self, fn: Callable[[Any], object], *, version: str = "") -> Self:
        """Keeps the records for which `fn(record)` is true.

        A stream decides on the fly. A dataset makes one stored pass at first use, so that its length stays exact.
        Change `version` to make that pass again, as for `cache`.
        """
        self._require_records("filter")
        require_callable("filter", fn)
        return self._filtered(fn, str(version))

    @described
    def skip_errors(self, limit: int = 100) -> Self:
        """Skips a record that cannot be read, or that an earlier operation fails on.

        A stream leaves it out. A dataset puts another of its records in its place, the same one on any ranks. Each
        skip is logged, and one past `limit` in a shard's epoch raises. I/O errors are retried and never skipped.
        """
        return self._guarded(SkipErrors(whole_number("limit", limit, least=0)))

    @described
    def repeat(self, times: int | None = None) -> Self:
        """`times` passes as one epoch, each with its own order and draws. Endless by default."""
        times = None if times is None else whole_number("times", times)
        return self if self._program().is_endless else self._repeated(times)

    @described
    def rename(self, /, **new_names: str) -> Self:
        """Renames fields: `rename(old="new")`. If several get one name, each record must have just one of them."""
        is_one_to_one = len(set(new_names.values())) == len(new_names)
        return self._then(Rename(new_names) if is_one_to_one else RenameEither(new_names))

    @described
    def select(self, *keys: str) -> Self:
        """Keeps these fields alone."""
        if not keys or not all(isinstance(key, str) for key in keys):
            raise TypeError(f"select takes the names of fields, as in select('image', 'label'), not {keys!r}.")
        return self._then(Select(keys))

    @described
    def batch(
        self,
        size: int | Mapping[int, int] | None = None,
        last: Last = "keep",
        collate: Collate | None = None,
        *,
        per_shard: int | None = None,
        group_by: str | None = None,
        version: str = "",
    ) -> Self:
        """Steps of `size` records over all ranks, or micro-batches of `per_shard` records on each.

        The epoch's remainder is a short step ("keep"), left out ("drop"), or filled with copies that `batch["valid"]`
        marks ("pad"). `collate` turns a list of records into a batch.

        `size` may be a schedule such as `{0: 256, 512_000: 1024}`, from the records drawn so far in the run to the size
        from then on. Its loader needs `steps=`.

        With `group_by`, every step of a dataset holds one value of that field, and each value has its own remainder.
        The values are stored at first use. Change `version` to read them again, as for `cache`.
        """
        self._require_records("batch")
        if (size is None) == (per_shard is None):
            raise TypeError("batch takes either size, counted over all ranks, or per_shard.")
        one_of("last", last, Last)
        grouping = by_count(size, per_shard, last)
        if group_by is None:
            return changed(self, _batching=Batching.of(grouping, collate))
        if not isinstance(grouping, ByCount):
            raise ValueError("batch takes a schedule of sizes or group_by=, not both.\nGive the groups one size.")
        return self._by_group(_field("group_by", group_by), grouping, collate, str(version))

    @described
    def batch_by_tokens(
        self,
        max_tokens: int,
        per_step: int | None = None,
        max_records: int | None = None,
        key: str | Sequence[str] = "input_ids",
        collate: Collate | None = None,
        *,
        too_long: TooLong = "raise",
        last: Last = "keep",
    ) -> Self:
        """Micro-batches of records of nearly one length, each of at most `max_tokens` with its padding.

        A step takes one for each shard and accumulation, or `per_step` on any number of shards. A record over the
        budget raises, or is truncated or dropped. `collate` is `Pad(0)` by default. A dataset plans over all its
        lengths; each lane of a stream sorts about 32 micro-batches' worth at a time. A mix goes on as a `Stream`.
        If `key` names several fields, such as a source and its target, the budget holds for each.
        """
        self._require_records("batch_by_tokens")
        key, *others = keys_of(key)
        budget = Budget.checked(max_tokens, max_records, collate, too_long, others)
        one_of("last", last, Last)
        per_step = per_step if per_step is None else whole_number("per_step", per_step)
        data: Self = self._for_tokens()
        return data._by_tokens(key, budget, last, per_step, collate or budget.padding(key))

    @described
    def batch_by_length(
        self,
        most: float,
        key: str,
        *,
        per_step: int | None = None,
        max_records: int | None = None,
        collate: Collate | None = None,
        too_long: TooLongToCut = "raise",
        last: Last = "keep",
        version: str = "",
    ) -> Self:
        """`batch_by_tokens` for a field that holds a number, such as seconds.

        A micro-batch's count of records times its longest is at most `most`. A dataset plans from that field alone, so
        it runs no built-in decoder to do so. Sequences of different lengths need a `collate`, such as `Pad`.
        The numbers are stored at first use. Change `version` to read them again, as for `cache`.
        """
        self._require_records("batch_by_length")
        budget = LengthBudget.of(most, max_records, too_long)
        one_of("last", last, Last)
        per_step = per_step if per_step is None else whole_number("per_step", per_step)
        data: Self = self._for_tokens()
        return data._by_length(_field("key", key), budget, last, per_step, collate, str(version))

    @described
    def pack(
        self,
        length: int,
        mode: PackMode = "split",
        key: str = "input_ids",
        *,
        pad_id: int = 0,
        keep: Iterable[str] = (),
    ) -> Self:
        """Rows of `length` tokens, with `position_ids` and `labels` that keep their documents apart.

        "split" lays the documents end to end in each epoch's order. "whole" cuts no document that fits: a dataset
        packs its rows once and then shuffles them, and each lane of a stream packs about 32 at a time. A mix goes on
        as a `Stream`. With "whole", the fields in `keep` come along as lists with an item for each document.
        """
        self._require_records("pack")
        one_of("mode", mode, PackMode)
        length, pad_id = whole_number("length", length), whole_number("pad_id", pad_id, least=None)
        data: Self = self._for_tokens()
        return data._packed(key, length, mode, pad_id, names_to_keep(keep, key, mode))

    @abstractmethod
    def _program(self) -> Program: ...

    @abstractmethod
    def _on_records(self, operation: Operation) -> Self: ...

    @abstractmethod
    def _filtered(self, fn: Callable[[Any], object], version: str) -> Self: ...

    @abstractmethod
    def _flattened(self, operation: Operation, version: str) -> Self: ...

    def _guarded(self, guard: SkipErrors) -> Self:
        return self._on_records(guard)

    @abstractmethod
    def _repeated(self, times: int | None) -> Self: ...

    @abstractmethod
    def _by_tokens(self, key: str, budget: Budget, last: Last, per_step: int | None, collate: Collate) -> Self: ...

    @abstractmethod
    def _by_length(
        self, key: str, budget: LengthBudget, last: Last, per_step: int | None, collate: Collate | None, version: str
    ) -> Self: ...

    @abstractmethod
    def _by_group(self, key: str, count: ByCount, collate: Collate | None, version: str) -> Self: ...

    @abstractmethod
    def _packed(self, key: str, length: int, mode: PackMode, pad_id: int, keep: tuple[str, ...]) -> Self: ...

    def _for_tokens(self) -> Self:
        """The form of this pipeline that can be packed or batched by tokens."""
        return self

    def _then(self, operation: Operation) -> Self:
        if operation.gives_several:
            return self._flattened(operation, "")
        if self._batching is None:
            return self._on_records(operation)
        return changed(self, _batching=replace(self._batching, chain=self._batching.chain.then(operation)))

    def _require_records(self, method: str) -> None:
        if self._batching is not None:
            raise ValueError(f"{method} works on records, and these are already batched.\nMove it before batch().")


def _field(name: str, value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{name} takes the name of one field, not {value!r}.\nMake such a field with map().")
    return value


_P = TypeVar("_P", bound=Pipeline)


def program_of(data: Pipeline) -> Program:
    """The engine's view of a dataset or a stream. Its `batching` is `UNBATCHED` until `batch` is called."""
    return data._program()  # noqa: SLF001


def is_batched(data: Pipeline) -> bool:
    return program_of(data).batching is not UNBATCHED


def with_batching(data: _P, batching: Batching | None) -> _P:
    """The same records, batched otherwise or not at all. Token batches must keep their grouping."""
    return changed(data, _batching=batching)
