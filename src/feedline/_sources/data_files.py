"""Which of the files that `paths` names hold a format's data."""

import os
from collections.abc import Sequence
from itertools import chain, filterfalse

from feedline._errors import DataError, printable
from feedline._sources.files import at_least_one_match
from feedline._sources.formats.kind import FileKind
from feedline._sources.notes import is_note
from feedline._sources.splits import Layout
from feedline._sources.table_logs import warn_of_logs
from feedline._sources.usual_names import with_usual_names
from feedline._storage.build_once import digest
from feedline._storage.data_file import DataFile
from feedline._storage.paths import Paths, Pattern, common_folder
from feedline._storage.remote.tree import Options
from feedline._storage.resolve import AnyWalk, explore


class DataFiles:
    """Data files, sorted by relative path. Making one lists the files, and reads none."""

    def __init__(self, kind: FileKind, paths: Paths, options: Options, split: str | None = None) -> None:
        patterns, walk, stores = explore(paths, options)
        self.root = os.path.join(common_folder(patterns), "")
        self.origin = printable(str(patterns[0]) if len(patterns) == 1 else self.root)
        self.files = _data_files(walk, patterns, kind, split)
        self.size = sum(file.size for file in self.files)
        self.is_remote = stores is not None

    def by_name(self) -> dict[str, DataFile]:
        """The data files and then their sidecars, by relative path."""
        files = chain(self.files, *(file.sidecars for file in self.files))
        return {file.path.removeprefix(self.root): file for file in files}

    def fingerprint(self, *more: object) -> str:
        files = self.by_name()
        return digest([list(files), [file.size for file in files.values()], *more], size=8)

    def stamp(self, *options: object) -> str:
        """Changes when a file does. Costs one `stat` for each local file."""
        files = self.by_name()
        stamps = [(file.stamp, file.current_stamp()) for file in files.values()]
        return digest([*options, list(files), stamps], size=16)


def _data_files(walk: AnyWalk, patterns: tuple[Pattern, ...], kind: FileKind, split: str | None) -> list[DataFile]:
    """Sorted, and each once. Only a folder, or a glob that ends in a bare `*`, is filtered by the files' names."""
    matches = {pattern: _owners(walk, pattern, kind) for pattern in patterns}
    sidecars = {name for path in chain(*matches.values()) for name in kind.sidecars(path) if name != path}
    found: set[str] = set()
    for pattern, paths in matches.items():
        paths = [path for path in paths if path not in sidecars]
        if paths and pattern.parts[-1:] == ("*",):
            paths = _filter_by_name(paths, pattern, kind.suffixes)
        if split is None and pattern.parts:
            Layout(walk, [pattern], paths, matches[pattern]).warn_if_merged()
        found.update(paths)
    paths = sorted(found)
    if split is not None:
        paths = Layout(walk, patterns, paths, chain(*matches.values())).choose(split)
    warn_of_logs(walk, patterns, paths)
    return [_with_sidecars(walk, path, kind.sidecars(path)) for path in paths]


def _owners(walk: AnyWalk, pattern: Pattern, kind: FileKind) -> list[str]:
    """The pattern's matches, with each sidecar's data file in its place."""
    owners = {kind.owner(path): path for path in at_least_one_match(walk, pattern)}
    for owner, path in owners.items():
        if owner != path:
            _require_beside(walk, path, [owner])
    return list(owners)


def _with_sidecars(walk: AnyWalk, path: str, sidecars: Sequence[str]) -> DataFile:
    _require_beside(walk, path, sidecars)
    return walk.file(path).with_sidecars(tuple(map(walk.file, sidecars))) if sidecars else walk.file(path)


def _require_beside(walk: AnyWalk, path: str, others: Sequence[str]) -> None:
    for name in filterfalse(walk.exists, others):
        raise DataError(f"{printable(name)}: no such file, and {printable(path)} needs it.\nCopy the two together.")


def _filter_by_name(paths: list[str], pattern: Pattern, suffixes: tuple[str, ...]) -> list[str]:
    paths = [path for path in paths if not is_note(path[len(pattern.base) :])]
    if not paths:
        raise DataError(
            f"{printable(str(pattern))}: holds only notes and markers, such as README.md and _SUCCESS.\n"
            "Correct the path, or name the files."
        )
    return with_usual_names(paths, pattern, suffixes)
