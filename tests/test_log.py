import logging
import warnings

import pytest

import feedline as fl


def read_badly(folder):
    """Gives a notice and a warning that hold for every rank, and skips one record."""
    (folder / "a.jsonl").write_text("1\nx\n")
    (folder / "b.bin").write_text("")
    list(fl.jsonl(folder).skip_errors())
    list(fl.Loader(fl.sequence([1]).batch(2, last="drop"), shard=fl.Shard(0, 1)))


def test_the_first_rank_says_all(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("RANK", "0")
    with pytest.warns(UserWarning, match="Every epoch is empty") as caught:
        read_badly(tmp_path)
    assert caught[0].filename == __file__
    assert {record.name for record in caplog.records} == {"feedline"}
    assert ["left out 1 of 2" in caplog.messages[0], caplog.messages[1].startswith("Skipped")] == [True, True]


@pytest.mark.parametrize(("level", "count"), [(logging.INFO, 1), (logging.DEBUG, 3)])
def test_another_rank_says_only_what_it_alone_knows(tmp_path, monkeypatch, caplog, capsys, level, count):
    monkeypatch.setenv("RANK", "3")
    with caplog.at_level(level, "feedline"), warnings.catch_warnings(action="error"):
        read_badly(tmp_path)
    assert len(caplog.messages) == count
    assert any(message.startswith("Rank 3: Skipped") and "line 2" in message for message in caplog.messages)
    assert capsys.readouterr() == ("", "")
