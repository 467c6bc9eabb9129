"""Telling a CSV file's delimiter and header from its first lines, or saying why that cannot be done."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

from feedline._errors import DataError, printable
from feedline._sources.formats.format import MalformedError
from feedline._sources.formats.text import MAX_RECORD_BYTES, decode
from feedline._storage.data_file import DataFile

_DELIMITERS = ",\t;|"
_SAMPLED_ROWS = 100
_TITLE_ROWS = 20
_SEP_LINE = re.compile(r'"?sep=(.)"?[,;\t]*\r?\n', re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?\d*[.,]?\d+(e[-+]?\d+)?", re.IGNORECASE)


class Layout(NamedTuple):
    delimiter: str
    """One character, and a space if those after it are padding."""
    names: tuple[str, ...]
    lines: int
    """How many come before the first record."""


class _Row(NamedTuple):
    cells: list[str]
    line: int
    end: int

    @property
    def width(self) -> int:
        """Less the empty cells that spreadsheets add at the end."""
        return max((place + 1 for place, cell in enumerate(self.cells) if cell.strip()), default=0)


class _Reading(NamedTuple):
    """The first rows under one delimiter."""

    delimiter: str
    rows: list[_Row]
    header: int
    fitting: int


def split_rows(lines: Iterable[str], delimiter: str, quote: str | None) -> Any:
    if csv.field_size_limit() < MAX_RECORD_BYTES:
        csv.field_size_limit(MAX_RECORD_BYTES)  # There is one for the process, and its 128 kB is less than a book.
    quoting: Any = csv.QUOTE_MINIMAL if quote else csv.QUOTE_NONE
    return csv.reader(
        lines,
        delimiter=delimiter[0],
        skipinitialspace=len(delimiter) > 1,
        quotechar=quote,
        quoting=quoting,
        strict=True,
    )


def fits(cells: list[str], width: int) -> bool:
    return len(cells) == width or (len(cells) > width and not "".join(cells[width:]).strip())


def find_layout(
    file: DataFile,
    head: bytes,
    delimiter: str | None,
    quote: str | None,
    names: tuple[str, ...] | None,
    skip_lines: int | None,
) -> Layout:
    lines = io.StringIO(head.decode(errors="surrogateescape"), newline="\n").readlines()
    first = skip_lines or 0
    if lines and (declared := _SEP_LINE.fullmatch(lines[0])):
        delimiter, first = delimiter or declared[1], max(first, 1)
    if first > len(lines):
        raise DataError(f"{file}: skip_lines={first} is past its end, or its first 64 kB.\nSkip fewer lines.")
    may_have_title = skip_lines is None and names is None
    readings = [
        _try(list(islice(_rows(lines, first, candidate, quote), _SAMPLED_ROWS)), candidate, may_have_title, names)
        for candidate in delimiter or [_with_padding(lines, first, each, quote) for each in _DELIMITERS]
    ]
    best = _choose(file, readings)
    if names is not None:
        return Layout(best.delimiter, names, first)
    if not best.rows:
        if "".join(lines[first:]).strip(f" \r\n\x1a{_DELIMITERS}"):
            raise DataError(f"{file}: the header has a quote that is not closed.\nMend it, or pass quote=None.")
        return Layout(best.delimiter, (), len(lines))
    header = best.rows[best.header]
    if may_have_title:
        _require_plain_header(file, best)
    return Layout(best.delimiter, _names(file, header), header.end)


def _rows(lines: list[str], first: int, delimiter: str, quote: str | None) -> Iterator[_Row]:
    reader, line = split_rows(lines[first:], delimiter, quote), first
    with suppress(csv.Error):  # A wrong delimiter, a bad record, or the end of the sample.
        for cells in reader:
            row = _Row(cells, line, first + reader.line_num)
            line = row.end
            if row.width:
                yield row


def _with_padding(lines: list[str], first: int, delimiter: str, quote: str | None) -> str:
    """Tells a table that was typed as `a, b, c` from its first row."""
    top = next(_rows(lines, first, delimiter, quote), None)
    rest = top.cells[1 : top.width] if top else []
    return delimiter + " " * (bool(rest) and all(cell.startswith(" ") for cell in rest))


def _try(rows: list[_Row], delimiter: str, may_have_title: bool, names: tuple[str, ...] | None) -> _Reading:
    """The header is the first row of several cells that half of the rows below it fit."""

    def reading(header: int) -> _Reading:
        width = len(names) if names else rows[header].width if rows else 0
        return _Reading(delimiter, rows, header, sum(width > 1 and fits(row.cells, width) for row in rows[header:]))

    for found in map(reading, range(min(len(rows), _TITLE_ROWS) if may_have_title else 0)):
        if found.fitting > (len(rows) - found.header) / 2:
            return found
    return reading(0)


def _choose(file: DataFile, readings: list[_Reading]) -> _Reading:
    most = max(reading.fitting for reading in readings)
    best = [reading for reading in readings if reading.fitting == most]
    if re.search(r"\.(tsv|tab)\b[^/]*$", file.path.lower()):
        best = [reading for reading in best if reading.delimiter[0] == "\t"] or best
    if most and len(best) > 1:
        one, other = best[0].delimiter[0], best[1].delimiter[0]
        raise DataError(f"{file}: both {one!r} and {other!r} could be the delimiter.\nSay which with delimiter=.")
    return best[0]


def _require_plain_header(file: DataFile, reading: _Reading) -> None:
    """Refuses to guess where a title could be the header of one column, or the header could be a record."""
    header, above = reading.rows[reading.header], reading.rows[: reading.header]
    cells = header.cells[: header.width]
    numbers = [bool(_NUMBER.fullmatch(cell.strip())) for cell in cells if cell]
    if above:
        is_set_apart = header.line > above[-1].end
        is_title = all(row.width < header.width - 1 or (row.width == 1 and " " in row.cells[0]) for row in above)
        is_prose = any(cell.startswith(" ") for cell in cells)
        if any(numbers) or is_prose or not (is_set_apart or is_title):
            raise DataError(
                f"{file}, line {header.line + 1}: has {header.width} cells and line {above[0].line + 1} has "
                f"{above[0].width}, so either could be the header.\nPass skip_lines={header.line} if a title stands "
                "above the header. If the first line is the header, quote the cells that hold the delimiter."
            )
    elif all(numbers) and [cell for cell in cells if cell] != [str(number) for number in range(len(numbers))]:
        raise DataError(
            f"{file}, line {header.line + 1}: holds only numbers, so the file seems to have no header.\n"
            f"Name the columns with names=[...], or pass skip_lines={header.line} if these are their names."
        )


def _names(file: DataFile, header: _Row) -> tuple[str, ...]:
    place = f"{file}, line {header.line + 1}"
    try:
        decode(",".join(header.cells).encode(errors="surrogateescape"))
    except MalformedError as error:
        raise DataError(f"{place}: {error}") from None
    names = tuple(cell.strip() for cell in header.cells[: header.width])
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise DataError(
            f"{place}: the header has {count} columns named {printable(repr(name[:80]))}.\n"
            f"Rename them, or pass names=[...] and skip_lines={header.end}."
        )
    return names
