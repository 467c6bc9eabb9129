"""Tables of delimited text."""

import csv
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from typing import Any, BinaryIO

from feedline._errors import DataError
from feedline._sources.formats.csv_layout import Layout, find_layout, fits, is_header, split_rows
from feedline._sources.formats.format import SKIP, Block, Doubt, Found, MalformedError, Span
from feedline._sources.formats.text import MAX_RECORD_BYTES, TextFormat, decode
from feedline._storage.data_file import DataFile
from feedline._storage.text import text_file

_FOUND_AT_ONCE = 1 << 13
_JOINED = (
    "a quote opens here and closes on a later line, so several lines that each look like a row are read as one. "
    "If quotes are plain text in this file, pass quote=None. If the cell does have several lines, pass quote='\"'."
)
_MISSING = frozenset({"na", "n/a", "#n/a", "null"})
_TRUTH = dict.fromkeys(("true", "t", "yes", "1", "1.0"), True) | dict.fromkeys(("false", "f", "no", "0", "0.0"), False)
_CONVERTERS: dict[type, Callable[[str], Any]] = {
    str: str,
    # pandas writes 7.0 in a column that has gaps, but 7.000 may mean seven thousand.
    int: lambda cell: int(cell.rpartition(".")[0] if "." in cell and cell.endswith((".0", ".00")) else cell),
    float: float,
    bool: lambda cell: _TRUTH[cell.lower()],
}


class _DefaultQuote(str):
    """The quote of a call that names none. Only such a call is warned that quotes may be plain text."""


QUOTE = _DefaultQuote('"')


@dataclass(frozen=True)
class Csv(TextFormat):
    """A file is one block, since only its start tells whether a line end lies inside quotes."""

    types: tuple[tuple[str, type], ...] = ()
    delimiter: str | None = None
    quote: str | None = '"'
    names: tuple[str, ...] | None = None
    skip_lines: int | None = None

    tag = "Csv"
    suffixes = (".csv", ".tsv", ".tab", ".psv")

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, kind in self.types:
            if kind not in _CONVERTERS:
                raise TypeError(
                    f"types takes int, float, bool or str, not {kind!r} for {name!r}.\nUse map() for others."
                )
        for option, value in (("delimiter", self.delimiter), ("quote", self.quote)):
            if value is not None and (len(value) != 1 or value in "\r\n" or self.delimiter == self.quote):
                raise ValueError(f"{option} must be one character with no other use, not {value!r}.")

    def scan(self, block: Block) -> Iterator[Found]:
        text, layout = self._text(block.file), _layout(self, block.file)
        stream = text.content.open()
        stream.seek(text.start)
        rows = self._rows(block.file, stream, layout)
        while batch := list(islice(rows, _FOUND_AT_ONCE)):
            starts, stops, numbers, are_joined = zip(*batch, strict=True)
            doubt = Doubt(numbers[are_joined.index(True)], _JOINED) if any(are_joined) else None
            yield Found.at(starts, stops, numbers, lines=0)._replace(doubt=doubt)

    def doubt(self, block: Block, rows: Sequence[int], records: Sequence[Any]) -> Doubt | None:
        for index, record in enumerate(records if self.quote else ()):
            for cell in record.values():
                if type(cell) is str and "\n" in cell:
                    if _are_rows([str(cell) for cell in record.values()], _layout(self, block.file)):
                        return Doubt(index, _JOINED)
                    break
        return None

    def read(self, block: Block, rows: Sequence[int], spans: Sequence[Span]) -> Iterator[Any]:
        delimiter, names, _ = _layout(self, block.file)
        for record in self._bytes(block, spans):
            try:
                cells = next(split_rows([decode(record)], delimiter, self.quote))
            except csv.Error:
                raise MalformedError(
                    "a quote is not closed, or a quote or a carriage return stands where it cannot.\n"
                    f"Fix the line, pass quote=None if quotes are plain text in this file, {SKIP}"
                ) from None
            if not fits(cells, len(names)):
                quotes = "quote=None if quotes are plain text, " * bool(self.quote and self.quote.encode() in record)
                raise MalformedError(
                    f"has {len(cells)} cells between {delimiter!r}, for {len(names)} columns.\n"
                    f"Fix the line, pass {quotes}delimiter= or skip_lines= if the header was misread, {SKIP}"
                )
            row: dict[str, Any] = dict(zip(names, cells, strict=False))
            for name, kind in self.types:
                row[name] = _convert(name, row[name], kind)
            yield row

    def _rows(self, file: DataFile, stream: BinaryIO, layout: Layout) -> Iterator[tuple[int, int, int, bool]]:
        """The start, stop and line of each record, and whether it seems to be several that quotes have joined."""
        lines = _Lines(file, stream)
        for _ in range(layout.lines):
            next(lines)
        lines.take()
        reader, retried_to = split_rows(lines, layout.delimiter, self.quote), 0
        blank = f" \t\r\n\x1a{layout.delimiter}".encode()
        # Files joined with `cat` repeat their header. That of a single column could as well be a record.
        first_name = layout.names[0] if len(layout.names) > 1 else None
        while True:
            start, number, cells = lines.start, lines.number, None
            try:
                cells = next(reader)
            except StopIteration:
                return
            except csv.Error:
                # An open quote swallows the lines below it. They are tried again, but once only, so time stays linear.
                if number >= retried_to:
                    retried_to = lines.give_back()
            is_blank = not lines.take().strip(blank)
            if not is_blank and not (cells and cells[0].strip() == first_name and is_header(cells, layout.names)):
                yield start, lines.start, number, lines.number > number + 1 and _are_rows(cells or [], layout)


