"""The functions that start a pipeline.

Any path may be a URL. `storage_options` then goes to obstore or fsspec, and `index` names what `write_index` wrote.
`split` chooses the files of one split, such as "train", where a folder holds several.
"""

import os
from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike

from feedline._arguments import whole_number
from feedline._cache.field_values import FieldValues
from feedline._describing import changed, described, shown
from feedline._ops.chain import Chain
from feedline._ops.maps import GetItem
from feedline._ops.reader import Reader
from feedline._ops.skipping import SkipErrors
from feedline._pipeline.dataset import Dataset
from feedline._plan.order import AsStored
from feedline._sources.audio_folder import DURATION, AudioFolder
from feedline._sources.classes import Classes
from feedline._sources.coco import Coco
from feedline._sources.file_list import FileList
from feedline._sources.files import Files
from feedline._sources.formats.csv import QUOTE, Csv
from feedline._sources.formats.jsonl import Jsonl
from feedline._sources.formats.lines import Lines
from feedline._sources.hugging_face import HuggingFace, is_plain_dataset
from feedline._sources.image_folder import ImageFolder
from feedline._sources.indexed import IndexedSource
from feedline._sources.sequence import InMemory
from feedline._sources.source import Source
from feedline._sources.splits import split_folder
from feedline._sources.tokens.flat import FlatDocuments, FlatRows
from feedline._sources.tokens.megatron import PAIR, Megatron
from feedline._sources.tokens.source import TokenSource
from feedline._sources.video_folder import VideoFolder
from feedline._storage.resolve import with_suffixes

Path = str | os.PathLike[str]
Paths = Path | Iterable[Path]
Options = Mapping[str, Any] | None


def sequence(obj: Any) -> Dataset:
    """The records `obj[0]`, `obj[1]`, ... of a list, range, array, map-style dataset or Hugging Face dataset."""
    if isinstance(obj, Dataset):
        return obj
    held = f"<{type(obj).__name__} of {len(obj):,}>" if type(obj) in (list, tuple) else shown(obj)
    return changed(_items_of(obj), _calls=(f"sequence({held})",))


@described
def files(paths: Paths, *, split: str | None = None, storage_options: Options = None) -> Dataset:
    """`{"path", "data"}` for each file that a file, a folder, a glob or a list of these names."""
    return Dataset(Files(paths, storage_options, split))


@described
def image_folder(
    root: Path, *, classes: Classes = None, split: str | None = None, storage_options: Options = None
) -> Dataset:
    """`{"image", "label", "path"}` for each image in `root/<class>/`. Labels follow `classes`, or sorted order."""
    return Dataset(ImageFolder(split_folder(root, split, storage_options, classes), storage_options, classes=classes))


@described
def audio_folder(
    root: Path, *, classes: Classes = None, split: str | None = None, storage_options: Options = None
) -> Dataset:
    """`{"audio", "label", "duration", "path"}` for each sound file in `root/<class>/`. A flat folder has no labels.

    The first call reads every header, and stores the durations for all ranks and later runs.
    """

    def stored(headers: Source) -> FieldValues:
        reader = Reader(headers, Chain((SkipErrors(len(headers)),)))  # A header may kill its worker.
        return FieldValues(reader, AsStored(headers), DURATION, "audio_folder()")

    return Dataset(AudioFolder(split_folder(root, split, storage_options, classes), storage_options, classes, stored))


@described
def video_folder(
    root: Path, *, classes: Classes = None, split: str | None = None, storage_options: Options = None
) -> Dataset:
    """`{"video", "label", "path"}` for each video in `root/<class>/`. Labels follow `classes`, or sorted order."""
    return Dataset(VideoFolder(split_folder(root, split, storage_options, classes), storage_options, classes=classes))


