"""A compressed file whose header asks for more memory than there is."""

import subprocess
import sys
import zipfile

import pytest

READ = """
import resource, sys
import feedline as fl
resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
list(fl.lines(sys.argv[1]).stream(lanes=1))
"""


@pytest.mark.slow
def test_a_zip_that_asks_for_a_huge_dictionary_is_named(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "a.zip", "w", zipfile.ZIP_LZMA) as archive:
        archive.writestr("a.txt", "one\ntwo\n")
    path.write_bytes(path.read_bytes().replace(b"\x5d\0\0\x80\0", b"\x5d\0\0\0\xf0", 1))
    done = subprocess.run([sys.executable, "-c", READ, path], capture_output=True, text=True, timeout=60, check=False)
    assert f"DataError: {path}: unpacking it needs more memory" in done.stderr
