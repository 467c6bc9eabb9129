"""The images, sounds and videos that a manifest's records name."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline._cli.reading import Named, image_fields
from feedline._cli.sounds import SOUND_NAMES, sound_fields
from feedline._cli.videos import video_fields
from feedline._errors import THIS_RECORD
from feedline._ops.operation import Context
from feedline._ops.root import Root
from feedline._sources.image_folder import IMAGE_SUFFIXES
from feedline._sources.video_folder import VIDEO_SUFFIXES
from feedline._storage.urls import without_credentials
from feedline._workers.workspace import Workspace

MEDIA_SUFFIXES = (*IMAGE_SUFFIXES, *SOUND_NAMES, *VIDEO_SUFFIXES)
_LONGEST_NAME, _DEEPEST = 1024, 5


@dataclass(frozen=True)
class NamedFiles:
    """Finds the names in records and, given a root, their files."""

    root: Root | None = None
    fields: tuple[str, ...] | None = None
    """Those to look in. By default all, unless the record holds media: its names then only say where that is from."""

    def names(self, record: Any) -> dict[str, str]:
        """By their places in the record, such as "audio" or "images.0"."""
        if not isinstance(record, Mapping):
            return {}
        chosen = record if self.fields is None else {name: record.get(name) for name in self.fields}
        names = dict(_names_in(chosen, "", _DEEPEST))
        holds_media = (fields_of(record) for fields_of in (image_fields, sound_fields, video_fields))
        return {} if names and self.fields is None and any(holds_media) else names

    def unopened(self, names: Mapping[str, str]) -> list[str]:
        """Those that `with_files` leaves as text. As in training, no URL in a record is fetched."""
        return [name for name in names.values() if not self.root or "://" in name]

    def with_files(self, record: Any, names: Mapping[str, str]) -> Any:
        """The record, with a `Named` for each of its `names`."""
        if not (self.root and (names := {place: name for place, name in names.items() if "://" not in name})):
            return record
        context = Context(lambda: np.zeros(1, np.uint64), lambda _: THIS_RECORD, Workspace())
        files = self.root.find(list(names.values()), context)
        return {**record, **dict(zip(names, map(Named, names.values(), files), strict=True))}


def is_name(text: str) -> bool:
    if text.startswith(("http://", "https://")):
        text = without_credentials(text)
    return len(text) <= _LONGEST_NAME and text.rstrip().lower().endswith(MEDIA_SUFFIXES) and "\n" not in text.rstrip()


def _names_in(values: Mapping[Any, Any] | list[Any], place: str, depth: int) -> Iterator[tuple[str, str]]:
    for key, value in values.items() if isinstance(values, Mapping) else enumerate(values):
        if isinstance(value, str):
            if is_name(value):
                yield f"{place}{key}", value
        elif depth and isinstance(value, dict | list) and value and not _are_numbers(value):
            yield from _names_in(value, f"{place}{key}.", depth - 1)


def _are_numbers(values: dict[Any, Any] | list[Any]) -> bool:
    return isinstance(values, list) and isinstance(values[0], int | float)
