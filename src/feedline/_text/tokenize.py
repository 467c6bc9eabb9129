"""`Tokenize`: text to tokens, a batch at a time."""

import os
from array import array
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline._arguments import whole_number
from feedline._describing import Described, call
from feedline._errors import DataError
from feedline._extras import require
from feedline._ops.operation import BuiltIn, BuiltInOperation, Context
from feedline._records.columns import DICTS, Columns, as_columns
from feedline._records.ragged import Ragged
from feedline._text.fields import field_of
from feedline._text.tokenizer import Encoder, encoder_for, end_token, is_tokenizer, load

_REMEDY = "Name the field of text with key=, or make one with map()."


class Tokenize(BuiltIn, Described):
    """Puts `input_ids`, a list of integers with the tokenizer's own special tokens, in place of the text.

    Args:
        tokenizer: A name or a path, or a `tokenizers` or `transformers` tokenizer. Its padding and truncation
            settings are ignored.
        key: The field of text. A record that is a plain string needs none.
        max_length: The most tokens in a record, special ones included.
        eos: Whether to end each record with the end-of-text token; or that token, or its id.
    """

    def __init__(
        self, tokenizer: Any, key: str = "text", max_length: int | None = None, eos: bool | int | str = False
    ) -> None:
        chosen = {"key": key != "text" and key, "max_length": max_length, "eos": eos}
        options = {name: value for name, value in chosen.items() if value is not None and value is not False}
        self._calls = (call("Tokenize", [tokenizer], options),)
        if isinstance(tokenizer, str | os.PathLike):
            tokenizer = load(tokenizer)
        if not is_tokenizer(tokenizer):
            raise TypeError(
                f"Tokenize takes a name, or a tokenizers or transformers tokenizer, not a {type(tokenizer).__name__}.\n"
                'Use any other with map(lambda record: {"input_ids": ...}).'
            )
        require("tokenizers", "text")
        self._key = key
        self._eos = end_token(tokenizer, eos)
        self._max_length = max_length if max_length is None else whole_number("max_length", max_length)
        self._encoder = encoder_for(tokenizer, self._max_length)

    def _operation(self) -> "_Tokenizing":
        return _Tokenizing(self, self._key, self._eos, self._max_length, self._encoder)


@dataclass(frozen=True)
class _Tokenizing(BuiltInOperation):
    key: str
    eos: int | None
    max_length: int | None
    encoder: Encoder
    tag = "Tokenize"

    @property
    def writes(self) -> tuple[str, ...]:
        return self.key, "input_ids"

    @property
    def runs_user_code(self) -> bool:
        return not self.encoder.is_native

    @property
    def identity(self) -> object:
        return [self.tag, self.encoder.identity, self.key, self.eos]

    def apply(self, records: Sequence[Any], context: Context) -> Sequence[Any]:
        tokens = self._tokens(list(field_of(records, self.key, context.locate, _REMEDY)), context)
        if not isinstance(records, Columns):
            records = [record if isinstance(record, DICTS) else {self.key: record} for record in records]
        if table := as_columns(records, DICTS):
            return Columns(self._replaced(table.columns, tokens), len(records))
        return [self._replaced(record, row) for record, row in zip(records, tokens, strict=True)]

    def _replaced(self, fields: Mapping[str, Any], tokens: Any) -> dict[str, Any]:
        return {("input_ids" if name == self.key else name): value for name, value in fields.items()} | {
            "input_ids": tokens
        }

    def _tokens(self, texts: list[Any], context: Context) -> Ragged:
        for index, text in enumerate(texts):
            if not isinstance(text, str):
                found = "null" if text is None else f"of type {type(text).__name__}"
                raise DataError(f"{context.locate(index)}: {self.key!r} is {found}, not text.\n{_REMEDY}")
        values, lengths = array("I"), []
        try:
            for ids in self.encoder.encode(texts):
                if self.eos is not None and ids[-1:] != [self.eos]:
                    ids = [*ids[: self.max_length and self.max_length - 1], self.eos]
                values.fromlist(ids)
                lengths.append(len(ids))
        except (TypeError, UnicodeError):
            _require_unicode(texts, context)
            raise
        return Ragged.flat(np.frombuffer(values, np.uint32), np.array(lengths, np.int64))


def _require_unicode(texts: list[str], context: Context) -> None:
    for index, text in enumerate(texts):
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise DataError(
                f"{context.locate(index)}: the text has half a surrogate pair at character {error.start}.\n"
                "Fix it, or add .skip_errors() to train past it."
            ) from None
