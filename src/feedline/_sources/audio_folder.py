"""Sound files in a folder, or in one folder a class, each with its duration."""

from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

import numpy as np

from feedline._errors import DataError, printable
from feedline._extras import require
from feedline._plan.keys import Ids
from feedline._records.columns import Column, Columns, View
from feedline._records.needs import Needs
from feedline._sources.class_folder import ClassFolder
from feedline._sources.classes import Classes
from feedline._sources.file_bytes import FileBytes
from feedline._sources.media_file import BadMedia
from feedline._sources.source import MappedFields, Source, VersionedSource
from feedline._storage import heartbeat
from feedline._storage.array_file import ArrayWriter, Metadata
from feedline._storage.build_once import digest
from feedline._storage.paths import PathLike
from feedline._storage.remote.tree import Options
from feedline._storage.resolve import new_walk

SOUND_SUFFIXES = (".wav", ".flac", ".mp3", ".opus", ".ogg", ".oga", ".aif", ".aiff", ".sph")
MOST_SECONDS = 1e12
"""An offset or a duration in a record is below this."""
DURATION = "duration"

_FETCHED_AT_ONCE = 32


class Durations(Protocol):
    """Stored numbers, one a file, which a copy maps again."""

    @property
    def numbers(self) -> Any: ...

    @property
    def digest(self) -> str: ...


class AudioFolder(ClassFolder):
    """`{"audio", "label", "duration", "path"}` for each file. The duration is 0 where the header cannot be read.

    The durations are not in the listing, which one process builds and a bucket's jobs build anew. `store` makes a
    stored pass over a source of them, so all ranks and their supervised workers share the work, once.
    """

    tag = "AudioFolder"
    field = "audio"
    suffixes = SOUND_SUFFIXES
    noun = "sound files"
    may_be_flat = True

    _durations: Durations | None = None

    def __init__(
        self, root: PathLike, options: Options, classes: Classes, store: Callable[[Source], Durations]
    ) -> None:
        require("soundfile", "audio")
        super().__init__(root, options, classes=classes)
        durations = store(_Headers(self, self._quick_stamp()))
        _ = durations.numbers  # Now, and not in a worker's first read.
        self._durations = durations

    def _build(self, writer: ArrayWriter) -> Metadata:
        """A flat folder with some sound in a subfolder must not be taken for that subfolder alone."""
        metadata = super()._build(writer)
        if metadata["classes"] and not self._classes:
            for path in new_walk(self._stores, self._root).matches(self._root, ("*",)):
                if path.lower().endswith(self.suffixes):
                    raise DataError(
                        f"{printable(path)}: this file lies beside folders of sound files, and so has no class.\n"
                        "Move it, name the folders with classes= to read only those, or read all with files()."
                    )
        return metadata

    def _values(self, ids: Ids) -> dict[str, Column]:
        if self._durations is None:
            return super()._values(ids)
        return super()._values(ids) | {DURATION: np.fmax(self._durations.numbers[ids], 0)}  # NaN if skipped.

    def only(self, needs: Needs) -> VersionedSource | None:
        """Whoever asks for durations wants a file only where its duration is 0, so none is fetched or stamped."""
        if not needs.has(DURATION) or self._durations is None:
            return super().only(needs)
        stamp = digest([self._quick_stamp(), self._durations.digest], size=16)
        return MappedFields(self, partial(self._unread, needs=needs), partial(str, stamp))

    def _unread(self, ids: Ids, needs: Needs) -> Columns:
        files = {self.field: _Unread(self, ids)} if needs.has(self.field) else {}
        return Columns({**self._listed(ids, needs).columns, **files}, len(ids))

    def _quick_stamp(self) -> str:
        """Changes with the objects' versions, or with the folders' times. It costs nothing for each file."""
        if self._stores:
            return self.stamp()
        return digest([self._root, self.fingerprint(), self._listing.arrays["stamps"].tolist()], size=16)


def _files(folder: AudioFolder, ids: Ids) -> Any:
    """Each local file's path, or each object's bytes."""
    files = folder.read(ids).columns[folder.field]
    return files.paths if isinstance(files, FileBytes) else files


class _Unread(View[Any]):
    def __init__(self, folder: AudioFolder, ids: Ids) -> None:
        self._folder, self._ids = folder, ids

    def __len__(self) -> int:
        return len(self._ids)

    def item(self, index: int) -> Any:
        return _files(self._folder, self._ids[[index]])[0]


class _Headers(VersionedSource):
    def __init__(self, folder: AudioFolder, stamp: str) -> None:
        self._folder, self._stamp = folder, stamp

    def __len__(self) -> int:
        return len(self._folder)

    def read(self, ids: Ids) -> Columns:
        parts = (ids[first : first + _FETCHED_AT_ONCE] for first in range(0, len(ids), _FETCHED_AT_ONCE))
        return Columns({DURATION: [_seconds(file) for part in parts for file in _files(self._folder, part)]}, len(ids))

    def locate(self, index: int) -> str:
        return self._folder.locate(index)

    def stamp(self) -> str:
        return self._stamp


def _seconds(file: str | bytes) -> float:
    from feedline._sources.sound_file import with_sound

    heartbeat.beat()
    try:
        return with_sound(file, lambda sound: float(sound.frames / sound.samplerate))
    except BadMedia:
        return 0.0
