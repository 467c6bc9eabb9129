"""`Chat`: conversations to tokens, with labels for what the assistant says."""

import datetime as dt
import json
import os
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple, dataclass
from functools import cached_property
from importlib import import_module
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray

from feedline._arguments import whole_number
from feedline._describing import Described, call
from feedline._errors import DataError
from feedline._extras import require
from feedline._log import warn
from feedline._ops.operation import BuiltIn, Context
from feedline._pickling import without_cached
from feedline._records.columns import DICTS, Columns, as_columns
from feedline._records.ragged import Ragged
from feedline._text.chat_records import ASSISTANT, FIX_IT, conversation_of, fields_read
from feedline._text.roles import IGNORED, LABELS
from feedline._text.tokenizer import encoder_for, is_tokenizer, load
from feedline._text.writer import TokenWriter, require_field_name

if TYPE_CHECKING:
    from feedline._text.chat_template import ChatTemplate, Span

_TRAIN_ON = ("assistant", "last", "all")


class Chat(BuiltIn, Described):
    """Puts `input_ids`, as `apply_chat_template` gives them, and `labels` in place of a conversation.

    The template needs no generation marks. A record that would have no label is an error.

    Args:
        tokenizer: A `transformers` tokenizer with a chat template, or its name or path.
        key: The field of messages. By default a record may also have ShareGPT's `conversations`, or a `prompt` with
            a `completion`.
        train_on: "assistant" labels the assistant's turns with their stop tokens, "last" only the last of those, and
            "all" every token.
        max_length: The most tokens in a record.
        into: The field to write, such as "chosen_input_ids". Its labels are then "chosen_labels".
        date: What a template that writes the date takes for today, such as "2025-06-30".
    """

    def __init__(
        self,
        tokenizer: Any,
        key: str = "messages",
        train_on: Literal["assistant", "last", "all"] = "assistant",
        max_length: int | None = None,
        *,
        into: str | None = None,
        date: dt.date | str | None = None,
    ) -> None:
        chosen = {"key": key != "messages" and key, "train_on": train_on != "assistant" and train_on}
        options = chosen | {"max_length": max_length, "into": into, "date": date and str(date)}
        self._calls = (call("Chat", [tokenizer], {name: value for name, value in options.items() if value}),)
        if train_on not in _TRAIN_ON:
            raise ValueError(f"train_on must be one of {_TRAIN_ON}, not {train_on!r}.")
        require("tokenizers", "text")
        require("jinja2", "text")
        tokenizer = load(tokenizer) if isinstance(tokenizer, str | os.PathLike) else tokenizer
        if not isinstance(key, str):
            raise TypeError(f"key must be the name of a field, not {key!r}.\nPass a length as max_length=.")
        require_field_name(into)
        self._key, self._into = key, into
        self._train_on = train_on
        self._max_length = max_length if max_length is None else whole_number("max_length", max_length)
        self._encoder = _OffsetEncoder(_usable(tokenizer), self._max_length)
        self._templates = _templates_of(tokenizer, date)

    def _operation(self) -> "_Chatting":
        return _Chatting(self, self._key, self._into, self._train_on, self._templates, self._encoder)


def _usable(tokenizer: Any) -> Any:
    if not is_tokenizer(tokenizer):
        raise TypeError(f"Chat takes a transformers tokenizer, or its name or path, not a {type(tokenizer).__name__}.")
    if not getattr(tokenizer, "chat_template", None):
        raise ValueError(
            "This tokenizer has no chat template.\n"
            "Load an instruction-tuned model's with transformers, or set the tokenizer's chat_template."
        )
    if not hasattr(getattr(tokenizer, "backend_tokenizer", tokenizer), "to_str"):
        raise ValueError("This tokenizer does not tell where its tokens lie in the text.\nLoad it with use_fast=True.")
    if getattr(tokenizer, "sanitize_control_tokens", False):
        raise ValueError("Chat cannot sanitise control tokens.\nSet the tokenizer's sanitize_control_tokens to False.")
    return tokenizer


def _templates_of(tokenizer: Any, date: dt.date | str | None) -> dict[str, "ChatTemplate"]:
    """The "default" template, and the one for "tool_use" if there is another. The clock is read here alone."""
    from feedline._text.chat_template import ChatTemplate

    named = sources if isinstance(sources := tokenizer.chat_template, dict) else {"default": sources}
    if "default" not in named:
        raise ValueError(f"This tokenizer has the chat templates {list(named)}.\nSet its chat_template to one of them.")
    sources = {name: named[name] for name in ("default", "tool_use") if name in named}
    try:
        now = dt.datetime.fromisoformat(str(date or dt.date.today()))
    except ValueError:
        raise ValueError(f'date must be a date, or text such as "2025-06-30", not {date!r}.') from None
    reads_date = any("strftime_now" in source for source in sources.values())
    if reads_date and not date:
        warn(
            "This chat template writes today's date, so a rank or a resume that starts on another day gets other "
            f'tokens, and builds another cache.\nFix the date, as in Chat(tokenizer, date="{now:%Y-%m-%d}").'
        )
    special = getattr(tokenizer, "special_tokens_map", {})
    tokens = tuple((name, token if isinstance(token, str) else tuple(token)) for name, token in special.items())
    return {name: ChatTemplate(source, tokens, now if reads_date else None) for name, source in sources.items()}


