"""`map(writes=)`: a user's function that is held to the fields which it declares."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from feedline._errors import DataError
from feedline._ops.maps import BatchedMap, UserFunction
from feedline._ops.operation import Context, Operation


@dataclass(frozen=True)
class Writing(Operation):
    """Takes only `fields` from the function's results. So a plan that needs another field can leave it out."""

    function: UserFunction
    fields: tuple[str, ...]

    runs_user_code = True

    @property
    def tag(self) -> str:
        """The function's own, so that declaring its fields leaves its draws as they were."""
        return self.function.tag

    @property
    def name(self) -> str:
        return self.function.name

    @property
    def identity(self) -> object:
        return [self.function.identity, self.fields]

    @property
    def is_random(self) -> bool:
        return self.function.is_random

    @property
    def writes(self) -> tuple[str, ...]:
        return self.fields

    def apply(self, records: Sequence[Any], context: Context) -> Sequence[Any]:
        records = [self._dict(record, "takes", index, context) for index, record in enumerate(records)]
        results = self.function.apply([dict(record) for record in records], context)
        return [self._merged(records[index], result, index, context) for index, result in enumerate(results)]

    def _merged(self, record: Mapping[str, Any], result: Any, index: int, context: Context) -> dict[str, Any]:
        result = self._dict(result, "returns", index, context)
        got_copies = isinstance(self.function, BatchedMap)
        for name in result.keys() - self.fields:
            if name not in record or not (got_copies or result[name] is record[name]):
                raise DataError(
                    f"{context.locate(index)}: {self.name} sets field {name!r}, which is not in its writes=.\n"
                    "Add it there, or return only the fields that are."
                )
        return {**record, **{name: result[name] for name in self.fields if name in result}}

    def _dict(self, value: Any, verb: str, index: int, context: Context) -> Mapping[str, Any]:
        if not isinstance(value, Mapping):
            raise DataError(
                f"{context.locate(index)}: with writes=, {self.name} {verb} a dict, not a {type(value).__name__}.\n"
                "Leave writes= out for other records."
            )
        return value


def declared(function: UserFunction, writes: str | Sequence[str] | None) -> Operation:
    if writes is None:
        return function
    fields = tuple(writes) if isinstance(writes, list | tuple) else (writes,)
    if not (fields and all(isinstance(name, str) for name in fields)):
        raise TypeError(f'writes takes the names of fields, as in writes=["caption"], not {writes!r}.')
    return Writing(function, tuple(map(str, fields)))
