"""What `Chat` takes, what it refuses, and how it goes with the rest of a pipeline."""

import datetime
import json
import warnings

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

import feedline as fl
from examples.tiny import byte_tokenizer
from feedline._text.chat_template import _compiled
from tests.jobs import flat, run
from tests.text.chats import (
    RECORDS,
    TOOLS,
    applied,
    call,
    chat,
    labelled,
    result,
    source_of,
    stock,
    tokenizer_for,
    turns,
)

pytestmark = pytest.mark.slow  # Importing transformers takes seconds.

FOUR = turns("a", "b", "c", "d")


@pytest.fixture
def qwen():
    return stock("qwen2_5")


def written(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return fl.jsonl(path)


def test_train_on_chooses_the_labels(qwen):
    record = {"messages": [*FOUR, *turns("e")]}
    assert labelled(qwen, chat(qwen, record)) == ["b<|im_end|>", "d<|im_end|>"]
    assert labelled(qwen, chat(qwen, record, train_on="last")) == ["d<|im_end|>"]
    assert chat(qwen, record, train_on="all")["labels"] == applied(qwen, record)["input_ids"]


def test_every_layout_of_a_conversation_gives_the_same_record(qwen):
    messages = turns("a", "b", system="s")
    sharegpt = [{"from": who, "value": text} for who, text in {"system": "s", "human": "a", "gpt": "b"}.items()]
    layouts = [
        messages,
        {"messages": json.dumps(messages)},
        {"messages": np.array(messages)},
        {"messages": sharegpt},
        {"messages": None, "conversations": sharegpt, "tools": ""},
        {"conversations": sharegpt[1:], "system": "s"},
        {"prompt": messages[:2], "completion": messages[2:]},
        {"prompt": messages[:2], "completion": "b"},
        {"prompt": "a", "messages": [turn | {"tool_calls": []} for turn in messages]},
    ]
    rows = [(row["input_ids"], labelled(qwen, row)) for row in fl.sequence(layouts).map(fl.Chat(qwen))]
    assert rows == [(applied(qwen, {"messages": messages})["input_ids"], ["b<|im_end|>"])] * len(layouts)
    assert chat(qwen, {"prompt": "a", "completion": "b"}) == chat(qwen, {"messages": turns("a", "b")})


def test_only_the_completion_is_labelled(qwen):
    assert labelled(qwen, chat(qwen, {"prompt": FOUR[:3], "completion": FOUR[3:]})) == ["d<|im_end|>"]


def test_a_tokenizer_is_loaded_from_its_folder(qwen, tmp_path):
    qwen.save_pretrained(tmp_path)
    assert chat(tmp_path, FOUR) == chat(qwen, FOUR)


def test_other_fields_are_kept(qwen):
    row = chat(qwen, {"id": 7, "dialog": FOUR, "prompt": "p", "tools": None}, key="dialog")
    assert row == {"id": 7, "prompt": "p"} | chat(qwen, FOUR)


def test_sharegpts_tool_calls_are_the_assistants(qwen):
    said = {"human": "Oslo?", "function_call": json.dumps(call("Oslo")["tool_calls"][0]["function"])}
    said |= {"observation": "rain", "gpt": "It rains."}
    record = {"conversations": [{"from": who, "value": text} for who, text in said.items()], "tools": json.dumps(TOOLS)}
    assert chat(qwen, record) == chat(qwen, RECORDS["a result"])


def test_the_nulls_that_parquet_adds_are_dropped_and_real_ones_kept(qwen, tmp_path):
    def asking(**arguments):
        function = {"name": "f", "arguments": arguments}
        schema = {"name": "f", "parameters": {"properties": {name: {"type": "integer"} for name in arguments}}}
        asks = {"role": "assistant", "tool_calls": [{"function": function}]}
        return {"messages": [*turns("Go"), asks, result("ok")], "tools": [{"function": schema}]}

    def through_parquet(name, records):
        pa.parquet.write_table(pa.Table.from_pylist(records), tmp_path / name)
        stored = fl.parquet(tmp_path / name)
        assert stored[0]["tools"][0]["function"]["parameters"]["properties"]["y"] is None
        return [row["input_ids"] for row in stored.map(fl.Chat(qwen))]

    calls = [asking(x=1), asking(y=2), {"messages": FOUR}]
    no_calls = [record | {"messages": FOUR} for record in calls]
    for name, records in {"calls.parquet": calls, "no-calls.parquet": no_calls}.items():
        assert through_parquet(name, records) == [applied(qwen, record)["input_ids"] for record in records]
    real = asking(x=None) | {"tools": [{"name": "f", "parameters": {"properties": {"x": {"default": None}}}}]}
    assert chat(qwen, real)["input_ids"] == applied(qwen, real)["input_ids"]


def test_a_template_for_tools_is_chosen_as_transformers_chooses():
    tokenizer = tokenizer_for({"default": source_of("llama3"), "tool_use": source_of("qwen2_5")})
    for record in (RECORDS["system"], RECORDS["a result"]):
        assert chat(tokenizer, record)["input_ids"] == applied(tokenizer, record)["input_ids"]


def test_tokens_of_several_characters_are_labelled_by_their_place():
    """This tokenizer joins a space to the next word, trims it from the offsets, and adds a token that must stay out."""
    from transformers import PreTrainedTokenizerFast

    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    options = {"initial_alphabet": pre_tokenizers.ByteLevel.alphabet(), "special_tokens": ["<s>", "</s>"]}
    backend.train_from_iterator(["Q: one two A: one two"], trainers.BpeTrainer(show_progress=False, **options))
    backend.post_processor = processors.RobertaProcessing(("</s>", 1), ("<s>", 0))
    template = (
        "{% for m in messages %}{{ 'Q: ' + m.content + ' ' if m.role == 'user' else 'A: ' + m.content + '</s>' }}"
        "{% endfor %}{{ 'A: ' if add_generation_prompt }}"
    )
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, chat_template=template)
    tokenizer("one two", padding=False, truncation=True, max_length=3)
    row = chat(tokenizer, record := {"messages": turns("one", "two", "🙂", "  🙂")})
    assert row["input_ids"] == applied(tokenizer, record)["input_ids"]
    assert labelled(tokenizer, row) == [" two</s>", "  🙂</s>"]


