"""Conversations as people store them, turned into the plain messages that a chat template reads."""

import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from feedline._errors import DataError, shortened

Message = dict[str, Any]

ASSISTANT = "assistant"
FIX_IT = "Fix it with map(), or add .skip_errors() to train past it."

_USUAL_KEY = "messages"
_SETTINGS = ("tools", "chat_template_kwargs")
_SHAREGPT_ROLES = {"human": "user", "observation": "tool", "function_response": "tool"}
_SHAREGPT_ROLES |= dict.fromkeys(("gpt", "chatgpt", "bing", "bard"), ASSISTANT)
REASONING = ("reasoning_content", "thinking", "reasoning")
_DEEPEST = 64
_JSON_TURNS = re.compile(r'\s*\[\s*\{\s*"')


class Conversation(NamedTuple):
    messages: list[Message]
    variables: dict[str, Any]
    """The template's other variables, such as `tools`."""
    prompt: int = 0
    """How many of the first messages are only context, even the assistant's."""

    def is_learned(self, index: int) -> bool:
        """For a turn of the assistant's. OpenAI's format leaves one out with a weight of 0."""
        return index >= self.prompt and self.messages[index].get("weight") != 0

    @property
    def roles(self) -> str:
        """For an error."""
        return shortened(", ".join(repr(message["role"]) for message in self.messages[:40]))


def fields_read(key: str) -> tuple[str, ...]:
    return key, *_SETTINGS, *(("conversations", "prompt", "completion") if key == _USUAL_KEY else ())


def conversation_of(record: Any, key: str) -> Conversation:
    """A field that is None counts as absent. A record that is no dict counts as the field `key`."""
    record = record if isinstance(record, Mapping) else {key: record}
    fields = {name: _plain(record[name]) for name in fields_read(key) if record.get(name) is not None}
    prompt: list[Any] = []
    name = next((name for name in (key, "conversations") if name in fields), None)
    if name and key != _USUAL_KEY and record.get("prompt") is not None and _is_reply(fields[key]):  # As TRL's pairs.
        fields, name = fields | {"prompt": _plain(record["prompt"]), "completion": fields[key]}, None
    if name:
        turns = _parsed(fields[name], name, list)
    elif {"prompt", "completion"} <= fields.keys():
        prompt = _as_turns(fields["prompt"], "prompt", "user")
        turns = prompt + _as_turns(fields["completion"], "completion", ASSISTANT)
    else:
        raise DataError(
            f"the record has no conversation in {key!r}. Its fields are {shortened(str(list(record)))}.\n"
            "Name the field with key=, or rename() two fields to 'prompt' and 'completion'. Drop nulls with filter()."
        )
    if not turns:
        raise DataError(f"the conversation is empty.\n{FIX_IT}")

    tools = _parsed(fields.get("tools") or [], "tools", list)
    variables = _parsed(fields.get("chat_template_kwargs") or {}, "chat_template_kwargs", dict)
    is_from_table = _is_from_table(turns)
    if is_from_table:
        turns = _without_nulls(turns)
    if not isinstance(fields.get("tools"), str) and (is_from_table or _has_null_parameter(tools)):
        tools = _without_nulls(tools)
    messages = [_message(turn, number) for number, turn in enumerate(turns, 1)]
    context = len(prompt)
    if name in ("conversations", None) and messages[0]["role"] != "system" and (system := record.get("system")):
        messages, context = [{"role": "system", "content": _plain(system)}, *messages], context + 1
    return Conversation(messages, {"tools": tools or None} | _without_nulls(variables), context)


def _is_reply(value: Any) -> bool:
    """Whether it is what follows a prompt: plain text, or turns that start with the assistant's."""
    if isinstance(value, str):
        return not _JSON_TURNS.match(value)
    first = value[0] if isinstance(value, list) and value and isinstance(value[0], dict) else {}
    return ASSISTANT in (first.get("role"), _SHAREGPT_ROLES.get(str(first.get("from"))))