@described
def file_list(
    path: Path,
    root: Path | None = None,
    *,
    classes: Classes = None,
    suffix: str = "",
    columns: Iterable[str] | None = None,
    encoding: str | None = None,
    storage_options: Options = None,
) -> Dataset:
    """`{"image", "label", "path"}` for each `name label` line. Names are relative to `root`, or the list's folder.

    With `classes`, a list of names or "sorted", labels may be words. `suffix` is added to each name. `columns` names
    the header's column of names, and then that of any labels. `encoding` is for a list that is not UTF-8 or UTF-16.
    """
    names = _names("columns", columns)
    return Dataset(
        FileList(path, root, classes=classes, suffix=suffix, columns=names, encoding=encoding, options=storage_options)
    )


@described
def coco(
    annotations: Path, root: Path | None = None, *, classes: Classes = None, storage_options: Options = None
) -> Dataset:
    """`{"image", "path", "image_id", "boxes", "labels"}` for each image of a COCO file. Boxes are corners in pixels.

    Labels are the categories' ids, unless `classes` numbers their names. Crowds and boxes with no area are left out.
    """
    return Dataset(Coco(annotations, root, classes=classes, options=storage_options))


@described
def lines(
    paths: Paths,
    *,
    encoding: str | None = None,
    split: str | None = None,
    index: Path | None = None,
    storage_options: Options = None,
) -> Dataset:
    """`{"text"}` for each line, less its line end. Blank lines are records too. Files may be compressed."""
    return Dataset(IndexedSource(Lines(encoding), paths, index, storage_options, split))


@described
def jsonl(
    paths: Paths,
    *,
    field: str | Literal[False] | None = None,
    encoding: str | None = None,
    split: str | None = None,
    index: Path | None = None,
    storage_options: Options = None,
) -> Dataset:
    """`json.loads` of each line that is not blank, or of each item of a file that is one array.

    For a file that is one object, `field` is the key of the array that holds the records. False says that the
    object itself is the record, and so turns off the warning that names `field`.
    """
    format = Jsonl(encoding, None if field is False else field)
    return Dataset(IndexedSource(format, paths, index, storage_options, split, trusted=field is False))


@described
def csv(
    paths: Paths,
    *,
    types: Mapping[str, type] | None = None,
    delimiter: str | None = None,
    quote: str | None = QUOTE,
    names: Iterable[str] | None = None,
    skip_lines: int | None = None,
    encoding: str | None = None,
    split: str | None = None,
    index: Path | None = None,
    storage_options: Options = None,
) -> Dataset:
    """A dict for each row. Cells are strings, but for the columns that `types` maps to int, float or bool.

    Each file's delimiter and header are told from its first lines, and an error names the option to pass where they
    cannot be. `names` is for files with no header, and `skip_lines` counts the lines above the table. Passing
    `quote` turns off the warning that quotes may be plain text.
    """
    if not isinstance(types, Mapping | None):
        raise TypeError(f'types maps columns to types, as in types={{"label": int}}, not {types!r}.')
    skip_lines = None if skip_lines is None else whole_number("skip_lines", skip_lines, least=0)
    is_stated = quote is not QUOTE
    quote = quote if is_stated else str(QUOTE)  # A plain string, since its class would be part of cache keys.
    format = Csv(encoding, tuple((types or {}).items()), delimiter, quote, _names("names", names), skip_lines)
    return Dataset(IndexedSource(format, paths, index, storage_options, split, trusted=is_stated))


@described
def parquet(
    paths: Paths,
    columns: Iterable[str] | None = None,
    *,
    arrays: bool = False,
    partitions: bool = False,
    split: str | None = None,
    index: Path | None = None,
    storage_options: Options = None,
) -> Dataset:
    """A dict for each row, as PyArrow's `to_pylist()` gives it. Only `columns` are read, if they are given.

    With `arrays`, numbers, lists of numbers and tensors are NumPy's, in their stored type and shape. With `partitions`,
    folders such as `year=2024` are columns.
    """
    from feedline._sources.formats.parquet import Parquet  # Imports PyArrow.
    from feedline._sources.formats.partitions import PartitionedParquet

    format = (PartitionedParquet if partitions else Parquet)(_names("columns", columns), bool(arrays))
    return Dataset(IndexedSource(format, paths, index, storage_options, split))


