"""Whole files as records."""

import heapq
import os
from collections.abc import Iterator
from itertools import groupby

from feedline._errors import DataError, printable
from feedline._sources.card import CARD
from feedline._sources.folder_listing import FolderListingWriter
from feedline._sources.listing import ListedSource, fingerprint_of
from feedline._sources.notes import is_note
from feedline._sources.splits import Layout
from feedline._storage import urls
from feedline._storage.array_file import ArrayWriter, Metadata
from feedline._storage.paths import EVERYTHING, Paths, Pattern, common_folder
from feedline._storage.remote.tree import Options, RemoteWalk
from feedline._storage.resolve import AnyWalk, explore, new_walk
from feedline._storage.stamp import settled_stamp
from feedline._storage.strings import read_strings


class Files(ListedSource):
    """`{"path", "data"}` for each file that `paths` names, once each, sorted by relative path."""

    tag = "Files"
    field = "data"

    def __init__(self, paths: Paths, options: Options = None, split: str | None = None) -> None:
        self._patterns, walk, stores = explore(paths, options)
        self._root = common_folder(self._patterns)
        if stores and not urls.split(self._root)[0].partition("://")[2]:
            raise DataError("files() reads one bucket or host.\nMake a source of each, and mix() them.")
        origin = str(self._patterns[0]) if len(self._patterns) == 1 else self._root
        self._first_walk: AnyWalk | None = walk
        self._split = split
        key = self._patterns if split is None else [self._patterns, repr(split)]
        super().__init__(self._root, origin=origin, key=key, stores=stores)
        self._first_walk = None  # It knows the objects that were named one by one, and is too large to pickle.
        if split is None and len(self._patterns) == 1:  # An even sample tells, and costs the same for any listing.
            names = read_strings(self._listing, "names", self._listing.arrays["sample"])
            Layout(walk, self._patterns, self._data_among(self._paths(names)), ()).warn_if_merged()

    def _build(self, writer: ArrayWriter) -> Metadata:
        walk = self._first_walk or new_walk(self._stores)
        if isinstance(walk, RemoteWalk) and not self._first_walk:
            walk.patterns()  # Finds the objects that were named one by one.
        matches = heapq.merge(*(at_least_one_match(walk, pattern) for pattern in self._patterns))
        listing = FolderListingWriter(writer, self._root, walk)
        paths = (path for path, _ in groupby(matches))
        listing.add_files(paths if self._split is None else self._chosen(walk, list(paths), self._split))
        listing.finish()
        return {"fingerprint": fingerprint_of(writer, "sizes")}

    def _chosen(self, walk: AnyWalk, paths: list[str], split: str) -> Iterator[str]:
        if not self._stores and os.path.isfile(card := self._prefix + CARD):
            walk.stamps[card] = settled_stamp(card)  # Editing it changes the listing, and no folder's times.
        return iter(Layout(walk, self._patterns, self._data_among(paths), paths).choose(split))

    def _data_among(self, paths: list[str]) -> list[str]:
        return [path for path in paths if not is_note(path.removeprefix(self._prefix))]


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
