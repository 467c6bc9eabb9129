"""What to say of data that needs more options than it was given: a manifest beside its files, and partitions."""

import csv
import json
import os
import re
import shlex
import warnings
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from feedline._cli.kinds import Kind, by_name, head_of, is_coco, lines_of
from feedline._cli.named_files import NamedFiles, is_name
from feedline._cli.output import counted
from feedline._errors import DataError, printable, shortened
from feedline._log import warn
from feedline._sources.folder_levels import REMEDY
from feedline._sources.formats.parquet import Parquet
from feedline._sources.indexed import IndexedSource
from feedline._sources.list_grammar import mark_of
from feedline._sources.source import Source
from feedline._storage.data_file import DataFile
from feedline._storage.urls import without_credentials

_ENTRIES, _FOLDERS, _MANIFESTS, _SHOWN, _ROWS, _COLUMNS = 1000, 16, 16, 3, 8, 32
_FIRST = ("instances", "train", "val", "dev", "test")
_NO_BOXES = ("captions_", "panoptic_")  # Only the names tell: the images come first, and may fill the head.
_COMMON_VOICE = {"client_id", "path", "sentence"}


class _Folder(NamedTuple):
    path: str
    files: list[str]


class _Manifest(NamedTuple):
    path: str
    what: str
    root: str
    options: Sequence[str] = ()
    has_ids: bool = False
    more: str = ""

    def __str__(self) -> str:
        """What it is, and the command that reads it."""
        name, folder = (printable(os.path.basename(path)) for path in (self.path, self.root))
        words = ["feedline", "inspect", self.path, "--root", self.root]
        words += [word for option in self.options for word in ("-o", option)]
        return f"{name} {self.what} in {folder}/:\n  {' '.join(map(_quoted, words))}{self.more}"


def warn_of_manifests(top: str) -> bool:
    """Says which of a local folder's files name its media, and how to read them so. False if none does."""
    folders = _folders(top)
    paths = [path for folder in folders for path in folder.files if by_name(path) in (Kind.csv, Kind.jsonl)]
    paths.sort(key=lambda path: ([word not in os.path.basename(path) for word in _FIRST], path))
    found = list(islice(filter(None, (_manifest(path, folders) for path in paths[:_MANIFESTS])), _SHOWN))
    if found:
        warnings.filterwarnings("ignore", f".*\n{REMEDY}")  # That of doubtful classes. The manifest is the better one.
        warn(
            "\n".join(
                [f"{printable(top)} seems to hold media and a manifest. To read them together:", *map(str, found)]
            )
        )
    return bool(found)


def warn_of_ids(table: str) -> None:
    """For a local CSV. Ids have no extension, so only the files beside it tell that it names any."""
    if (found := _manifest(table, _folders(os.path.dirname(table)))) and found.has_ids:
        warn(f"The records seem to name files, which were not opened. Give inspect or verify these options.\n{found}")


def warn_of_unopened(source: Source, names: Sequence[str], has_root: bool) -> None:
    """`names` are some that the records have, and that were not opened."""
    said = f"The records name files, such as {shortened(without_credentials(names[0]))}, that were not opened.\n"
    if has_root or not (names := [name for name in names if "://" not in name]):
        return warn(f"{said}No URL in a record is fetched. Write names that start from a --root, which may be a URL.")
    assert isinstance(source, IndexedSource)
    near = [] if source.file_set.is_remote else _folders(source.file_set.root.rstrip("/") or "/")
    found, root, _ = _best_root(names, [*near, _Folder(os.getcwd(), [])], source.file_set.files[0].path)
    option = f"--root {_quoted(root)}" if found else "--root with the folder or URL that the names start from"
    return warn(f"{said}To open them, add {option}")


def warn_of_nameless(count: int, named: NamedFiles) -> None:
    """`count` records name no file. That is odd only if the options said that they do."""
    if count and (named.root or named.fields):
        warn(
            f"No name of an image, sound or video was found in {counted(count, 'record')}.\n"
            "Check any --media. For ids with no extension, read one list with an option such as -o suffix=.jpg."
        )


