"""Runs a chat template in a sandbox, with transformers' settings, and notes which message each character is for.

A template writes a conversation by looping over its messages. So its loops are made to report the message that they
are at, while its output is read piece by piece. The text is unchanged, and nothing is searched for in it.
"""

import json
from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache
from typing import Any, NamedTuple, NoReturn

import jinja2
from jinja2 import nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace
from jinja2.visitor import NodeTransformer

from feedline._errors import DataError, shortened
from feedline._text.chat_records import ASSISTANT, FIX_IT, Conversation

Span = tuple[int, int]

_LOOPS = "open loops"  # With a space, so that no template can name it.


@dataclass
class Turn:
    role: Any
    spans: list[Span] = field(default_factory=list)
    pauses: set[int] = field(default_factory=set)
    """Where another's words are written inside this turn, as Gemma 4 writes tools' results inside the assistant's."""


class Rendering(NamedTuple):
    text: str
    turns: list[Turn]


@dataclass(frozen=True)
class ChatTemplate:
    source: str
    special_tokens: tuple[tuple[str, Any], ...]
    now: datetime | None
    """What it gets for the time, if it asks."""

    def __post_init__(self) -> None:
        try:
            _compiled(self.source)
        except jinja2.TemplateSyntaxError as error:
            raise ValueError(
                f"The chat template is not valid Jinja, at line {error.lineno}: {shortened(str(error))}\n"
                "Fix the tokenizer's chat_template."
            ) from None

    def render(self, conversation: Conversation, prompting: bool = False) -> Rendering:
        """With `prompting`, the text ends with the generation prompt."""
        try:
            return self._render(conversation, prompting)
        except Exception as error:
            if any("content" not in message for message in conversation.messages):  # DeepSeek's insist on a None.
                messages = [{"content": None} | message for message in conversation.messages]
                return self.render(conversation._replace(messages=messages), prompting)
            raise DataError(
                f"the chat template refuses this conversation, whose roles are {conversation.roles}: "
                f"{type(error).__name__}: {shortened(str(error))}\n{FIX_IT}"
            ) from None

    def _render(self, conversation: Conversation, prompting: bool) -> Rendering:
        loops: list[Turn | None] = []
        variables = {"tools": None, "documents": None, **dict(self.special_tokens), **conversation.variables}
        variables |= {"messages": conversation.messages, "add_generation_prompt": prompting, _LOOPS: loops}
        if self.now:
            variables["strftime_now"] = self.now.strftime
        pieces, turns, end = [], [], 0
        for piece in filter(None, _compiled(self.source).generate(variables)):
            pieces.append(piece)
            start, end = end, end + len(piece)
            if inside := list(filter(None, loops)):
                turn = next((turn for turn in inside if turn.role != ASSISTANT), inside[0])
                if turn is not inside[0]:
                    inside[0].pauses.add(start)
                if not turn.spans:
                    turns.append(turn)
                elif turn.spans[-1][1] == start:
                    start = turn.spans.pop()[0]
                turn.spans.append((start, end))
        return Rendering("".join(pieces), turns)


@jinja2.pass_context
def _note(context: Context, value: Any, depth: int, event: str) -> None:
    """Keeps a turn for each open loop: that of the first message that this pass of the loop has put in a variable."""
    loops = context[_LOOPS]
    if event != "set":
        loops[depth:] = [None]
    if loops[depth] is None and type(value) is dict and "role" in value:
        loops[depth] = Turn(value["role"])


class _ReportingLoops(NodeTransformer):
    """Adds calls of `_note`, except in blocks whose text is collected first and written later."""

    def visit_For(self, loop: nodes.For, depth: int) -> list[nodes.Node]:
        if loop.recursive:
            return [loop]
        loop.body = [_noting(loop.target, depth + 1, "pass"), *self._all(loop.body, depth + 1)]
        return [loop, _noting(None, depth + 1, "end")]

    def visit_Assign(self, assignment: nodes.Assign, depth: int) -> list[nodes.Node]:
        may_be_message = depth >= 0 and isinstance(assignment.node, nodes.Getitem)
        return [assignment, _noting(assignment.target, depth, "set")] if may_be_message else [assignment]

    def visit_Macro(self, block: nodes.Node, depth: int) -> nodes.Node:
        return block

    visit_AssignBlock = visit_CallBlock = visit_FilterBlock = visit_Macro

    def _all(self, body: list[nodes.Node], depth: int) -> list[nodes.Node]:
        return [new for node in body for new in self.visit_list(node, depth)]


def _noting(target: nodes.Node | None, depth: int, event: str) -> nodes.Node:
    value = nodes.Name(target.name, "load") if isinstance(target, nodes.Name) else nodes.Const(None)
    return nodes.ExprStmt(nodes.Filter(value, _LOOPS, [nodes.Const(depth), nodes.Const(event)], [], None, None))


class _GenerationMarks(Extension):
    """Accepts `{% generation %}`, and ignores it: templates disagree on whether headers and stop tokens are inside."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        next(parser.stream)
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True))


class _Namespace(Namespace):
    """Hides attributes such as `__html__`, which Python would call outside the sandbox if a template had set them."""

    def __getattribute__(self, name: str) -> Any:
        return object.__getattribute__(self, name) if name.startswith("_") else super().__getattribute__(name)


def _raise(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _to_json(
    value: Any, ensure_ascii: bool = False, indent: Any = None, separators: Any = None, sort_keys: bool = False
) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)


@lru_cache(maxsize=32)
def _compiled(source: str) -> jinja2.Template:
    extensions = [_GenerationMarks, loopcontrols]
    sandbox = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True, extensions=extensions)
    sandbox.intercepted_binops = frozenset({"*", "**"})  # Or compiling works out 9 ** 9 ** 9, with no timeout.
    sandbox.filters |= {"tojson": _to_json, _LOOPS: _note}
    sandbox.globals |= {"raise_exception": _raise, "namespace": _Namespace}
    del sandbox.filters["random"], sandbox.globals["lipsum"]  # Their draws cannot be seeded.
    tree = _ReportingLoops().visit(sandbox.parse(source), -1)
    return sandbox.from_string(tree.set_lineno(1).set_environment(sandbox))
