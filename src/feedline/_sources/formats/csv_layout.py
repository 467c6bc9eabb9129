"""Detecting a CSV file's delimiter and header from its first lines, or saying why that cannot be done."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

from feedline._errors import DataError, printable
from feedline._sources.formats.format import MalformedError
from feedline._sources.formats.text import MAX_RECORD_BYTES, decode
from feedline._storage.data_file import DataFile
from feedline._storage.text import USUAL_HEAD_BYTES

_DELIMITERS = ",\t;|"
_SAMPLED_ROWS = 100
_TITLE_ROWS = 20
_SEP_LINE = re.compile(r'"?sep=([^\r\n\udc80-\udcff])"?[,;\t]*\r?\n', re.IGNORECASE)
_TYPE_LINE = re.compile(r"#TYPE [^\s,;]+\r?\n")  # Windows PowerShell's.
_NUMBER = re.compile(r"[-+]?(\d+([.,]\d+)?|[.,]\d+)(e[-+]?\d+)?", re.IGNORECASE)
_YEAR = re.compile(r"(19|20)\d\d")


class Layout(NamedTuple):
    delimiter: str
    """One character, and a space if those after it are padding."""
    names: tuple[str, ...]
    lines: int
    """The number of lines before the first record."""


class _Row(NamedTuple):
    cells: list[str]
    line: int
    end: int

    @property
    def width(self) -> int:
        """The number of cells, without the empty ones that spreadsheets add at the end."""
        return next((end for end in range(len(self.cells), 0, -1) if self.cells[end - 1].strip()), 0)


class _Guess(NamedTuple):
    """The first rows as one candidate delimiter splits them."""

    delimiter: str
    rows: list[_Row]
    header: int
    fitting: int
    is_flawless: bool
    """Whether the first row has several cells, and all the others fit it."""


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


def is_header(cells: list[str], names: tuple[str, ...]) -> bool:
    return fits(cells, len(names)) and tuple(map(str.strip, cells[: len(names)])) == names


def find_layout(
    file: DataFile,
    head: bytes,
    delimiter: str | None,
    quote: str | None,
    names: tuple[str, ...] | None,
    skip_lines: int | None,
) -> Layout:
    lines = io.StringIO(head.decode(errors="surrogateescape"), newline="\n").readlines()
    if len(head) > USUAL_HEAD_BYTES // 2 and len(lines) > 2 and not head.endswith(b"\n"):
        lines.pop()  # The head may end inside it.
    first = max(skip_lines or 0, int(bool(lines and _TYPE_LINE.fullmatch(lines[0]))))
    if lines and (declared := _SEP_LINE.fullmatch(lines[0])) and declared[1] != quote:
        delimiter, first = delimiter or declared[1], max(first, 1)
    if first > len(lines):
        raise DataError(f"{file}: skip_lines={first} is past its end, or its first 64 kB.\nSkip fewer lines.")
    may_have_title = skip_lines is None and names is None
    guesses = [
        _score(*_rows(lines, first, candidate, quote, _SAMPLED_ROWS), candidate, may_have_title, names)
        for candidate in delimiter
        or [_with_padding(lines, first, each, quote) for each in _DELIMITERS if each != quote]
    ]
    best = _choose(file, guesses)
    if names is not None:
        return Layout(best.delimiter, names, first)
    if not best.rows:
        if "".join(lines[first:]).strip(f" \r\n\x1a{_DELIMITERS}"):
            raise DataError(
                f"{file}: the header has a quote that is not closed, or a quote or a carriage return where it cannot "
                "stand.\nPass delimiter= if that is unusual, or quote=None, or save the file with LF or CRLF line ends."
            )
        return Layout(best.delimiter, (), len(lines))
    header = best.rows[best.header]
    if may_have_title:
        _require_plain_header(file, best)
    return Layout(best.delimiter, _names(file, header), header.end)


def _rows(lines: list[str], first: int, delimiter: str, quote: str | None, most: int) -> tuple[list[_Row], bool]:
    """The first rows that have any text, and whether no malformed one cut them short."""
    reader, line, rows = split_rows(lines[first:], delimiter, quote), first, list[_Row]()
    try:
        while len(rows) < most and (cells := next(reader, None)) is not None:
            row = _Row(cells, line, line := first + reader.line_num)
            if row.width:
                rows.append(row)
    except csv.Error as error:  # A wrong delimiter, a bad record, or the end of the sample.
        return rows, "end of data" in str(error)
    return rows, True


def _with_padding(lines: list[str], first: int, delimiter: str, quote: str | None) -> str:
    """The delimiter, and a space after it if the first row was typed as `a, b, c`."""
    rest = [cell for top in _rows(lines, first, delimiter, quote, 1)[0] for cell in top.cells[1 : top.width]]
    return delimiter + " " * (bool(rest) and all(cell.startswith(" ") for cell in rest))


def _score(
    rows: list[_Row], is_sound: bool, delimiter: str, may_have_title: bool, names: tuple[str, ...] | None
) -> _Guess:
    """Scores a delimiter. The header is the first row of several cells that half of the rows below it fit."""

    def guess(header: int) -> _Guess:
        width = len(names) if names else rows[header].width if rows else 0
        fitting = sum(width > 1 and fits(row.cells, width) for row in rows[header:])
        return _Guess(delimiter, rows, header, fitting, is_sound and 0 < fitting == len(rows))

    for found in map(guess, range(min(len(rows), _TITLE_ROWS) if may_have_title else 0)):
        if found.fitting > (len(rows) - found.header) / 2:
            return found
    return guess(0)


def _choose(file: DataFile, guesses: list[_Guess]) -> _Guess:
    # A wrong delimiter can find more rows than the right one, in the lines of a long quoted cell.
    guesses = [guess for guess in guesses if guess.is_flawless] or guesses
    most = max(guess.fitting for guess in guesses)
    best = [guess for guess in guesses if guess.fitting == most]
    if re.search(r"\.(tsv|tab)\b[^/]*$", file.path.lower()):
        best = [guess for guess in best if guess.delimiter[0] == "\t"] or best
    if most and len(best) > 1:
        one, other = best[0].delimiter[0], best[1].delimiter[0]
        raise DataError(f"{file}: both {one!r} and {other!r} could be the delimiter.\nSay which with delimiter=.")
    return best[0]


def _require_plain_header(file: DataFile, guess: _Guess) -> None:
    """Refuses to guess where a title could be the header of one column, or the header could be a record."""
    header, above = guess.rows[guess.header], guess.rows[: guess.header]
    cells = header.cells[: header.width]
    below = [cell.strip() for row in guess.rows[guess.header + 1 :][:1] for cell in row.cells]
    numbers = [cell.strip() for cell in cells if _NUMBER.fullmatch(cell.strip())]
    if above:
        is_set_apart = header.line > above[-1].end
        is_title = all(
            (row.width == 1 and " " in row.cells[0].strip()) or row.width + 1 < header.width <= len(row.cells)
            for row in above
        )
        is_prose = any(cell.startswith(" ") for cell in cells)
        if numbers or is_prose or not (is_set_apart or is_title):
            raise DataError(
                f"{file}, line {header.line + 1}: has {header.width} cells and line {above[0].line + 1} has "
                f"{above[0].width}, so either could be the header.\nPass skip_lines={header.line} if a title stands "
                "above the header. If the first line is the header, quote the cells that hold the delimiter."
            )
    elif numbers and not _could_be_names(numbers, cells):
        raise DataError(
            f"{file}, line {header.line + 1}: holds numbers as a record does, so the file seems to have no header.\n"
            f"Name the columns with names=[...], or pass skip_lines={header.line} if these are their names."
        )
    if cells[0].startswith("# ") and len(cells) > 1 and below and not any(map(_NUMBER.fullmatch, below)):
        raise DataError(
            f"{file}, line {header.line + 1}: could be a comment or the header.\nPass skip_lines= with the number of "
            f"lines above the header, which is {header.line} if this is it."
        )


def _could_be_names(numbers: list[str], cells: list[str]) -> bool:
    """Columns may be called 0, 1, 2, as pandas does, or by years. A single number beside text is rather a label."""
    is_series = numbers == [str(number) for number in range(len(numbers))] or all(map(_YEAR.fullmatch, numbers))
    return is_series and (len(numbers) > 1 or "".join(cells) == "0")


def _names(file: DataFile, header: _Row) -> tuple[str, ...]:
    where = f"{file}, line {header.line + 1}"
    try:
        decode(",".join(header.cells).encode(errors="surrogateescape"))
    except MalformedError as error:
        raise DataError(f"{where}: {error}") from None
    names = tuple(cell.strip() for cell in header.cells[: header.width])
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise DataError(
            f"{where}: the header has {count} columns named {printable(repr(name[:80]))}.\n"
            f"Rename them, or pass names=[...] and skip_lines={header.end}."
        )
    return names
