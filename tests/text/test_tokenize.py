import numpy as np
import pytest
from tokenizers import processors

import feedline as fl
from tests.jobs import flat, run
from tests.tokens import EOS, as_text, random_documents, word_tokenizer, write_corpus

DOCUMENTS = random_documents(30)


def tokenised(texts, tokenizer=None, **options):
    return [r["input_ids"] for r in fl.sequence(texts).map(fl.Tokenize(tokenizer or word_tokenizer(), **options))]


def test_tokens_take_the_place_of_the_text(tmp_path):
    data = fl.jsonl(write_corpus(tmp_path / "a.jsonl", DOCUMENTS)).map(fl.Tokenize(word_tokenizer()))
    assert list(data) == [{"id": number, "input_ids": tokens} for number, tokens in enumerate(DOCUMENTS)]


def test_the_rewritten_tokenizers_library_is_refused_with_the_versions_that_work(monkeypatch):
    monkeypatch.setattr("importlib.metadata.version", lambda _: "1.0.0")
    with pytest.raises(ImportError, match=r'pip install "tokenizers>=0\.20\.3,<1"'):
        fl.Tokenize(word_tokenizer())


def test_records_with_different_fields_keep_them():
    data = fl.sequence([{"text": "w2", "a": 1}, {"text": "w3"}]).map(fl.Tokenize(word_tokenizer()))
    assert list(data) == [{"input_ids": [2], "a": 1}, {"input_ids": [3]}]


def test_the_end_token_comes_once_and_within_the_limit():
    texts = ["w2 w3 w4 w5", "w2", "", "w2 <eos>"]
    assert tokenised(texts, eos=True, max_length=3) == [[2, 3, EOS], [2, EOS], [EOS], [2, EOS]]
    assert tokenised(["w2"], eos="w9") == tokenised(["w2"], eos=9) == [[2, 9]]


def test_special_tokens_survive_truncation():
    tokenizer = word_tokenizer()
    tokenizer.post_processor = processors.TemplateProcessing("w8 $A w9", special_tokens=[("w8", 8), ("w9", 9)])
    assert tokenised(["w2 w3 w4"], tokenizer, max_length=4) == [[8, 2, 3, 9]]


def test_the_tokenizers_padding_and_truncation_are_ignored_and_left_alone():
    tokenizer = word_tokenizer()
    tokenizer.enable_padding(length=9)
    tokenizer.enable_truncation(2)
    assert tokenised(["w2 w3 w4", "w5"], tokenizer) == [[2, 3, 4], [5]]
    assert len(tokenizer.encode("w2").ids) == 9


def test_a_tokenizer_file_loads_by_its_path(tmp_path):
    word_tokenizer().save(str(tmp_path / "tokenizer.json"))
    assert tokenised(["w2 w3"], tmp_path / "tokenizer.json") == [[2, 3]]


@pytest.mark.slow
def test_transformers_tokenizers_give_their_own_ids(tmp_path):
    from transformers import ByT5Tokenizer, PreTrainedTokenizerFast

    fast = PreTrainedTokenizerFast(tokenizer_object=word_tokenizer(), eos_token="<eos>")
    fast.save_pretrained(tmp_path)
    texts = list(map(as_text, DOCUMENTS))
    for tokenizer in (fast, ByT5Tokenizer()):
        assert tokenised(texts, tokenizer, max_length=9) == tokenizer(texts, max_length=9, truncation=True).input_ids
    assert tokenised(["w2"], tmp_path, eos=True) == [[2, EOS]]


@pytest.mark.parametrize(
    ("line", "message"),
    [('{"text": null}', "is null"), ('{"body": "w2"}', "no field 'text'"), ('{"text": "\\ud83d"}', "surrogate")],
)
def test_a_bad_text_is_named_and_can_be_skipped(tmp_path, line, message):
    (tmp_path / "a.jsonl").write_text(f'{{"text": "w2"}}\n{line}\n')
    data = fl.jsonl(tmp_path / "a.jsonl").map(fl.Tokenize(word_tokenizer()))
    with pytest.raises(fl.DataError, match=f"a.jsonl, line 2.*{message}"):
        list(data)
    assert list(data.skip_errors().cache()) == [{"input_ids": [2]}]


@pytest.mark.parametrize("executor", ["thread", pytest.param("process", marks=pytest.mark.slow)])
def test_a_tokenizer_that_has_used_its_own_threads_works_in_workers(executor):
    tokenizer, texts = word_tokenizer(), list(map(as_text, DOCUMENTS))
    tokenizer.encode_batch(texts)
    data = fl.sequence(texts).map(fl.Tokenize(tokenizer)).batch(8, collate=fl.Pad(0))
    rows = flat(run(data, workers=2, executor=executor, timeout=60))
    assert [np.trim_zeros(row["input_ids"]) for row in rows] == DOCUMENTS


def test_a_null_text_is_told_of_filter_and_skip_errors():
    with pytest.raises(fl.DataError, match=r"is null.*\n.*filter\(\).*skip_errors\(\)"):
        tokenised([{"text": None}])


def test_utf8_bytes_are_text():
    assert tokenised([b"w2 w3", "w4", "\ufeffw5".encode()]) == [[2, 3], [4], [5]]
    with pytest.raises(fl.DataError, match=r"record 1: 'text' is not UTF-8 at byte 4"):
        tokenised([b"w2", b"w2 \xff"])


def test_each_text_can_have_its_own_field():
    data = fl.sequence([{"src": "w2", "tgt": "w3 w4"}]).map(fl.Tokenize(word_tokenizer(), "src"))
    second = fl.Tokenize(word_tokenizer(), "tgt")
    assert list(data.map(fl.Tokenize(word_tokenizer(), "tgt", into="labels"))) == [{"input_ids": [2], "labels": [3, 4]}]
    assert list(data.rename(input_ids="first").map(second)) == [{"first": [2], "input_ids": [3, 4]}]
    for first in (data, data.stream()):
        with pytest.raises(ValueError, match="into="):
            first.map(second)


def test_ids_that_the_records_came_with_are_replaced_with_a_warning(recwarn):
    records = [{"input_ids": [7], "text": "w2"}]
    assert (tokenised(records, into="input_ids"), list(recwarn)) == ([[2]], [])
    with pytest.warns(UserWarning, match="into="):
        assert tokenised(records) == [[2]]


@pytest.mark.slow
def test_labels_get_the_target_languages_mark():
    from transformers import NllbTokenizer

    tokenizer = NllbTokenizer(src_lang="deu_Latn", tgt_lang="eng_Latn")
    expected = tokenizer("x", text_target="y")
    assert expected["input_ids"][0] != expected["labels"][0]
    data = fl.sequence([{"de": "x", "en": "y"}]).map(fl.Tokenize(tokenizer, "en", into="labels"))
    assert data.map(fl.Tokenize(tokenizer, "de"))[0] == {name: expected[name] for name in ("input_ids", "labels")}
