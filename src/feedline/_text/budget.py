"""`batch_by_tokens`: what one micro-batch may hold, and cutting a record down to that."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np

from feedline._arguments import one_of, whole_number
from feedline._errors import DataError
from feedline._ops.operation import Context, Operation
from feedline._text.fields import is_row, role_of, tokens_of

TooLong = Literal["raise", "truncate", "drop"]


@dataclass(frozen=True)
class Budget:
    """What one micro-batch may hold."""

    max_tokens: int
    max_records: int | None
    multiple_of: int
    too_long: TooLong

    @classmethod
    def checked(cls, max_tokens: int, max_records: int | None, collate: object, too_long: TooLong) -> Self:
        one_of("too_long", too_long, TooLong)
        # The second name is that of Hugging Face's collators.
        multiple_of = getattr(collate, "multiple_of", None) or getattr(collate, "pad_to_multiple_of", None) or 1
        max_records = max_records if max_records is None else whole_number("max_records", max_records)
        return cls(whole_number("max_tokens", max_tokens, least=multiple_of), max_records, multiple_of, too_long)

    @property
    def longest(self) -> int:
        """The most tokens of a record that fits."""
        return self.max_tokens - self.max_tokens % self.multiple_of

    def width(self, lengths: Any) -> Any:
        """What records take up once padded."""
        return -(-np.clip(lengths, 1, self.longest) // self.multiple_of) * self.multiple_of

    def capacity(self, width: int) -> int:
        return min(self.max_tokens // width, self.max_records or self.max_tokens)

    def refusal(self, where: str, length: int) -> DataError:
        return DataError(
            f"{where}: {length} tokens do not fit in a micro-batch of {self.max_tokens}.\n"
            'Raise max_tokens, or pass too_long="truncate" or too_long="drop".'
        )

    def __str__(self) -> str:
        options = f"max_records={self.max_records}, multiple_of={self.multiple_of}, too_long={self.too_long!r}"
        return f"batch_by_tokens({self.max_tokens}, {options})"


@dataclass(frozen=True)
class Truncate(Operation):
    key: str
    length: int
    tag = "Truncate"

    def apply(self, records: Sequence[Any], context: Context) -> Sequence[Any]:
        tokens = tokens_of(records, self.key, context.locate)
        if tokens.lengths.max(initial=0) <= self.length:
            return records
        return self.cut(records)

    def cut(self, records: Sequence[Any]) -> list[Any]:
        return [self._cut(record) if isinstance(record, Mapping) else record[: self.length] for record in records]

    def _cut(self, record: Mapping[str, Any]) -> dict[str, Any]:
        """Each record is judged alone, so that the others of its batch change nothing."""
        count = len(record[self.key])
        return {
            name: value[: self.length]
            if name == self.key or (role_of(name) and is_row(value) and len(value) == count)
            else value
            for name, value in record.items()
        }
