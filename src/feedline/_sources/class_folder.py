"""The base of sources whose files lie in one folder a class."""

import os
from collections.abc import Iterator
from itertools import compress
from typing import ClassVar

import numpy as np

from feedline._errors import DataError, printable
from feedline._log import warn
from feedline._sources.classes import SORTED, Classes, class_names
from feedline._sources.folder_levels import doubt_about
from feedline._sources.folder_listing import FolderListingWriter
from feedline._sources.listing import ListedSource, fingerprint_of
from feedline._storage.array_file import ArrayWriter, Metadata
from feedline._storage.paths import EVERYTHING, PathLike, absolute
from feedline._storage.remote.tree import Options
from feedline._storage.resolve import AnyWalk, new_walk, stores_of


class ClassFolder(ListedSource):
    """`{field, "label", "path"}` for each file at any depth below `root/<class>/`, sorted by folder, then by path."""

    suffixes: ClassVar[tuple[str, ...]]
    """How the names of its files end, in lower case."""

    noun: ClassVar[str]
    """What messages call its files, in the plural."""

    may_be_flat: ClassVar[bool] = False
    """Whether it reads the files directly in `root`, with no labels, if no class folder holds any."""

    def __init__(self, root: PathLike, options: Options = None, *, classes: Classes = None) -> None:
        self._classes = None if (names := class_names(classes)) == SORTED else names
        stores = stores_of([root], options)
        self._root = stores.urls[0] if stores else absolute(root)
        if not stores and not os.path.isdir(self._root):
            raise DataError(
                f"{printable(self._root)}: {'not a' if os.path.exists(self._root) else 'no such'} folder.\n"
                "Name the folder that holds one folder a class, or use file_list() for a list of names and labels."
            )
        key = [self._root, self._classes] if self._classes else self._root
        super().__init__(self._root, origin=self._root, key=key, stores=stores)
        if classes is None and (doubt := doubt_about(self._folders_with_files(), self.noun)):
            warn(f"{self._origin}: {doubt}")

    @property
    def classes(self) -> list[str]:
        """The names in label order: `classes=`, or else the folders, empty ones too, sorted as in torchvision."""
        return list(self._listing.metadata["classes"])

    def _build(self, writer: ArrayWriter) -> Metadata:
        walk = new_walk(self._stores, self._root)
        folders = self._class_folders(walk)
        classes = list(self._classes or folders)
        labels = {name: label for label, name in enumerate(classes)}
        listing = FolderListingWriter(writer, self._root, walk)

        def add(paths: Iterator[str]) -> int:
            return listing.add_files(path for path in paths if path.lower().endswith(self.suffixes))

        total = 0
        below = walk.below_each([os.path.join(self._root, name) for name in folders])
        for name, paths in zip(folders, below, strict=True):
            if not (count := add(paths)):
                continue
            if name not in labels:
                raise DataError(
                    f"{printable(os.path.join(self._root, name))}: this folder holds {self.noun}, "
                    "and is not in classes=.\nAdd its name at the end of classes=, or correct or move the folder."
                )
            writer.append("labels", np.full(count, labels[name], np.int64))
            total += count
        if total:
            listing.finish()
            return {"fingerprint": fingerprint_of(writer, "labels", "sizes", extra=classes), "classes": classes}
        if self.may_be_flat and not self._classes and add(walk.matches(self._root, EVERYTHING)):
            listing.finish()
            return {"fingerprint": fingerprint_of(writer, "sizes"), "classes": []}
        raise DataError(f"{self._origin}: {self._why_nothing(folders)}")

    def _class_folders(self, walk: AnyWalk) -> list[str]:
        folders = walk.subfolders(self._root)
        for name in walk.broken_links(self._root):
            if not name.lower().endswith(self.suffixes):
                raise DataError(
                    f"{printable(os.path.join(self._root, name))}: a broken link, which may be a class.\n"
                    "Restore or remove it: leaving a class out changes the labels of those after it."
                )
        return folders

    def _folders_with_files(self) -> list[str]:
        """Without `classes=` the labels are sorted, so this reads only a few of them."""
        classes, labels = self.classes, self._listing.arrays.get("labels", np.empty(0, np.int64))
        counts = np.diff(np.searchsorted(labels, np.arange(len(classes) + 1)))
        return list(compress(classes, counts))

    def _why_nothing(self, folders: list[str]) -> str:
        needs_classes = bool(self._classes) or not self.may_be_flat
        if needs_classes and not folders:
            return (
                "no class folders.\n"
                f"Put the {self.noun} in one folder a class, or read them with files() or file_list()."
            )
        return (
            f"no {self.noun}{' in its class folders' if needs_classes else ''}.\n"
            f"{self.noun.capitalize()} end in one of {' '.join(self.suffixes)}; "
            "read other files with files() or file_list()."
        )
