"""`Tokenize`: text to tokens, a batch at a time."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from feedline._arguments import one_of, whole_number
from feedline._describing import Described, call
from feedline._errors import DataError
from feedline._extras import require
from feedline._log import warn
from feedline._ops.operation import BuiltIn, Context
from feedline._plan.keys import Ids
from feedline._records.columns import DICTS, Columns, as_columns
from feedline._records.needs import Needs
from feedline._records.ragged import Ragged
from feedline._records.refs import gather
from feedline._text.fields import field_of
from feedline._text.framing import Frame, Framing
from feedline._text.roles import LABELS
from feedline._text.tokenizer import (
    Backend,
    PythonEncoder,
    RustEncoder,
    encoder_for,
    end_token,
    is_tokenizer,
    load,
    pair_frame,
    target_frame,
)
from feedline._text.writer import TokenWriter, require_field_name

_REMEDY = "Name the field of text with key=, or make one with map()."


class _Output(NamedTuple):
    """The options that change the records, and that release 0.1.0 lacked. Keys hold them only if one is set."""

    into: str | None = None
    stride: int | None = None
    offsets: bool = False
    frame: Frame | None = None
    """That of a pair or of a translation."""


class Tokenize(BuiltIn, Described):
    """Puts `input_ids`, a list of integers with the tokenizer's own special tokens, in place of the text.

    Args:
        tokenizer: A name or a path, or a `tokenizers` or `transformers` tokenizer. Its padding and truncation
            settings are ignored.
        key: The field of text or UTF-8 bytes, or two of them for a sentence pair. A plain string needs none.
        max_length: The most tokens in a record, special ones included.
        eos: Whether to end each record with the end-of-text token; or that token, or its id.
        into: The field to write, if not `input_ids`.
        stride: Makes a long text several records of `max_length`, each sharing this many tokens with the one before.
        offsets: Whether to add `offsets`: each token's start and end in the text, or in the second text of a pair.
        backend: "auto" takes the fast engine where it gives the same ids, and "tokenizers" never does.
    """

    _output = _Output()
    _backend: Backend = "auto"

    def __init__(
        self,
        tokenizer: Any,
        key: str | tuple[str, str] = "text",
        max_length: int | None = None,
        eos: bool | int | str = False,
        *,
        into: str | None = None,
        stride: int | None = None,
        offsets: bool = False,
        backend: Backend = "auto",
    ) -> None:
        chosen = {"key": key != "text" and key, "max_length": max_length, "eos": eos, "into": into, "stride": stride}
        chosen |= {"offsets": offsets, "backend": backend != "auto" and backend}
        options = {name: value for name, value in chosen.items() if value is not None and value is not False}
        self._calls = (call("Tokenize", [tokenizer], options),)
        tokenizer = _checked_tokenizer(tokenizer)
        self._key = _checked_key(key)
        self._eos = end_token(tokenizer, eos)
        self._max_length = max_length if max_length is None else whole_number("max_length", max_length)
        self._encoder = encoder_for(tokenizer, self._max_length)

        one_of("backend", backend, Backend)
        require_field_name(into)
        if stride is not None and self._max_length is None:
            raise ValueError("stride is the overlap of windows of max_length tokens.\nPass max_length= too.")
        stride = stride if stride is None else whole_number("stride", stride, least=0)
        is_pair = isinstance(self._key, tuple)
        if isinstance(self._encoder, PythonEncoder) and (is_pair or offsets or stride is not None):
            raise TypeError(
                "Pairs, stride and offsets need a tokenizer that the `tokenizers` library backs.\n"
                "Call this one yourself, in map() or flat_map()."
            )
        frame = target_frame(tokenizer) if into == LABELS else None
        if is_pair and isinstance(self._encoder, RustEncoder):
            frame = pair_frame(tokenizer, self._encoder.frame(2))
        if (output := _Output(into, stride, bool(offsets), frame)) != self._output:
            self._output = output
        if backend != self._backend:
            self._backend = backend
        elif isinstance(self._encoder, RustEncoder) and not offsets:
            self._encoder.report_missing_engine()
        self._operation()  # Refuses a max_length that leaves no room.

    def _operation(self) -> "_Tokenizing":
        keys, encoder, framing = self._key if isinstance(self._key, tuple) else (self._key,), self._encoder, None
        if isinstance(encoder, RustEncoder):
            frame = self._output.frame or encoder.frame(1)
            framing = Framing(frame, self._max_length, self._output.stride, self._eos, encoder.keeps_end)
        return _Tokenizing(self, keys, self._eos, encoder, self._backend, self._output, framing)


@dataclass(frozen=True)
class _Tokenizing(TokenWriter):
    keys: tuple[str, ...]
    eos: int | None
    encoder: RustEncoder | PythonEncoder
    backend: Backend
    output: _Output
    framing: Framing | None
    """None if the encoder does that itself."""
    tag = "Tokenize"

    @property
    def chosen_field(self) -> str | None:
        return self.output.into

    @property
    def writes(self) -> tuple[str, ...]:
        beside = ["token_type_ids"] * (len(self.keys) == 2) + ["offsets"] * self.output.offsets
        return *self.keys, self.into, *map(self.beside, beside)

    @property
    def runs_user_code(self) -> bool:
        return isinstance(self.encoder, PythonEncoder)

    @property
    def gives_several(self) -> bool:
        return self.output.stride is not None

    @property
    def identity(self) -> object:
        into, stride, offsets, frame = self.output
        later = [[into, stride, offsets, frame and list(map(list, frame))]] if self.output != _Output() else []
        return [self.tag, self.encoder.identity, *self.keys, self.eos, *later]

    def needs(self, after: Needs) -> Needs:
        return after.without(self.writes).plus(self.keys)

    def apply(self, records: Sequence[Any], context: Context) -> Sequence[Any]:
        records = as_columns(records) or records
        texts = [_texts(records, key, context) for key in self.keys]
        try:
            fields, counts = self._fields(texts, context)
        except (TypeError, UnicodeError):
            for each in texts:
                _require_unicode(each, context)
            raise
        if not isinstance(records, Columns):
            records = [record if isinstance(record, DICTS) else {self.keys[0]: record} for record in records]
        if counts is None:
            return self._with(records, fields)
        bounds = [0, *counts.cumsum().tolist()]
        windows = self._with(gather([(records, row) for row in np.arange(len(counts)).repeat(counts).tolist()]), fields)
        cut = windows.part if isinstance(windows, Columns) else windows.__getitem__
        return [cut(slice(*span)) for span in pairwise(bounds)]

    def _fields(self, texts: list[list[str]], context: Context) -> tuple[dict[str, Any], Ids | None]:
        """The new columns and, with a stride, how many of their rows each record has."""
        if isinstance(self.encoder, PythonEncoder):
            return {self.into: self.encoder.encode(texts[0], self.eos, is_target=self.into == LABELS)}, None
        assert self.framing is not None
        tokens = [self.encoder.encode(each, self.backend) for each in texts[: len(texts) - self.output.offsets]]
        offsets = None
        if self.output.offsets:
            last, offsets = self.encoder.encode_with_offsets(texts[-1])
            tokens.append(last)
        ids, beside, counts = self.framing.records(tokens, offsets, context.locate)
        return {self.into: ids} | {self.beside(name): column for name, column in beside.items()}, counts

    def _with(self, records: Sequence[Any], fields: Mapping[str, Ragged]) -> Sequence[Any]:
        if table := as_columns(records, DICTS):
            return Columns(self._replaced(table.columns, fields), len(records))
        rows = Columns(fields, len(records))
        return [self._replaced(record, row) for record, row in zip(records, rows, strict=True)]

    def _replaced(self, old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
        """The ids take the place of the text."""
        if self.output.into is None and self.into in old and self.into not in self.keys:
            warn(
                f"Tokenize replaces the {self.into!r} that the records already have.\n"
                'To keep them, write another field with into=. If they may go, pass into="input_ids".'
            )
        return {(self.into if name in self.keys else name): value for name, value in old.items()} | dict(new)


def _checked_tokenizer(tokenizer: Any) -> Any:
    if isinstance(tokenizer, str | os.PathLike):
        tokenizer = load(tokenizer)
    if not is_tokenizer(tokenizer):
        raise TypeError(
            f"Tokenize takes a name, or a tokenizers or transformers tokenizer, not a {type(tokenizer).__name__}.\n"
            'Use any other with map(lambda record: {"input_ids": ...}).'
        )
    require("tokenizers", "text")
    return tokenizer


def _checked_key(key: Any) -> Any:
    if not isinstance(key, list | tuple):
        return key
    if len(key) != 2:
        raise TypeError(f'key must be one field or a pair, as in key=("question", "context"), not {key!r}.')
    return tuple(key)


def _texts(records: Sequence[Any], key: str, context: Context) -> list[str]:
    texts = list(field_of(records, key, context.locate, _REMEDY))
    if {str}.issuperset(map(type, texts)):
        return texts
    return [_as_text(text, key, index, context) for index, text in enumerate(texts)]


def _as_text(value: Any, key: str, index: int, context: Context) -> str:
    if isinstance(value, str):
        return value
    if value is None:
        problem = "is null, not text.\nLeave such records out with filter(), or add .skip_errors()."
    elif not isinstance(value, bytes | bytearray | memoryview):
        problem = f"is of type {type(value).__name__}, not text.\n{_REMEDY}"
    else:
        try:
            return str(value, "utf-8-sig")
        except UnicodeDecodeError as error:
            problem = f"is not UTF-8 at byte {error.start + 1}.\nDecode it with map() first, or add .skip_errors()."
    raise DataError(f"{context.locate(index)}: {key!r} {problem}")


def _require_unicode(texts: list[str], context: Context) -> None:
    for index, text in enumerate(texts):
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise DataError(
                f"{context.locate(index)}: the text has half a surrogate pair at character {error.start}.\n"
                "Fix it, or add .skip_errors() to train past it."
            ) from None
