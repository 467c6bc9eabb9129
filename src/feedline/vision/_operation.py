"""The operation behind `Decode` and `Views`: it finds each record's image, and puts what is made of it in its field."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from feedline._errors import DataError
from feedline._ops.media import with_fields
from feedline._ops.operation import BuiltInOperation, Context, Halves, Target
from feedline._ops.root import Root
from feedline._records.columns import Column, Columns, Tuples, View, column_of, unstacked_fields
from feedline._sources.file_bytes import FileBytes
from feedline.vision._annotations import Annotations, named_mask_input
from feedline.vision._faults import BadImage
from feedline.vision._format import UINT8
from feedline.vision._inputs import Input, as_input
from feedline.vision._pixels import Decoded, decode_images
from feedline.vision._settings import Settings

_NAME_THE_FIELD = (
    "Name the image's field with Decode(key=...). If it differs between records, as in a tar of .jpg and .png files, "
    'put rename(jpg="image", png="image") before a Decode with no key'
)


@dataclass(frozen=True)
class DecodeOperation(BuiltInOperation):
    key: str
    settings: Settings
    annotations: Annotations
    root: Root | None
    options: str
    """Its identity: text that names every option."""
    gives_tuples: bool = False
    """Whether a field holds a tuple with one value for each view, and not the only view's value."""
    instead: Callable[[Settings, Sequence[Input], Context], Column] | None = None
    """What the workers do with the images if they do not decode them."""

    @property
    def tag(self) -> str:
        return type(self.public).__name__  # "Decode", "Views", or the name of a user's subclass.

    @property
    def identity(self) -> object:
        return self.options if self.root is None else [self.options, self.root.identity]

    @property
    def left_out(self) -> str | None:
        return f"the files under {self.root.name}" if self.root else None

    @property
    def writes(self) -> tuple[str, ...]:
        return (self.key, *self.annotations.fields)

    @property
    def is_random(self) -> bool:
        return self.settings.is_random

    def split(self, target: Target) -> Halves | None:
        """For DALI the workers only read the files and place the crops. For tensors they stop at uint8 pixels."""
        if target == "dali":
            from feedline.vision._encoded_crop import place_crops

            return Halves(replace(self, instead=place_crops), self, self.key)
        formats = tuple(view.format for view in self.settings.views)
        if all(each.name == UINT8.name for each in formats):
            return None
        host = replace(self, settings=self.settings.as_uint8())
        return Halves(host, formats if self.gives_tuples else formats[0], self.key)

    def apply(self, records: Sequence[Any], context: Context) -> Sequence[Any]:
        if self.key == "image":
            self.annotations.warn_of_others(unstacked_fields(records), self.is_random)
        made = self.made(self.images(records, context), partial(self._column, records, context), context)
        is_dict_list = records and not isinstance(records, Columns) and all(isinstance(r, Mapping) for r in records)
        if is_dict_list and all(r.keys() == records[0].keys() for r in records):
            records = Columns({name: [record[name] for record in records] for name in records[0]}, len(records))
        return with_fields(records, made, self.key)

    def images(self, records: Sequence[Any], context: Context) -> Sequence[Input]:
        return self._inputs(self._column(records, context, self.key), context)

    def made(self, images: Sequence[Input], column: Callable[[str], Column], context: Context) -> dict[str, Column]:
        """The fields that it writes. `column` gives those of the records by name."""
        if self.instead:
            return {self.key: self.instead(self.settings, images, context)}
        decoded = decode_images(self.settings, images, context)
        views = {self.key: decoded.views} | self._annotations(column, decoded, context)
        return {name: Tuples(each) if self.gives_tuples else each[0] for name, each in views.items()}

    def _column(self, records: Sequence[Any], context: Context, name: str) -> Column:
        def refusal(index: int) -> DataError:
            found = f"only {list(record)}" if isinstance(record := records[index], Mapping) else "being no dict"
            return DataError(
                f"{context.locate(index)}: the record has no {name!r}, {found}.\n"
                f"{_NAME_THE_FIELD if name == self.key else 'Correct the name in masks=, boxes= or per_box='}."
            )

        return column_of(records, name, refusal, may_be_bare=name == self.key)

    def _inputs(self, column: Column, context: Context, convert: Callable[[Any], Any] = as_input) -> Sequence[Any]:
        if isinstance(column, FileBytes):
            return column.paths
        cells: Iterable[object] = column.to_read() if isinstance(column, View) else column
        images: list[Any] = []
        for index, cell in enumerate(cells):
            try:
                images.append(convert(cell))
            except BadImage as fault:
                raise fault.at(context.locate(index)) from None
        return self.root.find(images, context) if self.root else images

    def _annotations(
        self, column: Callable[[str], Column], decoded: Decoded, context: Context
    ) -> dict[str, Sequence[Column]]:
        """For each field that follows the image, a column for each view."""
        if not (names := self.annotations.fields):
            return {}
        columns = {name: column(name) for name in names}
        for name in self.annotations.masks:
            columns[name] = self._inputs(columns[name], context, partial(named_mask_input, name))
        framings, followed = [view.framing for view in self.settings.views], []
        for index, record in enumerate(Columns(columns, len(decoded.views[0]))):
            stored, crops = decoded.stored(index), (drawn.crops[index].tolist() for drawn in decoded.drawn)
            frames = [(each, each.place(crop, *stored)) for each, crop in zip(framings, crops, strict=True)]
            try:
                followed.append(self.annotations.follow(record, stored, frames, self.settings.max_pixels))
            except BadImage as fault:
                raise fault.at(context.locate(index)) from None
        return {name: [[views[n][name] for views in followed] for n in range(len(framings))] for name in names}