class _OffsetEncoder:
    """A frozen copy of the tokenizer that adds no tokens, and tells where each token lies in the text."""

    def __init__(self, tokenizer: Any, max_length: int | None) -> None:
        backend = getattr(tokenizer, "backend_tokenizer", tokenizer)
        self.max_length, self.keeps_end = max_length, getattr(tokenizer, "truncation_side", "right") == "left"
        self.identity = [encoder_for(tokenizer, None).identity, max_length, self.keeps_end]
        # A post-processor would only trim the spaces out of the offsets.
        unused = dict.fromkeys(("padding", "truncation", "post_processor"))
        self._serialised = json.dumps(json.loads(backend.to_str()) | unused)
        self._splits_special = getattr(tokenizer, "split_special_tokens", backend.encode_special_tokens)

    def encode(self, texts: list[str]) -> list[Any]:
        return list(self._copy.encode_batch(texts, add_special_tokens=False))

    __getstate__ = without_cached

    @cached_property
    def _copy(self) -> Any:
        copy = import_module("tokenizers").Tokenizer.from_str(self._serialised)
        copy.encode_special_tokens = self._splits_special
        return copy


@dataclass(frozen=True)
class _Chatting(TokenWriter):
    key: str
    field: str | None
    train_on: str
    templates: Mapping[str, "ChatTemplate"]
    encoder: _OffsetEncoder
    tag = "Chat"
    needs_process = True  # A template holds the GIL, and may never end.

    @property
    def chosen_field(self) -> str | None:
        return self.field

    @property
    def writes(self) -> tuple[str, ...]:
        """With `into`, the tools and settings stay, for the record's other conversation."""
        return *(fields_read(self.key) if self.field is None else [self.key]), self.into, self.beside(LABELS)

    @property
    def identity(self) -> object:
        templates = {name: astuple(template) for name, template in self.templates.items()}
        return [self.tag, self.encoder.identity, templates, self.key, self.train_on, self.field]

    def apply(self, records: Sequence[Any], context: Context) -> Sequence[Any]:
        texts, spans = zip(*_for_each(self._rendered, context, records), strict=True)
        ids, labels = zip(*_for_each(self._labelled, context, self.encoder.encode(list(texts)), spans), strict=True)
        lengths = np.array(list(map(len, ids)), np.int64)
        made = {
            self.into: Ragged.flat(np.concatenate(ids), lengths),
            self.beside(LABELS): Ragged.flat(np.concatenate(labels), lengths),
        }
        if table := as_columns(records, DICTS):
            return Columns(self._others(table.columns) | made, len(records))
        return [self._others(record) | row for record, row in zip(records, Columns(made, len(records)), strict=True)]

    def _others(self, fields: Any) -> dict[str, Any]:
        written = self.writes
        return {name: fields[name] for name in fields if name not in written} if isinstance(fields, DICTS) else {}

    def _rendered(self, record: Any) -> tuple[str, list["Span"]]:
        """The text, and the parts of it to train on."""
        from feedline._text.chat_turns import replies_in

        conversation = conversation_of(record, self.key)
        has_tools = conversation.variables["tools"] and "tool_use" in self.templates
        text, replies = replies_in(self.templates["tool_use" if has_tools else "default"], conversation)
        try:
            text.encode()
        except UnicodeEncodeError:
            raise DataError(f"the conversation has half a surrogate pair.\n{FIX_IT}") from None
        if self.train_on == "all":
            return text, [(0, len(text))]
        if not (wanted := [spans for index, spans in replies.items() if conversation.is_learned(index)]):
            raise DataError(
                f"the record has no label, since no turn to train on has the role {ASSISTANT!r}. Its roles are "
                f"{conversation.roles}.\n{FIX_IT}"
            )
        return text, wanted[-1] if self.train_on == "last" else [span for spans in wanted for span in spans]

    def _labelled(self, encoding: Any, spans: list["Span"]) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
        """A token is labelled if any of its characters is in a span."""
        ids = np.array(encoding.ids, np.int32)
        labels, tokens = np.full_like(ids, IGNORED), range(len(ids))
        for start, end in spans:
            first = bisect_right(tokens, start, key=lambda token: encoding.token_to_chars(token)[1])
            stop = bisect_left(tokens, end, first, key=lambda token: encoding.token_to_chars(token)[0])
            labels[first:stop] = ids[first:stop]
        length = min(len(ids), self.encoder.max_length or len(ids))
        kept = slice(len(ids) - length, None) if self.encoder.keeps_end else slice(length)
        if (labels[kept][1:] == IGNORED).all():  # A model never predicts the first token.
            if length == len(ids):
                raise DataError(f"the record has no label, since the assistant's turns have no tokens.\n{FIX_IT}")
            raise DataError(
                f"the record has no label once its {len(ids):,} tokens are cut to max_length={length}.\n"
                "Raise max_length, or add .skip_errors() to train past it."
            )
        return ids[kept], labels[kept]


def _for_each(function: Callable[..., Any], context: Context, *columns: Sequence[Any]) -> list[Any]:
    """The result for each record. An error is given its record's file and line."""
    results = []
    for index, arguments in enumerate(zip(*columns, strict=True)):
        try:
            results.append(function(*arguments))
        except DataError as error:
            raise DataError(f"{context.locate(index)}: {error}") from None
    return results
