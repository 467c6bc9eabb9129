"""What workers run for `feedline.trl`: from the records that TRL takes to the token ids and labels that it would make.

TRL's own code for this is inside its trainers. Importing it would also cost each worker seconds.
"""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from feedline._errors import DataError
from feedline._log import warn
from feedline._ops.collate import Collation
from feedline._ops.maps import Map
from feedline._records.values import size_of
from feedline._text.fields import Locate
from feedline._text.roles import IGNORED, LOSS_MASKS, PAIR_IDS
from feedline._workers.workspace import Workspace

Record = dict[str, Any]

PACKED = ("position_ids", "seq_lengths")
_OR_DROP_IT = "or leave the record out with filter()."
_CHATML_NAMES = {"from": "role", "value": "content"}


@dataclass(frozen=True)
class Template:
    """A tokenizer or a processor of transformers, and the chat template to use if not its own."""

    tokenizer: Any
    eos: str
    chat_template: str | None = None
    structure: Callable[[list[Any]], list[Any]] | None = None
    """For a processor: what turns messages into the form that it takes. A processor also returns a batch of one."""

    def encode(self, content: Any, record: Record, **options: bool) -> Record:
        """The `input_ids` of text or of messages, and `assistant_masks` if the options ask for them."""
        if isinstance(content, str):
            encoded = self.tokenizer(text=content)
        else:
            tools = json.loads(tools) if isinstance(tools := record.get("tools"), str) else tools
            settings = {"chat_template": self.chat_template, "tools": tools or None}
            settings |= record.get("chat_template_kwargs", {})
            messages = self.structure(content) if self.structure else content
            encoded = self.tokenizer.apply_chat_template(
                messages, tokenize=True, return_dict=True, **settings, **options
            )
        names = encoded.keys() & {"input_ids", "assistant_masks"}
        return {name: encoded[name][0] if self.structure else encoded[name] for name in names}

    def ended(self, content: Any) -> Any:
        """Text with the end token. Messages get theirs from the chat template."""
        return content + self.eos if isinstance(content, str) and not content.endswith(self.eos) else content

    def continuations(self, record: Record, *names: str, **options: bool) -> tuple[int, list[Record]]:
        """The prompt's number of tokens, and the encoding of the prompt followed by each of these fields."""
        prompt, *answers = _contents(record, "prompt", *names)
        alone = self.encode(prompt, record, add_generation_prompt=True)["input_ids"]
        wholes = [self.encode(prompt + self.ended(answer), record, **options) for answer in answers]
        length = min(_shared_length(alone, whole["input_ids"]) for whole in wholes)
        if length < len(alone):
            warn(
                "A prompt is tokenised otherwise alone than before its completion, so the completion starts where "
                "they differ.\nEnd prompts on a token boundary, and check the chat template's generation prompt."
            )
        return length, wholes


@dataclass(frozen=True)
class Supervised:
    """Adds `input_ids` and `labels`, from text, messages, a prompt with its completion, or tokens with their masks."""

    template: Template
    text_field: str
    formatting_func: Callable[[Record], str] | None
    completion_only: bool | None
    """None decides for each record: true if it has a prompt and a completion."""
    assistant_only: bool
    kept: slice
    """The tokens that truncation leaves."""

    def __call__(self, record: Record) -> Record:
        record = present(record)
        is_pair = {"prompt", "completion"} <= record.keys()
        completion_only = is_pair if self.completion_only is None else self.completion_only
        if "input_ids" not in record:
            record = record | self._tokenized(record)
        tokens = _per_token(record, "input_ids")
        labels = _per_token(record, "labels" if "labels" in record else "input_ids")
        # `pack` ignores the masks of records that have labels, and its rows do not show whose their labels are.
        if "labels" not in record or "position_ids" in record:
            for name in record.keys() & (LOSS_MASKS if completion_only else LOSS_MASKS[1:]):
                labels = [label if on else IGNORED for label, on in zip(labels, _per_token(record, name), strict=True)]
        if len(tokens[self.kept]) < len(tokens) and record.keys() & PACKED:
            raise DataError(
                f"This row of {len(tokens)} tokens is longer than max_length, and counts as packed, so it is not cut.\n"
                "Raise max_length. If it is one document, drop its position_ids and seq_lengths with select()."
            )
        return record | {"input_ids": tokens[self.kept], "labels": labels[self.kept]}

    def _tokenized(self, record: Record) -> Record:
        template, options = self.template, {"return_assistant_tokens_mask": self.assistant_only}
        if self.formatting_func is not None:
            if not isinstance(text := self.formatting_func(record), str):
                raise DataError(f"formatting_func gave a {type(text).__name__}.\nMake it return one record's text.")
            record = {self.text_field: text}
        elif _is_messages(turns := record.get("conversations", ()), "from") and turns:
            record = record | {"messages": [{_CHATML_NAMES.get(k, k): v for k, v in turn.items()} for turn in turns]}
        if "prompt" in record:
            length, (encoded,) = template.continuations(record, "completion", **options)
            encoded["completion_mask"] = [int(place >= length) for place in range(len(encoded["input_ids"]))]
        else:
            (content,) = _contents(record, "messages" if isinstance(record.get("messages"), list) else self.text_field)
            encoded = template.encode(template.ended(content), record, **options)
        if self.assistant_only and not any(encoded.get("assistant_masks", ())):
            raise DataError(
                "assistant_only_loss=True, and the record has no assistant's tokens.\nUse a chat template that marks "
                f"them with {{% generation %}}, {_OR_DROP_IT}"
            )
        return encoded


