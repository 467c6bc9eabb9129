"""Images and their boxes, from a file of COCO annotations."""

from feedline._plan.keys import Ids
from feedline._records.columns import Column, Unstacked
from feedline._sources.classes import Classes, class_names
from feedline._sources.listing import fingerprint_of
from feedline._sources.manifest import Manifest
from feedline._storage.array_file import ArrayWriter, Metadata
from feedline._storage.paths import PathLike
from feedline._storage.remote.tree import Options
from feedline._storage.strings import StringWriter, read_strings


class Coco(Manifest):
    """`{"image", "image_id", "boxes", "labels", "path"}` for each of the file's images, in its order."""

    tag = "Coco"
    field = "image"
    wanted = "Name the JSON file of annotations, and pass the images' folder as root=."

    def __init__(
        self, path: PathLike, root: PathLike | None = None, *, classes: Classes = None, options: Options = None
    ) -> None:
        self._classes = class_names(classes)
        super().__init__(path, root, options, key=[self._classes])

    def _build(self, writer: ArrayWriter) -> Metadata:
        from feedline._sources.coco_parser import parse_coco  # Only the builder needs msgspec.

        found = parse_coco(file := self._current_file, self._classes)
        StringWriter(writer, "names").append(found.names, str.encode)  # UTF-8 in any locale, as in a list.
        StringWriter(writer, "ids").append(list(map(str, found.ids)), str.encode)
        writer.append("boxes", found.boxes.ravel())
        writer.append("box_labels", found.labels)
        writer.append("box_offsets", found.offsets)
        ids_are_integers = all(isinstance(each, int) for each in found.ids)
        arrays = "ids", "ids.offsets", "boxes", "box_labels", "box_offsets"
        return {
            "fingerprint": fingerprint_of(writer, *arrays, extra=ids_are_integers),
            "stamp": file.stamp,
            "classes": found.classes,
            "ids_are_integers": ids_are_integers,
        }

    def _values(self, ids: Ids) -> dict[str, Column]:
        arrays, image_ids = self._listing.arrays, read_strings(self._listing, "ids", ids)
        boxes, labels, offsets = arrays["boxes"].reshape(-1, 4), arrays["box_labels"], arrays["box_offsets"]
        rows = list(map(slice, offsets[ids].tolist(), offsets[ids + 1].tolist()))
        return {
            "image_id": list(map(int, image_ids)) if self._listing.metadata["ids_are_integers"] else image_ids,
            "boxes": [boxes[each].copy().view(Unstacked) for each in rows],
            "labels": [labels[each].copy().view(Unstacked) for each in rows],
        }
