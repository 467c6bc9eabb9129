"""From a path on the command line to a dataset."""

import inspect
import json
import os
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from enum import StrEnum
from itertools import islice
from typing import Any, NamedTuple

from feedline._errors import DataError, printable
from feedline._pipeline import sources
from feedline._pipeline.dataset import Dataset
from feedline._sources.audio_folder import SOUND_SUFFIXES
from feedline._sources.data_files import is_note
from feedline._sources.files import at_least_one_match
from feedline._sources.formats.arrow import Arrow
from feedline._sources.formats.csv import Csv
from feedline._sources.formats.jsonl import Jsonl
from feedline._sources.formats.parquet import Parquet
from feedline._sources.formats.tar import Tar
from feedline._sources.image_folder import IMAGE_SUFFIXES
from feedline._sources.indexed import IndexedSource
from feedline._sources.tokens.flat import FlatRows
from feedline._sources.tokens.megatron import PAIR, Megatron
from feedline._sources.tokens.source import TokenSource
from feedline._storage import compression
from feedline._storage.paths import EVERYTHING
from feedline._storage.resolve import AnyWalk, explore, with_suffixes

FileSource = IndexedSource | TokenSource
"""The sources with many records in a file."""

_LOOKED_AT = 256
_LISTED_IMAGE = re.compile(rf"(?:{'|'.join(map(re.escape, IMAGE_SUFFIXES))})\"?[ \t,;|]+\"?\d+\"?\s*$", re.I)
_TYPES = {"int": int, "float": float, "bool": bool, "str": str}


class Kind(StrEnum):
    """The names of the functions that make sources."""

    image_folder = "image_folder"
    audio_folder = "audio_folder"
    file_list = "file_list"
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
}


class Opened(NamedTuple):
    kind: Kind
    data: Dataset


def open_data(paths: Sequence[str], kind: Kind | None, root: str | None, settings: Sequence[str] | None) -> Opened:
    """`settings` are the source's keyword arguments, each as NAME=VALUE."""
    options = dict(map(_parsed, settings or ())) | ({} if root is None else {"root": root})
    kind = kind or (Kind.file_list if "root" in options else _guess(paths, options.get("storage_options")))
    make = getattr(sources, kind)
    first, *known = inspect.signature(make).parameters
    if unknown := sorted(options.keys() - known):
        raise ValueError(f"{kind} takes no option {unknown[0]!r}.\nChoose among {', '.join(known)}.")
    if len(paths) > 1 and first != "paths":
        raise ValueError(f"{kind} takes one path, and these are {len(paths)}.\nName them one at a time.")
    return Opened(kind, make(paths[0] if len(paths) == 1 else list(paths), **options))


def _parsed(setting: str) -> tuple[str, Any]:
    name, equals, text = setting.partition("=")
    if not equals:
        raise ValueError("An option has no value.\nWrite each as in -o encoding=cp1252.")
    try:
        value = json.loads({"None": "null"}.get(text, text))
    except ValueError:
        value = {"\\t": "\t"}.get(text, text)
    if name == "types" and isinstance(value, dict):
        value = {column: _TYPES.get(str(type_name), type_name) for column, type_name in value.items()}
    return name.replace("-", "_"), value


def _guess(paths: Sequence[str], options: Any) -> Kind:
    """Guesses the format from the commonest suffix among the first files."""
    try:
        patterns, walk, _ = explore(paths, options)
        found = [path for pattern in patterns for path in islice(at_least_one_match(walk, pattern), _LOOKED_AT)]
    except DataError as error:
        if not isinstance(error, OSError) and with_suffixes(paths, PAIR, options) != list(paths):
            return Kind.megatron
        raise
    named = Counter(_by_name(path) for path in found if not (patterns[0].parts and is_note(os.path.basename(path))))
    del named[None]
    if not named and (tokens := _kind_of_tokens(found, walk)):
        return tokens
    if not named:
        raise DataError(
            f"{printable(str(patterns[0]))}: no file has a name that tells its format.\n"
            f"Pass --format with one of {', '.join(Kind)}."
        )
    if Kind.audio_folder in named:  # Text files beside sound are its transcripts, and a table is its manifest.
        del named[Kind.lines if named.keys() <= {Kind.audio_folder, Kind.lines} else Kind.audio_folder]
    [(kind, _)] = named.most_common(1)
    assert kind is not None
    is_one = len(patterns) == 1
    if kind is Kind.files and is_one and patterns[0].parts == EVERYTHING:
        images = [path for path in found if _by_name(path) is Kind.files]
        return Kind.files if any(os.path.dirname(path) == patterns[0].base for path in images) else Kind.image_folder
    if kind is Kind.audio_folder and not (is_one and patterns[0].parts == EVERYTHING):
        return Kind.files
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
