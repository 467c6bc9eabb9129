"""The functions that start a pipeline."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from feedline._pipeline.dataset import Dataset
from feedline._pipeline.maps import GetItem
from feedline._sources.file_list import FileList
from feedline._sources.files import Files
from feedline._sources.formats.jsonl import Jsonl
from feedline._sources.formats.lines import Lines
from feedline._sources.image_folder import ImageFolder
from feedline._sources.indexed import IndexedSource
from feedline._sources.sequence import InMemory

Path = str | os.PathLike[str]


def sequence(obj: Any) -> Dataset:
    """The records `obj[0]`, `obj[1]`, ... of a list, range, array or map-style dataset."""
    if isinstance(obj, Dataset):
        return obj
    if isinstance(obj, str | bytes | Mapping) or not (hasattr(obj, "__len__") and hasattr(obj, "__getitem__")):
        raise TypeError(f"sequence takes a list, an array or a map-style dataset, not a {type(obj).__name__}.")
    if type(obj) in (list, tuple, range) or isinstance(obj, np.ndarray):
        return Dataset(InMemory(obj))
    return Dataset(InMemory(range(len(obj))))._then(GetItem(obj.__getitem__))


def files(paths: Path | Iterable[Path]) -> Dataset:
    """`{"path", "data"}` for each file that a file, a folder, a glob or a list of these names."""
    return Dataset(Files(paths))


def image_folder(root: Path) -> Dataset:
    """`{"image", "label", "path"}` for each image in `root/<class>/`. Classes are numbered in sorted order."""
    return Dataset(ImageFolder(root))


def file_list(path: Path, root: Path | None = None, *, encoding: str | None = None) -> Dataset:
    """`{"image", "label", "path"}` for each `name label` line. Names are relative to `root`, or the list's folder.

    `encoding` is needed only for a list that is not UTF-8 or UTF-16.
    """
    return Dataset(FileList(path, root, encoding=encoding))


def lines(paths: Path | Iterable[Path], *, encoding: str | None = None) -> Dataset:
    """`{"text"}` for each line, less its line end. Blank lines are records too. Files may be gzip or zstd."""
    return Dataset(IndexedSource(Lines(encoding), paths))


def jsonl(paths: Path | Iterable[Path], *, encoding: str | None = None) -> Dataset:
    """`json.loads` of each line that is not blank, or each item of a file that is one array; plain, gzip or zstd."""
    return Dataset(IndexedSource(Jsonl(encoding), paths))