def _plain(value: Any, depth: int = 0) -> Any:
    """A copy in JSON's types. A template could call the methods of any other object, so it gets only a type's name."""
    if value is None or type(value) in (str, int, float, bool):
        return value
    if depth > _DEEPEST:
        raise DataError(f"the conversation is nested more than {_DEEPEST} deep.\n{FIX_IT}")
    if isinstance(value, Mapping):
        return {str(name): _plain(item, depth + 1) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item, depth + 1) for item in value]
    if isinstance(value, str):
        return str.__str__(value)
    return _plain(value.tolist(), depth + 1) if hasattr(value, "tolist") else f"<{type(value).__name__}>"


def _parsed(value: Any, name: str, kind: Any) -> Any:
    """Tables often hold nested values as JSON text."""
    if isinstance(value, str):
        try:
            value = _plain(json.loads(value))
        except (json.JSONDecodeError, RecursionError):
            raise DataError(f"{name!r} is text that is not valid JSON.\n{FIX_IT}") from None
    if not isinstance(value, kind):
        raise DataError(f"{name!r} is of the wrong type, {type(value).__name__}.\n{FIX_IT}")
    return value


def _as_turns(value: Any, name: str, role: str) -> list[Any]:
    return [{"role": role, "content": value}] if isinstance(value, str) else _parsed(value, name, list)


def _is_from_table(turns: list[Any]) -> bool:
    """Arrow gives every struct of a column the same keys, with nulls for those that it lacked, at every depth.

    Elsewhere a null inside a tool call is a value, and must stay.
    """
    return all(isinstance(turn, dict) and turn.keys() == turns[0].keys() for turn in turns) and any(
        None in turn.values() for turn in turns
    )


def _has_null_parameter(value: Any) -> bool:
    """No JSON schema has a null among its `properties`, so a table put it there."""
    if not isinstance(value, dict):
        return isinstance(value, list) and any(map(_has_null_parameter, value))
    if isinstance(properties := value.get("properties"), dict):
        return None in properties.values()
    return _has_null_parameter(list(value.values()))


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _without_nulls(item) for name, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value] if isinstance(value, list) else value


def _message(turn: Any, number: int) -> Message:
    message = {name: value for name, value in turn.items() if value is not None} if isinstance(turn, dict) else {}
    if "role" not in message and isinstance(message.get("from"), str):
        message = _from_sharegpt(message)
    if not isinstance(message.get("role"), str):
        raise DataError(f"turn {number} is not a dict with a 'role', or with ShareGPT's 'from'.\n{FIX_IT}")
    if isinstance(message.get("content"), list):
        message["content"] = [
            _without_nulls(p) if isinstance(p, dict) and "type" in p else p for p in message["content"]
        ]
    if calls := message.pop("tool_calls", None):  # Several templates take an empty list for a call.
        message["tool_calls"] = _parsed(calls, "tool_calls", list)
    if (reasoning := next((message[name] for name in REASONING if name in message), None)) is not None:
        message = {"thinking": reasoning, **message, "reasoning_content": reasoning}  # As transformers does.
    if not message.keys() & {"content", "tool_calls", "reasoning_content"}:
        raise DataError(f"turn {number} has no content, only {shortened(str(list(message)))}.\n{FIX_IT}")
    if message.get("tool_responses"):
        raise DataError(
            f"turn {number} has 'tool_responses', which would be trained on as the assistant's words.\n"
            "Make each a turn with the role 'tool', with map()."
        )
    return message


def _from_sharegpt(turn: Message) -> Message:
    speaker = turn.pop("from")
    if speaker == "function_call":
        calls = _parsed(turn.pop("value", None), "function_call", dict | list)
        calls = [{"type": "function", "function": call} for call in (calls if isinstance(calls, list) else [calls])]
        return turn | {"role": ASSISTANT, "content": "", "tool_calls": calls}
    renamed = {"content" if name == "value" else name: value for name, value in turn.items()}
    return {"role": _SHAREGPT_ROLES.get(speaker, speaker), **renamed}