class _Lines(Iterator[str]):
    """Feeds a CSV reader, and keeps the lines of the row that it is on."""

    def __init__(self, file: DataFile, stream: BinaryIO) -> None:
        self.start = stream.tell()
        self.number = 0
        self._file = file
        self._stream = stream
        self._row: list[bytes] = []
        self._size = 0
        self._again: list[bytes] = []

    def __next__(self) -> str:
        if self._size > MAX_RECORD_BYTES:
            raise csv.Error
        line = self._again.pop() if self._again else self._stream.readline(MAX_RECORD_BYTES + 1)
        if not line:
            raise StopIteration
        if len(line) > MAX_RECORD_BYTES:
            raise DataError(
                f"{self._file}, line {self.number + len(self._row) + 1}: larger than the limit of "
                f"{MAX_RECORD_BYTES >> 20} MiB for a record.\nSplit it."
            )
        self._row.append(line)
        self._size += len(line)
        return line.decode(errors="replace").removeprefix("\ufeff")

    def give_back(self) -> int:
        """Cuts the row after its first line, and returns the number of the line that came after it."""
        end = self.number + len(self._row)
        self._again += self._row[:0:-1]
        self._row, self._size = self._row[:1], len(self._row[0])
        return end

    def take(self) -> bytes:
        """Moves past the row, and returns its first line."""
        first = self._row[0] if self._row else b""
        self.start, self.number = self.start + self._size, self.number + len(self._row)
        self._row, self._size = [], 0
        return first


@lru_cache(maxsize=1 << 12)
def _layout(options: Csv, file: DataFile) -> Layout:
    head = text_file(file, options.encoding).head()
    layout = find_layout(file, head, options.delimiter, options.quote, options.names, options.skip_lines)
    for name, _ in options.types:
        if layout.names and name not in layout.names:
            raise DataError(f"{file}: has no column {name!r}.\nKeep types= to its columns: {list(layout.names)}.")
    return layout


def _are_rows(cells: list[str], layout: Layout) -> bool:
    """Whether each of a record's several lines has a cell for each column, and nothing shows that a writer quoted it.

    Only a writer doubles the quotes in a cell. Prose has commas, but spaces follow them. Code has tabs, but to indent.
    """
    delimiter, width = layout.delimiter, len(layout.names)
    if delimiter != "\t" and (width < 2 or any(f"{delimiter[0]} " in cell for cell in cells)):
        return False
    if any("\n" in cell and '"' in cell for cell in cells):
        return False
    lines = [line for line in delimiter.join(cells[:width]).split("\n") if line.strip()]
    return any(not line.startswith("\t") for line in lines[1:]) and all(
        fits(line.split(delimiter[0]), width) for line in lines
    )


def _convert(name: str, cell: str, kind: type) -> Any:
    if kind is str:
        return cell
    if not (word := cell.strip()):
        return None
    try:
        if "_" not in word:  # Python would read the id 2024_01 as a number.
            return _CONVERTERS[kind](word)
    except (ValueError, KeyError):
        if word.lower() in _MISSING:
            return None
    raise MalformedError(
        f"{cell[:80]!r} in column {name!r} is not a valid {kind.__name__}.\n"
        f"Fix the cell, leave the column out of types= and convert it with map(), {SKIP}"
    )
