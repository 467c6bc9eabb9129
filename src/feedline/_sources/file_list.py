"""Images named in a text file of `name label` lines."""

import os

from feedline._errors import DataError, printable
from feedline._sources.listing import ListedSource, fingerprint_of
from feedline._storage.array_file import ArrayFile, ArrayWriter, Metadata
from feedline._storage.data_file import DataFile
from feedline._storage.paths import PathLike, absolute
from feedline._storage.remote.tree import Options
from feedline._storage.resolve import one_file, stores_of
from feedline._storage.strings import StringWriter
from feedline._storage.text import require_encoding


class FileList(ListedSource):
    """`{"image", "label", "path"}` for each line, in the list's order. No image is touched until it is read.

    Names are absolute, or relative to `root`, which is the list's folder by default. `encoding` is needed only for a
    list that is not UTF-8 or UTF-16.
    """

    tag = "FileList"
    field = "image"

    def __init__(
        self, path: PathLike, root: PathLike | None = None, *, encoding: str | None = None, options: Options = None
    ) -> None:
        require_encoding(encoding)
        name, file = one_file(path, options)
        if file is None:
            raise DataError(
                f"{printable(name)}: {'not a regular' if os.path.exists(name) else 'no such'} file.\n"
                "Name a text file of `name label` lines, or use image_folder() for a folder of classes."
            )
        self._file, self._encoding = file, encoding
        stores = stores_of([path if root is None else root], options)
        folder = os.path.dirname(name) if root is None else stores.urls[0] if stores else absolute(root)
        if not stores and not os.path.isdir(folder):
            raise DataError(f"{printable(folder)}: no such folder.\nSet root= to the folder that the names start from.")
        super().__init__(folder, origin=name, key=[name, encoding], stores=stores)

    def _build(self, writer: ArrayWriter) -> Metadata:
        from feedline._sources.list_parser import parse_list  # Imports PyArrow, which only the builder needs.

        file = self._file if self._file.is_remote else DataFile.at(self._file.path)
        names = StringWriter(writer, "names")
        for chunk in parse_list(file, self._encoding):
            names.append_encoded(chunk.names, chunk.name_ends)
            writer.append("labels", chunk.labels)
        return {"fingerprint": fingerprint_of(writer, "labels"), "stamp": file.stamp}

    @property
    def _commits(self) -> list[str]:
        """None, or every push would make all the cached images stale."""
        return []

    def _is_fresh(self, listing: ArrayFile) -> bool:
        return tuple(listing.metadata["stamp"]) == self._file.current_stamp()
