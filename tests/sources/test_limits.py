"""Input past a stated limit is refused by a process whose memory and CPU time are capped, with no limit patched."""

import gzip
import os
import subprocess
import sys
import tarfile

import pytest
import zstandard

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's RLIMIT_DATA")]

MIB = 1 << 20
CAPPED = """
import functools, resource, sys
import feedline as fl

if "file_list" in sys.argv[1]:
    import pyarrow.compute

with open("/proc/self/status") as status:
    used = next(int(line.split()[1]) << 10 for line in status if line.startswith("VmData"))
resource.setrlimit(resource.RLIMIT_DATA, (used + (int(sys.argv[2]) << 20),) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))

def load(**changes):
    loader = fl.Loader(fl.sequence(range(9)).batch(3))
    loader.load_state_dict(loader.state_dict() | changes)

try:
    exec(sys.argv[1])
except (fl.DataError, fl.StateError) as error:
    print(error)
"""


def refusal(folder, code, spare_mib=256):
    """What `code` raises, with this much memory beyond what the imports took."""
    variables = {**os.environ, "FEEDLINE_CACHE": str(folder / "cache"), "ARROW_DEFAULT_MEMORY_POOL": "system"}
    command = [sys.executable, "-c", CAPPED, code, str(spare_mib)]
    result = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr[-2000:]
    return result.stdout


def sparse(path, start, size):
    """Zeros follow `start`, and take no disk."""
    with path.open("wb") as file:
        file.write(start)
        file.truncate(len(start) + size)


@pytest.mark.parametrize(
    ("call", "start", "message"),
    [
        ("fl.lines('data')[1]", b"a\n", "line 2: larger than the limit of 128 MiB"),
        ("list(fl.jsonl('data').stream(1))", b"1\n", "line 2: larger than the limit of 128 MiB"),
        ("fl.file_list('data')", b"a.jpg 1\n" * 1000, "line 1001: longer than the limit of 8192 bytes"),
        ("len(fl.lines('data', index='data'))", b"a\n", "not an index"),
    ],
    ids=["lines", "a stream of JSON", "a list", "an index"],
)
def test_a_line_larger_than_memory(tmp_path, call, start, message):
    sparse(tmp_path / "data", start, 300 * MIB)
    assert message in refusal(tmp_path, call)


def test_a_csv_line_larger_than_memory(tmp_path):
    sparse(tmp_path / "data", b"a,b\n" + b"1,2\n" * 200 + b"3,", 2048 * MIB)
    assert "line 202: larger than the limit of 128 MiB" in refusal(tmp_path, "len(fl.csv('data'))", 512)


def test_a_csv_cell_of_many_lines(tmp_path):
    with (tmp_path / "data").open("wb") as file:
        file.write(b"a,b\n" + b"1,2\n" * 200 + b'3,"')
        for _ in range(140):
            file.seek(MIB, os.SEEK_CUR)
            file.write(b"\n")
        file.write(b'"\n')
    assert "line 202: a quote is not closed" in refusal(tmp_path, "fl.csv('data')[200]", 1024)


def test_deep_json(tmp_path):
    (tmp_path / "data").write_bytes(b"1\n" + b"[" * 30 * MIB)
    assert "line 2: nested deeper than the limit of 200" in refusal(tmp_path, "fl.jsonl('data')[1]")


@pytest.mark.parametrize("pack", [gzip.compress, zstandard.compress], ids=["gzip", "zstd"])
def test_a_bomb_of_10_gib(tmp_path, pack):
    (tmp_path / "data").write_bytes(pack(b"a" * (8 * MIB - 1) + b"\n") * 1280)
    assert "more than 500 times its size" in refusal(tmp_path, "len(fl.lines('data'))")


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        (tarfile.XHDTYPE, "a header is larger than the limit of 1 MiB"),
        (tarfile.GNUTYPE_LONGNAME, "a header is larger than the limit of 1 MiB"),
        (tarfile.REGTYPE, "member a.jpg: larger than the limit of 1024 MiB"),
    ],
    ids=["pax header", "long name", "record"],
)
def test_a_tar_member_of_2_gib(tmp_path, kind, message):
    member = tarfile.TarInfo("a.jpg")
    member.type, member.size = kind, 2048 * MIB
    sparse(tmp_path / "data", member.tobuf(tarfile.GNU_FORMAT), member.size + 1024)
    assert message in refusal(tmp_path, "fl.tar('data')[0]")


@pytest.mark.parametrize(
    "value",
    ["functools.reduce(lambda inner, _: [inner], range(10**5), [])", "[[[0] * 10**4] * 10**4] * 10**2"],
    ids=["deep", "huge"],
)
def test_a_state(tmp_path, value):
    code = f"load(lanes=dict(cursors={{'0': [1, {value}]}}))"
    assert "past the limit of 10,000,000 values or 200 levels" in refusal(tmp_path, code)
