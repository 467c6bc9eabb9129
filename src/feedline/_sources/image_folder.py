"""Images in one folder a class."""

import os

import numpy as np

from feedline._errors import DataError, printable
from feedline._sources.folder_listing import FolderListingWriter
from feedline._sources.listing import ListedSource, fingerprint_of
from feedline._storage.array_file import ArrayWriter, Metadata
from feedline._storage.paths import PathLike, absolute
from feedline._storage.remote.tree import Options
from feedline._storage.resolve import new_walk, stores_of

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".avif", ".heic", ".heif", ".gif"),
    *(".bmp", ".tif", ".tiff", ".ppm", ".pgm", ".pbm", ".pnm", ".jp2"),
)


class ImageFolder(ListedSource):
    """`{"image", "label", "path"}` for each image at any depth below `root/<class>/`, sorted by class, then by path."""

    tag = "ImageFolder"

    def __init__(self, root: PathLike, options: Options = None) -> None:
        stores = stores_of([root], options)
        self._root = stores.urls[0] if stores else absolute(root)
        if not stores and not os.path.isdir(self._root):
            raise DataError(
                f"{printable(self._root)}: {'not a' if os.path.exists(self._root) else 'no such'} folder.\n"
                "Name the folder that holds one folder a class, or use file_list() for a list of names and labels."
            )
        super().__init__(self._root, origin=self._root, key=self._root, stores=stores)

    @property
    def classes(self) -> list[str]:
        """The class folders' names in label order, which is sorted as in torchvision. An empty one keeps its label."""
        return list(self._listing.metadata["classes"])

    def _build(self, writer: ArrayWriter) -> Metadata:
        walk = new_walk(self._stores, self._root)
        classes = walk.subfolders(self._root)
        for name in walk.broken_links(self._root):
            if not name.lower().endswith(IMAGE_SUFFIXES):
                raise DataError(
                    f"{printable(os.path.join(self._root, name))}: a broken link, which may be a class.\n"
                    "Restore or remove it: leaving a class out changes the labels of those after it."
                )
        if not classes:
            raise DataError(
                f"{self._origin}: no class folders.\n"
                "Put the images in one folder a class, or read them with files() or file_list()."
            )
        listing = FolderListingWriter(writer, self._root, walk)
        total = 0
        for label, paths in enumerate(walk.below_each([os.path.join(self._root, name) for name in classes])):
            count = listing.add_files(path for path in paths if path.lower().endswith(IMAGE_SUFFIXES))
            writer.append("labels", np.full(count, label, np.int64))
            total += count
        if not total:
            raise DataError(
                f"{self._origin}: no images in its class folders.\n"
                f"Images end in one of {' '.join(IMAGE_SUFFIXES)}; read other files with files() or file_list()."
            )
        listing.finish()
        return {"fingerprint": fingerprint_of(writer, "labels", "sizes", extra=classes), "classes": classes}
