"""Conversations, and tokenizers with the chat templates that the installed TRL ships."""

import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import pytest
from tokenizers import AddedToken

import feedline as fl
from examples.tiny import byte_tokenizer

if find_spec("trl") is None:  # Importing it would take seconds.
    pytest.skip("The chat templates come with TRL.", allow_module_level=True)
TEMPLATES = Path(find_spec("trl").origin).parent / "chat_templates"
PAIRS = sorted(path.stem.removesuffix("_training") for path in TEMPLATES.glob("*_training.jinja"))


def source_of(name):
    return (TEMPLATES / f"{name}.jinja").read_text(encoding="utf-8")


def tokenizer_for(template, also="", **options):
    """A token for each byte, and one for each tag in the template and in `also`."""
    from transformers import PreTrainedTokenizerFast

    backend = byte_tokenizer()
    tags = sorted({*re.findall(r"<[^<>\s'\"{}]+>", f"{template}{also}"), "<bos>"})
    backend.add_special_tokens([AddedToken(tag, normalized=False) for tag in tags])
    return PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="<bos>", eos_token="<eos>", chat_template=template, **options
    )


@cache
def stock(name):
    return tokenizer_for(source_of(name))


def turns(*texts, system=None):
    """The user and the assistant in turn."""
    first = [] if system is None else [{"role": "system", "content": system}]
    return first + [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]


def call(city, content=""):
    function = {"name": "weather", "arguments": {"city": city}}
    calls = [{"id": "call12345", "type": "function", "function": function}]
    return {"role": "assistant", "content": content, "tool_calls": calls}


def result(text):
    return {"role": "tool", "name": "weather", "tool_call_id": "call12345", "content": text}


_CITY = {"type": "object", "properties": {"city": {"type": "string", "description": "A city"}}, "required": ["city"]}
TOOLS = [{"type": "function", "function": {"name": "weather", "description": "Today's weather", "parameters": _CITY}}]
_SAYS = {"role": "assistant", "content": "It rains."}
_THINKS = "<think>\nTwo and two.\n</think>\n\n"

RECORDS = {
    "one turn": {"messages": turns("Hi", "Hello.")},
    "system": {"messages": turns("Hi", "Hello.", "Größe? 你好", "Groß 🙂", system="Be brief.")},
    "echo": {"messages": turns("assistant", "assistant", "user", "user", "same", "same")},
    "empty": {"messages": turns("Hi", "", "", "Yes", "And?", "")},
    "spaces": {"messages": turns(" Hi\n", "\n Hello. \n", "More", "<b>bold</b>\n\n")},
    "ends with the user": {"messages": turns("Hi", "Hello.", "Bye")},
    "reasoning in the text": {"messages": turns("2+2?", f"{_THINKS}4", "Sure?", f"{_THINKS}Yes")},
    "reasoning in a field": {
        "messages": [
            turn | {"reasoning_content": "Two and two."} if turn["role"] == "assistant" else turn
            for turn in turns("2+2?", "4", "Sure?", "Yes")
        ]
    },
    "no thinking": {"messages": turns("Hi", "Hello."), "chat_template_kwargs": {"enable_thinking": False}},
    "parts": {"messages": turns(*([{"type": "text", "text": text}] for text in ("Hi", "Hello.", "More", "No.")))},
    "a call": {"messages": [*turns("Oslo?"), call("Oslo")], "tools": TOOLS},
    "a result": {"messages": [*turns("Oslo?"), call("Oslo"), result("rain"), _SAYS], "tools": TOOLS},
    "two calls": {
        "messages": [
            *turns("Both?"),
            call("Oslo"),
            result("rain"),
            call("Rome"),
            result("sun"),
            _SAYS,
            *turns("Ta", "Bye"),
        ],
        "tools": TOOLS,
    },
}


def chat(tokenizer, record, **options):
    return fl.sequence([record]).map(fl.Chat(tokenizer, **options))[0]


def applied(tokenizer, record, **options):
    """What transformers makes of the record."""
    options |= {"tools": record.get("tools"), **record.get("chat_template_kwargs", {})}
    return tokenizer.apply_chat_template(record["messages"], return_dict=True, **options)


def runs(tokenizer, ids, mask):
    """The text of each run of tokens whose mask is set."""
    spans = (found.span() for found in re.finditer("1+", "".join(str(int(on)) for on in mask)))
    return [tokenizer.decode(ids[start:end]) for start, end in spans]


def labelled(tokenizer, row):
    assert all(label in (token, -100) for token, label in zip(row["input_ids"], row["labels"], strict=True))
    return runs(tokenizer, row["input_ids"], [label != -100 for label in row["labels"]])
