"""`Chat` with stock templates gives transformers' ids, and the labels of TRL's marked templates.

Set FEEDLINE_TEST_ALL_TEMPLATES=1 to try every pair that TRL ships.
"""

import os
import random
import re

import pytest

import feedline as fl
from tests.text.chats import (
    PAIRS,
    RECORDS,
    applied,
    call,
    chat,
    labelled,
    result,
    runs,
    source_of,
    stock,
    tokenizer_for,
    turns,
)

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:This chat template writes today's date")]

FAMILIES = "llama3 llama3_1 llama3_2 qwen2_5 qwen3 gemma gemma3 gemma4 phi3 phi4 deepseekv3 deepseek_r1_distill gptoss"


def agreements(name, cases, essence=str.rstrip):
    """The number of cases compared. TRL labels the line end after a stop token, which `essence` takes off.

    Where the stock template writes another text than its marked twin, the labels are compared on the twin's.
    """
    marked = source_of(f"{name}_training")
    tokenizer, twin = tokenizer_for(source_of(name), also=marked), tokenizer_for(marked, also=source_of(name))
    count = 0
    for case in cases:
        try:
            ids = applied(tokenizer, record := RECORDS[case])["input_ids"]
        except Exception:  # Then nothing says what the ids should be.
            continue
        if is_left_out(record, tokenizer.decode(ids)):
            with pytest.raises(fl.DataError, match="leaves out"):
                chat(tokenizer, record)
            continue
        row, oracle = chat(tokenizer, record), applied(twin, record, return_assistant_tokens_mask=True)
        assert row["input_ids"] == ids, case
        row = row if oracle["input_ids"] == ids else chat(twin, record)
        expected = runs(twin, oracle["input_ids"], oracle["assistant_masks"])
        assert list(map(essence, labelled(twin, row))) == list(map(essence, expected)), case
        count += 1
    return count


def is_left_out(record, text):
    """Whether the text lacks a tool call, or what the first turn says."""
    first = record["messages"][0]["content"]
    if "tools" in record:
        return text.count("Oslo") <= first.count("Oslo")
    return (first if isinstance(first, str) else first[0]["text"]).strip() not in text


@pytest.mark.parametrize("name", FAMILIES.split())
def test_a_stock_template_gets_the_labels_of_its_marked_twin(name):
    assert agreements(name, RECORDS) >= 8


@pytest.mark.parametrize("name", PAIRS if os.environ.get("FEEDLINE_TEST_ALL_TEMPLATES") else PAIRS[::10])
def test_so_do_trls_other_templates(name):
    def essence(reply):
        """Where the prompt opens a reasoning that the turn leaves empty, TRL's twins differ on where labels start."""
        return re.sub(r"^(<think>|\n)?</think>", "", reply).rstrip()

    assert agreements(name, ["one turn", "system", "echo", "ends with the user", "parts", "a result"], essence)


@pytest.mark.parametrize("name", ["llama3", "qwen3", "gemma3", "phi3", "deepseekv3", "gptoss", "glm4moe"])
def test_a_marked_template_gets_the_labels_that_it_marks(name):
    tokenizer = stock(f"{name}_training")
    for record in (RECORDS["system"], RECORDS["reasoning in a field"]):
        row, oracle = chat(tokenizer, record), applied(tokenizer, record, return_assistant_tokens_mask=True)
        assert row["input_ids"] == oracle["input_ids"]
        assert labelled(tokenizer, row) == [
            run.rstrip() for run in runs(tokenizer, row["input_ids"], oracle["assistant_masks"])
        ]


DEEPSEEK_END = "<\uff5cend▁of▁sentence\uff5c>"
FINAL = "<|channel|>final<|message|>"
THOUGHT = f"<|channel|>analysis<|message|>Two and two.<|end|><|start|>assistant{FINAL}"


@pytest.mark.parametrize(
    ("name", "case", "expected"),
    [
        ("qwen3", "reasoning in the text", ["4<|im_end|>", "<think>\nTwo and two.\n</think>\n\nYes<|im_end|>"]),
        ("qwen3", "reasoning in a field", ["4<|im_end|>", "<think>\nTwo and two.\n</think>\n\nYes<|im_end|>"]),
        ("qwen3", "empty", ["<|im_end|>", "Yes<|im_end|>", "<think>\n\n</think>\n\n<|im_end|>"]),
        ("qwen3", "no thinking", ["Hello.<|im_end|>"]),
        ("deepseekv3", "reasoning in the text", [f"\n\n4{DEEPSEEK_END}", f"\n\nYes{DEEPSEEK_END}"]),
        ("gptoss", "reasoning in a field", [f"{FINAL}4<|end|>", f"{THOUGHT}Yes<|return|>"]),
        ("glm4moe", "ends with the user", ["\n<think></think>\nHello.<|user|>"]),
        ("phi3", "system", ["Hello.<|end|>", "Groß 🙂<|end|>\n<eos>"]),
    ],
)
def test_turns_are_labelled_as_the_template_rewrites_them(name, case, expected):
    assert labelled(stock(name), chat(stock(name), RECORDS[case])) == expected