@described
def arrow(
    paths: Paths,
    columns: Iterable[str] | None = None,
    *,
    arrays: bool = False,
    split: str | None = None,
    index: Path | None = None,
    storage_options: Options = None,
) -> Dataset:
    """Like `parquet`, for Arrow IPC files and streams: Feather, and what Hugging Face's `save_to_disk` writes."""
    from feedline._sources.formats.arrow import Arrow  # Imports PyArrow.

    return Dataset(IndexedSource(Arrow(_names("columns", columns), bool(arrays)), paths, index, storage_options, split))


@described
def tar(
    paths: Paths, *, split: str | None = None, index: Path | None = None, storage_options: Options = None
) -> Dataset:
    """`{"__key__", "<extension>": bytes, ...}` for each run of members with one key, as WebDataset groups them."""
    from feedline._sources.formats.tar import Tar  # Imports tarfile and the compressors that it knows.

    return Dataset(IndexedSource(Tar(), paths, index, storage_options, split))


@described
def megatron(paths: Paths, *, split: str | None = None, storage_options: Options = None) -> Dataset:
    """`{"input_ids"}` for each document of Megatron's .bin and .idx pairs. A path may also be a pair's prefix."""
    return Dataset(TokenSource(Megatron(), with_suffixes(paths, PAIR, storage_options), storage_options, split))


@described
def tokens(
    paths: Paths,
    dtype: DTypeLike | None = None,
    eos: int | None = None,
    length: int | None = None,
    *,
    split: str | None = None,
    storage_options: Options = None,
) -> Dataset:
    """`{"input_ids"}` from flat .bin or .npy files: documents that end in `eos`, or rows of `length`.

    A two-dimensional .npy needs neither. `dtype` is for files with no header, which are uint16 by default. Tokens that
    do not fill a file's last row are left out.
    """
    if dtype is not None and np.dtype(dtype).kind not in "iu":
        raise ValueError(f'dtype must be a type of integer, such as "uint16", not {np.dtype(dtype)}.')
    if eos is not None and length is not None:
        raise ValueError("tokens takes eos or length, not both.\nFor rows of documents, pass eos and then pack().")
    type_name = None if dtype is None else np.dtype(dtype).str
    if eos is not None:
        documents = FlatDocuments(type_name, whole_number("eos", eos, least=0))
        return Dataset(TokenSource(documents, paths, storage_options, split))
    length = None if length is None else whole_number("length", length)
    return Dataset(TokenSource(FlatRows(type_name, length), paths, storage_options, split))


def write_index(
    data: Dataset, path: Path, *, executor: Executor | None = None, storage_options: Options = None
) -> None:
    """Counts the records in the files of `data`, and writes the index that its source takes as `index=`.

    `path` may be a URL, which is reached as the data is unless `storage_options` is given. The files are read on
    `executor`, such as a Ray cluster's, or else on threads here.
    """
    if not (isinstance(data, Dataset) and isinstance(data.source, IndexedSource)):
        raise TypeError("write_index takes what lines(), jsonl(), csv(), parquet(), arrow() or tar() returns.")
    if not isinstance(executor, Executor | None):
        raise TypeError(f"executor must be a concurrent.futures.Executor, not {executor!r}.")
    data.source.write_index(path, executor, storage_options)


def _items_of(obj: Any) -> Dataset:
    if is_plain_dataset(obj):
        return Dataset(HuggingFace(obj))
    if isinstance(obj, str | bytes | Mapping) or not (hasattr(obj, "__len__") and hasattr(obj, "__getitem__")):
        raise TypeError(f"sequence takes a list, an array or a map-style dataset, not a {type(obj).__name__}.")
    if type(obj) in (list, tuple, range) or isinstance(obj, np.ndarray):
        return Dataset(InMemory(obj))
    return Dataset(InMemory(range(len(obj)))).map(GetItem(obj.__getitem__))


def _names(option: str, names: Iterable[str] | None) -> tuple[str, ...] | None:
    if names is None:
        return None
    listed = (names,) if isinstance(names, str) else tuple(names)
    if not listed or not all(isinstance(name, str) for name in listed) or len(set(listed)) < len(listed):
        raise ValueError(f"{option} takes one or more names of columns, each once, not {list(listed)}.")
    return listed
