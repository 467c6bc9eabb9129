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
    """Writes the names and sizes of files below `root`, and the stamps of the folders in which they were found."""

    def __init__(self, writer: ArrayWriter, root: str) -> None:
        self._writer = writer
        self._names = StringWriter(writer, "names")
        self._prefix_length = len(os.path.join(root, ""))

    def add_files(self, paths: Iterator[str]) -> int:
        """Append these absolute paths, at one `stat` each, and count them."""
        count = 0
        while piece := list(islice(paths, _PIECE)):
            self._names.append([path[self._prefix_length :] for path in piece])
            self._writer.append("sizes", np.array([_size(path) for path in piece], np.int64))
            count += len(piece)
        return count

    def add_folders(self, stamps: dict[str, Stamp]) -> None:
        StringWriter(self._writer, "folders").append(list(stamps))
        self._writer.append("stamps", np.array(list(stamps.values()), np.int64).ravel())


def folders_are_unchanged(listing: ArrayFile, root: str) -> bool:
    """Costs one `stat` for each folder and for at most 1,000 files.

    Adding, removing or renaming a file changes its folder's times. Writing to one does not, so sizes are sampled.
    """
    folders = read_strings(listing, "folders", slice(None))
    if [stamp(folder) for folder in folders] != listing.arrays["stamps"].reshape(-1, 3).tolist():
        return False
    sizes = listing.arrays["sizes"]
    sample = slice(None, None, -(-len(sizes) // _SAMPLED_FILES))
    names = read_strings(listing, "names", sample)
    return all(_size(os.path.join(root, name)) == size for name, size in zip(names, sizes[sample], strict=True))


def _size(path: str) -> int:
    try:
        return os.stat(path).st_size
    except OSError:
        return -1  # A broken link keeps its place in the order, and is reported when it is read.
