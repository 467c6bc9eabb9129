"""What users stored with a release opens in every later one. Add a fixture for a new version, and never rewrite one.

`stored-1/data` is the input, and all beside it is what feedline wrote for the pipelines below. `stored-2/cache`
is from the same input, with checksums, and with its blocks in a machine's own folder as on a shared file system.
"""

import json
import os
import shutil
import stat
from pathlib import Path

import pytest

import feedline as fl
from feedline._storage import stamp
from feedline._storage.cache_folder import cache_folder
from feedline._storage.memory_cache import memory_cache

FIXTURE = Path(__file__).parent / "fixtures/stored-1"
DATA = "/proc/self/cwd/data"  # Keys hold absolute paths, and this one is the same on every machine.

pytestmark = pytest.mark.skipif(not os.path.isdir("/proc/self/cwd"), reason="needs /proc")


def pretend_nothing_has_moved(folder, monkeypatch):
    """Keys also hold what git does not keep: files' times, folders' sizes and the machine's name."""
    monkeypatch.chdir(folder)
    monkeypatch.setenv("FEEDLINE_CACHE", str(folder / "cache"))
    monkeypatch.setattr(stamp, "_stamp_of", lambda status: [status.st_size * stat.S_ISREG(status.st_mode), 0, 0])
    system, _, *rest = os.uname()
    monkeypatch.setattr(os, "uname", lambda: os.uname_result((system, "host", *rest)))


@pytest.fixture
def stored(tmp_path, monkeypatch):
    pretend_nothing_has_moved(shutil.copytree(FIXTURE, tmp_path, dirs_exist_ok=True), monkeypatch)
    return tmp_path


def everything():
    """No function here is the test's own, since its key would hold one Python's bytecode."""
    documents = fl.jsonl(f"{DATA}/text")
    tokens = documents.rename(id="number").map(fl.Tokenize(f"{DATA}/tokenizer.json", eos="<eos>")).cache()
    pipelines = {
        "lines": fl.lines(f"{DATA}/list.txt"),
        "csv": fl.csv(f"{DATA}/rows.csv", types={"n": int}),
        "parquet": fl.parquet(f"{DATA}/rows.parquet"),
        "arrow": fl.arrow(f"{DATA}/rows.arrow"),
        "tar": fl.tar(f"{DATA}/samples.tar.gz"),
        "files": fl.files(f"{DATA}/images"),
        "image_folder": fl.image_folder(f"{DATA}/images"),
        "file_list": fl.file_list(f"{DATA}/list.txt"),
        "stream": documents.stream(lanes=2),
        "cache": tokens,
        "filter": documents.select("text").map(dict.values).map("".join).filter(len),
        "token batches": tokens.shuffle().batch_by_tokens(16),
        "split rows": tokens.shuffle().pack(8),
        "whole rows": tokens.shuffle().pack(8, "whole"),
        "shared": fl.shared("a b".split, "letters"),
    }
    return {name: as_json(list(data)) for name, data in pipelines.items()}


def as_json(value):
    return json.loads(json.dumps(value, default=lambda item: item.hex() if isinstance(item, bytes) else item.tolist()))


def inodes():
    """Whatever is built is renamed into place, so a rebuilt file has another."""
    return {path: path.stat().st_ino for path in cache_folder().rglob("*") if path.is_file() and path.suffix != ".lock"}


def use_cache_of(fixture, folder, file_system, monkeypatch):
    shutil.rmtree(folder / "cache")
    shutil.copytree(FIXTURE.with_name(fixture) / "cache", folder / "cache")
    (folder / "mounts").write_text(f"device / {file_system} rw 0 0\n")
    monkeypatch.setattr("feedline._storage.cache_folder._MOUNTS", folder / "mounts")
    memory_cache.clear()


@pytest.mark.parametrize(("fixture", "file_system"), [("stored-1", "ext4"), ("stored-1", "nfs"), ("stored-2", "nfs")])
def test_a_cache_folder_is_read_with_nothing_built_again(stored, fixture, file_system, monkeypatch):
    use_cache_of(fixture, stored, file_system, monkeypatch)
    before = inodes()
    assert everything() == json.loads((stored / "records.json").read_text())
    assert inodes() == before
    kinds = {path.relative_to(cache_folder()).parts[0] for path in before}
    assert kinds == {"blocks", "caches", "indexes", "listings", "passes", "plans", "shared"}


def test_the_indexes_of_token_files_are_read_with_nothing_built_again(tmp_path, monkeypatch):
    """The pair holds these documents, and its .bin is also a flat file."""
    folder = shutil.copytree(FIXTURE.with_name("stored-tokens-1"), tmp_path, dirs_exist_ok=True)
    pretend_nothing_has_moved(folder, monkeypatch)
    before = inodes()
    for data in (fl.megatron(f"{DATA}/a"), fl.tokens(f"{DATA}/a.bin", eos=1)):
        assert data.count_tokens() == 8
        assert [record["input_ids"] for record in data] == [[5, 6, 7, 1], [1], [8, 9, 1]]
    assert inodes() == before


def test_a_published_index_opens(stored):
    assert list(fl.jsonl(f"{DATA}/text", index="index.json")) == list(fl.jsonl(f"{DATA}/text"))


def mixed(**weights):
    sources = {"files": fl.jsonl(f"{DATA}/text/0.jsonl").select("id").shuffle(1), "numbers": fl.sequence([{"id": -1}])}
    return fl.Loader(fl.mix(sources, weights, may_change=True).batch(4), steps=6, workers=0)


def test_a_state_of_a_mix_whose_weights_were_changed_resumes(stored):
    saved = json.loads((stored / "mix-state.json").read_text())
    (loader := mixed(files=3, numbers=1)).load_state_dict(saved["state"])
    assert [batch["id"].tolist() for batch in loader] == saved["rest of the epoch"]
