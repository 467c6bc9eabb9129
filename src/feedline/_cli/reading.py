"""Reading past bad records, and telling which fields hold images."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from feedline._errors import THIS_RECORD, DataError
from feedline._ops.skipping import is_records_fault, summary
from feedline._plan.keys import Ids
from feedline._records.columns import Unstacked
from feedline._sources.audio_folder import SOUND_SUFFIXES
from feedline._sources.image_folder import IMAGE_SUFFIXES
from feedline._sources.media_file import File
from feedline._sources.source import ROW_BITS, BlockSource, Source
from feedline._sources.video_folder import VIDEO_SUFFIXES
from feedline._storage import heartbeat
from feedline.vision import Decode

_READ_AT_ONCE = 64
_SIGNATURES = (b"\xff\xd8\xff", b"\x89PNG", b"GIF8")
_IMAGE_NAMES = (".image", ".img", *IMAGE_SUFFIXES)
_NO_IMAGES = (*SOUND_SUFFIXES, *VIDEO_SUFFIXES)
_WHOLE_IMAGE = Decode(32, crop=None)
_WITH_BOXES = Decode(32, crop=None, boxes="boxes")


@dataclass(frozen=True)
class Fault:
    where: str
    problem: str
    remedy: str

    @classmethod
    def of(cls, error: Exception, where: str) -> Self:
        """Raises the error again if it is no fault of the data's, as when a server is down."""
        if not _is_datas_fault(error):
            raise error
        problem = summary(error, where).removeprefix(f"{THIS_RECORD}: ")
        if problem.startswith(f"{where}, "):  # The error knows the line too.
            where, _, problem = problem.partition(": ")
        return cls(where, problem, str(error).partition("\n")[2] if isinstance(error, DataError) else "")

    def __str__(self) -> str:
        return f"{self.where}: {self.problem}."


class Named(NamedTuple):
    """In a record, a file in the place of its name."""

    name: str
    file: File


def read_past_faults(source: Source, ids: Ids, check: Callable[[Any], object] = id) -> Iterator[Any]:
    """Each record, or a `Fault` in its index if it cannot be read or `check` raises on it."""
    for start in range(0, len(ids), _READ_AT_ONCE):
        some = ids[start : start + _READ_AT_ONCE]
        try:
            records: Sequence[Any] | None = source.read(some)  # Files are then read one at a time.
        except Exception as error:
            if not _is_datas_fault(error):
                raise
            records = None
        for index, number in enumerate(some.tolist()):
            heartbeat.beat()
            try:
                check(record := source.read(some[index : index + 1])[0] if records is None else records[index])
            except Exception as error:
                record = Fault.of(error, source.locate(number))
            yield record


def sample(source: Source, count: int, check: Callable[[Any], object] = id) -> Iterator[Any]:
    """Like `read_past_faults`, for evenly spread records, or for the first ones if random access is expensive."""
    if not (isinstance(source, BlockSource) and source.random_access_cost):
        ids = np.unique(np.linspace(0, len(source) - 1, min(count, len(source))).astype(np.int64))
        yield from read_past_faults(source, ids, check)
        return
    blocks = source.unindexed()
    for block in range(len(blocks.sizes)):
        ids = (block << ROW_BITS) + np.arange(min(count, blocks.count(block)))
        yield from read_past_faults(blocks, ids, check)
        if not (count := count - len(ids)):
            return


def image_fields(record: Any) -> dict[str, File]:
    """The fields that hold images, judged by their names and first bytes."""
    return encoded_fields(record, _IMAGE_NAMES, lambda data: data.startswith(_SIGNATURES))


def encoded_fields(
    record: Any, names: tuple[str, ...], looks_right: Callable[[bytes], bool], if_named: tuple[str, ...] = ()
) -> dict[str, File]:
    """The fields that hold bytes which look right, or whose own or file's name ends in one of `names`.

    `if_named` are more such endings, for the files that a manifest names.
    """
    found = {}
    for name, value in record.items() if isinstance(record, Mapping) else ():
        data = value.get("bytes") if isinstance(value, Mapping) else value
        if isinstance(data, Named) and data.name.rstrip().lower().endswith(names + if_named):
            found[name] = data.file
        elif isinstance(data, bytes) and (_known_as(name, data, record).endswith(names) or looks_right(data)):
            found[name] = data
    return found


def _known_as(field: str, data: bytes, record: Mapping[str, Any]) -> str:
    """`files` calls every file "data", and `file_list` calls it "image"."""
    path = str(record.get("path")).lower()
    is_no_image = field == "image" and path.endswith(_NO_IMAGES) and not data.startswith(_SIGNATURES)
    return f".{path if field == 'data' or is_no_image else field}".lower()


def decode_images(record: Any) -> int:
    """Decodes the record's images whole and counts them. Raises if one is damaged, or its boxes do not fit it."""
    if isinstance(record, Mapping) and isinstance(record.get("boxes"), Unstacked):
        return len([_WITH_BOXES({"image": record["image"], "boxes": record["boxes"]})])
    return len([_WHOLE_IMAGE({"image": image}) for image in image_fields(record).values()])


def _is_datas_fault(error: Exception) -> bool:
    return is_records_fault(error) or isinstance(error, PermissionError)
