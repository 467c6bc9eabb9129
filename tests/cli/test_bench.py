import pytest

from feedline._cli import benching
from tests.cli.data import write_images
from tests.tokens import random_documents, word_tokenizer, write_corpus


def test_it_chooses_the_fewest_workers_that_are_nearly_the_fastest(tmp_path, report, monkeypatch):
    rates = {3: 50, 5: 97, 9: 100, 17: 90}  # By the batches made ahead: for 1, 2, 4 and 8 workers.
    monkeypatch.setattr(benching, "_batches_a_second", lambda batches, ahead, seconds: rates[ahead])
    found = report("bench", write_images(tmp_path), *(f"--workers={count}" for count in (8, 1, 2, 4)))
    assert (found["workers"], found["executor"], len(found["trials"])) == (2, "thread", 8)


@pytest.mark.slow
@pytest.mark.parametrize("operation", ["Decode", "Tokenize"])
def test_it_times_the_real_pipeline(tmp_path, text, operation):
    word_tokenizer().save(tokenizer := str(tmp_path / "tokenizer.json"))
    data = {
        "Decode": [write_images(tmp_path / "images")],
        "Tokenize": [write_corpus(tmp_path / "a.jsonl", random_documents(9)), "--tokenizer", tokenizer],
    }
    printed = text("bench", *data[operation], "--workers", 1, "--seconds", 0.01, "--batch", 4)
    assert f".map({operation}(" in printed
    assert "Use workers=1" in printed


def test_data_with_no_good_record_is_refused(tmp_path, text):
    (tmp_path / "list.txt").write_text("a.jpg 1\n")
    assert "a.jpg" in text("bench", tmp_path / "list.txt", status=2)


@pytest.mark.parametrize(("slowest", "is_doubted"), [(90, False), (40, True)])
def test_it_doubts_rounds_that_differ(tmp_path, text, monkeypatch, slowest, is_doubted):
    rates = iter([100, 100, slowest, 100, 100, 100])
    monkeypatch.setattr(benching, "_batches_a_second", lambda *_: next(rates))
    assert ("differ too much" in text("bench", write_images(tmp_path), "--workers", 1)) == is_doubted
