"""Operations that call a user's function."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar

import numpy as np

from feedline._ops.blame import blame
from feedline._ops.global_generators import seeded, watched
from feedline._ops.operation import Context, Operation
from feedline._records.values import copied
from feedline._workers.own_generators import FunctionHolder


@dataclass
class Flag:
    is_set: bool = False


@dataclass(frozen=True)
class UserFunction(Operation, FunctionHolder):
    function: Callable[..., Any]
    seen_to_draw: Flag = field(default_factory=Flag, init=False, repr=False, compare=False)

    runs_user_code = True
    verb: ClassVar[str] = "map"

    @property
    def name(self) -> str:
        return f"{self.verb}({getattr(self.function, '__name__', type(self.function).__name__)})"

    @property
    def identity(self) -> object:
        return [self.tag, self.function]

    @property
    def is_random(self) -> bool:
        """Whether a call has been seen to draw from a global generator."""
        return self.seen_to_draw.is_set

    def copied_generator_warning(self) -> str | None:
        return (
            f"{self.name} holds a random generator of its own. Every worker process gets a copy, so if it draws from "
            "that, records repeat each other's draws, and differ on other ranks and after a resume.\n"
            "Seed it for each record, in random_map(). For albumentations, call "
            "compose.set_random_seed(int(rng.integers(2**32))) before compose(image=...)."
        )

    def _calls(self, call: Callable[[int], Any], count: int, context: Context) -> list[Any]:
        """`call(index)` for each record, with a heartbeat before each and the record named in any exception."""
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

    def apply(self, records: Sequence[Any], context: Context) -> Sequence[Any]:
        return self._calls(lambda index: self.function(records[index]), len(records), context)


@dataclass(frozen=True)
class BatchedMap(Map):
    """Calls the function on a list. If it draws from a global generator, each list has one record, for equal draws."""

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
            raise TypeError(
                f"{self.name} gave {len(results)} records for {len(records)}.\n"
                "Use filter() to drop some, or flat_map() to make more."
            )
        return results


@dataclass(frozen=True)
class Predicate(Map):
    """A filter's function, which turns each record into True or False. A dataset stores these in a pass."""

    tag = "Verdict"
    verb = "filter"

    def apply(self, records: Sequence[Any], context: Context) -> Sequence[Any]:
        return self._calls(lambda index: bool(self.function(records[index])), len(records), context)


@dataclass(frozen=True)
class Filter(Predicate):
    """A stream's filter: the chain drops the records for which it gives False."""


@dataclass(frozen=True)
class GetItem(Map):
    """A user's `__getitem__` may do anything, so it runs as their functions do."""

    tag = "GetItem"
    name = "__getitem__"


@dataclass(frozen=True)
class Collator(Map):
    """A user's `collate=`, whose one record is a list of records."""

    tag = "Collator"
    verb = "collate"


@dataclass(frozen=True)
class RandomMap(UserFunction):
    tag = "RandomMap"
    is_random = True
    verb = "random_map"

    def copied_generator_warning(self) -> None:
        return None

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
