import glob
import os

import pytest

from feedline._errors import DataError
from feedline._sources.files import Files
from tests.sources.reading import column, records, write_files

NAMES = sorted(["a.txt", "a-b/x.txt", "a/x.txt", "a/y.bin", "a/deep/er/x.txt", "a0.txt", "B.txt", "é.txt"])


@pytest.fixture
def root(tmp_path):
    return write_files(tmp_path / "data", *NAMES, ".hidden.txt", ".git/x.txt")


def test_a_folder_gives_every_file_sorted_by_relative_path(root):
    write_files(root, "Thumbs.db", "__MACOSX/a.txt")
    os.mkfifo(root / "pipe")
    assert records(Files(root)) == [{"path": name, "data": name.encode()} for name in NAMES]


@pytest.mark.parametrize(
    "pattern", ["*.txt", "**", "**/*.txt", "*/x.txt", "**/deep/**/x.*", "[aB]?txt", "**/**/*", ".h*"]
)
def test_a_glob_matches_what_the_glob_module_does(root, pattern):
    expected = {name for name in glob.glob(pattern, root_dir=root, recursive=True) if (root / name).is_file()}
    assert column(Files(root / pattern), "path") == sorted(expected)


def test_several_paths_give_each_file_once_below_their_common_folder(root):
    source = Files([root / "a/*.txt", str(root / "a-b"), root / "a/x.txt"])
    assert column(source, "path") == ["a-b/x.txt", "a/x.txt"]


def test_a_name_that_exists_is_not_a_glob(tmp_path):
    write_files(tmp_path, "[1].txt", "1.txt", "[2024]/a.txt")
    assert column(Files(tmp_path / "[1].txt"), "path") == ["[1].txt"]
    assert column(Files(tmp_path / "[2024]/*.txt"), "data") == [b"[2024]/a.txt"]


def test_home_is_expanded(root, monkeypatch):
    monkeypatch.setenv("HOME", str(root))
    assert Files("~/a.txt").locate(0) == str(root / "a.txt")


def test_dots_after_a_link_lead_where_the_file_system_says(root):
    (root / "link").symlink_to(root / "a/deep")
    assert column(Files(root / "link/../x.txt"), "data") == [b"a/x.txt"]


def test_a_name_need_not_be_utf8(tmp_path):
    write_files(tmp_path, os.fsdecode(b"caf\xe9"))
    assert column(Files(tmp_path), "data") == [b"caf\xe9"]


def test_a_cache_folder_among_the_data_is_left_out(root, monkeypatch):
    monkeypatch.setenv("FEEDLINE_CACHE", str(root / "cache"))
    assert column(Files(root), "path") == NAMES


@pytest.mark.parametrize(
    ("paths", "message"),
    [
        ("nothing.txt", "nothing.txt: no such file"),
        (["a.txt", "*.jpg"], r"\*.jpg: the glob matches no files"),
        ("nowhere/*", "matches no files"),
        ("empty", "holds no files"),
        ([], "list of paths is empty"),
        ("", "path is empty"),
        (["memory://a", "empty"], "both URLs and local paths"),
    ],
)
def test_paths_that_name_nothing_are_reported(root, monkeypatch, paths, message):
    monkeypatch.chdir(write_files(root, "empty/.DS_Store"))
    with pytest.raises(DataError, match=message):
        Files(paths)


def test_a_link_to_itself_is_bad_input(tmp_path):
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(DataError, match="loop"):
        records(Files(tmp_path))
