"""What every source with a listing promises."""

import os
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from feedline._errors import DataError
from feedline._sources import folder_listing
from feedline._sources.file_list import FileList
from feedline._sources.files import Files
from feedline._sources.image_folder import ImageFolder
from tests.sources.reading import column, records, write_files

NAMES = [f"{kind}/{i:02}.jpg" for kind in ("cat", "dog/deep") for i in range(30)]
SOURCES = {
    "files": lambda root: Files(f"{root}/**/*.jpg"),
    "image_folder": ImageFolder,
    "file_list": lambda root: FileList(f"{root}/list.txt"),
}


@pytest.fixture(params=SOURCES)
def make(request):
    return SOURCES[request.param]


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("FEEDLINE_CACHE", str(tmp_path / "cache"))
    return add(tmp_path / "data", *NAMES)


def add(root, *names):
    with (write_files(root, *names) / "list.txt").open("a") as file:
        file.writelines(f"{name} 0\n" for name in names)
    return root


def listings(root):
    return [(path, path.stat().st_ino) for path in root.parent.glob("cache/listings/*.arrays")]


def test_reads_follow_the_ids(make, root):
    source = make(root)
    assert [record["path"] for record in source.read(np.array([59, 0, 59]))] == [NAMES[59], NAMES[0], NAMES[59]]
    assert list(source.read(np.array([], np.int64))) == []
    assert source.locate(31) == str(root / NAMES[31])


def test_the_listing_is_built_once_and_not_beside_the_data(make, root):
    data = sorted(root.rglob("*"))
    make(root)
    (built,) = listings(root)
    assert column(make(root), "path") == NAMES
    assert listings(root) == [built]
    assert sorted(root.rglob("*")) == data


def test_an_added_file_replaces_the_listing(make, root):
    before = make(root)
    after = make(add(root, "dog/deep/new.jpg"))
    assert column(after, "path") == [*NAMES, "dog/deep/new.jpg"]
    assert column(before, "path") == NAMES
    assert after.fingerprint() != before.fingerprint()
    assert len(listings(root)) == 1


@pytest.mark.parametrize("make", [Files, ImageFolder])
def test_a_file_rewritten_to_another_size_changes_the_fingerprint(make, root):
    before = make(root).fingerprint()
    (root / NAMES[17]).write_bytes(b"")
    assert make(root).fingerprint() != before


def test_a_list_edited_to_the_same_size_and_time_is_noticed(root):
    path = root / "list.txt"
    before, status = FileList(path), path.stat()
    path.write_text(path.read_text().replace(" 0", " 1"))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert set(column(FileList(path), "label")) == {1}
    assert FileList(path).fingerprint() != before.fingerprint()


def test_a_further_rank_looks_at_a_bounded_number_of_files(make, root, monkeypatch):
    monkeypatch.setattr(folder_listing, "_SAMPLED_FILES", 7)
    make(root)
    seen, stat = [], os.stat
    monkeypatch.setattr(os, "stat", lambda path, **options: seen.append(str(path)) or stat(path, **options))
    make(root)
    assert len(set(seen) & {str(root / name) for name in NAMES}) <= 7


def test_a_copy_elsewhere_has_the_same_records_and_fingerprint(make, root):
    here, there = make(root), make(shutil.copytree(root, root.with_name("copy"), copy_function=shutil.copy))
    assert (there.fingerprint(), records(there)) == (here.fingerprint(), records(here))


def test_a_pickle_is_small_and_outlives_the_working_folder_and_the_cache(make, root, monkeypatch):
    monkeypatch.chdir(root)
    source = make(".")
    pickled = pickle.dumps(source)
    assert b"07.jpg" not in pickled
    monkeypatch.chdir("/")
    shutil.rmtree(root.parent / "cache")
    copy = pickle.loads(pickled)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(records, [copy] * 4, timeout=60)) == [records(source)] * 4


def test_a_pickle_never_reads_another_listing(make, root):
    pickled = pickle.dumps(make(root))
    add(root, "cat/new.jpg")
    assert column(pickle.loads(pickled), "path") == NAMES
    make(root)
    with pytest.raises(DataError, match="has changed"):
        records(pickle.loads(pickled))


def test_a_fingerprint_does_not_depend_on_when_the_listing_was_made(tmp_path, monkeypatch):
    (tmp_path / "data").mkdir()
    for number in range(1100):
        (tmp_path / f"data/{number:04}").touch()
    Files(tmp_path / "data")
    (tmp_path / "data/0001").write_text("grown")
    warm = Files(tmp_path / "data").fingerprint()
    monkeypatch.setenv("FEEDLINE_CACHE", str(tmp_path / "cold"))
    assert Files(tmp_path / "data").fingerprint() == warm
