"""Images named in a text file of `name label` lines."""

import os

import numpy as np

from feedline._errors import DataError, shortened
from feedline._sources.classes import SORTED, Classes, class_names
from feedline._sources.listing import fingerprint_of
from feedline._sources.manifest import Manifest
from feedline._storage.array_file import ArrayWriter, Metadata
from feedline._storage.paths import PathLike
from feedline._storage.remote.errors import RefusedError
from feedline._storage.remote.tree import Options
from feedline._storage.strings import StringWriter, read_strings
from feedline._storage.text import require_encoding

_NAMES_TRIED = 4


class FileList(Manifest):
    """`{"image", "label", "path"}` for each line, in the list's order."""

    tag = "FileList"
    field = "image"
    wanted = "Name a text file of `name label` lines, or use image_folder() for a folder of classes."

    def __init__(
        self,
        path: PathLike,
        root: PathLike | None = None,
        *,
        classes: Classes = None,
        suffix: str = "",
        columns: tuple[str, ...] | None = None,
        encoding: str | None = None,
        options: Options = None,
    ) -> None:
        require_encoding(encoding)
        if not isinstance(suffix, str) or not suffix.isprintable():
            raise TypeError(f'suffix takes the end of every name, such as ".jpg", not {suffix!r}.')
        if columns and len(columns) > 2:
            raise ValueError(f"columns takes the column of names, then any column of labels, not {list(columns)}.")
        self._encoding, self._classes, self._suffix, self._columns = encoding, class_names(classes), suffix, columns
        if self._classes and not self._has_labels:
            raise ValueError("classes is for labels, and columns names none.\nAdd their column, or leave classes out.")
        later = [self._classes, suffix, columns]
        super().__init__(path, root, options, key=[encoding, *(later if any(later) else ())])
        if not columns and (self._classes == SORTED or (suffix and not self._classes)):
            self._refuse_labels_first()

    def _refuse_labels_first(self) -> None:
        """Any word passes for a sorted class, and a number for an id, so only the files show which column is which.

        It costs one `stat` where the first name is a file.
        """
        ids = np.arange(min(len(self), _NAMES_TRIED))
        names = read_strings(self._listing, "names", ids)
        if any(map(self._is_file, names)):
            return
        cells = self.classes if self._classes else None
        others = [f"{cells[n] if cells else n}{self._suffix}" for n in self._listing.arrays["labels"][ids].tolist()]
        if all(map(self._is_file, others)):
            raise DataError(
                f"{self._origin}: its labels seem to come before its names, since {shortened(repr(names[0]))} is no "
                f"file and {shortened(repr(others[0]))} is one.\n"
                'Name the header\'s column of names and then that of labels, as in columns=["id", "label"]. '
                "If the list has no header, add one."
            )

    def _is_file(self, name: str) -> bool:
        [path] = self._paths([name])
        try:
            return self._stores.file(path) is not None if self._stores else os.path.isfile(path)
        except RefusedError:  # S3 says so of a missing key, under a policy that allows no listing.
            return False

    @property
    def _has_labels(self) -> bool:
        return self._columns is None or len(self._columns) == 2

    def _build(self, writer: ArrayWriter) -> Metadata:
        from feedline._sources.list_parser import parse_list, sorted_classes  # Only the builder needs PyArrow.

        file, encoding, columns = self._current_file, self._encoding, self._columns
        classes = sorted_classes(file, encoding, columns) if self._classes == SORTED else self._classes
        names = StringWriter(writer, "names")
        for chunk in parse_list(file, encoding, columns, classes, self._suffix):
            names.append_encoded(chunk.names, chunk.name_ends)
            if self._has_labels:
                writer.append("labels", chunk.labels)
        fingerprint = fingerprint_of(writer, "labels") if self._has_labels else fingerprint_of(writer)
        return {"fingerprint": fingerprint, "stamp": file.stamp, **({"classes": classes} if classes else {})}
