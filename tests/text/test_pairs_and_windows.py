"""Sentence pairs, windows and offsets, against the truncation of `tokenizers` itself."""

import random

import numpy as np
import pytest
from tokenizers import Tokenizer, processors

import feedline as fl
from tests.jobs import flat, run
from tests.text.engines import random_text, trained
from tests.tokens import EOS, as_text, random_documents, word_tokenizer, write_corpus

PAIRS = [
    {"id": n, "a": as_text(a[1:]), "b": as_text(b[1:])}
    for n, (a, b) in enumerate(zip(random_documents(200, 9), random_documents(200, 30, seed=1), strict=True))
]


def like_bert(side="right"):
    tokenizer = word_tokenizer()
    tokenizer.post_processor = processors.BertProcessing(("w9", 9), ("w8", 8))
    tokenizer.truncation_side = side
    return tokenizer


def reference(tokenizer, length, **truncation):
    copy = Tokenizer.from_str(tokenizer.to_str())
    if length:
        copy.enable_truncation(length, direction=getattr(tokenizer, "truncation_side", "right"), **truncation)
    return copy


def spans_of(encoding, text):
    return [
        list(span) if nth == text else [0, 0] for span, nth in zip(encoding.offsets, encoding.sequence_ids, strict=True)
    ]


@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize("length", [None, 3, 4, 11, 12, 30])
def test_a_pair_is_truncated_and_typed_as_by_tokenizers(length, side):
    tokenizer = like_bert(side)
    found = list(fl.sequence(PAIRS).map(fl.Tokenize(tokenizer, ("a", "b"), length)))
    # Past max_length, some versions of `tokenizers` no longer see which text is the longer.
    whole = [[tokenizer.encode(pair[key], add_special_tokens=False) for key in "ab"] for pair in PAIRS]
    expected = [reference(tokenizer, length).post_process(*texts) for texts in whole]
    assert found == [{"id": n, "input_ids": e.ids, "token_type_ids": e.type_ids} for n, e in enumerate(expected)]


@pytest.mark.parametrize("family", ["GPT-2", "RoBERTa", "Llama 3"])
def test_the_fast_engine_frames_pairs_too(family):
    dice, tokenizer = random.Random(0), trained(family)
    pairs = [{"a": random_text(dice, ["<s>"]), "b": random_text(dice)} for _ in range(60)]
    found = list(fl.sequence(pairs).map(fl.Tokenize(tokenizer, ["a", "b"])))
    expected = [tokenizer.encode(pair["a"], pair["b"]) for pair in pairs]
    assert [record["input_ids"] for record in found] == [each.ids for each in expected]
    assert {"token_type_ids" in record for record in found} == {family == "Llama 3"}


@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize("stride", [0, 3])
@pytest.mark.parametrize("key", ["b", ("a", "b")])
def test_windows_and_offsets_are_those_of_tokenizers(key, stride, side):
    tokenizer, is_pair = like_bert(side), len(key) == 2
    theirs = reference(tokenizer, 15, stride=stride, strategy="only_second" if is_pair else "longest_first")
    expected = [
        (pair["id"], window.ids, spans_of(window, is_pair), window.type_ids if is_pair else None)
        for pair in PAIRS
        for first in [theirs.encode(*map(pair.get, key))]
        for window in [first, *first.overflowing]
    ]
    data = fl.sequence(PAIRS).map(fl.Tokenize(tokenizer, key, 15, stride=stride, offsets=True))
    assert [(r["id"], r["input_ids"], r["offsets"].tolist(), r.get("token_type_ids")) for r in data] == expected
    assert len(data) == len(expected) > len(PAIRS)


def test_only_the_last_window_ends_the_text():
    data = fl.sequence(["w2 w3 w4 w5", ""]).map(
        fl.Tokenize(word_tokenizer(), max_length=3, eos=True, stride=1, offsets=True)
    )
    assert [record["input_ids"] for record in data] == [[2, 3, 4], [4, 5, EOS], [EOS]]
    assert data[1]["offsets"].tolist() == [[6, 8], [9, 11], [0, 0]]


def test_the_end_token_of_a_pair_has_a_type_and_an_offset():
    pairs = fl.sequence([{"a": "w2", "b": "w3"}, {"a": "w2", "b": "w3 w4 w5"}])
    short, cut = pairs.map(fl.Tokenize(like_bert(), ("a", "b"), 7, eos=True, into="q_input_ids", offsets=True))
    assert (short["q_input_ids"], short["q_token_type_ids"]) == ([8, 2, 9, 3, 9, EOS], [0, 0, 0, 1, 1, 1])
    assert (cut["q_input_ids"], cut["q_token_type_ids"]) == ([8, 2, 9, 3, 4, 5, EOS], [0, 0, 0, 1, 1, 1, 1])
    assert cut["q_offsets"][:, 1].tolist() == [0, 0, 0, 2, 5, 8, 0]


def test_a_stream_and_a_cache_have_the_same_windows(tmp_path):
    records, tokenize = (
        fl.jsonl(write_corpus(tmp_path / "a.jsonl", random_documents(50))),
        fl.Tokenize(like_bert(), max_length=12, stride=4),
    )
    expected = list(records.map(tokenize))
    assert list(records.map(tokenize).cache()) == expected == list(records.stream(lanes=1).map(tokenize))
    rows = flat(run(records.map(tokenize).shuffle().batch_by_tokens(48), shards=1))
    assert sorted(np.trim_zeros(row["input_ids"]) for row in rows) == sorted(r["input_ids"] for r in expected)


def test_a_question_that_fills_the_window_is_named_and_can_be_skipped(tmp_path):
    (path := tmp_path / "qa.jsonl").write_text('{"a": "w2", "b": "w3"}\n{"a": "w2 w2 w2 w2", "b": "w3 w4 w5"}\n')
    data = fl.jsonl(path).map(fl.Tokenize(like_bert(), ("a", "b"), 8, stride=2))
    with pytest.raises(fl.DataError, match=r"qa.jsonl, line 2: the first text has 4 tokens"):
        len(data)
    assert [record["input_ids"] for record in data.skip_errors()] == [[8, 2, 9, 3, 9]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"stride": 2}, "Pass max_length"),
        ({"stride": 4, "max_length": 6}, "no room beside 2 special tokens and an overlap of 4"),
        ({"max_length": 1}, "no room beside 2 special tokens"),
    ],
)
def test_a_length_that_leaves_no_room_is_refused_at_once(options, message):
    with pytest.raises(ValueError, match=message):
        fl.Tokenize(like_bert(), **options)


@pytest.mark.slow
@pytest.mark.parametrize("names", [["input_ids"], ["input_ids", "token_type_ids"]])
def test_types_are_given_only_to_a_model_that_takes_them(names):
    from transformers import PreTrainedTokenizerFast

    tokenizer = PreTrainedTokenizerFast(tokenizer_object=like_bert(), model_input_names=names)
    assert fl.sequence([{"a": "w2", "b": "w3"}]).map(fl.Tokenize(tokenizer, ("a", "b")))[0] == tokenizer("w2", "w3")
