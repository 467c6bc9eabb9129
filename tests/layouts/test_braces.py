import pytest
from braceexpand import braceexpand

import feedline as fl
from feedline._storage.braces import expand_braces
from tests.cli.data import write_tar
from tests.layouts.writing import names, write
from tests.token_files.writing import write_shards


@pytest.mark.parametrize(
    "text", ["a{00000..00002}.tar", "{8..11}", "{08..100}", "{3..1}", "{0..10}", "{a,b}/{0..1}{,.gz}", "{a}{}{1,2}"]
)
def test_braces_expand_as_in_webdataset(text):
    assert expand_braces(text) == list(braceexpand(text))


def test_a_range_of_shards_is_those_files(tmp_path):
    for number in range(4):
        write_tar(tmp_path / f"shard-{number:05}.tar", {f"{number}.txt": b""})
    assert [record["__key__"] for record in fl.tar(tmp_path / "shard-{00000..00002}.tar")] == ["0", "1", "2"]
    assert len(fl.files(f"{tmp_path}/shard-*{{1,3}}.tar")) == 2
    with pytest.raises(fl.DataError, match=r"shard-00004\.tar: no such file"):
        fl.tar(tmp_path / "shard-{00000..00004}.tar")


def test_names_that_have_braces_are_themselves(tmp_path):
    write(tmp_path, "{a,b}.jsonl a.jsonl b.jsonl {x,y}/0.jsonl {x,y}/1.jsonl {x,y}/2.jsonl x/0.jsonl")
    assert names(fl.jsonl(tmp_path / "{a,b}.jsonl")) == names(fl.jsonl(tmp_path / "{a,b}.*")) == ["{a,b}.jsonl"]
    assert names(fl.jsonl(tmp_path / "{x,y}/{0..1}.jsonl")) == ["{x,y}/0.jsonl", "{x,y}/1.jsonl"]


def test_braces_may_stand_for_megatrons_prefixes(tmp_path, report):
    write_shards(tmp_path, documents := [[number + 2, 1] for number in range(6)])
    prefixes = tmp_path / f"{{{','.join(path.stem for path in tmp_path.glob('*.bin'))}}}"
    assert [list(record["input_ids"]) for record in fl.megatron(prefixes)] == documents
    assert report("index", prefixes)["records"] == 6


@pytest.mark.parametrize("name", ["{0..1000000}", "{0..999999999999999999}", "{a,b}" * 20])
def test_too_many_names_are_refused(tmp_path, name):
    with pytest.raises(fl.DataError, match="more than 1,000,000 names"):
        fl.tar(tmp_path / name)
