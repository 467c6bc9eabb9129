"""From a path on the command line to a dataset."""

import inspect
import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from feedline._cli.guessing import guess
from feedline._cli.kinds import MANIFESTS, Kind
from feedline._cli.named_files import NamedFiles
from feedline._ops.root import Root
from feedline._pipeline import sources
from feedline._pipeline.dataset import Dataset
from feedline._sources.indexed import IndexedSource
from feedline._sources.tokens.source import TokenSource
from feedline._storage.paths import PathLike

FileSource = IndexedSource | TokenSource
"""The sources with many records in a file."""

_TYPES = {"int": int, "float": float, "bool": bool, "str": str}


class Opened(NamedTuple):
    kind: Kind
    data: Dataset
    named: NamedFiles


def open_data(
    paths: Sequence[PathLike],
    kind: Kind | None,
    root: str | None,
    split: str | None,
    settings: Sequence[str] | None,
    media: Sequence[str] | None = None,
) -> Opened:
    """`settings` are the source's keyword arguments, each as NAME=VALUE. `media` are the fields that name files."""
    options = dict(map(_parsed, settings or ()))
    options |= {name: value for name, value in (("root", root), ("split", split)) if value is not None}
    if not kind:
        kind, paths = guess(paths, options)
    named = NamedFiles(fields=())
    if kind in MANIFESTS:
        folder = Root(options.pop("root"), options.get("storage_options")) if "root" in options else None
        named = NamedFiles(folder, tuple(media) if media else None)
    elif media:
        raise ValueError(f"--media is for a manifest, and this is read as {kind}.\nLeave it out, or pass --format.")
    make = getattr(sources, kind)
    first, *known = inspect.signature(make).parameters
    if unknown := sorted(options.keys() - known):
        raise ValueError(f"{kind} takes no option {unknown[0]!r}.\nChoose among {', '.join(known)}.")
    if len(paths) > 1 and first != "paths":
        raise ValueError(f"{kind} takes one path, and these are {len(paths)}.\nName them one at a time.")
    return Opened(kind, make(paths[0] if len(paths) == 1 else list(paths), **options), named)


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
