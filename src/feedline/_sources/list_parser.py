"""Reads `name label` lists in bounded memory, with no Python loop over their lines.

Each line is first matched whole against the grammar. Once that holds, trimming characters is enough to take it apart,
which is several times faster than a regular expression with groups.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from feedline._errors import DataError, printable
from feedline._sources import list_grammar as grammar
from feedline._storage.data_file import DataFile
from feedline._storage.text import line_chunks


class ListChunk(NamedTuple):
    """Consecutive records: their UTF-8 names end to end, where each name ends, and their labels."""

    names: NDArray[np.uint8]
    name_ends: NDArray[np.int32]
    labels: NDArray[np.int64]


def parse_list(file: DataFile, encoding: str | None) -> Iterator[ListChunk]:
    """The records of a list, at least one, a few MB at a time. Raises at a line that is malformed or in doubt."""
    path = file.path
    first: list[tuple[int, str]] = []
    last: list[tuple[int, str]] = []
    for numbers, lines in _record_lines(file, encoding):
        bad = _malformed(lines)
        if bad.any():
            raise _error(path, numbers[bad.argmax()], grammar.explain(lines[bad.argmax()].as_py()))
        first = [*first, *zip(numbers[:2], lines[:2].to_pylist(), strict=True)][:2]
        last = [*last, *zip(numbers[-2:], lines[-2:].to_pylist(), strict=True)][-2:]
        yield _split(lines)
    if not first:
        raise DataError(f"{printable(path)}: the list names no files.\nWrite one `name label` line for each file.")
    for (number, line), (_, neighbour) in ((first[0], first[-1]), (last[-1], last[0])):
        if grammar.is_caption(line, neighbour):
            remedy = 'Start the line with "# " to leave it out, or put the name in double quotes to keep it.'
            raise _error(path, number, f"{grammar.quote(line)} looks like a title or a total.\n{remedy}")


def _record_lines(file: DataFile, encoding: str | None) -> Iterator[tuple[NDArray[np.intp], pa.StringArray]]:
    """Line numbers and trimmed lines, less blank lines, comments, the header, and the columns that it sets aside."""
    path, started, table = file.path, False, None
    for start, chunk in line_chunks(file, encoding, grammar.MAX_LINE_BYTES):
        rows = pc.split_pattern(pa.array([chunk], pa.string()), "\n").flatten()
        if (too_long := _lengths(rows) > grammar.MAX_LINE_BYTES).any():
            problem = f"longer than the limit of {grammar.MAX_LINE_BYTES} bytes.\nWrite one `name label` line a file."
            raise _error(path, start + too_long.argmax(), problem)
        lines = _trim(rows)
        wanted = (_lengths(lines) > 0) & ~_comments(lines)
        if not started and wanted.any():
            started, top = True, wanted.argmax()
            if grammar.is_header(lines[top].as_py()):
                wanted[top] = False
                table = grammar.Table.from_header(rows[top].as_py())
        if table:
            rows = pc.ascii_rtrim(rows, "\x1a")
            if (ragged := wanted & ~_matches(rows, table.row)).any():
                problem = "does not have the header's columns.\nAdd what is missing, and quote cells with separators."
                row = rows[ragged.argmax()].as_py()
                raise _error(path, start + ragged.argmax(), f"{grammar.quote(row)} {problem}")
            lines = _trim(pc.replace_substring_regex(rows, table.row, table.record))
        if b"://" in chunk and (urls := wanted & _matches(lines, grammar.URL)).any():  # Unquoted: it may be signed.
            problem = "the name is a URL.\nPass the part that the names share as root=, and list the rest of each."
            raise _error(path, start + urls.argmax(), problem)
        if wanted.any():
            yield start + np.flatnonzero(wanted), lines.filter(wanted)


def _comments(lines: pa.StringArray) -> NDArray[np.bool_]:
    found: NDArray[np.bool_] = np.any([np.asarray(pc.starts_with(lines, s)) for s in grammar.COMMENT_STARTS], axis=0)
    found[found.nonzero()] = _matches(lines.filter(found), grammar.COMMENT)
    return found


def _malformed(lines: pa.StringArray) -> NDArray[np.bool_]:
    bad = ~_matches(lines, grammar.PLAIN)
    rest = lines.filter(bad)
    bad[bad.nonzero()] = (
        ~_matches(rest, grammar.RECORD) | _matches(rest, grammar.DOUBTFUL) | _matches(rest, grammar.ON_A_DRIVE)
    )
    return bad


def _error(path: str, line: int | np.intp, problem: str) -> DataError:
    return DataError(f"{printable(path)}, line {line}: {problem}")


def _trim(lines: pa.StringArray) -> pa.StringArray:
    # Spreadsheets add empty cells, and DOS ends a file with Ctrl-Z.
    return pc.ascii_ltrim(pc.ascii_rtrim(lines, grammar.SEPARATORS + "\x1a"), " \t")


def _split(records: pa.StringArray) -> ListChunk:
    starts, data = _layout(records)
    heads = pc.ascii_rtrim(records, '0123456789+-."')

    # Cutting each record after its head gives strings over the same bytes, of which every second is a label.
    cuts = np.repeat(starts, 2)[:-1]
    cuts[1::2] += _lengths(heads)
    halves = pa.StringArray.from_buffers(len(cuts) - 1, pa.py_buffer(cuts), pa.py_buffer(data))
    labels = pc.ascii_trim(halves.take(np.arange(1, len(halves), 2)), '"+')
    if _holds(labels, "."):
        labels = pc.list_element(pc.split_pattern(labels, "."), 0)

    names = pc.ascii_rtrim(heads, grammar.SEPARATORS)
    if _holds(names, '"'):
        unquoted = pc.replace_substring(pc.utf8_slice_codeunits(names, 1, -1), '""', '"')
        names = pc.if_else(pc.starts_with(names, '"'), unquoted, names)
    offsets, text = _layout(names)
    if _holds(names, "\\"):
        text = np.where(text == ord("\\"), np.uint8(ord("/")), text)
    return ListChunk(text, offsets[1:], labels.cast(pa.int64()).to_numpy())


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
