"""Operations that call a user's function."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline._pipeline.blame import blame
from feedline._pipeline.operation import Context, Operation


@dataclass(frozen=True)
class Map(Operation):
    function: Callable[[Any], Any]

    def _apply(self, records: Sequence[Any], context: Context) -> Sequence[Any]:
        return _each(lambda index: self.function(records[index]), len(records), context)


@dataclass(frozen=True)
class RandomMap(Operation):
    function: Callable[[Any, "np.random.Generator"], Any]

    @property
    def _is_random(self) -> bool:
        return True

    def _apply(self, records: Sequence[Any], context: Context) -> Sequence[Any]:
        keys = context.keys().tolist()

        def call(index: int) -> Any:
            return self.function(records[index], np.random.Generator(np.random.PCG64(keys[index])))

        return _each(call, len(records), context)


def _each(call: Callable[[int], Any], count: int, context: Context) -> list[Any]:
    results: list[Any] = []
    try:
        for index in range(count):
            results.append(call(index))
    except Exception as error:
        blame(error, context.locate(len(results)))
        raise
    return results
