"""The arrays in a file that is one JSON object, found without parsing them."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from feedline._errors import DataError, shortened
from feedline._sources.formats.json_structure import Extent, Structure
from feedline._storage.data_file import DataFile
from feedline._storage.text import TextFile

_LONGEST_KEY = 1 << 16
_KEYS_NAMED = 10
_MATTERS = np.isin(np.arange(256), list(b'":[]{}'))
_OF_OBJECTS = re.compile(rb"\[\s*\{")


class _Mark(NamedTuple):
    """A quote, colon or bracket of the outermost value's own, or any byte outside that value."""

    value: str
    depth: int
    """That before it."""
    offset: int
    line: int
    key: str | None
    """That of the member which it ends or belongs to, from the colon on."""


def array_under(key: str, file: DataFile, text: TextFile) -> Extent:
    """Where that member's value lies. As in `json.loads`, the last of two equal keys counts."""
    marks = _marks(text.content.chunks(text.start), text.start)
    if (first := next(marks, None)) is None or first.value != "{":
        start = f"starts with {first.value!a}" if first else "is empty"
        remedy = "Leave field= out" if first and first.value == "[" else "Fix the file, or leave it out"
        raise DataError(f"{file}: {start}, so it is not a JSON object with a field {key!r}.\n{remedy}.")
    found, opened, last, arrays = None, first, first, list[str]()
    for last in marks:
        if last.depth == 0:
            raise DataError(
                f"{file}, line {last.line + 1}: more follows the object, and field= is for a file that is one.\n"
                "If each line is an object, leave field= out, and use flat_map() for the items of its array."
            )
        if last.value == ":" and last.key == key:
            found = None
        elif last.depth == 1:
            opened = last
        elif opened.value == "[" and last.key == key:
            found = Extent(opened.offset, last.offset + 1, opened.line)
        elif opened.value == "[" and last.key is not None and len(arrays) < _KEYS_NAMED:
            arrays.append(last.key)
    if (last.value, last.depth) != ("}", 1):
        raise DataError(
            f"{file}, line {last.line + 1}: the JSON is cut short, or a bracket or a quote is not closed.\n"
            "Fix the file, or copy it again."
        )
    if found is None:
        remedy = f"Set field= to one that has: {shortened(repr(arrays))}" if arrays else "Leave field= out"
        raise DataError(f"{file}: its object has no array under the key {key!r}.\n{remedy}.")
    return found


def keys_of_records(head: bytes) -> list[str]:
    """The keys with an array of objects, if as far as `head` shows, the text is one object."""
    keys: list[str] = []
    for number, mark in enumerate(_marks([head] if _OF_OBJECTS.search(head) else [], 0)):
        if mark.depth == 0 and (number or mark.value != "{"):
            return []
        if mark.key is not None and _OF_OBJECTS.match(head, mark.offset):
            keys.append(mark.key)
    return keys[:_KEYS_NAMED]


def _marks(chunks: Iterable[bytes], position: int) -> Iterator[_Mark]:
    structure, line, key, quotes, window = Structure(), 0, None, (0, 0), b""
    for chunk in chunks:
        offsets, values, before, after = structure.follow(chunk)
        own = np.flatnonzero((before == 0) | (((before == 1) | (after == 1)) & _MATTERS[values]))
        line_ends = np.flatnonzero(np.frombuffer(chunk, np.uint8) == ord("\n"))
        window = window[-_LONGEST_KEY:] + chunk  # A key may have begun in an earlier chunk.
        window_start = position + len(chunk) - len(window)
        columns = values[own], before[own], position + offsets[own], line + line_ends.searchsorted(offsets[own])
        for value, depth, offset, number in zip(*(column.tolist() for column in columns), strict=True):
            if value == ord('"'):
                quotes = quotes[1], offset
            elif value == ord(":"):
                is_near = offset - quotes[0] <= _LONGEST_KEY
                key = _string(window[quotes[0] - window_start : quotes[1] + 1 - window_start]) if is_near else None
            yield _Mark(chr(value), depth, offset, number, key)
        position, line = position + len(chunk), line + len(line_ends)


def _string(quoted: bytes) -> str | None:
    with suppress(ValueError):
        if quoted.startswith(b'"'):
            return str(json.loads(quoted.decode()))
    return None
