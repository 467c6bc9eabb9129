"""Finds what the assistant says in a rendered conversation: from after the generation prompt to the stop token.

Whatever depends on the template alone is learnt from an outline of the conversation, in which numbered marks stand for
what is said. So no text can pass for a turn's boundary, and conversations of one shape share the work.
"""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from os.path import commonprefix
from typing import Any, NamedTuple

from feedline._errors import DataError, shortened
from feedline._text.chat_records import ASSISTANT, FIX_IT, REASONING, Conversation, Message
from feedline._text.chat_template import ChatTemplate, Rendering, Span, Turn

_TAG = r"<[^<>\n]*>|\[[^\[\]\n]*\]"
_PIECES = re.compile(rf"{_TAG}|\w+|.", re.DOTALL)
_NEXT_TAG = re.compile(rf"\s*(?:{_TAG})")
_MARKS = re.compile(r"feedline\d+x\d+x")
_HELLO = {"role": "user", "content": "Hello"}


class Replies(NamedTuple):
    text: str
    spans: dict[int, list[Span]]
    """By the index of the assistant's message. Where a template joins several into one turn, by the first's."""


def replies_in(template: ChatTemplate, conversation: Conversation) -> Replies:
    outline = [_outlined(message, index) for index, message in enumerate(conversation.messages)]
    return _layout(template, json.dumps([outline, conversation.variables])).replies(conversation)


class _Layout(NamedTuple):
    """How a template lays out conversations of one shape."""

    template: ChatTemplate
    render: Callable[[ChatTemplate, Conversation], Rendering]
    prompts: dict[int, str]
    """The generation prompt before each of the assistant's turns."""
    closes_turns: bool
    """If not, the model stops by writing the tag that opens the next turn, as GLM does."""

    def replies(self, conversation: Conversation) -> Replies:
        text, turns = self.render(self.template, conversation)
        turns = [turn for turn in turns if turn.role == ASSISTANT]
        if len(turns) != len(self.prompts):
            raise DataError(
                f"the chat template writes {len(turns)} of {len(self.prompts)} assistant's turns.\n{FIX_IT}"
            )
        replies = {index: self._reply(text, turn, index) for index, turn in zip(self.prompts, turns, strict=True)}
        if last := replies.get(len(conversation.messages) - 1):
            start, end = last[-1]
            if text[end:].strip() == dict(self.template.special_tokens).get("eos_token"):  # Phi ends the text with it.
                last[-1] = start, len(text.rstrip())
        return Replies(text, replies)

    def _reply(self, text: str, turn: Turn, index: int) -> list[Span]:
        """The turn less its prompt, and up to the end of its stop token."""
        spans = []
        for number, (start, end) in enumerate(turn.spans):
            if number == 0:
                start += _prompt_length(text[start:end], self.prompts[index], is_first=index == 0)
            if self.closes_turns and end not in turn.pauses:
                end = start + len(text[start:end].rstrip())
            elif tag := _NEXT_TAG.match(text, end):
                end = tag.end()
            spans.append((start, end))
        return spans


def _prompt_length(turn: str, prompt: str, is_first: bool) -> int:
    """How much of the turn the prompt supplies. They may part early, as at a `<think>` that only the prompt has."""
    pieces = _PIECES.findall(prompt.lstrip())
    for count in range(len(pieces), 0, -1):
        shared = "".join(pieces[:count])
        # A first turn may also hold what starts the text, such as a default system prompt.
        if turn.lstrip().startswith(shared) or (is_first and shared in turn):
            return turn.index(shared) + len(shared)
    return 0


@lru_cache(maxsize=256)
def _layout(template: ChatTemplate, shape: str) -> _Layout:
    """A layout that is seen to put the assistant's marks inside its replies, and all other marks outside."""
    outline = Conversation(*json.loads(shape))
    roles = [message["role"] for message in outline.messages]
    text, turns = template.render(outline)
    _require_all_marks(outline, text)
    indexes = [index for index, role in enumerate(roles) if role == ASSISTANT]
    joined = [index for index in indexes if index == 0 or roles[index - 1] != ASSISTANT]
    is_joined = len(joined) == sum(turn.role == ASSISTANT for turn in turns)
    for render, starts in ((ChatTemplate.render, joined if is_joined else indexes), (_by_prefixes, indexes)):
        with suppress(DataError):
            opening, closing = _around_reply(template, render, outline.variables)
            layout = _Layout(template, render, _prompts(template, outline, starts, opening), bool(closing.strip()))
            text, spans = layout.replies(outline)
            said = " ".join(text[start:end] for reply in spans.values() for start, end in reply)
            if _marks_in(said) == _marks_in([outline.messages[index] for index in indexes]):
                return layout
    raise DataError(
        f"the assistant's turns cannot be told from the others in this chat template's text. The roles are "
        f"{outline.roles}.\nUse a template that writes each turn in a loop over the messages."
    )


