"""How records are grouped into steps, and the one way to finish a micro-batch."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from time import perf_counter
from typing import Any, ClassVar

from feedline._arguments import require_callable, schedule_of, whole_number
from feedline._errors import DataError
from feedline._ops.chain import Chain
from feedline._ops.collate import Collation, collate
from feedline._ops.context import TaskContext
from feedline._ops.maps import Collator
from feedline._plan.order import Order, Picks
from feedline._plan.ramp import RampedSteps, Sizes
from feedline._plan.schedule import Position
from feedline._plan.steps import FixedSteps, LastOrFill, Steps
from feedline._workers.workspace import NO_RECORD

Collate = Callable[[list[Any]], Any]


class Grouping(ABC):
    """A rule for steps that holds for any number of micro-batches in a step."""

    last: LastOrFill
    sorts_records: ClassVar[bool] = False
    """Whether a step is chosen by its records' lengths or values, and is not simply the next ones of the order."""

    @abstractmethod
    def steps(self, order: Order, parts: int) -> Steps: ...

    @property
    @abstractmethod
    def signature(self) -> str:
        """What a state must agree on for its offset to mean the same."""

    @property
    def pads(self) -> bool:
        return self.last in ("pad", "fill")

    def verify(self, records: Sequence[Any], picks: Picks, order: Order, locate: Callable[[int], str]) -> None:
        """Raises `DataError` if the records are no longer what the step was planned from."""
        return

    def accumulate(self, shards: int, asked: int | None, default: int = 1) -> int:
        """Micro-batches in a shard's part of a step."""
        return asked or default

    @property
    def grows_with_shards(self) -> bool:
        return True


@dataclass(frozen=True)
class ByCount(Grouping):
    size: int
    per_shard: bool
    last: LastOrFill

    def steps(self, order: Order, parts: int) -> Steps:
        return self.fixed_steps(order, parts)

    def fixed_steps(self, order: Order, parts: int) -> FixedSteps:
        size = self.size * parts if self.per_shard else self.size
        period = order.base.length and order.base.length * order.copies if order.lanes > 1 else None
        return FixedSteps(order.length, size, self.last, parts, order.lanes, period)

    @property
    def signature(self) -> str:
        return "batch(per_shard=...)" if self.per_shard else f"batch({self.size})"

    @property
    def grows_with_shards(self) -> bool:
        return self.per_shard


@dataclass(frozen=True)
class Ramped(Grouping):
    """`batch` with a schedule of sizes over all ranks."""

    sizes: Sizes
    last: LastOrFill

    def steps(self, order: Order, parts: int) -> RampedSteps:
        length, largest = order.length, max(size for _, size in self.sizes)
        if length is not None and length < (largest if self.last == "drop" else 1):
            raise DataError(
                f"{length} records make no step of {largest}, which batch's schedule asks for.\n"
                'Use smaller sizes, last="keep", or repeat() before batch().'
            )
        return RampedSteps(ByCount(self.sizes[0][1], False, self.last).fixed_steps(order, parts), self.sizes)

    @property
    def signature(self) -> str:
        return f"batch({dict(self.sizes) if self.sizes[1:] else self.sizes[0][1]})"

    def before(self, order: Order, position: Position) -> "Ramped":
        """The part of the schedule that the steps begun so far have used, whatever the split and `last` were."""
        steps = Ramped(self.sizes, "keep").steps(order, 1)
        return Ramped(steps.sizes_before(position.lap, position.offset + bool(position.micro)), self.last)

    @property
    def grows_with_shards(self) -> bool:
        return False


def by_count(size: int | Mapping[int, int] | None, per_shard: int | None, last: LastOrFill) -> Grouping:
    """The grouping for the arguments of `batch`."""
    if isinstance(per_shard, Mapping):
        raise TypeError(
            "per_shard takes no schedule, since its steps would change size at another step on other ranks.\n"
            "Pass the schedule as size, counted over all ranks."
        )
    if isinstance(size, Mapping):
        return Ramped(schedule_of("size", size, partial(whole_number, "size")), last)
    count = whole_number("size", size) if per_shard is None else whole_number("per_shard", per_shard)
    return ByCount(count, per_shard is not None, last)


class PerStep(Grouping):
    """A grouping of token batches, whose `per_step` fixes the micro-batches in a step over all shards."""

    sorts_records = True
    per_step: int | None

    def accumulate(self, shards: int, asked: int | None, default: int = 1) -> int:
        if (per_step := self.per_step) is None:
            return super().accumulate(shards, asked, default)
        if per_step % shards:
            raise ValueError(
                f"per_step={per_step} cannot be shared evenly by {shards} shards.\nUse a multiple of {shards}."
            )
        if asked not in (None, per_step // shards):
            raise ValueError(
                f"per_step={per_step} on {shards} shards means accumulate={per_step // shards}, and this is {asked}.\n"
                "Leave one of the two out."
            )
        return per_step // shards


@dataclass(frozen=True)
class Batching:
    """All that a pipeline says from `batch` on."""

    grouping: Grouping
    collate: Chain
    """The user's collator as a chain of one. If the chain is empty, `built_in` collates."""
    built_in: Collation | None = None
    chain: Chain = Chain(scope="batch/")
    """The operations after `batch`, which take whole micro-batches."""
    laps: int | None = 1

    @classmethod
    def of(cls, grouping: Grouping, collate: Collate | None) -> "Batching":
        if collate is None or isinstance(collate, Collation):
            return cls(grouping, Chain(), collate)
        require_callable("collate", collate)
        return cls(grouping, Chain((Collator(collate),)))

    @property
    def runs_user_code(self) -> bool:
        return self.collate.runs_user_code or self.chain.runs_user_code

    @property
    def needs_process(self) -> bool:
        return self.collate.needs_process or self.chain.needs_process

    def finish(
        self,
        records: Sequence[Any],
        seed: int,
        picks: Picks,
        locate: Callable[[int], str],
        valid: Any,
        context: TaskContext,
    ) -> Any:
        """The micro-batch, with `valid` as a field unless that is None. The first pick keys any draws."""
        if self.collate.operations:
            batch = _through(self.collate, list(records), seed, picks, locate, context)
        else:
            start = perf_counter()
            merge = collate if self.built_in is None else self.built_in._collate  # noqa: SLF001
            batch = merge(records, locate, context.workspace)
            context.charge("collate", start)
        batch = batch if valid is None else with_field(batch, "valid", valid)
        batch = _through(self.chain, batch, seed, picks, locate, context) if self.chain.operations else batch
        is_marked = valid is None or (isinstance(batch, Mapping) and "valid" in batch)
        return batch if is_marked else with_field(batch, "valid", valid)


UNBATCHED = Batching(ByCount(1, per_shard=True, last="keep"), Chain())
"""The batching in the program of data that `batch` has not been called on."""


def _through(
    chain: Chain, batch: Any, seed: int, picks: Picks, locate: Callable[[int], str], context: TaskContext
) -> Any:
    whole, prefix = context.at([NO_RECORD]), "the batch that starts with " * (len(picks) > 1)
    return chain.apply(slice(None), [batch], seed, picks[:1], lambda _: prefix + locate(0), whole)[0]


def with_field(batch: Any, key: str, value: Any) -> dict[str, Any]:
    """The batch as a dict with one more field. A batch that is no dict goes under "data"."""
    if not isinstance(batch, Mapping):
        return {"data": batch, key: value}
    if key in batch:
        raise DataError(
            f"The records have a field {key!r}, a name that the batch needs.\nGive it another with rename()."
        )
    return {**batch, key: value}
