"""Images named in a text file of `name label` lines."""

from feedline._sources.classes import SORTED, Classes, class_names
from feedline._sources.listing import fingerprint_of
from feedline._sources.manifest import Manifest
from feedline._storage.array_file import ArrayWriter, Metadata
from feedline._storage.paths import PathLike
from feedline._storage.remote.tree import Options
from feedline._storage.strings import StringWriter
from feedline._storage.text import require_encoding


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
