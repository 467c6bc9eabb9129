"""Operations that call a user's function."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from feedline._ops.blame import blame
from feedline._ops.global_generators import seeded, watched
from feedline._ops.operation import Context, Operation
from feedline._records.values import copied


@dataclass
class Flag:
    is_set: bool = False


@dataclass(frozen=True)
class UserFunction(Operation):
    function: Callable[..., Any]
    seen_to_draw: Flag = field(default_factory=Flag, init=False, repr=False, compare=False)

    @property
    def runs_user_code(self) -> bool:
        return True

    @property
    def identity(self) -> object:
        return [self.tag, self.function]

    @property
    def is_random(self) -> bool:
        """As far as its calls so far have shown."""
        return self.seen_to_draw.is_set

    @property
    def _function_name(self) -> str:
        return getattr(self.function, "__name__", type(self.function).__name__)

    def _calls(self, call: Callable[[int], Any], count: int, context: Context) -> list[Any]:
        """`call(index)` for each record, with the worker's progress marked and the record named in any exception."""
        loop = partial(_loop, count, context)
        if not context.workspace.owns_process:
            return loop(call)
        if context.may_draw:
            return seeded(context.keys().tolist(), loop, call)
        results, drew = watched(partial(loop, call))
        self.seen_to_draw.is_set |= drew
        return results


@dataclass(frozen=True)
class Map(UserFunction):
    tag = "Map"

    @property
    def name(self) -> str:
        return f"map({self._function_name})"

    def apply(self, records: Sequence[Any], context: Context) -> Sequence[Any]:
        return self._calls(lambda index: self.function(records[index]), len(records), context)


@dataclass(frozen=True)
class BatchedMap(Map):
    """One that draws from a global generator gets lists of one record: its draws must not depend on the others."""

    tag = "BatchedMap"

    def apply(self, records: Sequence[Any], context: Context) -> Sequence[Any]:
        if len(records) > 1 and not self.is_random:
            whole = Context(
                context.keys, lambda _: f"the batch of {context.locate(0)}", context.workspace, may_draw=False
            )
            try:
                (results,) = self._calls(lambda _: self._checked(list(records)), 1, whole)
            except Exception:
                self._singly(records, context)  # Names the record, if one is at fault.
                raise
            if not self.is_random:
                return list(results)
        return self._singly(records, context)

    def _singly(self, records: Sequence[Any], context: Context) -> list[Any]:
        return self._calls(lambda index: self._checked([records[index]])[0], len(records), context)

    def _checked(self, records: list[Any]) -> list[Any]:
        results = self.function([copied(record) for record in records])  # They may be needed again.
        if isinstance(results, Mapping | str) or not isinstance(results, Iterable):
            raise TypeError(f"{self.name} must return a list of records, not a {type(results).__name__}.")
        if len(results := list(results)) != len(records):
            raise TypeError(f"{self.name} gave {len(results)} records for {len(records)}.\nUse filter() to drop some.")
        return results


@dataclass(frozen=True)
class Predicate(Map):
    """A filter's function, which turns each record into True or False. A dataset stores these in a pass."""

    tag = "Verdict"

    @property
    def name(self) -> str:
        return f"filter({self._function_name})"

    def apply(self, records: Sequence[Any], context: Context) -> Sequence[Any]:
        return self._calls(lambda index: bool(self.function(records[index])), len(records), context)


@dataclass(frozen=True)
class Filter(Predicate):
    """A stream's filter: the chain drops the records for which it gives False."""


@dataclass(frozen=True)
class GetItem(Map):
    """A user's `__getitem__` may do anything, so it runs as their functions do."""

    tag = "GetItem"

    @property
    def name(self) -> str:
        return "__getitem__"


@dataclass(frozen=True)
class Collator(Map):
    """A user's `collate=`, whose one record is a list of records."""

    tag = "Collator"

    @property
    def name(self) -> str:
        return f"collate({self._function_name})"


@dataclass(frozen=True)
class RandomMap(UserFunction):
    tag = "RandomMap"

    @property
    def is_random(self) -> bool:
        return True

    @property
    def name(self) -> str:
        return f"random_map({self._function_name})"

    def apply(self, records: Sequence[Any], context: Context) -> Sequence[Any]:
        keys = context.keys().tolist()

        def call(index: int) -> Any:
            return self.function(records[index], np.random.Generator(np.random.PCG64(keys[index])))

        return self._calls(call, len(records), context)


def _loop(count: int, context: Context, call: Callable[[int], Any]) -> list[Any]:
    results: list[Any] = []
    beat = context.workspace.beat
    try:
        for index in range(count):
            beat(context.indexes[index])
            results.append(call(index))
    except Exception as error:
        blame(error, context.locate(len(results)))
        raise
    finally:
        beat()
    return results
