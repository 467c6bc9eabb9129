"""From a path on the command line to a dataset."""

import inspect
import json
import os
import re
from collections.abc import Mapping, Sequence, Set
from contextlib import suppress
from enum import StrEnum
from itertools import islice
from typing import Any, NamedTuple

from feedline._cli.sidecars import main_kind, warn_of_others
from feedline._errors import DataError, printable
from feedline._pipeline import sources
from feedline._pipeline.dataset import Dataset
from feedline._sources.audio_folder import SOUND_SUFFIXES
from feedline._sources.files import at_least_one_match
from feedline._sources.formats.arrow import Arrow
from feedline._sources.formats.csv import Csv
from feedline._sources.formats.jsonl import Jsonl
from feedline._sources.formats.parquet import Parquet
from feedline._sources.formats.tar import Tar
from feedline._sources.image_folder import IMAGE_SUFFIXES
from feedline._sources.indexed import IndexedSource
from feedline._sources.notes import is_note
from feedline._sources.tokens.flat import FlatRows
from feedline._sources.tokens.megatron import PAIR, Megatron
from feedline._sources.tokens.source import TokenSource
from feedline._sources.video_folder import VIDEO_SUFFIXES
from feedline._storage import compression
from feedline._storage.paths import EVERYTHING, PathLike, Pattern
from feedline._storage.resolve import AnyWalk, expanded, explore, with_suffixes

FileSource = IndexedSource | TokenSource
"""The sources with many records in a file."""

_LOOKED_AT, _FIRST_MEDIA = 100_000, 256
_LISTED_IMAGE = re.compile(rf"(?:{'|'.join(map(re.escape, IMAGE_SUFFIXES))})\"?[ \t,;|]+\"?\d+\"?\s*$", re.I)
_COCO = re.compile(
    rb'(?s)[^[{]*\{\s*"(info|licenses|images|annotations|categories)"\s*:.*"(file_name|supercategory|bbox)"\s*:'
)
_NEXT_OBJECT = re.compile(rb"\}[ \t\r]*\n\s*\{")  # With no comma, so the file has several.
_TYPES = {"int": int, "float": float, "bool": bool, "str": str}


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
_OWNERS = (Kind.tar, Kind.video_folder, Kind.audio_folder, Kind.files)
"""A file with the stem of one of these only describes it, as 00000.parquet does 00000.tar. Earlier ones own later."""


class Opened(NamedTuple):
    kind: Kind
    data: Dataset


def open_data(
    paths: Sequence[PathLike], kind: Kind | None, root: str | None, split: str | None, settings: Sequence[str] | None
) -> Opened:
    """`settings` are the source's keyword arguments, each as NAME=VALUE."""
    options = dict(map(_parsed, settings or ()))
    options |= {name: value for name, value in (("root", root), ("split", split)) if value is not None}
    if not (kind := kind or _by_options(str(paths[0]), options)):
        kind, paths = _guess(paths, options)
    make = getattr(sources, kind)
    first, *known = inspect.signature(make).parameters
    if unknown := sorted(options.keys() - known):
        raise ValueError(f"{kind} takes no option {unknown[0]!r}.\nChoose among {', '.join(known)}.")
    if len(paths) > 1 and first != "paths":
        raise ValueError(f"{kind} takes one path, and these are {len(paths)}.\nName them one at a time.")
    return Opened(kind, make(paths[0] if len(paths) == 1 else list(paths), **options))


def _by_options(path: str, options: Mapping[str, Any]) -> Kind | None:
    """Only sources whose files are named in another file take these options. Folders take `classes` too."""
    by_name = _by_name(path.partition("?")[0])
    if options.keys() & {"root", "suffix"} or ("classes" in options and by_name):
        return Kind.coco if by_name is Kind.jsonl else Kind.file_list
    return None


def _parsed(setting: str) -> tuple[str, Any]:
    name, equals, text = setting.partition("=")
    if not equals:
        raise ValueError("An option has no value.\nWrite each as in -o encoding=cp1252.")
    try:
        value = json.loads({"None": "null", "True": "true", "False": "false"}.get(text, text))
    except ValueError:
        value = {"\\t": "\t"}.get(text, text)
    if name == "types" and isinstance(value, dict):
        value = {column: _TYPES.get(str(type_name), type_name) for column, type_name in value.items()}
    return name.replace("-", "_"), value


