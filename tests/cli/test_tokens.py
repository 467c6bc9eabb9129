import os

import pytest

from tests.token_files.writing import write_flat, write_pair, write_shards
from tests.tokens import EOS, random_documents

DOCUMENTS = [[*each, EOS] for each in random_documents(30)]


@pytest.mark.parametrize("name", ["", "a", "a.bin", "a.idx"])
def test_a_pair_is_told_by_any_of_its_names(tmp_path, report, name):
    write_pair(tmp_path / "a", DOCUMENTS)
    assert report("index", tmp_path / name)["format"] == "megatron"


def test_inspect_gives_lengths_with_no_tokenizer(tmp_path, report, text):
    found = report("inspect", folder := write_flat(tmp_path, DOCUMENTS), "-o", f"eos={EOS}")
    assert (found["format"], found["records"], found["files"]) == ("tokens", 30, 3)
    assert found["lengths"]["longest"] == max(map(len, DOCUMENTS))
    assert "Pass eos=" in text("inspect", folder, status=2)


@pytest.mark.slow
def test_verify_goes_on_past_a_cut_pair(tmp_path, report):
    os.truncate(write_shards(tmp_path, DOCUMENTS) / "part-0.bin", 2 * len(DOCUMENTS[0]))
    found = report("verify", tmp_path, "--workers=1", status=1)
    assert found["records"] == 20
    assert [fault["where"] for fault in found["bad"]] == [f"{tmp_path}/part-0.bin, document 1"]
