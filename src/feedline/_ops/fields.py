"""Operations that rename and drop fields."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from feedline._errors import DataError
from feedline._ops.operation import Context, Operation
from feedline._records.columns import Columns
from feedline._records.needs import Needs


class FieldOperation(Operation):
    """Looks at names alone, so it treats a table of columns as it does one record."""

    @abstractmethod
    def sources(self, names: Sequence[str]) -> dict[str, str]:
        """For each field of the result, the field that it comes from."""

    def source_of(self, field: str) -> str | None:
        return self.sources([field]).get(field)

    @property
    def identity(self) -> object:
        return str(self)

    def apply(self, records: Sequence[Any], context: Context) -> Sequence[Any]:
        if isinstance(records, Columns):
            return Columns(self._fields(records.columns, context, 0), len(records))
        return [self._fields(record, context, index) for index, record in enumerate(records)]

    def _fields(self, record: Any, context: Context, index: int) -> dict[str, Any]:
        if not isinstance(record, Mapping):
            raise DataError(
                f"{context.locate(index)}: {self} needs a dict, and the record is of type {type(record).__name__}.\n"
                "Make it a dict with map() first."
            )
        try:
            return {new: record[old] for new, old in self.sources(list(record)).items()}
        except KeyError as error:
            raise DataError(
                f"{context.locate(index)}: {self} finds no field {error}.\nChoose among {list(record)}."
            ) from None


@dataclass(frozen=True)
class Rename(FieldOperation):
    new_names: Mapping[str, str]
    tag = "Rename"

    def sources(self, names: Sequence[str]) -> dict[str, str]:
        # A renamed field keeps its place, and replaces one that has its new name.
        in_place = {self.new_names.get(name, name): name for name in names}
        return in_place | {new: old for old, new in self.new_names.items()}

    def needs(self, after: Needs) -> Needs:
        return after.without(self.new_names.values()).plus(self.new_names)

    def only(self, after: Needs) -> Operation | None:
        used = {old: new for old, new in self.new_names.items() if after.has(old) or after.has(new)}
        return Rename(used) if used else None

    def __str__(self) -> str:
        return f"rename({', '.join(f'{old}={new!r}' for old, new in self.new_names.items())})"


@dataclass(frozen=True)
class RenameEither(Rename):
    """Several fields get one name, and a record has just one of them, as in a tar of .jpg and .png files."""

    def source_of(self, field: str) -> str | None:
        return None if len(self._olds(field)) > 1 else super().source_of(field)

    def only(self, after: Needs) -> Operation | None:
        return self if super().only(after) else None

    def _olds(self, new_name: str) -> list[str]:
        return [old for old, new in self.new_names.items() if new == new_name]

    def sources(self, names: Sequence[str]) -> dict[str, str]:
        return Rename({old: new for old, new in self.new_names.items() if old in names}).sources(names)

    def _fields(self, record: Any, context: Context, index: int) -> dict[str, Any]:
        fields = super()._fields(record, context, index)
        for olds in map(self._olds, self.new_names.values()):
            if sum(old in record for old in olds) != 1:
                raise DataError(
                    f"{context.locate(index)}: {self} needs just one of {olds}, and the record has {list(record)}.\n"
                    "Correct the names, or add .skip_errors() to train past it."
                )
        return fields


@dataclass(frozen=True)
class Select(FieldOperation):
    keys: tuple[str, ...]
    tag = "Select"

    def sources(self, names: Sequence[str]) -> dict[str, str]:
        return {key: key for key in self.keys}

    def only(self, after: Needs) -> Operation | None:
        for name in sorted(after.names.difference(self.keys))[:1]:
            raise ValueError(f"{self} drops field {name!r}, which is needed after it.\nKeep it, or select() later.")
        return None if after.also is None else Select(tuple(filter(after.has, self.keys)))

    def __str__(self) -> str:
        return f"select({', '.join(map(repr, self.keys))})"
