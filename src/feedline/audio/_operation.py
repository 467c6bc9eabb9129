"""The operation behind `Decode`, and the cheaper one that gives only its durations."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from feedline._errors import DataError, shortened
from feedline._ops.media import for_each, media_of, with_fields
from feedline._ops.operation import BuiltInOperation, Context, Operation
from feedline._ops.root import Root
from feedline._plan.keys import uniform
from feedline._records.columns import DICTS, Columns, cell
from feedline._records.needs import Needs
from feedline._sources.audio_folder import MOST_SECONDS
from feedline.audio._clips import Encoded, Input, Segment, Settings, as_input, using


class Fields(NamedTuple):
    sound: str
    offset: str
    duration: str

    @property
    def length(self) -> str:
        return f"{self.sound}_length"


@dataclass(frozen=True)
class DecodeSound(BuiltInOperation):
    fields: Fields
    settings: Settings
    root: Root | None
    crops_at_random: bool
    lazy: bool
    tag = "DecodeSound"
    name = "Decode"
    needs_process = True  # libsndfile may crash on a damaged file. It releases the GIL, so threads are as fast.

    @property
    def identity(self) -> object:
        options = [list(self.fields), list(self.settings), self.crops_at_random, self.lazy]
        return [self.tag, *options, self.root and self.root.identity]

    @property
    def left_out(self) -> str | None:
        return f"the files under {self.root.name}" if self.root else None

    @property
    def writes(self) -> tuple[str, ...]:
        return self.fields.sound, self.fields.duration, self.fields.length

    @property
    def is_random(self) -> bool:
        return self.crops_at_random

    def needs(self, after: Needs) -> Needs | None:
        if after.also:
            return None
        names = after.without(self.writes).plus([self.fields.sound]).names
        return Needs(names, frozenset([self.fields.offset, self.fields.duration]).__contains__)

    def writing_only(self, field: str) -> Operation:
        return FindDuration(self) if field == self.fields.duration else self

    def require_fit_after(self, before: Sequence[Operation]) -> None:
        for other in (each.fields for each in before if isinstance(each, DecodeSound)):
            if other.duration == self.fields.duration and other.sound != self.fields.sound:
                raise ValueError(
                    f"{self.fields.sound!r} would be cut to the {other.duration!r} of {other.sound!r}.\n"
                    f'Give it a field of its own, as with Decode(..., duration="{self.fields.sound}_duration").'
                )

    def apply(self, records: Sequence[Any], context: Context) -> Sequence[Any]:
        places = uniform(context.keys(), 1)[:, 0].tolist() if self.crops_at_random else [None] * len(records)
        segments, sources = self.segments(records, context), self.sources(records, range(len(records)), context)

        def decode(index: int) -> tuple[Any, float, int]:
            read = partial(self.settings.clip, segments[index], places[index])
            clip = using(sources[index], read)
            return Encoded(sources[index], read) if self.lazy else clip.samples, clip.duration, clip.length

        rows = for_each(decode, range(len(records)), context, sources)
        made = {name: [row[n] for row in rows] for n, name in enumerate(self.writes)}
        return with_fields(records, made, self.fields.sound)

    def segments(self, records: Sequence[Any], context: Context) -> list[Segment]:
        offsets, durations = (_seconds(records, name, context) for name in (self.fields.offset, self.fields.duration))
        return list(map(Segment, offsets, durations))

    def sources(self, records: Sequence[Any], indexes: Sequence[int], context: Context) -> dict[int, Input]:
        return media_of(records, self.fields.sound, as_input, self.root, context, indexes)


@dataclass(frozen=True)
class FindDuration(Operation):
    """Gives records with the duration alone. Only a record that states none has its header read.

    It has no `left_out`. Most manifests need no file read, and a stale duration changes a batch's size but no sample.
    """

    decode: DecodeSound
    tag = "FindDuration"
    name = "Decode"

    @property
    def identity(self) -> object:
        decode, settings = self.decode, self.decode.settings
        options = [settings.seconds, settings.pad, settings.max_seconds]
        return [self.tag, list(decode.fields), *options, decode.root and decode.root.identity]

    def needs(self, after: Needs) -> Needs | None:
        return self.decode.needs(after)

    def apply(self, records: Sequence[Any], context: Context) -> Sequence[Any]:
        segments = self.decode.segments(records, context)
        sources = self.decode.sources(records, [n for n, each in enumerate(segments) if not each.duration], context)

        def duration(index: int) -> float:
            segment = segments[index]
            return self.decode.settings.duration(segment.duration or using(sources[index], segment.seconds))

        durations = np.array(for_each(duration, range(len(records)), context, sources), np.float64)
        return Columns({self.decode.fields.duration: durations}, len(records))


def _seconds(records: Sequence[Any], name: str, context: Context) -> list[float]:
    """A field that records need not have. Where one lacks it, it is 0."""
    if not isinstance(records, Columns):
        values = [record.get(name) if isinstance(record, DICTS) else None for record in records]
    elif name in records.columns:
        values = [cell(records.columns[name], index) for index in range(len(records))]
    else:
        return [0.0] * len(records)
    for index, value in enumerate(values):
        if value is not None and not (isinstance(value, Real) and 0 <= float(value) < MOST_SECONDS):
            raise DataError(
                f"{context.locate(index)}: {name!r} is {shortened(repr(value))}, and Decode needs seconds, from 0 up.\n"
                "Make it a number, as with csv(types=...), or name another field with Decode(offset=, duration=)."
            )
    return [float(value or 0) for value in values]
