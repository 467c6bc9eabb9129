"""What users pass as `paths`: files, folders and globs."""

import os
from collections.abc import Iterable
from itertools import takewhile
from typing import NamedTuple

from feedline._errors import DataError, printable
from feedline._storage.urls import is_url, parse_url

PathLike = str | os.PathLike[str]
Paths = PathLike | Iterable[PathLike]

EVERYTHING = ("**", "*")


class Pattern(NamedTuple):
    """The files below the folder `base` whose relative paths match `parts`. With no parts, the file `base`."""

    base: str
    parts: tuple[str, ...]

    def __str__(self) -> str:
        return self.base if self.parts == EVERYTHING else os.path.join(self.base, *self.parts)


def listed(paths: Paths) -> list[PathLike]:
    return [paths] if isinstance(paths, str | bytes | os.PathLike) else list(paths)


def absolute(path: PathLike) -> str:
    """`path` with `~` expanded, in a form that survives a change of working folder. Links keep their names."""
    name = os.path.expanduser(os.fsdecode(path).removeprefix("file://"))
    if not name:
        raise DataError('The path is empty.\nName a file or a folder; "." is the working folder.')
    if is_url(name):
        raise DataError(
            f"{printable(str(parse_url(name)))}: this must be a local path.\nName one on a disk or a mount."
        )
    # After a link, ".." leads to the parent of its target, which only the file system knows.
    before, dots, after = f"{name}/".rpartition("/../")
    return os.path.abspath(os.path.join(os.path.realpath(before + dots), after) if dots else name)


def parse_patterns(paths: Iterable[PathLike]) -> tuple[Pattern, ...]:
    """One pattern for each of `paths`. A name that exists is itself, whatever characters it has."""
    patterns = tuple(_parse(absolute(path)) for path in paths)
    if not patterns:
        raise DataError("The list of paths is empty.\nName at least one file, folder or glob.")
    return patterns


def common_folder(patterns: Iterable[Pattern]) -> str:
    """The folder that the matches' relative paths start from."""
    folders = {base if parts else os.path.dirname(base) for base, parts in patterns}
    levels = zip(*(folder.split("/") for folder in folders), strict=False)  # `commonpath` would spoil a URL's "//".
    return "/".join(names[0] for names in takewhile(lambda names: len(set(names)) == 1, levels)) or "/"


def nearest_folder(path: str) -> str:
    """The longest start of an absolute path that is a folder."""
    while not os.path.isdir(path):
        path = os.path.dirname(path)
    return path


def _parse(path: str) -> Pattern:
    if os.path.exists(path):
        return Pattern(path, EVERYTHING if os.path.isdir(path) else ())
    base = nearest_folder(path)
    parts = tuple(os.path.relpath(path, base).split(os.sep))
    if not any(wildcard in part for part in parts for wildcard in "*?["):
        raise DataError(f"{printable(path)}: no such file or folder.\nCorrect the path, or mount the data.")
    return Pattern(base, (*parts, "*") if parts[-1] == "**" else parts)
