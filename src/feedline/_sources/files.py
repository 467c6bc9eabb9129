"""Whole files as records."""

import heapq
from collections.abc import Iterator
from itertools import groupby

from feedline._errors import DataError, printable
from feedline._sources.folder_listing import FolderListingWriter
from feedline._sources.listing import ListedSource, fingerprint_of
from feedline._storage.array_file import ArrayWriter, Metadata
from feedline._storage.paths import EVERYTHING, Paths, Pattern, common_folder
from feedline._storage.remote.tree import Options, RemoteWalk
from feedline._storage.resolve import AnyWalk, explore, new_walk
from feedline._storage.urls import split


class Files(ListedSource):
    """`{"path", "data"}` for each file that `paths` names, once each, sorted by relative path."""

    tag = "Files"
    field = "data"

    def __init__(self, paths: Paths, options: Options = None) -> None:
        self._patterns, walk, stores = explore(paths, options)
        self._root = common_folder(self._patterns)
        if stores and not split(self._root)[0].partition("://")[2]:
            raise DataError("files() reads one bucket or host.\nMake a source of each, and mix() them.")
        origin = str(self._patterns[0]) if len(self._patterns) == 1 else self._root
        self._first_walk: AnyWalk | None = walk
        super().__init__(self._root, origin=origin, key=self._patterns, stores=stores)
        self._first_walk = None  # It knows the objects that were named one by one, and is too large to pickle.

    def _build(self, writer: ArrayWriter) -> Metadata:
        walk = self._first_walk or new_walk(self._stores)
        if isinstance(walk, RemoteWalk) and not self._first_walk:
            walk.patterns()  # Finds the objects that were named one by one.
        matches = heapq.merge(*(at_least_one_match(walk, pattern) for pattern in self._patterns))
        listing = FolderListingWriter(writer, self._root, walk)
        listing.add_files(path for path, _ in groupby(matches))
        listing.finish()
        return {"fingerprint": fingerprint_of(writer, "sizes")}


def at_least_one_match(walk: AnyWalk, pattern: Pattern) -> Iterator[str]:
    matches = walk.matches(*pattern)
    first = next(matches, None)
    if first is None:
        raise DataError(f"{printable(str(pattern))}: {_why_nothing(pattern, isinstance(walk, RemoteWalk))}")
    yield first
    yield from matches


def _why_nothing(pattern: Pattern, is_remote: bool) -> str:
    if pattern.parts == EVERYTHING and is_remote:
        return "no such object, and none below it.\nCorrect the URL."
    if pattern.parts == EVERYTHING:
        return "the folder holds no files, other than hidden ones.\nCorrect the path, or mount the data."
    if is_remote:
        return "the glob matches no files.\nCheck the bucket and the folder. * stays within one, and **/* goes below."
    return "the glob matches no files.\nCorrect it: * stays within one folder, and **/* goes into all below."
