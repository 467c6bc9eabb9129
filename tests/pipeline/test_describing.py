import functools
import pickle

import pytest

import feedline as fl
from feedline.vision import Decode
from tests.tokens import word_tokenizer, write_corpus


def is_even(number):
    return number % 2 == 0


class Loud:
    def __call__(self, record):
        raise AssertionError("Printing must read nothing.")

    __repr__ = __call__


@pytest.mark.parametrize(
    ("data", "printed"),
    [
        (fl.sequence(range(9)).shuffle(seed=3)[2:].batch(4), "sequence(range(0, 9)).shuffle(seed=3)[2:].batch(4)"),
        (fl.sequence([1] * 2000)[::2].filter(is_even), "sequence(<list of 2,000>)[::2].filter(is_even)"),
        (fl.sequence([1]).map(Loud()).filter(Loud()), "sequence(<list of 1>).map(<Loud>).filter(<Loud>)"),
        (fl.sequence([1]).map(functools.partial(pow, 2)), "sequence(<list of 1>).map(partial(pow, ...))"),
        (fl.sequence([1]).map(Decode(8, flip=True)), "sequence(<list of 1>).map(Decode(8, flip=True))"),
        (fl.stream(range(5), lanes=2).rename(a="b").repeat(), "stream(range(0, 5), lanes=2).rename(a='b').repeat()"),
        (fl.mix({"a": fl.sequence(range(1))}).pack(8), "mix({'a': sequence(range(0, 1))}).pack(8)"),
        (fl.sequence([1]).select("\x1b[2J"), "sequence(<list of 1>).select('\\x1b[2J')"),
    ],
)
def test_a_pipeline_prints_as_the_calls_that_made_it(data, printed):
    assert repr(data) == str(data) == repr(pickle.loads(pickle.dumps(data))) == printed


def test_a_long_pipeline_prints_a_call_a_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_corpus(tmp_path / "a.jsonl", [[2, 3]])
    tokens = fl.jsonl("*.jsonl").map(fl.Tokenize(word_tokenizer(), eos=True)).cache()
    assert repr(fl.Loader(tokens.batch_by_tokens(64, collate=fl.Pad(0, labels="causal")), steps=5)).splitlines() == [
        "Loader(jsonl('*.jsonl')",
        "    .map(Tokenize(<Tokenizer>, eos=True))",
        "    .cache()",
        "    .batch_by_tokens(64, collate=Pad(0, labels='causal')), steps=5)",
    ]


@pytest.mark.parametrize("url", ["https://me:secret@host/a?signature=secret", "s3://bucket/a?token=secret"])
def test_a_url_prints_without_its_credentials(url):
    assert "secret" not in repr(fl.sequence([url]).cache(version=url))
