"""Taking feedline data apart, so that TRL's preparation can go between its records and their batches."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any

from feedline._errors import DataError
from feedline._loader.loader import data_of, fresh_copy, runner_of
from feedline._pipeline.pipeline import Pipeline, is_batched, program_of, with_batching
from feedline._text.finetuning import Record, Uncollated, present
from feedline.torch import Loader
from feedline.trl._private import StandIn

Collate = Callable[[list[Record]], Any]


@dataclass(frozen=True)
class Prepared:
    """Data whose batches are `Uncollated` records, and what makes a model's inputs of those in the training process."""

    data: Any
    collate: Collate | None
    """None if the data makes its own batches."""
    keeps: Callable[[Record], bool] = bool
    """Whether a record counts, for data that could not be filtered beforehand."""

    def collated(self, batch: Any) -> tuple[Any, int]:
        """The inputs, and the number of real records. With none, the rank still needs inputs to run the model on."""
        assert self.collate is not None
        records = [held.record for held in batch["records"]]
        real = list(filter(self.keeps, compress(records, batch.get("valid", [True] * len(records)))))
        return self.collate(real or records[:1]), len(real)


class Given:
    """A dataset, a stream or a loader, as the user gave it."""

    def __init__(self, data: Any) -> None:
        self.data = data
        pipeline = data_of(data) if isinstance(data, Loader) else data
        if not isinstance(pipeline, Pipeline):
            raise TypeError(
                f"TRL's trainers cannot take this {type(data).__name__}.\n"
                "Use a feedline dataset or stream, or a feedline.torch.Loader."
            )
        self._pipeline = pipeline
        self._batching = batching = program_of(pipeline).batching if is_batched(pipeline) else None
        self.makes_batches = bool(batching and (batching.collate.operations or batching.chain.operations))
        """Whether the user's own code collates or changes the batches, which TRL then gets as they are."""
        self.is_sorted = bool(batching and batching.grouping.sorts_records)
        """Whether the batches are by tokens, length or group."""
        self.collation = batching and batching.built_in

    @property
    def records(self) -> Pipeline:
        """The data before `batch`. Sorted batches have no such form."""
        assert not self.is_sorted
        return with_batching(self._pipeline, None)

    @cached_property
    def first(self) -> Record:
        """The first record, which tells the kind of data as it does in TRL."""
        if self.makes_batches:
            return {"input_ids": []}
        items: Any = self._batched(self._pipeline) if self.is_sorted else self.records
        for item in items:
            record = present(item["records"][0].record if self.is_sorted else item)
            if found := [name for name in ("image", "images") if name in record]:
                raise ValueError(
                    f"The records have a field {found[0]!r}, and feedline.trl takes no vision data.\n"
                    "Pass a Hugging Face dataset, or drop the field with select()."
                )
            return record
        raise DataError("The data has no records.\nCheck its paths and filters.")

    def stand_in(self) -> StandIn:
        """One blank record of the same kind. TRL reads its fields' names, and those of a field's first message."""

        def blank(value: Any) -> Any:
            is_messages = isinstance(value, list) and value and isinstance(value[0], dict)
            return [dict.fromkeys(map(str, value[0]), "")] if is_messages else ""

        return StandIn.from_list([{str(name): blank(value) for name, value in self.first.items()}])  # type: ignore[no-any-return]

    def over(self, records: Pipeline | None) -> Any:
        """The same batches and loader over other records, or with None over its own."""
        data = self._batched(self._pipeline if records is None else records)
        if not isinstance(self.data, Loader):
            return data
        loader = fresh_copy(self.data)
        runner: Any = runner_of(loader)
        runner.program, runner.weigh_by = program_of(data), None  # Trainer has weights of its own.
        return loader

    def _batched(self, records: Pipeline) -> Pipeline:
        if self._batching is None:
            return records
        batched = with_batching(records, replace(self._batching, built_in=Uncollated(), laps=1))
        return batched if self._batching.laps == 1 else batched.repeat(self._batching.laps)


def filtered(records: Pipeline, keeps: Callable[[Record], bool]) -> Pipeline:
    """Without the records that TRL drops, where that can be decided once: not in a mix, nor after a random map."""
    try:
        return records.filter(keeps)
    except ValueError:
        return records


def refuse(what: str, remedy: str, **options: object) -> None:
    """Raises for the options that are set, since they cannot be applied to `what`."""
    if names := [name for name, is_set in options.items() if is_set]:
        raise ValueError(f"{', '.join(names)} cannot be applied to {what}.\n{remedy}")
