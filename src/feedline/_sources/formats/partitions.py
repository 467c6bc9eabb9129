"""Parquet files in folders such as `year=2024`, which become columns as in `pyarrow.dataset`."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import repeat, takewhile
from typing import Any, Self
from urllib.parse import unquote

import numpy as np

from feedline._errors import DataError, printable
from feedline._sources.formats.format import Block, Span
from feedline._sources.formats.parquet import Parquet
from feedline._storage.data_file import DataFile

_NULL = "__HIVE_DEFAULT_PARTITION__"
_INTEGER = re.compile(r"-?0*[0-9]{1,10}|0[xX][0-9a-fA-F]{1,8}")


@dataclass(frozen=True)
class _Folders:
    """What the paths of a source's files say."""

    root: str = field(default="", repr=False)  # Keys must not depend on where the data is mounted.
    above: str = ""
    """The end of `root`, if that names columns too."""
    is_integer: tuple[tuple[str, bool], ...] = ()
    """For each column."""

    def texts(self, file: DataFile) -> dict[str, str | None]:
        found: dict[str, str | None] = {}
        for folder in (self.above + file.path.removeprefix(self.root)).split("/")[:-1]:
            if "=" in folder:
                name, text = (_unquoted(part, file) for part in folder.split("=", 1))
                found.setdefault(name, None if text == _NULL else text)
        return found


@dataclass(frozen=True)
class PartitionedParquet(Parquet):
    """Reads each file as a plain `Parquet` of the columns that its folders do not give."""

    folders: _Folders = _Folders()

    def for_files(self, root: str, files: Sequence[DataFile], is_one_folder: bool) -> Self:
        """A column is of integers if all its values fit an int32. Files named one by one keep their own folders."""
        above = [] if is_one_folder else list(takewhile(lambda name: "=" in name, root.split("/")[-2::-1]))
        folders, is_integer = _Folders(root, "".join(f"{name}/" for name in reversed(above))), dict[str, bool]()
        for file in files:
            for name, text in folders.texts(file).items():
                is_integer[name] = is_integer.get(name, True) and (text is None or _integer(text) is not None)
        return replace(self, folders=replace(folders, is_integer=tuple(is_integer.items())))

    def blocks(self, file: DataFile) -> list[Block]:
        return (_parts(self, file)[0] or Parquet()).blocks(file)

    def fetch(self, block: Block) -> None:
        if stored := _parts(self, block.file)[0]:
            stored.fetch(block)

    def unpacked_bytes(self, file: DataFile) -> int:
        return stored.unpacked_bytes(file) if (stored := _parts(self, file)[0]) else 0

    def read(self, block: Block, rows: Sequence[int], spans: Sequence[Span]) -> Iterator[Any]:
        stored, values = _parts(self, block.file)
        for row in stored.read(block, rows, spans) if stored else repeat({}, len(rows)):
            whole = row | values
            yield {name: whole[name] for name in self.columns} if self.columns else whole

    def read_field(self, block: Block, rows: Sequence[int]) -> list[Any]:
        stored, values = _parts(self, block.file)
        return stored.read_field(block, rows) if stored else [values[str(self.sole_field)]] * len(rows)

    def release(self, block: Block, rows: Sequence[int]) -> None:
        if stored := _parts(self, block.file)[0]:
            stored.release(block, rows)


@lru_cache(maxsize=1 << 14)
def _parts(format: PartitionedParquet, file: DataFile) -> tuple[Parquet | None, dict[str, Any]]:
    """What reads the file's own columns, unless none is wanted, and the values of the others."""
    texts, values = format.folders.texts(file), dict[str, Any]()
    for name, is_integer in format.folders.is_integer:
        if (text := texts.get(name)) is not None and is_integer:
            values[name] = np.int32(_integer(text) or 0) if format.arrays else _integer(text)
        elif name in texts or name not in format.names_in(file):
            values[name] = text
    columns = format.columns and tuple(name for name in format.columns if name not in values)
    return None if columns == () else Parquet(columns, format.arrays), values


def _integer(text: str) -> int | None:
    if not _INTEGER.fullmatch(text):
        return None
    number = int(text, 16 if "x" in text.lower() else 10)
    return number if -(1 << 31) <= number < 1 << 31 else None


def _unquoted(text: str, file: DataFile) -> str:
    try:
        return unquote(text, errors="strict")
    except UnicodeDecodeError:
        raise DataError(
            f"{file}: {printable(text)} is not UTF-8 in percent-encoding.\nRename the folder, with %25 for each %."
        ) from None
