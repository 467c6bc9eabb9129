"""`batch_by_tokens`: from lengths to the plan's buckets."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np

from feedline._arguments import one_of, whole_number
from feedline._cache.lengths import Lengths
from feedline._engine.batching import Grouping
from feedline._errors import DataError
from feedline._ops.operation import Context, Operation
from feedline._pickling import without_cached
from feedline._plan.buckets import Bucket, Layout, TokenSteps, bucket_of
from feedline._plan.keys import ORDER_VERSION
from feedline._plan.order import Order, Picks, by_value
from feedline._plan.steps import Last, Steps
from feedline._storage.array_file import ArrayWriter, Metadata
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


class PerStep(Grouping):
    """A grouping of token batches, whose `per_step` fixes the micro-batches in a step over all shards."""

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
class ByTokens(PerStep):
    lengths: Lengths
    budget: Budget
    seed: int | None
    last: Last
    per_step: int | None

    def steps(self, order: Order, parts: int) -> Steps:
        return TokenSteps(self._layout, self.last, parts)

    @property
    def signature(self) -> str:
        return f"{self.budget} of lengths {self.lengths.digest[:8]}"

    __getstate__ = without_cached

    @cached_property
    def _layout(self) -> Layout:
        what = ["buckets", ORDER_VERSION, self.budget.longest, self.budget.multiple_of, self.budget.too_long]
        file = self.lengths.derive(what, self._sort, "sorting records by length")
        widths = sorted(file.metadata["widths"].items(), key=lambda item: -item[1])
        return Layout([Bucket(file.arrays[name], self.budget.capacity(width)) for name, width in widths], self.seed)

    def _sort(self, writer: ArrayWriter) -> Metadata:
        budget, widest = self.budget, dict[str, int]()
        for first, lengths in self.lengths.runs():
            is_over = lengths > budget.longest
            if budget.too_long == "raise" and is_over.any():
                pick = self.lengths.order.resolve(Picks.at(first + np.flatnonzero(is_over)[:1], 0))
                raise budget.refusal(self.lengths.reader.locate(pick, 0), lengths[is_over][0])
            kept = np.flatnonzero((lengths >= 0) & ~(is_over & (budget.too_long == "drop")))
            widths = budget.width(lengths[kept].astype(np.int64))
            for bucket, places in by_value(bucket_of(widths)):
                writer.append(str(bucket), first + kept[places])
                widest[str(bucket)] = max(widest.get(str(bucket), 0), int(widths[places].max()))
        return {"widths": widest}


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