def test_deepseeks_tool_results_get_no_labels():
    asks = call("Oslo", content=None)
    asks["tool_calls"][0]["function"]["arguments"] = '{"city": "Oslo"}'
    messages = [*turns("Oslo?"), asks, result("rain"), {"role": "assistant", "content": "Wet."}]
    first, second = labelled(stock("deepseekv3"), chat(stock("deepseekv3"), {"messages": messages}))
    assert first.startswith("<\uff5ctool▁calls▁begin\uff5c>")
    assert first.endswith(f"<\uff5ctool▁calls▁end\uff5c>{DEEPSEEK_END}")
    assert second == f"Wet.{DEEPSEEK_END}"


@pytest.mark.parametrize("name", ["llama3", "qwen2_5", "gemma3", "smollm2"])
def test_no_text_passes_for_a_boundary(name):
    tokenizer, dice = stock(name), random.Random(name)
    bits = [*tokenizer.get_added_vocab(), "assistant", "model", "user", "\n", " ", "é", "feedline1x0x", "{{ 1 }}"]
    bits.append(applied(tokenizer, {"messages": turns("a", "b")}, tokenize=False))
    texts = [["".join(dice.choices(bits, k=dice.randrange(5))) for _ in range(dice.randint(2, 7))] for _ in range(30)]
    records = [{"messages": turns(*said)} for said in texts]
    for record, row in zip(records, fl.sequence(records).map(fl.Chat(tokenizer)), strict=True):
        oracle = applied(
            tokenizer, record, chat_template=source_of(f"{name}_training"), return_assistant_tokens_mask=True
        )
        assert row["input_ids"] == oracle["input_ids"]
        assert labelled(tokenizer, row) == [
            run.rstrip() for run in runs(tokenizer, row["input_ids"], oracle["assistant_masks"])
        ]


TURN = "'<' + m.role + '>' + m.content + '<end>\\n'"
PROMPT = "{% if add_generation_prompt %}<assistant>{% endif %}"
STYLES = {
    "by index": "{% for i in range(messages|length) %}{% set m = messages[i] %}{{ TURN }}{% endfor %}PROMPT",
    "a macro a turn": "{% macro f(m) %}{{ TURN }}{% endmacro %}{% for m in messages %}{{ f(m) }}{% endfor %}PROMPT",
    "one macro": "{% macro all() %}{% for m in messages %}{{ TURN }}{% endfor %}{% endmacro %}{{ all() }}PROMPT",
    "in a variable": "{% set s = namespace(t='') %}{% for m in messages %}{% set s.t = s.t + TURN %}{% endfor %}"
    "{{ s.t }}PROMPT",
    "looking back": "{% for i in range(messages|length) %}{% set before = messages[i - 1] %}{% set m = messages[i] %}"
    "{{ TURN }}{% endfor %}PROMPT",
    "prompt in the loop": "{% for m in messages %}{{ TURN }}{% if loop.last %}PROMPT{% endif %}{% endfor %}",
    "no prompt": "{% for m in messages %}{{ TURN }}{% endfor %}",
    "always a prompt": "{% for m in messages %}{{ TURN }}{% endfor %}<assistant>",
    "the user's turn prompts": "{% for m in messages %}{% if m.role == 'user' %}{{ TURN }}<assistant>"
    "{% else %}{{ m.content }}<end>{% endif %}{% endfor %}",
}


@pytest.mark.parametrize("style", STYLES)
def test_a_template_may_be_written_in_any_style(style):
    tokenizer = tokenizer_for(STYLES[style].replace("TURN", TURN).replace("PROMPT", PROMPT))
    row = chat(tokenizer, record := {"messages": turns("a", "a", "b", "")})
    assert row["input_ids"] == applied(tokenizer, record)["input_ids"]
    assert labelled(tokenizer, row) == ["a<end>", "<end>"]


def test_a_template_that_cannot_be_followed_is_refused():
    tokenizer = tokenizer_for("{{ messages|reverse|map(attribute='content')|join }}")
    with pytest.raises(fl.DataError, match="record 0: the assistant's turns cannot be told from the others"):
        chat(tokenizer, RECORDS["one turn"])


def test_the_assistant_may_speak_first_and_twice():
    messages = [{"role": "assistant", "content": text} for text in ("Hi", "There")]
    row = chat(stock("smollm2"), {"messages": messages})
    assert labelled(stock("smollm2"), row) == ["Hi<|im_end|>", "There<|im_end|>"]
    joining, record = stock("mistral_medium_3_5"), {"messages": turns("Who?") + messages}
    assert labelled(joining, chat(joining, record, train_on="last")) == ["Hi\n\nThere<eos>"]


def test_a_long_conversation_is_rendered_as_few_times_as_a_short_one(monkeypatch):
    import jinja2

    renders, generate = [], jinja2.Template.generate
    monkeypatch.setattr(jinja2.Template, "generate", lambda *args: renders.append(1) or generate(*args))

    def count(exchanges):
        renders.clear()
        chat(stock("qwen3"), {"messages": turns(*["a", "b"] * exchanges), "chat_template_kwargs": {"new": exchanges}})
        return len(renders)

    assert 0 < count(200) == count(1)