def _outlined(message: Message, index: int) -> Message:
    """Beside tool calls, only the tools' names are marked, since some templates leave the content out by design."""

    def marked(value: Any, part: int) -> Any:
        return f"feedline{index}x{part}x" if isinstance(value, str) else value

    def with_mark(value: Any, name: str, part: int) -> Any:
        if not isinstance(value, dict):
            return marked(value, part)
        if name == "name" and "function" in value:
            return value | {"function": with_mark(value["function"], name, part)}
        return value | {name: marked(value[name], part)} if name in value else value

    message = message | {name: "Hm." for name in REASONING if message.get(name)}
    if "tool_calls" in message:
        return message | {"tool_calls": [with_mark(call, "name", n) for n, call in enumerate(message["tool_calls"])]}
    if isinstance(content := message.get("content", ""), list):
        return message | {"content": [with_mark(part, "text", n) for n, part in enumerate(content)]}
    return message | {"content": {"value": marked("", 0)} if isinstance(content, dict) else marked(str(content), 0)}


def _marks_in(value: object) -> set[str]:
    return set(_MARKS.findall(str(value)))


def _require_all_marks(outline: Conversation, text: str) -> None:
    written = _marks_in(text)
    for number, message in enumerate(outline.messages, 1):
        if not _marks_in(message) <= written:
            what, role = "a tool call" if "tool_calls" in message else "the content", shortened(repr(message["role"]))
            raise DataError(
                f"the chat template leaves out {what} of turn {number}, whose role is {role}.\n"
                "Use a template that takes it, change the turn with map(), or add .skip_errors() to train past it."
            )


def _around_reply(
    template: ChatTemplate, render: Callable[[ChatTemplate, Conversation], Rendering], variables: dict[str, Any]
) -> tuple[str, str]:
    """What the template writes before and after the words of a plain reply."""
    mark = "feedline0x0x"
    for content in (mark, [{"type": "text", "text": mark}]):
        with suppress(DataError):
            messages = [{"role": role, "content": content} for role in ("user", ASSISTANT)]
            text, turns = render(template, Conversation(messages, variables))
            for start, end in (span for turn in turns if turn.role == ASSISTANT for span in turn.spans):
                opening, found, closing = text[start:end].partition(mark)
                if found:
                    return opening, closing
    raise DataError("The template writes no plain reply.")


def _prompts(template: ChatTemplate, outline: Conversation, starts: list[int], opening: str) -> dict[int, str]:
    """The prompt depends on who spoke last, so it is rendered once for each role that comes before the assistant."""
    if "add_generation_prompt" not in template.source:
        return dict.fromkeys(starts, opening if opening.strip() else "")
    by_role: dict[str, str] = {}
    prompts = {}
    for index in starts:
        before = outline.messages[:index] or [_HELLO]
        if (role := before[-1]["role"]) not in by_role:
            by_role[role] = _prompt(template, before, outline) or _prompt(template, [_HELLO], outline)
        prompts[index] = by_role[role]
    return prompts


def _prompt(template: ChatTemplate, messages: list[Message], outline: Conversation) -> str:
    """What follows the last turn; or what prompting adds to it, where the loop itself writes the prompt."""
    before = outline._replace(messages=messages)
    try:
        text, turns = template.render(before, prompting=True)
        after_turns = text[max((turn.spans[-1][1] for turn in turns), default=len(text)) :]
        return after_turns or text[len(commonprefix([text, template.render(before).text])) :]  # noqa: RUF071
    except DataError:  # Some templates refuse to prompt after a system turn alone, or after the assistant's own.
        return ""


def _by_prefixes(template: ChatTemplate, conversation: Conversation) -> Rendering:
    """For a template whose loops tell nothing: a turn is what its message adds to the text. This is quadratic."""
    text = template.render(conversation).text

    def length(count: int) -> int:
        start = template.render(conversation._replace(messages=conversation.messages[:count])).text if count else ""
        if not text.startswith(start):
            raise DataError(f"the chat template rewrites earlier turns, in a way that cannot be followed.\n{FIX_IT}")
        return len(start)

    indexes = [index for index, message in enumerate(conversation.messages) if message["role"] == ASSISTANT]
    return Rendering(text, [Turn(ASSISTANT, [(length(index), length(index + 1))]) for index in indexes])
