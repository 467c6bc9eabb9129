"""The operation behind `Decode`: it finds each record's image, and puts the decoded one in its field."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from feedline._errors import DataError
from feedline._ops.operation import BuiltInOperation, Context, Operation, Target
from feedline._records.columns import Column, Columns, View
from feedline._sources.file_bytes import FileBytes
from feedline.vision._faults import BadImage
from feedline.vision._inputs import Input, as_input
from feedline.vision._pixels import Settings, decode_images


@dataclass(frozen=True)
class DecodeOperation(BuiltInOperation):
    key: str
    settings: Settings
    decode: Callable[[Settings, Sequence[Input], Context], Column] = decode_images

    @property
    def tag(self) -> str:
        return type(self.public).__name__  # "Decode", or the name of a user's subclass.

    @property
    def identity(self) -> object:
        return repr(self.public)

    @property
    def writes(self) -> tuple[str]:
        return (self.key,)

    @property
    def is_random(self) -> bool:
        return self.settings.is_random

    def split(self, target: Target) -> tuple[Operation, Settings] | None:
        """For DALI the workers only read the files and place the crops. For tensors they stop at uint8 pixels."""
        if target == "dali":
            from feedline.vision._encoded_crop import place_crops

            return replace(self, decode=place_crops), self.settings
        if self.settings.format.name == "uint8":
            return None
        return replace(self, settings=self.settings.as_uint8()), self.settings

    def apply(self, records: Sequence[Any], context: Context) -> Sequence[Any]:
        if isinstance(records, Columns) and self.key in records.columns:
            column = records.columns[self.key]
            cells = column.to_read() if isinstance(column, View) else column
            images = column.paths if isinstance(column, FileBytes) else _inputs(cells, context)
            return Columns({**records.columns, self.key: self.decode(self.settings, images, context)}, len(records))

        found = [self._image_of(record, index, context) for index, record in enumerate(records)]
        pixels = self.decode(self.settings, _inputs(found, context), context)
        if records and all(isinstance(r, Mapping) and r.keys() == records[0].keys() for r in records):
            columns: dict[str, Column] = {name: [record[name] for record in records] for name in records[0]}
            return Columns({**columns, self.key: pixels}, len(records))
        return [{**r, self.key: p} if isinstance(r, Mapping) else p for r, p in zip(records, pixels, strict=True)]

    def _image_of(self, record: object, index: int, context: Context) -> object:
        if not isinstance(record, Mapping):
            return record
        if self.key not in record:
            raise DataError(
                f"{context.locate(index)}: the record has no {self.key!r}, only {list(record)}.\n"
                "Name the image's field with Decode(key=...)."
            )
        return record[self.key]


def _inputs(cells: Iterable[object], context: Context) -> list[Input]:
    images: list[Input] = []
    for index, cell in enumerate(cells):
        try:
            images.append(as_input(cell))
        except BadImage as fault:
            raise fault.at(context.locate(index)) from None
    return images
