"""A compressed file whose header asks for more memory than there is."""

import lzma
import shutil
import subprocess
import sys
import zipfile

import pytest

import feedline as fl

READ = """
import resource, sys
import feedline as fl
resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
try:
    list(fl.lines(sys.argv[1]).stream(lanes=1))
except fl.DataError as error:
    sys.exit(f"DataError: {error}")
"""
SKIP = """
import pathlib, resource, sys
import feedline as fl
data = fl.lines(sys.argv[1]).skip_errors()
len(data)
mapped = int(pathlib.Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (mapped + (48 << 20),) * 2)  # The dictionary takes 64 MiB.
try:
    data[0]
except MemoryError as error:
    print(error)
"""


@pytest.mark.slow
def test_a_zip_that_asks_for_a_huge_dictionary_is_named(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "a.zip", "w", zipfile.ZIP_LZMA) as archive:
        archive.writestr("a.txt", "one\ntwo\n")
    path.write_bytes(path.read_bytes().replace(b"\x5d\0\0\x80\0", b"\x5d\0\0\0\xf0", 1))
    done = subprocess.run([sys.executable, "-c", READ, path], capture_output=True, text=True, timeout=60, check=False)
    assert f"DataError: {path}: unpacking it needs more memory" in done.stderr


@pytest.mark.slow
def test_no_record_is_skipped_for_lack_of_memory(tmp_path, monkeypatch):
    """The file is sound, and another rank would read it."""
    (path := tmp_path / "a.txt.xz").write_bytes(lzma.compress(b"one\ntwo\n", preset=9))
    monkeypatch.setenv("FEEDLINE_CACHE", str(tmp_path / "cache"))
    assert len(fl.lines(path)) == 2
    shutil.rmtree(tmp_path / "cache/blocks")
    done = subprocess.run([sys.executable, "-c", SKIP, path], capture_output=True, text=True, timeout=60, check=False)
    assert done.stdout.startswith(f"{path}: unpacking it needs more memory"), done.stderr
