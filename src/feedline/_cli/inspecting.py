"""`feedline inspect`: what a source holds, from a sample of it."""

import json
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from feedline._cli.boxes import boxed_cells
from feedline._cli.contact_sheet import decoded_cells, write_sheet
from feedline._cli.layouts import warn_of_nameless, warn_of_partitions, warn_of_unopened
from feedline._cli.lengths import Lengths, TokenOptions, measure
from feedline._cli.opening import FileSource, Opened
from feedline._cli.output import Report, counted, table, warning_lines
from feedline._cli.reading import Fault, decode_images, image_fields, sample
from feedline._cli.recipe import write_recipe_sheet
from feedline._cli.sounds import Durations, durations_of, sound_fields
from feedline._cli.videos import video_durations, video_fields
from feedline._sources.coco import Coco
from feedline._sources.tokens.source import TokenSource
from feedline._storage.cache_quota import in_units
from feedline.vision import Decode

_SAMPLED = 200
_COUNTED_UP_TO = 10**9  # Remote bytes.
_LONGEST_TEXT, _MOST_ITEMS, _DEEPEST = 100, 8, 4


@dataclass(frozen=True)
class Field:
    name: str
    types: list[str]
    share: float
    """The share of sampled records that have this field."""


@dataclass(frozen=True)
class Inspected(Report):
    format: str
    records: int | None
    files: int
    bytes: int
    bytes_are_estimated: bool
    classes: int | None
    obstacle: str | None
    """Why records are expensive to read at random."""
    fields: list[Field]
    examples: list[Any]
    bad: list[Fault]
    contact_sheet: str | None
    lengths: Lengths | None
    durations: Durations | None
    warnings: list[str]

    def lines(self) -> Iterator[str]:
        facts = {
            "Format": self.format,
            "Records": "not counted: pass --count to read it all" if self.records is None else f"{self.records:,}",
            "Size": f"{'about ' * self.bytes_are_estimated}{in_units(self.bytes)} in {counted(self.files, 'file')}",
            "Classes": self.classes and f"{self.classes:,}",
            "Shuffle": self.obstacle and f"with window=, or after cache(): {self.obstacle}",
            "Contact sheet": self.contact_sheet,
        }
        yield from table(fact for fact in facts.items() if fact[1])
        if self.fields:
            rows = [(field.name, " or ".join(field.types), f"{field.share:.0%}") for field in self.fields]
            yield from ("", *table([("Field", "Type", "Present"), *rows], right=[2]))
        if self.examples:
            yield from ("", *(json.dumps(example, ensure_ascii=False) for example in self.examples))
        if self.lengths:
            yield from ("", *self.lengths.lines())
        if self.durations:
            yield from ("", *self.durations.lines())
        if self.bad:
            yield from ("", f"The sample has {counted(len(self.bad), 'bad record')}. `feedline verify` lists all.")
            yield from (*map(str, self.bad[:3]), self.bad[0].remedy)
        if self.warnings:
            yield from ("", *warning_lines(self.warnings))


def inspect(
    opened: Opened, shown: int, count: bool, decode: Decode | str, sheet: Path | None, tokens: TokenOptions
) -> Inspected:
    """`decode` may be the place of the user's own recipe."""
    source, named, found = opened.data.source, opened.named, _Sample()
    seconds, unopened = list[float](), list[str]()

    def check(record: Any) -> None:
        names = named.names(record)
        found.nameless += not names
        unopened.extend(named.unopened(names))
        record = named.with_files(record, names)
        found.has_images |= bool(decode_images(record))
        seconds.extend(durations_of(record) + video_durations(record))
        found.has_videos |= bool(video_fields(record))

    for record in sample(source, max(_SAMPLED, shown), check):
        found.add(record, keep=shown)
    warn_of_partitions(source, [field.name for field in found.fields()])
    warn_of_nameless(found.nameless, named)
    if unopened and not isinstance(decode, str):
        warn_of_unopened(source, unopened, has_root=named.root is not None)
    if isinstance(source, FileSource):
        files, size, is_estimated = len(source.file_set.files), source.file_set.size, False
        records = len(source) if count or not _is_expensive_to_count(source) else None
    else:
        files = records = len(source)
        size, is_estimated = found.file_bytes * files // max(found.count, 1), found.count < files
    if isinstance(decode, str):
        written = write_recipe_sheet(opened.data, decode, sheet)
    elif isinstance(source, Coco):
        written = write_sheet(boxed_cells(source, decode), sheet)
    elif found.has_images or found.has_videos:
        cells, bad = decoded_cells(source, named, decode, found.has_videos)
        known = {fault.where for fault in found.bad}
        found.bad += [fault for fault in bad if fault.where not in known]
        written = write_sheet(cells, sheet)
    else:
        written = None
    return Inspected(
        format=opened.kind,
        records=records,
        files=files,
        bytes=size,
        bytes_are_estimated=is_estimated,
        classes=sum(map(bool, getattr(source, "classes", ()))) or None,
        obstacle=getattr(source, "random_access_cost", None),
        fields=found.fields(),
        examples=found.examples,
        bad=found.bad,
        contact_sheet=written,
        lengths=measure(source, tokens)
        if tokens.tokenizer or (isinstance(source, TokenSource) and found.count)
        else None,
        durations=Durations.of(seconds) if seconds else None,
        warnings=[],
    )


def _is_expensive_to_count(source: FileSource) -> bool:
    return source.file_set.is_remote and source.file_set.size > _COUNTED_UP_TO and source.counts_by_scanning


class _Sample:
    """Statistics of sampled records. It keeps no record whole, since each may be a video."""

    def __init__(self) -> None:
        self.count = self.nameless = self.file_bytes = 0
        self.has_images = self.has_videos = False
        self.examples: list[Any] = []
        self.bad: list[Fault] = []
        self._types: dict[str, list[str]] = defaultdict(list)

    def add(self, record: Any, keep: int) -> None:
        if isinstance(record, Fault):
            self.bad.append(record)
            return
        self.count += 1
        media = {"image": image_fields(record), "sound": sound_fields(record), "video": video_fields(record)}
        self.examples += [_abridged(record)] if len(self.examples) < keep else []
        for name, value in record.items() if isinstance(record, Mapping) else ():
            kind = next((kind for kind, names in media.items() if name in names), _type_of(value))
            self._types[str(name)].append(kind)
            self.file_bytes += len(value) if isinstance(value, bytes) else 0

    def fields(self) -> list[Field]:
        return [Field(name, sorted(set(types)), len(types) / self.count) for name, types in self._types.items()]


def _type_of(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"array of {value.dtype}"
    if isinstance(value, list) and value:
        return f"list of {type(value[0]).__name__}"
    return "null" if value is None else type(value).__name__


def _abridged(value: Any, depth: int = 0) -> Any:
    """A shortened copy of a value that is strict JSON."""
    value = value.tolist() if isinstance(value, np.ndarray) else value
    if isinstance(value, Mapping | list | tuple) and depth == _DEEPEST:
        return "..."
    if isinstance(value, Mapping):
        items = islice(value.items(), _LONGEST_TEXT)
        return {_abridged(str(name)): _abridged(item, depth + 1) for name, item in items}
    if isinstance(value, list | tuple):
        rest = [f"... {len(value) - _MOST_ITEMS:,} more"] * (len(value) > _MOST_ITEMS)
        return [*(_abridged(item, depth + 1) for item in value[:_MOST_ITEMS]), *rest]
    if isinstance(value, bytes):
        return f"<{counted(len(value), 'byte')}>"
    if value is None or isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    text = str(value)
    return text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}..."
