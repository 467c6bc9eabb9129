"""Listings that come from walking folders, and how to tell without another walk that they still hold."""

import os
from collections.abc import Iterator
from itertools import islice

import numpy as np

from feedline._storage.array_file import ArrayFile, ArrayWriter
from feedline._storage.stamp import Stamp, stamp
from feedline._storage.strings import StringWriter, read_strings

_SAMPLED_FILES = 1000
_PIECE = 1 << 16


class FolderListingWriter:
    """Writes the names of files below `root`, the sizes of an even sample, and the stamps of their folders."""

    def __init__(self, writer: ArrayWriter, root: str) -> None:
        self._writer = writer
        self._names = StringWriter(writer, "names")
        self._prefix_length = len(os.path.join(root, ""))
        self._count = 0
        self._stride = 1
        self._sample: list[str] = []

    def add_files(self, paths: Iterator[str]) -> int:
        """Append these absolute paths, and count them."""
        before = self._count
        while piece := list(islice(paths, _PIECE)):
            self._names.append([path[self._prefix_length :] for path in piece])
            self._sample += piece[-self._count % self._stride :: self._stride]
            self._count += len(piece)
            while len(self._sample) > _SAMPLED_FILES:
                self._sample, self._stride = self._sample[::2], self._stride * 2
        return self._count - before

    def finish(self, stamps: dict[str, Stamp]) -> None:
        self._writer.append("sample", np.arange(0, self._count, self._stride))
        self._writer.append("sizes", np.array([_size(path) for path in self._sample], np.int64))
        StringWriter(self._writer, "folders").append(list(stamps))
        self._writer.append("stamps", np.array(list(stamps.values()), np.int64).ravel())


def folders_are_unchanged(listing: ArrayFile, root: str) -> bool:
    """Costs one `stat` for each folder and for at most 1,000 files.

    Adding, removing or renaming a file changes its folder's times. Writing to one does not, so sizes are sampled. The
    fingerprint holds just those sizes, so that it never depends on when a machine made its listing.
    """
    folders = read_strings(listing, "folders", slice(None))
    if [stamp(folder) for folder in folders] != listing.arrays["stamps"].reshape(-1, 3).tolist():
        return False
    names = read_strings(listing, "names", listing.arrays["sample"])
    return bool([_size(os.path.join(root, name)) for name in names] == listing.arrays["sizes"].tolist())


def _size(path: str) -> int:
    try:
        return os.stat(path).st_size
    except OSError:
        return -1  # A broken link keeps its place in the order, and is reported when it is read.
