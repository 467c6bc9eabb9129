"""A user's data file, local or remote. Formats read only through `DataFile`."""

import errno
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Self

from feedline._errors import DataError, printable
from feedline._storage.ranges import Range, Ranges
from feedline._storage.stamp import Attributes, Stamp, only_attributes_differ, settled_stamp, stamp_and_attributes


class DataChangedError(DataError, OSError):
    """A file changed. Also an I/O error, because no record is at fault and so `skip_errors` must not pass it."""

    errno = errno.ESTALE


@dataclass(frozen=True)
class DataFile(Ranges):
    """One version of a file: a read gives that version's bytes, or raises. It is open only during a read."""

    path: str
    size: int
    stamp: tuple[int | str, ...]
    sidecars: tuple["DataFile", ...] = field(default=(), kw_only=True)

    is_remote: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if not self.sidecars:  # The class's default serves. An attribute would alter the keys of users' caches.
            del vars(self)["sidecars"]

    @classmethod
    def at(cls, path: str) -> Self:
        try:
            version = settled_stamp(path)
        except FileNotFoundError:
            raise DataError(
                f"{printable(path)}: a link that leads nowhere.\nRestore its target, or remove it."
            ) from None
        if not os.path.isfile(path):
            raise not_regular(path)
        file = cls(path, version[0], tuple(version))
        file.current_stamp()  # Notes its attributes.
        return file

    def with_sidecars(self, sidecars: tuple["DataFile", ...]) -> Self:
        file = replace(self, sidecars=sidecars)
        file.current_stamp()
        return file

    def __str__(self) -> str:
        return printable(self.path)

    @property
    def identity(self) -> tuple[object, ...]:
        """This version of the file and its sidecars, for cache keys."""
        return self.path, self.stamp, *(sidecar.identity for sidecar in self.sidecars)

    @property
    def version(self) -> str:
        """A version that is the same on every machine, such as an ETag. Empty if there is none."""
        return ""

    def within(self, *extents: Range) -> Self:
        """The same file, with a hint that mostly these ranges will be read. It decides what a remote file fetches."""
        return self

    def whole(self) -> Self:
        """The same file, with a hint that all of it will be read."""
        return self

    def prefetch(self) -> None:
        """Starts fetching a remote file's hinted ranges, and does not wait."""

    def current_stamp(self) -> tuple[int | str, ...]:
        """The file's stamp now, or still `stamp` if only its links, mode or owner have changed. Empty if it is gone."""
        before, now = self._last_unchanged, stamp_and_attributes(self.path)
        if now != before:
            if tuple(now[0]) != self.stamp and not (before and only_attributes_differ(before, now)):
                return tuple(now[0])
            vars(self)["_last_unchanged"] = now
        return self.stamp

    @cached_property
    def _last_unchanged(self) -> tuple[Stamp, Attributes] | None:
        """How the file last looked while it was unchanged. As a cached property, it stays out of users' cache keys."""
        return None

    def require_unchanged(self) -> None:
        if self.current_stamp() != self.stamp:
            raise changed(self.path)

    def read_ranges(self, ranges: Sequence[Range]) -> list[bytes]:
        try:
            descriptor = open_without_blocking(self.path)
            try:
                return [read_at(descriptor, start, min(stop, self.size)) for start, stop in ranges]
            finally:
                os.close(descriptor)
        finally:
            self.require_unchanged()  # Afterwards, so that a change during the read shows too.

    def map(self) -> Any:
        """The whole file as a PyArrow buffer, in the page cache. Call `require_unchanged` around each use."""
        import pyarrow as pa

        try:
            with pa.memory_map(os.fsencode(self.path)) as file:
                return file.read_buffer()
        finally:
            self.require_unchanged()


def changed(path: str) -> DataChangedError:
    return DataChangedError(
        f"{printable(path)}: the file has changed, or gone, since the dataset was made.\n"
        "Make the dataset again, and leave its files alone while they are read."
    )


def not_regular(path: str) -> DataError:
    return DataError(f"{printable(path)}: not a regular file.\nSave its contents to one.")


def open_without_blocking(path: str, flags: int = os.O_RDONLY) -> int:
    """A plain `open` of a named pipe waits for a writer, perhaps for ever."""
    return os.open(path, flags | os.O_NONBLOCK)


def read_at(descriptor: int, start: int, stop: int) -> bytes:
    """`pread`, which may give less than it could, repeated until `stop` or the end of the file."""
    data = b""
    while start + len(data) < stop and (more := os.pread(descriptor, stop - start - len(data), start + len(data))):
        data += more
    return data
