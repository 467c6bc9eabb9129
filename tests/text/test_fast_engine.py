"""The fast engine never changes an id. tests/peers has the whole sweep, and the real tokenizers."""

import json
import os
import random
import signal

import pytest
from tokenizers import AddedToken, Regex, Tokenizer, normalizers, pre_tokenizers

import feedline as fl
from feedline._text import fast_engine
from feedline._text import tokenizer as tokenizer_module
from tests.text.engines import FAMILIES, differences, edges, fuzz, has_fast_engine, mutated, revealing, sweep, trained
from tests.tokens import word_tokenizer
from tests.workers.processes import eventually


@pytest.fixture
def no_engines(monkeypatch):
    monkeypatch.setattr(tokenizer_module, "_engines", {})
    fast_engine._what_to_install.cache_clear()
    yield
    fast_engine._what_to_install.cache_clear()


@pytest.fixture
def slowly_encoded(monkeypatch):
    """The texts that `tokenizers` has been given since the list was last cleared."""
    texts, encode = [], tokenizer_module.RustEncoder._with_tokenizers
    monkeypatch.setattr(
        tokenizer_module.RustEncoder, "_with_tokenizers", lambda self, some: texts.extend(some) or encode(self, some)
    )
    return texts


def ids(tokenizer, texts, **options):
    return [record["input_ids"] for record in fl.sequence(texts).map(fl.Tokenize(tokenizer, **options))]


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_characters_at_the_edges_of_unicodes_categories_get_the_same_ids(family):
    assert sweep(revealing(family, -1), edges()) == []


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_random_text_gets_the_same_ids_whatever_the_merges_and_added_tokens(family):
    dice = random.Random(family)
    tokenizers = [trained(family), *filter(has_fast_engine, (mutated(family, dice) for _ in range(2)))]
    assert [text for tokenizer in tokenizers for text in fuzz(tokenizer, dice, 200)] == []


@pytest.mark.parametrize(
    ("family", "text"),
    [
        ("SmolLM2", "a byte \x13 that the vocabulary lacks"),
        ("SmolLM2", "x² and ½"),
        ("RoBERTa", "the   <mask> eats spaces"),
        ("Qwen 2", "cafe\u0301"),
        ("Llama 3", "it'\u017fa"),
    ],
)
def test_only_a_doubtful_text_goes_to_tokenizers(family, text, slowly_encoded):
    tokenizer, texts = trained(family), ["the 123 <|im_start|>", text, "naïve 中文 🙂", ""]
    assert differences(tokenizer, texts) == []
    slowly_encoded.clear()
    ids(tokenizer, texts)
    assert slowly_encoded == [text]


def test_an_added_token_loses_to_a_special_one_that_starts_inside_it():
    tokenizer = trained("Llama 3")
    tokenizer.add_tokens([AddedToken("a<", normalized=True)])
    assert differences(tokenizer, ["a<s>", "a<"]) == []


def test_the_backend_can_be_chosen_and_shares_caches(tmp_path, slowly_encoded):
    (path := tmp_path / "a.txt").write_text("the loader\n")
    slow, fast = (fl.lines(path).map(fl.Tokenize(trained("Llama 3"), backend=b)) for b in ("tokenizers", "auto"))
    assert (list(slow), slowly_encoded) == (
        [{"input_ids": trained("Llama 3").encode("the loader").ids}],
        ["the loader"],
    )
    assert slow.cache().source.stamp() == fast.cache().source.stamp()
    with pytest.raises(ValueError, match="backend"):
        fl.Tokenize(word_tokenizer(), backend="fast")


@pytest.mark.parametrize(
    "change",
    [
        {"normalizer": normalizers.Lowercase()},
        {"pre_tokenizer": pre_tokenizers.ByteLevel(add_prefix_space=True)},
        {"pre_tokenizer": pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)},
        {
            "pre_tokenizer": pre_tokenizers.Sequence(
                [pre_tokenizers.Split(Regex(r"\d"), "isolated"), pre_tokenizers.ByteLevel(False)]
            )
        },
        {"pre_tokenizer": pre_tokenizers.Whitespace()},
    ],
)
def test_a_tokenizer_that_was_never_compared_is_left_to_tokenizers(change):
    tokenizer = trained("Llama 3")
    setattr(tokenizer, *change.copy().popitem())
    assert not has_fast_engine(tokenizer)
    assert ids(tokenizer, ["The 12 Rows"]) == [tokenizer.encode("The 12 Rows").ids]


@pytest.mark.usefixtures("no_engines")
def test_an_engine_that_fails_the_probe_is_not_used(monkeypatch, caplog):
    import fastokens

    class Wrong:
        @staticmethod
        def from_json_str(text, load=fastokens.Tokenizer.from_json_str):
            parts = json.loads(text)
            parts["model"]["merges"].reverse()
            return load(json.dumps(parts))

    monkeypatch.setattr(fastokens, "Tokenizer", Wrong)
    tokenizer = trained("Llama 3")
    assert ids(tokenizer, ["the loader reads"]) == [tokenizer.encode("the loader reads").ids]
    assert "on a probe" in caplog.text


@pytest.mark.usefixtures("no_engines")
def test_another_version_of_the_engine_is_not_used_and_the_right_one_is_named(monkeypatch, caplog):
    monkeypatch.setattr("importlib.metadata.version", {"fastokens": "0.4.0", "tokenizers": "0.23.3"}.get)
    fl.Tokenize(word_tokenizer())
    fl.Tokenize(trained("Llama 3"), backend="tokenizers")
    assert not caplog.text
    fl.Tokenize(trained("Llama 3"))
    assert "fastokens>=0.3.5,<0.3.6" in caplog.text
    assert not has_fast_engine(trained("Llama 3"))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_can_tokenise_after_its_parent(monkeypatch):
    """As in the workers of a torch DataLoader."""
    monkeypatch.setenv("TOKENIZERS_PARALLELISM", "false")
    texts, used = ["the loader reads 12 rows " * 2000] * 8, trained("Llama 3")
    expected = ids(used, texts)
    fresh = Tokenizer.from_str(used.to_str())
    fresh.add_tokens(["<only in the child>"])
    if not (child := os.fork()):
        try:
            signal.alarm(20)
            os._exit(int(not ids(used, texts) == ids(fresh, texts) == expected))
        finally:
            os._exit(2)
    assert eventually(lambda: (found := os.waitpid(child, os.WNOHANG))[0] and found)[1] == 0
