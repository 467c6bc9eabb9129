"""Images named in a text file of `name label` lines."""

import os

from feedline._errors import DataError, printable
from feedline._plan.keys import Ids
from feedline._sources.columns import Columns
from feedline._sources.listing import ListedSource, fingerprint_of
from feedline._storage.array_file import ArrayFile, ArrayWriter, Metadata
from feedline._storage.paths import PathLike, absolute
from feedline._storage.stamp import settled_stamp, stamp
from feedline._storage.strings import StringWriter


class FileList(ListedSource):
    """`{"image", "label", "path"}` for each line, in the list's order. No image is touched until it is read.

    Names are absolute, or relative to `root`, which is the list's folder by default. `encoding` is needed only for a
    list that is not UTF-8 or UTF-16.
    """

    def __init__(self, path: PathLike, root: PathLike | None = None, *, encoding: str | None = None) -> None:
        self._path = absolute(path)
        self._encoding = encoding
        if not os.path.isfile(self._path):
            raise DataError(
                f"{printable(self._path)}: {'not a regular' if os.path.exists(self._path) else 'no such'} file.\n"
                "Name a text file of `name label` lines, or use image_folder() for a folder of classes."
            )
        folder = os.path.dirname(self._path) if root is None else absolute(root)
        if not os.path.isdir(folder):
            raise DataError(f"{printable(folder)}: no such folder.\nSet root= to the folder that the names start from.")
        super().__init__(folder, origin=self._path, key=[self._path, encoding])

    def read(self, ids: Ids) -> Columns:
        return self._labelled_images(ids)

    def _build(self, writer: ArrayWriter) -> Metadata:
        from feedline._sources.list_parser import parse_list  # Imports PyArrow, which only the builder needs.

        before = settled_stamp(self._path)
        names = StringWriter(writer, "names")
        for piece in parse_list(self._path, self._encoding):
            names.append_encoded(piece.names, piece.name_ends)
            writer.append("labels", piece.labels)
        return {"fingerprint": fingerprint_of(writer, "labels"), "stamp": before}

    def _is_fresh(self, listing: ArrayFile) -> bool:
        return bool(listing.metadata["stamp"] == stamp(self._path))
