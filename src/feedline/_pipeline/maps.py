"""Operations that call a user's function."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from feedline._pipeline.blame import blame
from feedline._pipeline.global_generators import Seeder
from feedline._pipeline.operation import Context, Operation


@dataclass(frozen=True)
class UsersFunction(Operation):
    function: Callable[..., Any]
    seeder: Seeder = field(default_factory=Seeder, init=False, repr=False, compare=False)

    @property
    def _runs_users_code(self) -> bool:
        return True

    @property
    def _function_name(self) -> str:
        return getattr(self.function, "__name__", type(self.function).__name__)

    def _calls(self, call: Callable[[int], Any], count: int, context: Context) -> list[Any]:
        """`call(index)` for each record, with the worker's progress marked and the record named in any exception."""
        loop = partial(_loop, count, context)
        return self.seeder.run(context.keys, loop, call) if context.workspace.owns_process else loop(call)


@dataclass(frozen=True)
class Map(UsersFunction):
    @property
    def _name(self) -> str:
        return f"map({self._function_name})"

    def _apply(self, records: Sequence[Any], context: Context) -> Sequence[Any]:
        return self._calls(lambda index: self.function(records[index]), len(records), context)


@dataclass(frozen=True)
class GetItem(Map):
    """A user's `__getitem__` may do anything, so it runs as their functions do."""

    @property
    def _name(self) -> str:
        return "__getitem__"


@dataclass(frozen=True)
class Collator(Map):
    """A user's `collate=`, whose one record is a list of records."""

    @property
    def _name(self) -> str:
        return f"collate({self._function_name})"


@dataclass(frozen=True)
class RandomMap(UsersFunction):
    @property
    def _is_random(self) -> bool:
        return True

    @property
    def _name(self) -> str:
        return f"random_map({self._function_name})"

    def _apply(self, records: Sequence[Any], context: Context) -> Sequence[Any]:
        keys = context.keys().tolist()

        def call(index: int) -> Any:
            return self.function(records[index], np.random.Generator(np.random.PCG64(keys[index])))

        return self._calls(call, len(records), context)


def _loop(count: int, context: Context, call: Callable[[int], Any]) -> list[Any]:
    results: list[Any] = []
    mark = context.workspace.mark
    try:
        for index in range(count):
            mark(context.places[index])
            results.append(call(index))
    except Exception as error:
        blame(error, context.locate(len(results)))
        raise
    finally:
        mark()
    return results
