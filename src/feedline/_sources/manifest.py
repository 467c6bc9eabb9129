"""The base of sources whose files are named in one file, such as a list or COCO's annotations."""

import os
from typing import ClassVar

from feedline._errors import DataError, printable
from feedline._sources.listing import ListedSource
from feedline._storage.array_file import ArrayFile
from feedline._storage.data_file import DataFile
from feedline._storage.paths import PathLike, absolute
from feedline._storage.remote.tree import Options
from feedline._storage.resolve import one_file, stores_of


class Manifest(ListedSource):
    """Names are absolute, or relative to `root`, by default the file's folder. None is opened until it is read.

    The listing's metadata holds the "stamp" of the file that it was built from, and may hold "classes".
    """

    wanted: ClassVar[str]
    """The remedy for a path that is no file."""

    def __init__(self, path: PathLike, root: PathLike | None, options: Options, *, key: list[object]) -> None:
        """`key` has the arguments that decide what is listed."""
        name, file = one_file(path, options)
        if file is None:
            raise DataError(
                f"{printable(name)}: {'not a regular' if os.path.exists(name) else 'no such'} file.\n{self.wanted}"
            )
        self._file = file
        stores = stores_of([path if root is None else root], options)
        folder = os.path.dirname(name) if root is None else stores.urls[0] if stores else absolute(root)
        if not stores and not os.path.isdir(folder):
            raise DataError(f"{printable(folder)}: no such folder.\nSet root= to the folder that the names start from.")
        super().__init__(folder, origin=name, key=[name, *key], stores=stores)

    @property
    def classes(self) -> list[str]:
        """The names in label order."""
        if "classes" not in self._listing.metadata:
            raise AttributeError(f"{self._origin} was read without classes=, so its classes have no names.")
        return list(self._listing.metadata["classes"])

    @property
    def _current_file(self) -> DataFile:
        return self._file if self._file.is_remote else DataFile.at(self._file.path)

    @property
    def _commits(self) -> list[str]:
        """None, or every push would make all the cached images stale."""
        return []

    def _is_fresh(self, listing: ArrayFile) -> bool:
        return tuple(listing.metadata["stamp"]) == self._file.current_stamp()