@dataclass(frozen=True)
class Preferences:
    """Adds the ids of a prompt and of its chosen and rejected completions. TRL's collator joins and truncates them."""

    template: Template

    def __call__(self, record: Record) -> Record:
        record = present(record)
        if "chosen" not in record and record.keys() >= set(PAIR_IDS):
            return record | {name: _integers(record, name) for name in PAIR_IDS}
        if "prompt" not in record:
            record = record | _split_prompt(*_contents(record, "chosen", "rejected"))
        length, wholes = self.template.continuations(record, "chosen", "rejected")
        chosen, rejected = (whole["input_ids"] for whole in wholes)
        return record | dict(zip(PAIR_IDS, (chosen[:length], chosen[length:], rejected[length:]), strict=True))


def has_labels(record: Record) -> bool:
    return any(label != IGNORED for label in record["labels"])


def has_room(max_length: int, pair: Record) -> bool:
    """Whether truncation leaves some of the pair's completions."""
    return len(pair["prompt_ids"]) < max_length


@dataclass(frozen=True)
class Held:
    """A record that the loader leaves as it is. It would turn a plain dict's arrays into tensors on the device."""

    record: Any

    @property
    def nbytes(self) -> int:
        return size_of(self.record)


@dataclass(frozen=True)
class Uncollated(Collation):
    """Hands a micro-batch's records to the training process, where TRL's collator is."""

    def _collate(self, records: Sequence[Any], locate: Locate, workspace: Workspace) -> dict[str, list[Held]]:
        return {"records": [Held(record) for record in records]}


def present(record: Any) -> Record:
    """The fields that have a value. A table gives None for those that only other records have."""
    if not isinstance(record, Mapping):
        raise DataError(f"TRL takes dicts, and this record is a {type(record).__name__}.\nMake them with map().")
    return {name: value for name, value in record.items() if value is not None}


def _contents(record: Record, *names: str) -> list[Any]:
    """These fields, which must be all text or all lists of messages."""
    if missing := [name for name in names if name not in record]:
        raise DataError(
            f"The record has no field {missing[0]!r}, only {list(record)}.\n"
            f"Give the fields TRL's names with rename(), drop others of those names with select(), {_OR_DROP_IT}"
        )
    values = [record[name] for name in names]
    if not (all(isinstance(value, str) for value in values) or all(map(_is_messages, values))):
        raise DataError(
            f"{' and '.join(map(repr, names))} must be text, or lists of messages with a 'role', and not some of "
            f"each.\nConvert them with map(), {_OR_DROP_IT}"
        )
    return values


def _is_messages(value: Any, speaker: str = "role") -> bool:
    return isinstance(value, list) and all(isinstance(turn, Mapping) and speaker in turn for turn in value)


def _split_prompt(chosen: Any, rejected: Any) -> Record:
    """The prompt is what both begin with. Each keeps at least its last item, and a space before the first change."""
    shared, shorter = _shared_length(chosen, rejected), min(len(chosen), len(rejected))
    end = max(0, shared - (shared == shorter or chosen[shared - 1] == " "))
    return {"prompt": chosen[:end], "chosen": chosen[end:], "rejected": rejected[end:]}


def _shared_length(first: Iterable[Any], second: Iterable[Any]) -> int:
    same = [ours == theirs for ours, theirs in zip(first, second, strict=False)]
    return [*same, False].index(False)


def _integers(record: Record, name: str) -> list[int]:
    row = row.tolist() if hasattr(row := record[name], "tolist") else row
    if not (isinstance(row, list | tuple) and set(map(type, row)) <= {int, bool}):
        raise DataError(f"{name!r} must be a flat list of integers.\nFix it with map(), {_OR_DROP_IT}")
    return list(row)


def _per_token(record: Record, name: str) -> list[int]:
    if len(row := _integers(record, name)) != (length := len(record["input_ids"])):
        raise DataError(f"{name!r} has {len(row)} values for {length} tokens.\nFix it with map(), {_OR_DROP_IT}")
    return row


class TrainersMap(Map):
    """The map that a trainer adds to tokenise records. It is defined here so that workers need not import TRL."""

    skip_advice = "To skip bad records, call skip_errors() on the trainer's data, after its maps and before batch()."
