"""JSON with one record a line, or in one array, which may be a field of one object."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import chain
from typing import Any, NamedTuple

from feedline._errors import shortened
from feedline._records.needs import Needs
from feedline._sources.formats.format import SKIP, Block, Doubt, Found, MalformedError, Span
from feedline._sources.formats.json_members import array_under, keys_of_records
from feedline._sources.formats.json_structure import Structure, scan_values
from feedline._sources.formats.lines import Lines
from feedline._sources.formats.text import decode
from feedline._storage.data_file import DataFile
from feedline._storage.text import text_file

MAX_DEPTH = 200

_TOO_MANY_DIGITS, _DIGITS_AS_0 = b"0" * 4301, bytes.maketrans(b"123456789", b"0" * 9)
_ARRAY_A_LINE = re.compile(rb"\[[^\n]*\][ \t\r]*\n\s*[^\s,\]]")
_ONE_ARRAY_OF_VALUES = re.compile(rb"\[(?!\s*\{)[^\n]*(\]\s*)?")  # It may go on past the head.
_ONLY_FOR_LINES = re.compile(r"\.(jsonl|ndjson|jl\b)[^/]*$", re.IGNORECASE)
_INDENTED_OBJECT = re.compile(rb'\{[ \t\r]*\n\s*"')


@dataclass(frozen=True)
class Jsonl(Lines):
    """Records equal what `json.loads` gives. Blank lines are not records."""

    field: str | None = None

    tag = "Jsonl"
    added = ("field",)
    suffixes = (".jsonl", ".ndjson", ".json", ".jsonlines", ".jl")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.field, str | None):
            raise TypeError(f'field takes one key, as in field="data", not {self.field!r}.')

    def scan(self, block: Block) -> Iterator[Found]:
        if self.field is not None:
            text = self._text(block.file)
            yield from scan_values(block.file, text, "[", array_under(self.field, block.file, text))
        elif block.start == 0 and (opener := self._opener(self._narrowed(block))):
            yield from scan_values(block.file, self._text(block.file), opener)
        else:
            yield from self._scan_lines(block, keeps_blank=False)
        yield Found(0, 0, doubt=self.doubt(block, [0], []))

    def doubt(self, block: Block, rows: Sequence[int], records: Sequence[Any]) -> Doubt | None:
        if block.start or rows[0] or self.field is not None or _ONLY_FOR_LINES.search(block.file.path):
            return None
        return _doubt(self._narrowed(block), self.encoding)

    def locate(self, file: DataFile, line: int, span: Span | None) -> str:
        """Such a file is often one line."""
        return super().locate(file, line, span) + (f", at byte {span[0]}" if span and self.field is not None else "")

    def read(self, block: Block, rows: Sequence[int], spans: Sequence[Span]) -> Iterator[Any]:
        return _whole(self._bytes(block, spans))

    def read_needed(self, block: Block, rows: Sequence[int], spans: Sequence[Span], needs: Needs) -> Iterator[Any]:
        for record in (records := self._bytes(block, spans)):
            if (needed := _needed(record, needs)) is None:
                yield from _whole(chain([record], records))  # Its neighbours are likely to be alike.
                return
            yield needed

    def _is_in_plain_lines(self, file: DataFile) -> bool:
        return self.field is None and super()._is_in_plain_lines(file) and self._opener(file) is None

    def _opener(self, file: DataFile) -> str | None:
        """What starts a file that is one array, or a row of indented objects. None if a line is a record."""
        head = self._text(file).head().lstrip()
        if _INDENTED_OBJECT.match(head):
            return "{"
        if not head.startswith(b"[") or _ARRAY_A_LINE.match(head):
            return None
        return None if _is_named_for_lines(file) and _ONE_ARRAY_OF_VALUES.fullmatch(head) else "["


def _is_named_for_lines(file: DataFile) -> bool:
    """Narrower than `_ONLY_FOR_LINES`: this decides what the records are, and stored states point into them."""
    return re.search(r"\.(jsonl|ndjson)[^/]*$", file.path, re.IGNORECASE) is not None


@lru_cache(maxsize=1 << 12)
def _doubt(file: DataFile, encoding: str | None) -> Doubt | None:
    if not (keys := keys_of_records(text_file(file, encoding).head())):
        return None
    options = " or ".join(f"field={shortened(repr(key))}" for key in keys)
    remedy = f"If the records are in its array, pass {options}. If the object is the record, pass field=False."
    return Doubt(0, f"the file seems to be one JSON object. {remedy}")


def _whole(records: Iterator[bytes]) -> Iterator[Any]:
    """msgspec is quick, but stricter than `json`, which takes NaN, 1e999 and lone surrogates."""
    parse_quickly, parse_flat, _ = _parsers()
    for record in records:
        try:
            value = parse_flat(record)
        except ValueError:
            records = chain([record], records)
            break
        yield value
    for record in records:
        _refuse_depth(record)
        try:
            value = parse_quickly(record)
        except ValueError:
            value = _parse(record)
        yield value


def _needed(record: bytes, needs: Needs) -> dict[str, Any] | None:
    """None unless it is valid JSON in UTF-8, has the needed fields, and has others that can be left unparsed."""
    _refuse_depth(record)
    with suppress(ValueError):
        values = _parsers().split(record)
        names = list(filter(needs.has, values))
        if len(names) < len(values) and needs.names <= values.keys() and _is_readable(record):
            return {name: _parsers().any(values[name]) for name in names}
    return None


def _is_readable(record: bytes) -> bool:
    """What skipping a value does not check: that it is UTF-8, and has no number of more digits than Python reads."""
    has_long_number = len(record) >= len(_TOO_MANY_DIGITS) and _TOO_MANY_DIGITS in record.translate(_DIGITS_AS_0)
    return not has_long_number and bool(record.isascii() or record.decode())


class _Parsers(NamedTuple):
    any: Callable[[Any], Any]
    flat: Callable[[bytes], Any]
    """Refuses anything but an object with no nesting, so there is no depth to check."""
    split: Callable[[bytes], dict[str, Any]]
    """Gives an object with its values unparsed."""


@cache
def _parsers() -> _Parsers:
    from msgspec import Raw
    from msgspec.json import Decoder

    kinds: list[Any] = [Any, dict[str, str | int | float | bool | None], dict[str, Raw]]
    return _Parsers(*(Decoder(kind).decode for kind in kinds))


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
    if b"[" not in record and record.find(b"{", 1) < 0:  # Far quicker than counting.
        return
    if record.count(b"[") + record.count(b"{") > MAX_DEPTH and Structure.is_deeper(record, MAX_DEPTH):
        raise MalformedError(f"nested deeper than the limit of {MAX_DEPTH} levels.\nFlatten it, {SKIP}")