@pytest.mark.parametrize(("side", "expected"), [("right", ["b<|im_end|>"]), ("left", ["b<|im_end|>", "d<|im_end|>"])])
def test_max_length_cuts_as_transformers_does(side, expected):
    tokenizer, record = tokenizer_for(source_of("qwen2_5"), truncation_side=side), {"messages": FOUR}
    length = len(applied(tokenizer, record)["input_ids"]) - 5
    row = chat(tokenizer, record, max_length=length)
    assert row["input_ids"] == applied(tokenizer, record, truncation=True, max_length=length)["input_ids"]
    assert labelled(tokenizer, row) == expected


def nested(depth):
    return [nested(depth - 1)] if depth else "a"


@pytest.mark.parametrize(
    ("name", "record", "message"),
    [
        ("qwen2_5", {"messages": turns("a")}, "no label, since no turn .* 'assistant'. Its roles are 'user'"),
        ("qwen2_5", {"prompt": FOUR, "completion": turns("e")}, "no label"),
        ("qwen2_5", {"messages": turns("a" * 300, "b")}, r"no label once its \d+ tokens are cut to max_length=300"),
        (
            "qwen2_5",
            {"messages": [*FOUR, {"role": "critic\x1b", "content": "a"}]},
            r"turn 5, whose role is 'critic\\x1b'",
        ),
        ("phi3", {"messages": [*FOUR, result("a")]}, "leaves out the content of turn 5, whose role is 'tool'"),
        ("llama3", RECORDS["a call"], "leaves out a tool call of turn 2"),
        ("qwen3", RECORDS["parts"], "leaves out the content of turn 1"),
        (
            "gemma",
            RECORDS["system"],
            "refuses this conversation, whose roles are 'system', .* System role not supported",
        ),
        ("llama3", {"text": "a"}, r"no conversation in 'messages'. Its fields are \['text'\]"),
        ("llama3", {"messages": None}, "no conversation"),
        ("llama3", {"messages": []}, "the conversation is empty"),
        ("llama3", {"messages": "Hello"}, "not valid JSON"),
        ("llama3", {"messages": FOUR[0]}, "'messages' is of the wrong type, dict"),
        ("llama3", {"messages": ["a", "b"]}, "turn 1 is not a dict with a 'role'"),
        ("llama3", {"messages": [FOUR[0], {"role": "assistant", "text": "b"}]}, "turn 2 has no content"),
        ("llama3", {"messages": json.dumps(turns("a", "\ud83d"))}, "half a surrogate pair"),
        ("llama3", {"messages": turns("a", nested(70))}, "nested more than 64 deep"),
        ("gemma4", {"messages": [FOUR[0], call("a") | {"tool_responses": [{"response": "b"}]}]}, "'tool_responses'"),
    ],
)
def test_a_record_that_cannot_be_trained_on_is_named(name, record, message, tmp_path):
    chats = written(tmp_path / "sft.jsonl", [{"messages": FOUR}, record]).map(fl.Chat(stock(name), max_length=300))
    with pytest.raises(fl.DataError, match=rf"sft\.jsonl, line 2: .*{message}"):
        list(chats)