def _guess(paths: Sequence[PathLike], options: dict[str, Any]) -> tuple[Kind, Sequence[PathLike]]:
    """The format that the files' names tell, and `paths` less the files of other formats that it names one by one."""
    storage = options.get("storage_options")
    try:
        patterns, walk, _ = explore(names := expanded(paths, storage), storage)
        matches = {pattern: list(islice(at_least_one_match(walk, pattern), _LOOKED_AT)) for pattern in patterns}
    except DataError as error:
        if not isinstance(error, OSError) and with_suffixes(paths, PAIR, storage) != expanded(paths, storage, PAIR):
            return Kind.megatron, paths
        raise
    found = [
        path for (base, parts), own in matches.items() for path in own if not (parts and is_note(path[len(base) :]))
    ]
    kinds = {path: kind for path in found if (kind := _by_name(path))}
    if all(path.lower().endswith(".json") for path in kinds) and (tokens := _kind_of_tokens(found, walk)):
        kinds |= {path: tokens for path in found if path.lower().endswith((*FlatRows.suffixes, *PAIR))}
    if not kinds:
        raise DataError(
            f"{printable(str(patterns[0]))}: no file has a name that tells its format.\n"
            f"Pass --format with one of {', '.join(Kind)}."
        )
    # Text files beside sound are its transcripts, and a table is its manifest.
    is_transcribed = set(kinds.values()) == {Kind.audio_folder, Kind.lines}
    passed_over = Kind.lines if is_transcribed else Kind.audio_folder if len(set(kinds.values())) > 1 else None
    kind = main_kind({path: kind for path, kind in kinds.items() if kind is not passed_over}, _OWNERS, walk.size)
    source = _refined(kind, patterns, found, walk, options.keys())
    # The sources of other formats say themselves what they leave out.
    unknown = dict.fromkeys(found if source.endswith("_folder") else ())
    warn_of_others(unknown | kinds, kind, is_all=all(len(own) < _LOOKED_AT for own in matches.values()))
    kept = [name for name, (base, _) in zip(names, patterns, strict=True) if kinds.get(base, kind) is kind]
    return source, kept if len(kept) < len(names) else paths


def _refined(kind: Kind, patterns: Sequence[Pattern], found: list[str], walk: AnyWalk, options: Set[str]) -> Kind:
    """Tells class folders from loose files, and a list of images from other text."""
    is_one = len(patterns) == 1
    if kind in (Kind.files, Kind.video_folder, Kind.audio_folder):
        if not (is_one and patterns[0].parts == EVERYTHING):
            return Kind.files
        media = islice((path for path in found if _by_name(path) is kind), _FIRST_MEDIA)
        depths = {os.path.relpath(path, patterns[0].base).count("/") for path in media}
        if (1 if "split" in options else 0) in depths and kind is not Kind.audio_folder:  # Only sound needs no classes.
            return Kind.files
        return Kind.image_folder if kind is Kind.files else kind
    if kind is Kind.jsonl and is_one and not patterns[0].parts and found[0].lower().endswith(".json"):
        head = walk.file(found[0]).read(0, 1 << 16)
        return Kind.coco if _COCO.match(head) and "field" not in options and not _NEXT_OBJECT.search(head) else kind
    if kind in (Kind.lines, Kind.csv) and is_one and not patterns[0].parts:
        [head] = walk.file(found[0]).read_ranges([(0, 1 << 12)])
        text = head.replace(b"\0", b"").replace(b"\r", b"\n").decode("latin-1")  # Near enough for any encoding.
        lines = [line for line in text.split("\n") if line.strip()]
        return Kind.file_list if 2 * sum(bool(_LISTED_IMAGE.search(line)) for line in lines) >= len(lines) > 0 else kind
    return kind


def _kind_of_tokens(paths: list[str], walk: AnyWalk) -> Kind | None:
    """Asked last, since all sorts of data have .bin, .idx and .npy files beside them."""
    if any(path.endswith(".idx") for path in paths):
        return Kind.megatron
    if first := next((path for path in paths if path.lower().endswith(FlatRows.suffixes)), None):
        with suppress(DataError):  # From a web server that has no such file.
            if any(map(walk.exists, Megatron().sidecars(first))):
                return Kind.megatron
        return Kind.tokens
    return None


def _by_name(path: str) -> Kind | None:
    name, suffix = os.path.splitext(path.lower())
    name = name if suffix in compression.SUFFIXES else name + suffix
    return next((kind for kind, suffixes in _SUFFIXES.items() if name.endswith(suffixes)), None)
