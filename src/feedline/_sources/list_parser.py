"""Reads `name label` lists in bounded memory, with no Python loop over their lines.

Each line is first matched whole against the grammar. Once that holds, trimming characters is enough to take it apart,
which is several times faster than a regular expression with groups.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from feedline._errors import DataError, printable
from feedline._sources import list_grammar as grammar
from feedline._sources.list_classes import Numbering, class_of, cut_off_classes, unquoted
from feedline._storage.data_file import DataFile
from feedline._storage.text import line_chunks


class ListChunk(NamedTuple):
    """Consecutive records: their UTF-8 names end to end, where each name ends, and their labels."""

    names: NDArray[np.uint8]
    name_ends: NDArray[np.int32]
    labels: NDArray[np.int64]


class _Lines(NamedTuple):
    numbers: NDArray[np.intp]
    lines: pa.StringArray
    have_header: bool
    mark: str
    """What separates a name from a class: the separator of the header, or else of the first record."""


class _Line(NamedTuple):
    number: int
    written: str
    numbered: str
    """With a label in place of a class's name."""


def parse_list(
    file: DataFile,
    encoding: str | None,
    columns: Sequence[str] | None = None,
    classes: Sequence[str] | None = None,
    suffix: str = "",
) -> Iterator[ListChunk]:
    """The records of a list, at least one, a few MB at a time. Raises at a line that is malformed or in doubt."""
    path, numbering = file.path, None if classes is None else Numbering(classes)
    first: list[_Line] = []
    last: list[_Line] = []
    for numbers, written, _, mark in _record_lines(file, encoding, columns, classes or ()):
        lines = written
        if numbering:
            lines, bad = numbering.numbered(written, mark)
            if bad.any():
                raise _error(path, numbers[bad.argmax()], numbering.explain(written[bad.argmax()].as_py(), mark))
        if (bad := _malformed(lines)).any():
            line, numbered = written[bad.argmax()].as_py(), lines[bad.argmax()].as_py()
            raise _error(path, numbers[bad.argmax()], grammar.explain(numbered, line))
        first = [*first, *map(_Line, numbers[:2].tolist(), written[:2].to_pylist(), lines[:2].to_pylist())][:2]
        last = [*last, *map(_Line, numbers[-2:].tolist(), written[-2:].to_pylist(), lines[-2:].to_pylist())][-2:]
        yield _split(lines, suffix)
    if not first:
        raise DataError(f"{printable(path)}: the list names no files.\nWrite one `name label` line for each file.")
    for edge, neighbour in ((first[0], first[-1]), (last[-1], last[0])):
        if grammar.is_caption(edge.numbered, neighbour.numbered):
            remedy = 'Start the line with "# " to leave it out, or put the name in double quotes to keep it.'
            raise _error(path, edge.number, f"{grammar.quote(edge.written)} looks like a title or a total.\n{remedy}")


def sorted_classes(file: DataFile, encoding: str | None, columns: Sequence[str] | None) -> tuple[str, ...]:
    """The classes that a list names. It costs a pass of its own, and leaves malformed lines to `parse_list`."""
    counts, number, top, may_be_header = Counter[str | None](), 0, "", False
    for numbers, lines, have_header, mark in _record_lines(file, encoding, columns, ()):
        if not top:
            number, top = numbers[0], lines[0].as_py()
            may_be_header = not have_header and grammar.is_only_words(top)
        names, found = pc.value_counts(cut_off_classes(lines, mark)[1]).flatten()
        counts.update(dict(zip(names.to_pylist(), found.to_pylist(), strict=True)))
    if may_be_header and (name := class_of(top)) and counts[name] == 1:
        remedy = f"{grammar.NAME_THE_COLUMNS} Otherwise pass the list of classes."
        raise _error(file.path, number, f"{grammar.quote(top)} may be a header or a record.\n{remedy}")
    return tuple(sorted(filter(None, counts)))


def _record_lines(
    file: DataFile, encoding: str | None, columns: Sequence[str] | None, classes: Sequence[str]
) -> Iterator[_Lines]:
    """Line numbers and trimmed lines, less blank lines, comments, the header, and the columns that it sets aside."""
    path, started, has_header, table, mark = file.path, False, False, None, ""
    for start, chunk in line_chunks(file, encoding, grammar.MAX_LINE_BYTES):
        rows = pc.split_pattern(pa.array([chunk], pa.string()), "\n").flatten()
        if (too_long := _lengths(rows) > grammar.MAX_LINE_BYTES).any():
            problem = f"longer than the limit of {grammar.MAX_LINE_BYTES} bytes.\nWrite one `name label` line a file."
            raise _error(path, start + too_long.argmax(), problem)
        lines = _trim(rows)
        wanted = (_lengths(lines) > 0) & ~_comments(lines)
        if not started and wanted.any():
            started, top = True, wanted.argmax()
            line, row = lines[top].as_py(), rows[top].as_py()
            has_header = bool(columns) or (grammar.is_header(line) and not (classes and class_of(line) in classes))
            if has_header:
                wanted[top] = False
                table = grammar.Table.from_columns(row, columns) if columns else grammar.Table.from_header(row)
                mark = grammar.mark_of(line) if table else grammar.mark_of(line).strip(" ")  # A title has spaces too.
            if columns and not table:
                problem = f"is no header with each of {list(columns)} once.\nCorrect columns=, or add a header."
                raise _error(path, start + top, f"{grammar.quote(line)} {problem}")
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
            mark = mark or grammar.mark_of(lines[wanted.argmax()].as_py())
            yield _Lines(start + np.flatnonzero(wanted), lines.filter(wanted), has_header, mark)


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


def _split(records: pa.StringArray, suffix: str) -> ListChunk:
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
        names = unquoted(names)
    if suffix:
        names = pc.binary_join_element_wise(names, suffix, "")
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
