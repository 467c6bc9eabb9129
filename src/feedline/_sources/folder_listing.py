"""Listings that come from walking folders, and a cheap check that they are still valid."""

import os
from collections.abc import Iterator
from itertools import islice

import numpy as np

from feedline._storage.array_file import ArrayFile, ArrayWriter
from feedline._storage.remote.tree import RemoteWalk
from feedline._storage.resolve import AnyWalk
from feedline._storage.stamp import stamp
from feedline._storage.strings import StringWriter, read_strings
from feedline._storage.walk import size_of

_SAMPLED_FILES = 1000
_PATHS_AT_ONCE = 1 << 16


class FolderListingWriter:
    """Writes the names of files below `root`, the sizes of an even sample, and the stamps of their folders.

    For remote objects it also writes each one's size and version, which their listing gave.
    """

    def __init__(self, writer: ArrayWriter, root: str, walk: AnyWalk) -> None:
        self._writer, self._walk = writer, walk
        self._versions = StringWriter(writer, "versions")
        self._names = StringWriter(writer, "names")
        self._prefix_length = len(os.path.join(root, ""))
        self._count = 0
        self._stride = 1
        self._sample: list[str] = []

    def add_files(self, paths: Iterator[str]) -> int:
        """Append these absolute paths, and count them."""
        before = self._count
        while chunk := list(islice(paths, _PATHS_AT_ONCE)):
            self._names.append([path[self._prefix_length :] for path in chunk])
            if isinstance(self._walk, RemoteWalk):
                objects = [self._walk.objects[path] for path in chunk]
                self._versions.append([each.version for each in objects])
                self._writer.append("objects", np.array([each.size for each in objects], np.int64))
            self._sample += chunk[-self._count % self._stride :: self._stride]
            self._count += len(chunk)
            while len(self._sample) > _SAMPLED_FILES:
                self._sample, self._stride = self._sample[::2], self._stride * 2
        return self._count - before

    def finish(self) -> None:
        stamps = self._walk.stamps
        self._writer.append("sample", np.arange(0, self._count, self._stride))
        self._writer.append("sizes", np.array([self._walk.size(path) for path in self._sample], np.int64))
        StringWriter(self._writer, "folders").append(list(stamps))
        self._writer.append("stamps", np.array(list(stamps.values()), np.int64).ravel())


def folders_are_unchanged(listing: ArrayFile, root: str) -> bool:
    """Whether the listing is still valid. Costs one `stat` for each folder and for at most 1,000 files.

    Adding, removing or renaming a file changes its folder's times. Writing to one does not, so sizes are sampled. The
    fingerprint holds just those sizes, so that it never depends on when a machine made its listing.
    """
    folders = read_strings(listing, "folders", slice(None))
    if [stamp(folder) for folder in folders] != listing.arrays["stamps"].reshape(-1, 3).tolist():
        return False
    names = read_strings(listing, "names", listing.arrays["sample"])
    return bool([size_of(os.path.join(root, name)) for name in names] == listing.arrays["sizes"].tolist())
