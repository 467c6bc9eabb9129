"""Reads a file of COCO annotations into arrays. Fields that are not used, such as polygons, are never built."""

import re
from array import array
from collections.abc import Iterator
from typing import Annotated, Generic, NamedTuple, TypeVar

import msgspec
import numpy as np
from msgspec import Meta, Raw, Struct
from numpy.typing import NDArray

from feedline._errors import DataError, shortened
from feedline._sources.classes import SORTED, ClassNames
from feedline._sources.list_grammar import ON_A_DRIVE, URL
from feedline._storage import heartbeat
from feedline._storage.data_file import DataFile
from feedline._storage.text import text_file

MAX_LABEL = 1_000_000
"""Of a category's id that serves as its label. `classes` has a name for each label up to the largest."""

_Id = int | str
_Pixels = Annotated[float, Meta(ge=-1e9, le=1e9)]
_T = TypeVar("_T")
_BEAT_EVERY = 1 << 14
_ONLY_DETECTION = (
    "Correct or remove it: coco() reads files of object detection. "
    'Read others, such as those of captions, with jsonl(path, field="annotations").'
)


class _File(Struct):
    images: list[Raw]
    annotations: list[Raw] | None = None
    categories: list[Raw] | None = None


class _Image(Struct, gc=False):
    id: _Id
    file_name: Annotated[str, Meta(min_length=1)]


class _Category(Struct, gc=False):
    id: _Id
    name: str | int


class _Annotation(Struct, gc=False):
    image_id: _Id
    category_id: _Id
    bbox: list[_Pixels]
    iscrowd: bool | float | None = None


class _Identified(Struct):
    id: _Id


class Detections(NamedTuple):
    names: list[str]
    ids: list[_Id]
    boxes: NDArray[np.float32]
    """Corners, shaped (N, 4). Those of image `i` are the rows from `offsets[i]` to `offsets[i + 1]`."""
    labels: NDArray[np.int64]
    offsets: NDArray[np.int64]
    classes: list[str]


def parse_coco(file: DataFile, classes: ClassNames) -> Detections:
    """Leaves out crowds and boxes with no area. It holds the file's text, and about 250 bytes an annotation."""
    parts = _parts(file)
    names, rows = _images(_Entries(file, "images", parts.images, _Image))
    categories = _categories(_Entries(file, "categories", parts.categories, _Category))
    label_of, class_names = _numbering(file, categories, classes)
    annotations = _Entries(file, "annotations", parts.annotations, _Annotation)
    owners, labels, corners = array("q"), array("q"), array("f")
    for index, each in annotations:
        if problem := _problem(each, rows, categories):
            raise annotations.error(index, problem)
        x, y, width, height = each.bbox or (0, 0, 0, 0)
        if each.iscrowd or not (width and height):
            continue
        if each.category_id not in label_of:
            name = _shown(categories[each.category_id])
            raise annotations.error(index, f"its category, {name}, is not in classes=.\nAdd it at the end of classes=.")
        owners.append(rows[each.image_id])
        labels.append(label_of[each.category_id])
        corners.extend((x, y, x + width, y + height))
    order = np.argsort(owners, kind="stable")
    offsets = np.searchsorted(np.asarray(owners)[order], np.arange(len(names) + 1))
    boxes = np.asarray(corners).reshape(-1, 4)[order]
    return Detections(names, list(rows), boxes, np.asarray(labels)[order], offsets, class_names)


def _parts(file: DataFile) -> _File:
    text, data = text_file(file.whole(), None), bytearray()
    for chunk in text.content.chunks(text.start):
        heartbeat.beat()
        data += chunk
    try:
        parts = msgspec.json.decode(data, type=_File)
    except msgspec.ValidationError as error:
        raise DataError(
            f"{file}: not a COCO file ({shortened(str(error))}).\n"
            'Name one JSON object that has "images", and perhaps "annotations" and "categories".'
        ) from None
    except (ValueError, RecursionError) as error:
        raise DataError(
            f"{file}: not valid JSON ({shortened(str(error))}).\n"
            "Correct it there, with null for any NaN. If it is cut short, copy or download it again."
        ) from None
    if not parts.images:
        raise DataError(f'{file}: it lists no images.\nAdd an "id" and a "file_name" for each to "images".')
    return parts


