"""JSON with one record a line, or in one array."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from feedline._records.needs import Needs
from feedline._sources.formats.format import SKIP, Block, Found, MalformedError, Span
from feedline._sources.formats.json_structure import Structure, scan_values
from feedline._sources.formats.lines import Lines
from feedline._sources.formats.text import decode
from feedline._storage.data_file import DataFile

MAX_DEPTH = 200

_ARRAY_A_LINE = re.compile(rb"\[[^\n]*\][ \t\r]*\n\s*[^\s,\]]")
_ONE_ARRAY_OF_VALUES = re.compile(rb"\[(?!\s*\{)[^\n]*(\]\s*)?")  # It may go on past the head.
_INDENTED_OBJECT = re.compile(rb'\{[ \t\r]*\n\s*"')


@dataclass(frozen=True)
class Jsonl(Lines):
    """Records equal what `json.loads` gives. Blank lines are not records."""

    tag = "Jsonl"
    suffixes = (".jsonl", ".ndjson", ".json", ".jsonlines", ".jl")

    def scan(self, block: Block) -> Iterator[Found]:
        if block.start == 0 and (opener := self._opener(self._narrowed(block))):
            return scan_values(block.file, self._text(block.file), opener)
        return self._scan_lines(block, keeps_blank=False)

    def read(self, block: Block, rows: Sequence[int], spans: Sequence[Span]) -> Iterator[Any]:
        from msgspec.json import decode as parse_quickly

        return self._parsed(block, spans, parse_quickly)

    def read_needed(self, block: Block, rows: Sequence[int], spans: Sequence[Span], needs: Needs) -> Iterator[Any]:
        return self._parsed(block, spans, _NeededFields(needs))

    def _parsed(self, block: Block, spans: Sequence[Span], parse_quickly: Callable[[bytes], Any]) -> Iterator[Any]:
        for record in self._bytes(block, spans):
            is_flat = b"[" not in record and record.find(b"{", 1) < 0  # Far quicker than counting.
            if not is_flat and record.count(b"[") + record.count(b"{") > MAX_DEPTH:
                _refuse_depth(record)
            try:
                value = parse_quickly(record)
            except ValueError:  # It is stricter than `json`, which takes NaN, 1e999 and lone surrogates.
                value = _parse(record)
            yield value

    def _is_in_plain_lines(self, file: DataFile) -> bool:
        return super()._is_in_plain_lines(file) and self._opener(file) is None

    def _opener(self, file: DataFile) -> str | None:
        """What starts a file that is one array, or a row of indented objects. None if a line is a record."""
        head = self._text(file).head().lstrip()
        if _INDENTED_OBJECT.match(head):
            return "{"
        if not head.startswith(b"[") or _ARRAY_A_LINE.match(head):
            return None
        is_named_for_lines = re.search(r"\.(jsonl|ndjson)[^/]*$", file.path, re.IGNORECASE)
        return None if is_named_for_lines and _ONE_ARRAY_OF_VALUES.fullmatch(head) else "["


class _NeededFields:
    """Parses only the needed values. The others must still be valid JSON in UTF-8, as when all are parsed."""

    def __init__(self, needs: Needs) -> None:
        from msgspec import Raw, json

        self._needs, self._parse, self._split = needs, json.decode, json.Decoder(dict[str, Raw]).decode
        self._is_worthwhile = True

    def __call__(self, record: bytes) -> Any:
        if not self._is_worthwhile or not self._needs.names <= (values := self._split(record)).keys():
            return self._parse(record)
        if not record.isascii():
            record.decode()
        needed = {name: self._parse(value) for name, value in values.items() if self._needs.has(name)}
        self._is_worthwhile = len(needed) < len(values)
        return needed


def _parse(record: bytes) -> Any:
    text = decode(record).rstrip("\x1a")
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        where = f"column {error.colno}" + f" of the record's line {error.lineno}" * (error.lineno > 1)
        problem = f"{error.msg[0].lower()}{error.msg[1:].removesuffix(' at').removesuffix(' starting')} at {where}"
    except ValueError:
        problem = "a number has more digits than Python reads"
    raise MalformedError(f"not valid JSON ({problem}).\nFix the line, {SKIP}")


def _refuse_depth(record: bytes) -> None:
    """The parsers' own limits depend on the caller's stack, so ranks could disagree on which records are bad."""
    if Structure.is_deeper(record, MAX_DEPTH):
        raise MalformedError(f"nested deeper than the limit of {MAX_DEPTH} levels.\nFlatten it, {SKIP}")
