"""The grammar of `name label` lists, applied to many lines at a time.

Each line is first matched whole against `_RECORD`. Once that holds, trimming characters is enough to take it apart,
which is several times faster than a regular expression with groups.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from feedline._errors import DataError, printable
from feedline._storage.text import text_chunks

MAX_LINE_BYTES = 8192

_SEPARATORS = " \t,;|"
_INTEGER = r"[+-]?[0-9]{1,18}(\.00?)?"  # pandas writes 3.0, but 3.000 may mean three thousand.
_LABEL = rf'({_INTEGER}|"{_INTEGER}")'
_QUOTED_NAME = r'"([^"\x00]|"")+"'


def _bare_name(without: str = "") -> str:
    """A name without quotes. It may hold separators, but not the one that its line uses, unless that is a space."""
    return rf'[^"\x00{_SEPARATORS}]([^\x00\t{without}]*[^\x00{_SEPARATORS}])?'


_RECORD = "^({}){}$".format(
    "|".join(
        [
            rf"{_QUOTED_NAME}[ \t]*[{_SEPARATORS}][ \t]*",
            rf"{_bare_name()}[ \t]+",
            *(rf"{_bare_name(mark)}[ \t]*[{mark}][ \t]*" for mark in ",;|"),
        ]
    ),
    _LABEL,
)
# `a.jpg 1 2` and `a.jpg;1,5` would otherwise pass as names that end in a number.
_TWO_NUMBERS = rf"( [-+.0-9]+ +|[\t,;|] *[-+.0-9]+[{_SEPARATORS}]+|\.[A-Za-z]+ +[-+.0-9]+[,;|] *){_LABEL}$"
_ON_A_DRIVE = r'^"?[A-Za-z]:[\\/]'
_COMMENT = r"^(#+([ \t]|$)|sep=.?$)"  # Excel reads and some tools write `sep=;`. `#1.jpg` is a name.

_HEADER_WORDS = re.compile(r"file|path|name|image|img|label|class|target|categor|\bid\b|^x\W+y$", re.IGNORECASE)
_HEADER_FIELDS = re.compile(rf'#?"?[^\W\d][^\d./\\]*[{_SEPARATORS}]"?[^\W\d][^\d./\\]*')


class Piece(NamedTuple):
    """Consecutive records: their UTF-8 names end to end, where each name ends, and their labels."""

    names: NDArray[np.uint8]
    name_ends: NDArray[np.int32]
    labels: NDArray[np.int64]


def parse_list(path: str, encoding: str | None) -> Iterator[Piece]:
    """The records of a list, at least one, a few MB at a time. Raises at the first line that is in doubt."""
    started = found = False
    for first_number, chunk in text_chunks(path, encoding=encoding, max_line=MAX_LINE_BYTES):
        lines = pc.split_pattern(pa.array([chunk], pa.string()), "\n").flatten()
        too_long = _lengths(lines) > MAX_LINE_BYTES
        # Spreadsheets add empty cells, and DOS ends a file with Ctrl-Z.
        lines = pc.ascii_ltrim(pc.ascii_rtrim(lines, _SEPARATORS + "\x1a"), " \t")
        wanted = (_lengths(lines) > 0) & ~_matches(lines, _COMMENT)
        if not started and wanted.any():
            started, first = True, int(wanted.argmax())
            wanted[first] = not _is_header(lines[first].as_py())
        valid = _matches(lines, _RECORD) & ~_matches(lines, _TWO_NUMBERS) & ~_matches(lines, _ON_A_DRIVE)
        if (bad := too_long | (wanted & ~valid)).any():
            index = int(bad.argmax())
            problem = _TOO_LONG if too_long[index] else _explain(lines[index].as_py())
            raise DataError(f"{printable(path)}, line {first_number + index}: {problem}")
        if wanted.any():
            found = True
            yield _split(lines.filter(wanted))
    if not found:
        raise DataError(f"{printable(path)}: the list names no files.\nWrite one `name label` line for each file.")


def _is_header(line: str) -> bool:
    """Only words count, and a usual column name among them: `a.jpg cat` is a bad record, and must not vanish."""
    return bool(_HEADER_FIELDS.fullmatch(line) and _HEADER_WORDS.search(line))


def _split(records: pa.StringArray) -> Piece:
    starts, data = _layout(records)
    heads = pc.ascii_rtrim(records, '0123456789+-."')

    # Cutting each record after its head gives strings over the same bytes, of which every second is a label.
    cuts = np.repeat(starts, 2)[:-1]
    cuts[1::2] += _lengths(heads)
    halves = pa.StringArray.from_buffers(len(cuts) - 1, pa.py_buffer(cuts), pa.py_buffer(data))
    labels = pc.ascii_trim(halves.take(np.arange(1, len(halves), 2)), '"+')
    if _holds(labels, "."):
        labels = pc.list_element(pc.split_pattern(labels, "."), 0)

    names = pc.ascii_rtrim(heads, _SEPARATORS)
    if _holds(names, '"'):
        unquoted = pc.replace_substring(pc.utf8_slice_codeunits(names, 1, -1), '""', '"')
        names = pc.if_else(pc.starts_with(names, '"'), unquoted, names)
    offsets, text = _layout(names)
    text = np.where(text == ord("\\"), np.uint8(ord("/")), text)
    return Piece(text, offsets[1:], labels.cast(pa.int64()).to_numpy())


def _layout(strings: pa.StringArray) -> tuple[NDArray[np.int32], NDArray[np.uint8]]:
    """The offsets and bytes of a compute function's result, which is never a slice of a larger array."""
    _, offsets, data = strings.buffers()
    starts = np.frombuffer(offsets, np.int32, len(strings) + 1)
    return starts, np.frombuffer(data, np.uint8, starts[-1])


def _holds(strings: pa.StringArray, character: str) -> bool:
    return bool((_layout(strings)[1] == ord(character)).any())


def _lengths(strings: pa.StringArray) -> NDArray[np.int32]:
    return np.asarray(pc.binary_length(strings))


def _matches(strings: pa.StringArray, pattern: str) -> NDArray[np.bool_]:
    return np.asarray(pc.match_substring_regex(strings, pattern))


_TOO_LONG = f"longer than the limit of {MAX_LINE_BYTES} bytes.\nWrite one `name label` line for each file."


def _explain(line: str) -> str:
    """What is wrong with a line, and the remedy."""
    shown = f"`{printable(line if len(line) <= 120 else f'{line[:60]}...{line[-57:]}')}`"
    *before, last = re.split(f"[{_SEPARATORS}]+", line)
    if re.match(_ON_A_DRIVE, line):
        return f"{shown} names a Windows drive.\nWrite names relative to one folder, and pass that as root=."
    if not before:
        return f"{shown} is not a name and a label.\nAdd what is missing, or read files without labels with files()."
    if not re.fullmatch(_LABEL, last):
        return (
            f"{shown} does not end in a label.\nWrite the name first, then an integer of at most 18 digits. "
            'Start a line that is no record with "# ".'
        )
    if line.count('"') % 2:
        return f'{shown} has an unclosed quote.\nClose it on the same line, and write "" for a quote inside a name.'
    return (
        f"{shown} is not just one name and one label.\n"
        "Remove any other columns, and put a name that holds the separator in double quotes."
    )