def test_skip_errors_trains_past_a_record_with_no_label(qwen, tmp_path):
    records = [{"id": n, "messages": FOUR[: 1 if n == 2 else 4]} for n in range(5)]
    chats = written(tmp_path / "sft.jsonl", records).stream().map(fl.Chat(qwen)).skip_errors()
    assert sorted(row["id"] for row in chats) == [0, 1, 3, 4]


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: fl.Chat(len), TypeError, "takes a transformers tokenizer"),
        (lambda: fl.Chat(byte_tokenizer()), ValueError, "has no chat template"),
        (lambda: fl.Chat(tokenizer_for("{% for %}")), ValueError, "not valid Jinja, at line 1"),
        (lambda: fl.Chat(tokenizer_for("{{ [1, 2]|random }}")), ValueError, "No filter named 'random'"),
        (lambda: fl.Chat(tokenizer_for({"rag": "a"})), ValueError, r"the chat templates \['rag'\]"),
        (lambda: fl.Chat(tokenizer_for("a", sanitize_control_tokens=True)), ValueError, "sanitize_control_tokens"),
        (lambda: fl.Chat(stock("llama3"), train_on="user"), ValueError, "train_on must be one of"),
        (lambda: fl.Chat(stock("llama3"), max_length=0), ValueError, "max_length"),
        (lambda: fl.Chat(stock("llama3"), date="June"), ValueError, "date must be a date"),
    ],
)
def test_bad_arguments_are_refused_at_once(make, error, message):
    with pytest.raises(error, match=message):
        make()


@pytest.mark.parametrize("code", ["messages.__class__.__name__", "messages.pop()", "messages[0].file.touch()"])
def test_a_template_reaches_nothing_outside_its_sandbox(code, tmp_path):
    messages = [FOUR[0] | {"file": tmp_path / "made"}, FOUR[1]]
    with pytest.raises(fl.DataError, match=r"refuses this conversation.*(SecurityError|UndefinedError)"):
        chat(tokenizer_for("{{ " + code + " }}" + source_of("llama3")), {"messages": messages})
    assert len(messages) == 2
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(("name", "shown"), [("llama3_2", "03 Feb 2001"), ("gptoss", "2001-02-03")])
def test_a_template_that_writes_the_date_warns_unless_it_is_given_one(name, shown):
    with pytest.warns(UserWarning, match="writes today's date.*\n.*date="):
        assert chat(stock(name), FOUR)["input_ids"] == applied(stock(name), {"messages": FOUR})["input_ids"]
    with warnings.catch_warnings(action="error"):
        for date in ("2001-02-03", datetime.date(2001, 2, 3)):
            assert shown in stock(name).decode(chat(stock(name), FOUR, date=date)["input_ids"])


def test_a_cache_is_built_again_only_if_its_records_would_change(tmp_path, monkeypatch):
    monkeypatch.setenv("FEEDLINE_CACHE", str(tmp_path / "cache"))
    records = written(tmp_path / "sft.jsonl", [{"messages": FOUR}])
    template = source_of("llama3")
    dated = "{{ strftime_now('%d') }}" + template

    def caches_after(template, bos="<bos>", **options):
        tokenizer = tokenizer_for(template)
        tokenizer.bos_token = bos
        chats = records.map(fl.Chat(tokenizer, **options))
        assert list(chats.cache(workers=0)) == list(chats)
        return len(list(tmp_path.glob("cache/caches/*/summary.arrays")))

    assert caches_after(template) == caches_after(template) == caches_after(template, date="2001-02-03") == 1
    assert caches_after(template + "{# The same text, for this record. #}") == 2
    assert caches_after(template, bos="<eos>") == 3
    assert caches_after(template, train_on="last") == 4
    assert caches_after(template, max_length=999) == 5
    assert caches_after(dated, date="2001-02-03") == caches_after(dated, date="2001-02-03") == 6
    assert caches_after(dated, date="2001-03-03") == 7


