"""Finding the files that match a pattern, in order, with one folder a level in memory."""

import os
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase

from feedline._errors import DataError, printable
from feedline._storage.data_file import DataFile
from feedline._storage.paths import EVERYTHING
from feedline._storage.stamp import Stamp, settled_stamp

_Globs = set[tuple[str, ...]]

# What operating systems, file servers and archivers leave among data, besides names that start with a dot.
_JUNK = frozenset(
    {"thumbs.db", "ehthumbs.db", "desktop.ini", "$recycle.bin", "system volume information"}
    | {"__macosx", "icon\r", "lost+found", "@eadir", "__pycache__"}
)

MARKER = re.compile(r"_delta_log|metadata|\.hoodie|_spark_metadata|_temporary|_(?:started|committed)_[0-9]+")
"""The names by which table formats and Spark may say that not all of a folder's files count."""


class Walk:
    """Reads folders, and keeps in `stamps` what is needed to tell later that one of them has changed.

    Links are followed, except those that lead back to a folder above them or into `avoid`.
    """

    def __init__(self, *avoid: str) -> None:
        self.stamps: dict[str, Stamp] = {}
        self.markers: set[str] = set()
        """The paths with a `MARKER`'s name in the folders that were read, whether or not they matched."""
        self._avoid = frozenset(map(_identity, avoid))

    def subfolders(self, folder: str) -> list[str]:
        """The sorted names of the folders directly in `folder`, less junk."""
        return sorted(
            name
            for name, is_folder in self._entries(folder)
            if is_folder and not is_junk(name) and _identity(os.path.join(folder, name)) not in self._avoid
        )

    def broken_links(self, folder: str) -> list[str]:
        """The sorted names directly in `folder` that lead nowhere, less junk."""
        return [
            name
            for name, is_folder in self._entries(folder)
            if not (is_folder or is_junk(name) or os.path.exists(os.path.join(folder, name)))
        ]

    def matches(self, base: str, parts: tuple[str, ...]) -> Iterator[str]:
        """The sorted paths of the files that match a `Pattern`. Folders that cannot hold a match are not read."""
        return self._descend(base, _with_empty_stars({parts}), self._avoid) if parts else iter([base])

    def below_each(self, folders: list[str]) -> Iterator[Iterator[str]]:
        return (self.matches(folder, EVERYTHING) for folder in folders)

    def file(self, path: str) -> DataFile:
        return DataFile.at(path)

    def exists(self, path: str) -> bool:
        return os.path.exists(path)

    def size(self, path: str) -> int:
        return size_of(path)

    def _descend(self, folder: str, globs: _Globs, avoid: frozenset[tuple[int, int]]) -> Iterator[str]:
        avoid |= {_identity(folder)}
        prefix = os.path.join(folder, "")
        for name, is_folder in self._entries(folder):
            rests = _after(name, globs)
            if not is_folder:
                if () in rests:
                    yield prefix + name
            elif any(rests) and _identity(prefix + name) not in avoid:
                yield from self._descend(prefix + name, rests - {()}, avoid)

    def _entries(self, folder: str) -> list[tuple[str, bool]]:
        """Names, and whether each is a folder, in the order of the paths that start with them."""
        try:
            self.stamps.setdefault(folder, settled_stamp(folder))
            with os.scandir(folder) as scan:
                # Pipes and devices could block a read for ever. Broken links stay, to be reported when they are read.
                entries = [
                    (entry.name, os.path.isdir(entry) if entry.is_symlink() else entry.is_dir())
                    for entry in scan
                    if not _is_special(entry)
                ]
        except (PermissionError, FileNotFoundError, NotADirectoryError) as error:
            raise DataError(
                f"{printable(folder)}: cannot be listed ({error.strerror}).\nCorrect the path or its permissions."
            ) from None
        self.markers.update(os.path.join(folder, name) for name, _ in entries if MARKER.fullmatch(name))
        return sorted(entries, key=lambda entry: entry[0] + os.sep * entry[1])


def size_of(path: str) -> int:
    try:
        return os.stat(path).st_size
    except OSError:
        return -1  # A broken link keeps its position in the order, and is reported when it is read.


def is_match(relative: str, parts: tuple[str, ...]) -> bool:
    """Whether a walk would find the file at this path."""
    globs = _with_empty_stars({parts})
    for name in relative.split("/"):
        globs = _after(name, globs - {()})
    return () in globs


def _after(name: str, globs: _Globs) -> _Globs:
    """What is left to match of each glob whose first part takes `name`."""
    junk = is_junk(name)
    return _with_empty_stars(
        {
            glob if glob[0] == "**" else glob[1:]
            for glob in globs
            # As in a shell, junk matches only a part that asks for it.
            if (name == glob[0] or fnmatchcase(name, glob[0])) and (not junk or is_junk(glob[0]))
        }
    )


def _with_empty_stars(globs: _Globs) -> _Globs:
    """`globs`, and what is left of them where a leading `**` stands for no folder at all."""
    rests = {glob[1:] for glob in globs if glob[:1] == ("**",)}
    return globs | _with_empty_stars(rests) if rests else globs


def is_junk(name: str) -> bool:
    """Office's lock files start with `~$`, and Windows marks downloads with a stream that Linux sees as a file."""
    return name.startswith((".", "~$")) or name.lower() in _JUNK or name.endswith(":Zone.Identifier")


def _is_special(entry: os.DirEntry[str]) -> bool:
    if entry.is_symlink():
        return os.path.exists(entry) and not (entry.is_file() or entry.is_dir())
    return not (entry.is_file() or entry.is_dir())


def _identity(folder: str) -> tuple[int, int]:
    status = os.stat(folder)
    return status.st_dev, status.st_ino