def warn_of_partitions(source: Source, fields: Collection[str]) -> None:
    """`fields` are those that the records have."""
    if not (isinstance(source, IndexedSource) and type(format := source.file_set.format) is Parquet) or format.columns:
        return
    paths = (file.path.removeprefix(source.file_set.root) for file in source.file_set.files)
    names = dict.fromkeys(part.partition("=")[0] for path in paths for part in path.split("/")[:-1] if "=" in part)
    if lost := [name for name in names if name not in fields]:
        warn(
            f"The records lack the columns that the folders' names give: {shortened(', '.join(lost))}.\n"
            "Add -o partitions=true, which in Python is partitions=True."
        )


def _manifest(path: str, folders: list[_Folder]) -> _Manifest | None:
    """Only its start is read, and a file that cannot be read is none."""
    with suppress(DataError, OSError, csv.Error):
        return (_table if by_name(path) is Kind.csv else _json)(head_of(DataFile.at(path)), path, folders)
    return None


def _json(head: str, path: str, folders: list[_Folder]) -> _Manifest | None:
    names = [text.replace("\\/", "/") for text in re.findall(r'"([^"\n]*\.\w+)"', head) if is_name(text)]
    found, root, _ = _best_root([name for name in names if "://" not in name], folders, path)
    if is_coco(head):
        # Its images may come after more annotations than were read, or its annotations after more images.
        manifest = _Manifest(path, "has COCO annotations of the images", root if found else "FOLDER")
        return None if os.path.basename(path).startswith(_NO_BOXES) else manifest
    return _Manifest(path, "names the files", root) if found > 1 else None


def _table(head: str, path: str, folders: list[_Folder]) -> _Manifest | None:
    lines = lines_of(head)[: _ROWS + 1] or [" "]
    mark = mark_of(lines[0]).replace(" ", ",")
    header, *rows = (next(csv.reader([line], delimiter=mark)) for line in lines)
    columns = {name: [row[n] for row in rows if n < len(row)] for n, name in enumerate(header[:_COLUMNS]) if name}
    roots = {name: _best_root(cells, folders, path) for name, cells in columns.items()}
    if not roots or roots[key := max(roots, key=lambda name: (roots[name][0], not roots[name][2]))][0] < 2:
        return None
    _, root, suffix = roots[key]
    if columns.keys() >= _COMMON_VOICE:
        return _Manifest(path, "is a Common Voice table of the clips", root, ["quote=None"])
    if not suffix:
        return _Manifest(path, "names the files", root)
    labels = others if len(others := [name for name in columns if name != key]) == 1 else []
    options = [f"suffix={suffix}", f"columns={json.dumps([key, *labels])}"]
    options += ["classes=sorted" for name in labels if not all(map(str.isdecimal, columns[name]))]
    more = f"\nThat reads no labels. For those, add one of these to the columns: {shortened(', '.join(others))}."
    what = f"lists the ids of the {suffix} files"
    return _Manifest(path, what, root, options, has_ids=True, more=more if len(others) > 1 else "")


def _best_root(names: Sequence[str], folders: list[_Folder], manifest: str) -> tuple[int, str, str]:
    """How many of the first names are files at most, in which folder, and with which suffix.

    Of equal folders, one that is named like the manifest wins, as train/ does for train.csv.
    """
    names, words = list(dict.fromkeys(names))[:_ROWS], re.split(r"[\W_]", os.path.basename(manifest))
    tried = [(0, "", "")]
    for folder, files in folders:
        for suffix in ["", *islice((os.path.splitext(file)[1] for file in files if is_name(file)), 1)]:
            paths = (os.path.join(folder, name + suffix) for name in names)
            tried.append((sum(is_name(path) and os.path.isfile(path) for path in paths), folder, suffix))
    return max(tried, key=lambda each: (each[0], any(word in words for word in os.path.basename(each[1]).split("_"))))


def _folders(top: str) -> list[_Folder]:
    """It and some of two levels below. Only its own entries are all listed, since a folder may have millions."""

    def walk(path: str, depth: int) -> Iterator[_Folder]:
        with suppress(OSError), os.scandir(path) as listing:
            entries = sorted(islice(listing, _ENTRIES if depth else None), key=lambda entry: entry.name)
            entries = [entry for entry in entries if not entry.name.startswith(".")]
            yield _Folder(path, [entry.path for entry in entries if entry.is_file()])
            for inner in islice((entry.path for entry in entries if entry.is_dir()), _FOLDERS if depth < 2 else 0):
                yield from walk(inner, depth + 1)

    return list(walk(top, 0))


def _quoted(word: str) -> str:
    """For a shell. Escaping comes first, so that no control character can end the quotes or the line."""
    return shlex.quote(printable(word))
