"""From records to a transformers model's arguments.

Workers run this. It is outside `feedline.hf` so that they need not import Trainer, which takes seconds.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from feedline._errors import DataError
from feedline._ops.blame import blame
from feedline._ops.collate import IN_BATCH, Collation, collate_with
from feedline._ops.fields import FieldOperation
from feedline._text.fields import Locate
from feedline._text.pad import Pad
from feedline._workers.workspace import Workspace

SUSPECT = "feedline_suspect"
"""The field in which `NamingSuspects` describes a value that is no number."""

_MODEL_NAMES = {"image": "pixel_values", "label": "labels", "label_ids": "labels"}
_UNDER_KWARGS = frozenset({"cu_seq_lens_q", "cu_seq_lens_k", "max_length_q", "max_length_k", "shift_labels"})


@dataclass(frozen=True)
class Fields(FieldOperation):
    """Gives fields the model's names and, if `drops`, leaves out those that it does not take."""

    taken: frozenset[str]
    """The model's arguments. Trainer always adds "label" and "label_ids", for its collators to rename."""
    drops: bool
    tag = "Fields"

    def __call__(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        return {new: fields[old] for new, old in self.sources(list(fields)).items()}

    def also(self, name: str) -> "Fields":
        return Fields(self.taken | {name}, self.drops)

    def kept(self, records: Sequence[Any]) -> list[Any]:
        """The records without the fields that are dropped. The others keep their original names."""
        return [
            {old: record[old] for old in self.sources(list(record)).values()}
            if self.drops and isinstance(record, Mapping)
            else record
            for record in records
        ]

    def sources(self, names: Sequence[str]) -> dict[str, str]:
        named = {self._renamed(name, names): name for name in names}
        kept = {new: old for new, old in named.items() if new in self.taken or new in _UNDER_KWARGS}
        if self.drops and not kept:
            raise DataError(
                f"The model takes none of the fields {list(names)}.\nGive them the names of its arguments with "
                "rename(), or set remove_unused_columns=False if your collator or loss needs them."
            )
        return kept if self.drops else named

    def suspect(self, columns: Mapping[str, Any], locate: Locate) -> str | None:
        """Describes the first null or text among the model's arguments, which keeps its field from being a tensor."""
        for name, column in columns.items():
            if isinstance(column, list) and self._renamed(name, list(columns)) in self.taken:
                for index, value in enumerate(column):
                    if found := _no_number(value):
                        return (
                            f"{locate(index)}: {name!r} holds {found}, and the model needs numbers.\n"
                            "Turn it into a number with map(), or leave the record out with filter()."
                        )
        return None

    def _renamed(self, name: str, fields: Sequence[str]) -> str:
        new = _MODEL_NAMES.get(name)
        is_wanted = new in self.taken and new not in fields
        return new if new and is_wanted and (new == "labels" or name not in self.taken) else name


@dataclass(frozen=True)
class NamingSuspects(Collation):
    """Collates as `inner` does, and notes a null or a text while its record is known.

    It does not raise, since a custom model or loss may take such values. The note explains the failure if one follows.
    """

    inner: Collation | None
    fields: Fields

    def _collate(self, records: Sequence[Any], locate: Locate, workspace: Workspace) -> Any:
        batch = collate_with(self.inner, records, locate, workspace)
        suspect = isinstance(batch, Mapping) and self.fields.suspect(batch, locate)
        return {**batch, SUSPECT: suspect} if suspect else batch


@dataclass(frozen=True)
class WithCollator:
    """A user's `data_collator`, which gets the records without their unused fields, as under Trainer."""

    collator: Callable[[list[Any]], Any]
    fields: Fields

    @property
    def __name__(self) -> str:
        return getattr(self.collator, "__name__", type(self.collator).__name__)

    def __call__(self, records: Sequence[Any], locate: Locate = IN_BATCH) -> Any:
        with explained(lambda: self.fields.suspect(_columns(records), locate)):
            return self.collator(self.fields.kept(records))


@dataclass(frozen=True)
class WithPadding(Collation):
    """The `DataCollatorWithPadding` that Trainer picks for a tokenizer. It only pads, so it needs no worker process.

    Records with `position_ids`, such as packed rows, go to `Pad` instead. The collator would add an attention mask,
    under which their documents attend to each other.
    """

    collator: WithCollator
    pad: Pad

    def _collate(self, records: Sequence[Any], locate: Locate, workspace: Workspace) -> Any:
        records, fields = list(records), self.collator.fields
        if any(isinstance(record, Mapping) and {"input_ids", "position_ids"} <= record.keys() for record in records):
            return collate_with(self.pad, fields.also("position_ids").kept(records), locate, workspace)
        try:
            return self.collator(records, locate)
        except Exception as error:
            if not isinstance(error, DataError):
                blame(error, f"the batch that starts with {locate(0)}")
            raise


@contextmanager
def explained(suspect: Callable[[], str | None]) -> Iterator[None]:
    """If the block fails as code does on a value of the wrong type, raises what `suspect` finds instead."""
    try:
        yield
    except (AttributeError, TypeError, ValueError) as error:
        if problem := suspect():
            raise DataError(problem) from error
        raise


def _columns(records: Sequence[Any]) -> dict[str, list[Any]]:
    rows = [record if isinstance(record, Mapping) else {} for record in records]
    return {name: [row.get(name, 0) for row in rows] for name in rows[0]}


def _no_number(value: Any) -> str | None:
    if isinstance(value, list):
        return next(filter(None, map(_no_number, value)), None)
    return "a null" if value is None else f"the text {value[:40]!r}" if isinstance(value, str) else None
