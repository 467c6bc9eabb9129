"""`batch_by_tokens`: what one micro-batch may hold, and cutting a record down to that."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np

from feedline._arguments import one_of, whole_number
from feedline._errors import DataError
from feedline._ops.collate import as_array
from feedline._ops.operation import Context, Operation
from feedline._records.columns import UnstackedList
from feedline._text.fields import Locate, is_row, rows_of, sequences_of
from feedline._text.pad import Pad
from feedline._text.roles import IGNORED, fill_of, label_sources, labels_from, may_be_classes, named, role_of

TooLong = Literal["raise", "truncate", "drop"]
Declared = tuple[tuple[str, bool], ...]
"""The names in a `Pad`'s `fields`, and whether it pads each."""


def keys_of(key: str | Sequence[str]) -> list[str]:
    """Checks `batch_by_tokens`'s argument."""
    keys = list(dict.fromkeys(key)) if isinstance(key, tuple | list) else [key]
    if not keys or (len(keys) > 1 and not all(isinstance(name, str) for name in keys)):
        raise TypeError(f'key takes the name of a field, or several as in ("input_ids", "labels"), not {key!r}.')
    return keys  # type: ignore[return-value]


@dataclass(frozen=True)
class Budget:
    """What one micro-batch may hold."""

    max_tokens: int
    max_records: int | None
    multiple_of: int
    too_long: TooLong
    other_keys: tuple[str, ...] = ()
    """The fields that it holds for, besides the first."""
    fields: Declared = ()

    @classmethod
    def checked(
        cls, max_tokens: int, max_records: int | None, collate: object, too_long: TooLong, other_keys: Sequence[str]
    ) -> Self:
        one_of("too_long", too_long, TooLong)
        # The second name is that of Hugging Face's collators.
        multiple_of = getattr(collate, "multiple_of", None) or getattr(collate, "pad_to_multiple_of", None) or 1
        max_records = max_records if max_records is None else whole_number("max_records", max_records)
        max_tokens = whole_number("max_tokens", max_tokens, least=multiple_of)
        fills = (collate.fields or {}) if isinstance(collate, Pad) else {}
        fields = tuple((name, fill is not None) for name, fill in fills.items())
        return cls(max_tokens, max_records, multiple_of, too_long, tuple(other_keys), fields)

    @property
    def longest(self) -> int:
        """The most tokens of a record that fits."""
        return self.max_tokens - self.max_tokens % self.multiple_of

    def width(self, lengths: Any) -> Any:
        """What records take up once padded."""
        return -(-np.clip(lengths, 1, self.longest) // self.multiple_of) * self.multiple_of

    def capacity(self, width: int) -> int:
        return min(self.max_tokens // width, self.max_records or self.max_tokens)

    def padding(self, key: str) -> Pad:
        """The default collator. It pads every key, and its mask is for the first that holds no labels."""
        keys = (key, *self.other_keys)
        tokens = next((name for name in keys if not named("labels", [name])), key)
        fills = {name: fill_of(name) for name in keys}
        if not fills[tokens]:
            del fills[tokens]
        return Pad(0, key=tokens, fields=fills)

    def truncation(self, key: str) -> "Truncate":
        return Truncate(key, self.longest, self.other_keys, self.fields)

    def refusal(self, where: str, length: int, key: str) -> DataError:
        return DataError(
            f"{where}: {length} tokens in {key!r} do not fit in a micro-batch of {self.max_tokens}.\n"
            'Raise max_tokens, or pass too_long="truncate" or too_long="drop".'
        )

    def __str__(self) -> str:
        options = f"max_records={self.max_records}, multiple_of={self.multiple_of}, too_long={self.too_long!r}"
        others = f", other_keys={self.other_keys}" if self.other_keys else ""
        return f"batch_by_tokens({self.max_tokens}, {options}{others})"


@dataclass(frozen=True)
class Truncate(Operation):
    """Cuts each sequence of a record that is too long in one of the keys: tokens, labels, masks and ids alike."""

    key: str
    length: int
    other_keys: tuple[str, ...] = ()
    fields: Declared = ()
    tag = "Truncate"

    def apply(self, records: Sequence[Any], context: Context) -> Sequence[Any]:
        return self.cut(records, context.locate)

    def cut(self, records: Sequence[Any], locate: Locate) -> Sequence[Any]:
        """Each record is judged alone, so that the others of its batch change nothing."""
        lengths = np.max([sequences_of(records, key, locate).lengths for key in (self.key, *self.other_keys)], axis=0)
        if lengths.max(initial=0) <= self.length:
            return records
        records = list(records)
        for index in np.flatnonzero(lengths > self.length).tolist():
            whole = records[index]
            if not isinstance(whole, Mapping):
                records[index] = whole[: self.length]
                continue
            records[index] = {name: self._cut(name, value, whole) for name, value in whole.items()}
            if lost := _with_labels(whole) - _with_labels(records[index]):
                # On any rank, since no other sees this record.
                warnings.warn(
                    f"{locate(index)}: truncating it to {self.length} tokens leaves no label in {min(lost)!r}, so it "
                    'adds nothing to the loss.\nRaise max_tokens, or pass too_long="drop".',
                    stacklevel=1,
                )
        return records

    def _cut(self, name: str, value: Any, record: Mapping[str, Any]) -> Any:
        if not is_row(value) or len(value) <= self.length or type(value) is UnstackedList:
            return value
        keys = (self.key, *self.other_keys)
        is_sequence = name in keys or dict(self.fields).get(name)
        if is_sequence is None and role_of(name):
            is_aligned = any(len(value) == len(record[key]) for key in keys)
            is_sequence = is_aligned or (rows_of([value], flat=True) is not None and not may_be_classes(name, value))
        return value[: self.length] if is_sequence else value


def _with_labels(record: Mapping[str, Any]) -> set[str]:
    """For each side that has something to learn, the field that says so."""
    found = set()
    for side in {role.side for role in map(role_of, record) if role}:
        sources = {name: as_array(record[name]) for name in label_sources(record, side)}
        shapes = {None if values is None else values.shape for values in sources.values()}
        if len(shapes) == 1 and None not in shapes and np.any(labels_from(0, sources) != IGNORED):
            found.add(min(sources))
    return found