def test_worker_processes_use_the_tokenizer_as_it_was(tmp_path):
    tokenizer = tokenizer_for(source_of("qwen3"))
    records = [{"messages": turns("a" * n, "b" * n)} for n in range(8)]
    expected = [chat(tokenizer, record) for record in records]
    chats = written(tmp_path / "sft.jsonl", records).map(fl.Chat(tokenizer))
    tokenizer.chat_template = source_of("llama3")
    rows = flat(run(chats.batch(1, collate=fl.Pad(0)), workers=1, executor="process"))
    assert [{name: row[name] for name in ("input_ids", "labels")} for row in rows] == expected


def test_trls_trainer_learns_from_the_labels(tmp_path):
    import torch

    from tests.frameworks import trl_jobs

    tokenizer, records = stock("llama3"), [RECORDS["one turn"], RECORDS["system"], RECORDS["echo"]]
    model, losses = trl_jobs.model(), []
    for record in records:
        made = applied(
            tokenizer,
            record,
            chat_template=source_of("llama3_training"),
            return_assistant_tokens_mask=True,
            return_tensors="pt",
        )
        ids, counts = made["input_ids"][0], made["assistant_masks"][0, 1:].bool()
        losses.append(
            torch.nn.functional.cross_entropy(model(ids[None]).logits[0, :-1], ids[1:], reduction="none")[counts]
        )
    chats = fl.sequence(records).map(fl.Chat(tokenizer))
    options = {"processing_class": tokenizer_for(source_of("llama3"))}
    loss = trl_jobs.trainer("SFT", tmp_path, chats, options=options).train().training_loss
    assert loss == pytest.approx(torch.cat(losses).mean().item(), rel=1e-5)


@pytest.mark.parametrize("form", ["whole", "turns", "text"])
def test_each_side_of_a_preference_pair_has_its_own_fields(qwen, form):
    whole = {"chosen": turns("Sum?", "4"), "rejected": turns("Sum?", "22")}
    record = {
        "whole": whole | {"prompt": "Sum?"},
        "turns": {side: said[1:] for side, said in whole.items()} | {"prompt": turns("Sum?")},
        "text": {"prompt": "Sum?", "chosen": "4", "rejected": "22"},
    }[form]
    data = fl.sequence([record | {"tools": TOOLS}])
    with pytest.raises(ValueError, match="into="):
        data.map(fl.Chat(qwen, "chosen")).map(fl.Chat(qwen, "rejected"))
    for side in whole:
        data = data.map(fl.Chat(qwen, side, into=f"{side}_input_ids"))
    for side, said in whole.items():
        assert data[0][f"{side}_input_ids"] == applied(qwen, {"messages": said, "tools": TOOLS})["input_ids"]
        learned = [label for label in data[0][f"{side}_labels"] if label != -100]
        assert qwen.decode(learned) == said[1]["content"] + "<|im_end|>"


def test_a_system_field_comes_before_a_prompt(qwen):
    [made] = fl.sequence([{"system": "Be brief.", "prompt": "a", "completion": "b"}]).map(fl.Chat(qwen))
    messages = [{"role": "system", "content": "Be brief."}, *turns("a", "b")]
    assert made["input_ids"] == applied(qwen, {"messages": messages})["input_ids"]


def test_nothing_in_a_template_is_worked_out_before_it_runs():
    assert not _compiled("{% if false %}{{ 9 ** (9 ** 9) }}{% endif %}").render()


def test_a_turn_of_no_weight_is_only_context(qwen):
    [made] = fl.sequence([[FOUR[0], FOUR[1] | {"weight": 0}, *FOUR[2:]]]).map(fl.Chat(qwen))
    assert qwen.decode([label for label in made["labels"] if label != -100]) == "d<|im_end|>"