class _Entries(Generic[_T]):
    """One of the file's lists. Entries are decoded one at a time, so that an error can give the entry's id."""

    def __init__(self, file: DataFile, name: str, entries: list[Raw] | None, kind: type[_T]) -> None:
        self._file, self._name, self._entries, self._kind = file, name, entries or [], kind

    def __iter__(self) -> Iterator[tuple[int, _T]]:
        decode = msgspec.json.Decoder(self._kind, strict=False).decode  # Some tools write numbers as text.
        for index, entry in enumerate(self._entries):
            if not index % _BEAT_EVERY:
                heartbeat.beat()
            try:
                decoded = decode(entry)
            except msgspec.ValidationError as error:
                raise self.error(index, f"{shortened(str(error))}.\n{_ONLY_DETECTION}") from None
            except ValueError:  # All else was checked with the whole file.
                raise self.error(index, "not valid UTF-8.\nSave the file as UTF-8.") from None
            yield index, decoded

    def error(self, index: int, problem: str) -> DataError:
        try:
            known_as = f" (id {_shown(msgspec.json.decode(self._entries[index], type=_Identified).id)})"
        except (ValueError, RecursionError):
            known_as = ""
        return DataError(f"{self._file}, {self._name}[{index}]{known_as}: {problem}")


def _images(images: _Entries[_Image]) -> tuple[list[str], dict[_Id, int]]:
    """The files' names, and each id's place among them."""
    names, rows = list[str](), dict[_Id, int]()
    for index, image in images:
        if (first := rows.setdefault(image.id, index)) != index:
            raise images.error(index, f"images[{first}] has the same id.\nGive each image its own.")
        if "\0" in image.file_name or re.match(f"{URL}|{ON_A_DRIVE}", image.file_name):  # Unquoted: it may be signed.
            raise images.error(
                index,
                "its file_name is a URL, or no path on this system.\n"
                "Write names relative to one folder or URL, and pass that as root=.",
            )
        names.append(image.file_name.replace("\\", "/"))
    return names, rows


def _categories(categories: _Entries[_Category]) -> dict[_Id, str]:
    names: dict[_Id, str] = {}
    for index, category in categories:
        name = str(category.name) or str(category.id)
        if names.setdefault(category.id, name) != name:
            raise categories.error(index, f"{_shown(names[category.id])} has the same id.\nGive each category its own.")
    return names


def _numbering(file: DataFile, categories: dict[_Id, str], classes: ClassNames) -> tuple[dict[_Id, int], list[str]]:
    """The label of each category that has one, and the name of each label."""
    if classes is not None:
        names = sorted(set(categories.values())) if classes == SORTED else list(classes)
        labels = {name: label for label, name in enumerate(names)}
        return {key: labels[name] for key, name in categories.items() if name in labels}, names
    label_of: dict[_Id, int] = {}
    for key, name in categories.items():
        if not (isinstance(key, int) and 0 <= key <= MAX_LABEL):
            raise DataError(
                f"{file}: the category {_shown(name)} has the id {_shown(key)}, and a label is an integer from 0 to "
                f'{MAX_LABEL:,}.\nNumber the categories by name, with classes="sorted" or a list of their names.'
            )
        label_of[key] = key
    return label_of, [categories.get(label, "") for label in range(max(label_of.values(), default=-1) + 1)]


def _problem(annotation: _Annotation, rows: dict[_Id, int], categories: dict[_Id, str]) -> str | None:
    box = annotation.bbox
    if annotation.image_id not in rows:
        return f'no image has the id {_shown(annotation.image_id)}.\nAdd it to "images", or remove the annotation.'
    if annotation.category_id not in categories:
        return f'no category has the id {_shown(annotation.category_id)}.\nAdd it to "categories", or correct the id.'
    if box and (len(box) != 4 or box[2] < 0 or box[3] < 0):
        return f"its bbox is {_shown(box)}.\nWrite it as [x, y, width, height], with no negative side."
    return None


def _shown(value: object) -> str:
    return shortened(repr(value))
