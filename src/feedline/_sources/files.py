"""Whole files as records."""

import heapq
from collections.abc import Iterator
from itertools import groupby

from feedline._errors import DataError, printable
from feedline._plan.keys import Ids
from feedline._sources.columns import Columns
from feedline._sources.folder_listing import FolderListingWriter, folders_are_unchanged
from feedline._sources.listing import ListedSource, fingerprint_of
from feedline._storage.array_file import ArrayFile, ArrayWriter, Metadata
from feedline._storage.cache_folder import cache_folder
from feedline._storage.paths import EVERYTHING, Paths, Pattern, common_folder, parse_patterns
from feedline._storage.strings import read_strings
from feedline._storage.walk import Walk


class Files(ListedSource):
    """`{"path", "data"}` for each file that `paths` names, once each, sorted by relative path."""

    def __init__(self, paths: Paths) -> None:
        self._patterns = parse_patterns(paths)
        self._root = common_folder(self._patterns)
        origin = str(self._patterns[0]) if len(self._patterns) == 1 else self._root
        super().__init__(self._root, origin=origin, key=self._patterns)

    def read(self, ids: Ids) -> Columns:
        names = read_strings(self._listing, "names", ids)
        return Columns({"path": names, "data": self._contents(names)}, len(names))

    def _build(self, writer: ArrayWriter) -> Metadata:
        walk = Walk(str(cache_folder()))
        matches = heapq.merge(*(at_least_one_match(walk, pattern) for pattern in self._patterns))
        listing = FolderListingWriter(writer, self._root)
        listing.add_files(path for path, _ in groupby(matches))
        listing.finish(walk.stamps)
        return {"fingerprint": fingerprint_of(writer, "sizes")}

    def _is_fresh(self, listing: ArrayFile) -> bool:
        return folders_are_unchanged(listing, self._root)


def at_least_one_match(walk: Walk, pattern: Pattern) -> Iterator[str]:
    matches = walk.matches(*pattern)
    first = next(matches, None)
    if first is None:
        problem = (
            "the folder holds no files, other than hidden ones.\nCorrect the path, or mount the data."
            if pattern.parts == EVERYTHING
            else "the glob matches no files.\nCorrect it: * stays within one folder, and **/* goes into all below."
        )
        raise DataError(f"{printable(str(pattern))}: {problem}")
    yield first
    yield from matches
