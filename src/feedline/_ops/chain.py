"""Operations in a row."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from time import perf_counter
from typing import Any, NamedTuple

from feedline._ops.context import TaskContext
from feedline._ops.fields import FieldOperation, Select
from feedline._ops.operation import Context, Operation, Target
from feedline._ops.skipping import SkipErrors
from feedline._plan.keys import record_keys
from feedline._plan.order import Picks
from feedline._records.columns import unstacked_fields, with_unstacked
from feedline._records.needs import Needs


class Split(NamedTuple):
    """A chain whose last heavy operation is finished on a device."""

    host: "Chain"
    device: Any
    """The operation's description of what is left to do."""
    unfinished: str
    after: tuple[Operation, ...]
    """The operations that follow, and so see the unfinished fields."""

    @property
    def blocker(self) -> Operation | None:
        """The first operation that would need the finished values."""
        return next((each for each in self.after if not isinstance(each, FieldOperation | SkipErrors)), None)

    @property
    def fields(self) -> list[str]:
        """What the unfinished field is called in the batch. It may have been dropped."""
        names = [self.unfinished]
        for operation in self.after:
            if isinstance(operation, FieldOperation) and names:
                names = [new for new, old in operation.sources(names).items() if old in names]
        return names


@dataclass(frozen=True)
class Chain:
    """Operations in a row. `scope` keeps their keys apart from another chain's."""

    operations: tuple[Operation, ...] = ()
    scope: str = ""

    def then(self, operation: Operation) -> "Chain":
        operation.require_fit_after(self.operations)
        split = self.split("tensors")
        if split and not split.blocker and (finishing := operation.finishing(split.fields, split.device)):
            return Chain((*split.host.operations, finishing), self.scope)
        return Chain((*self.operations, operation), self.scope)

    @property
    def runs_user_code(self) -> bool:
        return any(operation.runs_user_code for operation in self.operations)

    @property
    def needs_process(self) -> bool:
        return any(operation.needs_process for operation in self.operations)

    @cached_property
    def purposes(self) -> list[str]:
        """What keys each operation's draws. They count by tag, so adding a map leaves a later Decode's crops alone."""
        kinds = [self.scope + operation.tag for operation in self.operations]
        return [f"{kind}/{kinds[:place].count(kind)}" for place, kind in enumerate(kinds)]

    @cached_property
    def skip_limit(self) -> int | None:
        """The highest limit of its `skip_errors`, if it has one."""
        return max((each.limit for each in self.operations if isinstance(each, SkipErrors)), default=None)

    @property
    def only_names(self) -> bool:
        """Whether it at most renames and drops fields."""
        return all(isinstance(operation, FieldOperation) for operation in self.operations)

    def source_of(self, field: str) -> str | None:
        """The source's field whose values this field of the results holds unchanged, if there is one."""
        found: str | None = field
        for operation in reversed(self.operations):
            found = found and operation.source_of(found)
        return found

    def needs(self, after: Needs | None = None) -> Needs | None:
        """The source's fields that are used, given those of the results. None stands for all."""
        for operation in reversed(self.operations):
            if isinstance(operation, Select):
                after = Needs(frozenset(operation.keys))
            else:
                after = after and operation.needs(after)
        return after

    def only(self, after: Needs) -> tuple["Chain", Needs | None]:
        """The operations that these fields of the results depend on, and the source's fields that those use."""
        kept: list[Operation] = []
        needs: Needs | None = after
        for operation in reversed(self.operations):
            if cheapest := operation.only(needs) if needs else operation:
                kept.append(cheapest)
                needs = Chain((cheapest,)).needs(needs)
        return Chain(tuple(reversed(kept)), self.scope), needs

    def split(self, target: Target) -> Split | None:
        """Splits the last operation that can be split between the workers and `target`."""
        for index, operation in reversed(list(enumerate(self.operations))):
            if halves := operation.split(target):
                after = self.operations[index + 1 :]
                host = Chain((*self.operations[:index], halves.host, *after), self.scope)
                return Split(host, halves.rest, halves.field, after)
        return None

    def apply(
        self,
        part: slice,
        records: Sequence[Any],
        seed: int,
        picks: Picks,
        locate: Callable[[int], str],
        context: TaskContext,
    ) -> Sequence[Any]:
        """Runs some of the operations, none of which may drop a record."""
        for operation, purpose in zip(self.operations[part], self.purposes[part], strict=True):
            keys, start = partial(record_keys, seed, purpose, picks.visits, picks.ids), perf_counter()
            listed = unstacked_fields(records) if operation.runs_user_code else []
            records = operation.apply(
                records, Context(keys, locate, context.workspace, context.indexes, context.may_draw)
            )
            records = [with_unstacked(record, listed) for record in records] if listed else records
            context.charge(operation.name, start)
        return records
