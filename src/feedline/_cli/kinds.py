"""The formats that the commands know, and what a file's name and first bytes tell of its own."""

import os
import re
import zipfile
from enum import StrEnum

from feedline._sources.audio_folder import SOUND_SUFFIXES
from feedline._sources.formats.arrow import Arrow
from feedline._sources.formats.csv import Csv
from feedline._sources.formats.jsonl import Jsonl
from feedline._sources.formats.parquet import Parquet
from feedline._sources.formats.tar import Tar
from feedline._sources.image_folder import IMAGE_SUFFIXES
from feedline._sources.video_folder import VIDEO_SUFFIXES
from feedline._storage import compression
from feedline._storage.data_file import DataFile

_HEAD_BYTES = 1 << 16
_COCO = re.compile(
    r'(?s)[^[{]*\{\s*"(info|licenses|images|annotations|categories)"\s*:.*"(file_name|supercategory|bbox)"\s*:'
)
_MAYBE_COCO = re.compile(r'(?s)[^[{]*\{.*"(licenses|images|annotations|categories)"\s*:\s*\[\s*[{\]]')
_HEADER = re.compile(r"(?=.*[,;\t|])[^\x00-\x08\x0b-\x1f\ufffd\n]+\n")
_NEXT_OBJECT = re.compile(r"\}[ \t]*\n\s*\{")  # With no comma, so the file has several.


class Kind(StrEnum):
    """The names of the functions that make sources."""

    image_folder = "image_folder"
    audio_folder = "audio_folder"
    video_folder = "video_folder"
    file_list = "file_list"
    coco = "coco"
    files = "files"
    lines = "lines"
    jsonl = "jsonl"
    csv = "csv"
    parquet = "parquet"
    arrow = "arrow"
    tar = "tar"
    megatron = "megatron"
    tokens = "tokens"


_SUFFIXES = {
    Kind.jsonl: Jsonl.suffixes,
    Kind.csv: Csv.suffixes,
    Kind.parquet: Parquet.suffixes,
    Kind.arrow: Arrow.suffixes,
    Kind.tar: Tar.suffixes,
    Kind.lines: (".txt", ".text", ".lst", ".list"),
    Kind.files: IMAGE_SUFFIXES,
    Kind.audio_folder: SOUND_SUFFIXES,
    Kind.video_folder: VIDEO_SUFFIXES,
}
MEDIA = (Kind.video_folder, Kind.audio_folder, Kind.files)
"""The kinds of file that are one record each."""
MANIFESTS = (Kind.lines, Kind.jsonl, Kind.csv, Kind.parquet, Kind.arrow, Kind.tar)
"""The kinds whose records may name other files."""


def by_name(path: str) -> Kind | None:
    name, suffix = os.path.splitext(path.lower())
    name = name if suffix in compression.SUFFIXES else name + suffix
    return next((kind for kind, suffixes in _SUFFIXES.items() if name.endswith(suffixes)), None)


def by_member(file: DataFile) -> Kind | None:
    """The kind of a zip's one file. For any other zip, it raises as reading would."""
    head = head_of(file)
    if compression.compression_of(file) != "zip":
        return None
    with zipfile.ZipFile(file.open(file.size)) as archive:
        names = archive.namelist()
    if len(names) == 1 and not os.path.splitext(names[0])[1]:  # pandas calls the one in a.zip just "a".
        return Kind.jsonl if head.startswith(("{", "[")) else Kind.csv if _HEADER.match(head) else None
    return next((kind for kind in map(by_name, names) if kind in MANIFESTS), None)


def head_of(file: DataFile) -> str:
    """The start of its text, unpacked. It is near enough to tell the format in any encoding."""
    is_packed = compression.has_compressed_suffix(file)
    head = next(compression.unpack(file), b"")[:_HEAD_BYTES] if is_packed else file.read(0, _HEAD_BYTES)
    return bytes(head).replace(b"\0", b"").replace(b"\r", b"\n").decode("utf-8-sig", "replace")


def lines_of(head: str) -> list[str]:
    return [line for line in head.split("\n") if line.strip()]


def is_coco(head: str, *, has_root: bool = False) -> bool:
    """With a root, one object that has any of COCO's lists is enough."""
    return bool((_MAYBE_COCO if has_root else _COCO).match(head)) and not _NEXT_OBJECT.search(head)
