"""A file that would block a read is an error that names it, and Ctrl-C ends a read that blocks all the same."""

import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import Future

import pytest

import feedline as fl
from tests.contract.file_pipelines import as_arrow, as_csv, as_jsonl, as_lines, as_parquet, as_tar, shards
from tests.sources.reading import write_files, written

DEADLINE = 30
FORMATS = {
    fl.lines: as_lines,
    fl.jsonl: as_jsonl,
    fl.csv: as_csv,
    fl.parquet: as_parquet,
    fl.arrow: as_arrow,
    fl.tar: as_tar,
}


def in_time(function):
    """On a daemon thread, so that a hang fails the test and not the whole run."""

    def run():
        try:
            future.set_result(function())
        except Exception as error:
            future.set_exception(error)

    future = Future()
    threading.Thread(target=run, daemon=True).start()
    return future.result(DEADLINE)


def pipe_at(path):
    path.unlink(missing_ok=True)
    os.mkfifo(path)
    return path


@pytest.mark.parametrize("source", [*FORMATS, fl.file_list])
def test_a_named_pipe_is_refused_at_the_call(tmp_path, source):
    with pytest.raises(fl.DataError, match="pipe: not a regular file"):
        in_time(lambda: source(pipe_at(tmp_path / "pipe")))


@pytest.mark.parametrize("when", ["index", "write_index", "stream", "read"])
@pytest.mark.parametrize("source", FORMATS)
def test_a_file_that_becomes_a_pipe_is_named(tmp_path, source, when):
    folder = shards(tmp_path, 17, FORMATS[source])
    data = source(folder)
    if when == "read":
        len(data)
    pipe_at(folder / "part-0")
    uses = {
        "index": lambda: len(data),
        "write_index": lambda: fl.write_index(data, tmp_path / "index.json"),
        "stream": lambda: list(data.stream(lanes=1)),
        "read": lambda: list(data),
    }
    with pytest.raises(fl.DataError, match="part-0: the file has changed"):
        in_time(uses[when])


@pytest.mark.parametrize("pattern", ["", "*.jsonl"])
def test_folders_and_globs_leave_pipes_out(tmp_path, pattern):
    written(tmp_path, "1\n", "a.jsonl")
    (tmp_path / "link.jsonl").symlink_to(pipe_at(tmp_path / "b.jsonl"))
    assert in_time(lambda: list(fl.jsonl(tmp_path / pattern))) == [1]


@pytest.mark.parametrize(
    ("source", "path"), [(fl.files, "cats"), (fl.files, "cats/a.jpg"), (fl.image_folder, ""), (fl.file_list, "list")]
)
def test_a_record_that_is_a_pipe_is_named(tmp_path, source, path):
    written(write_files(tmp_path, "cats/a.jpg"), "cats/a.jpg 0\n", "list")
    data = source(tmp_path / path)
    pipe_at(tmp_path / "cats/a.jpg")
    with pytest.raises(fl.DataError, match=r"a\.jpg: not a regular file"):
        in_time(lambda: data[0])


STUCK = """
import os, signal, sys
import feedline as fl
from feedline._storage.data_file import DataFile

def read_from_a_dead_mount(file, ranges):
    os.kill(os.getpid(), signal.SIGINT)
    open("pipe")

signal.signal(signal.SIGINT, signal.default_int_handler)
data = fl.jsonl("a.jsonl")
DataFile.read_ranges = read_from_a_dead_mount
exec(sys.argv[1])
"""


@pytest.mark.slow
@pytest.mark.parametrize("call", ["len(data)", "fl.write_index(data, 'index.json')"])
def test_one_ctrl_c_ends_an_indexing_whose_thread_is_blocked(tmp_path, call):
    written(tmp_path, "1\n", "a.jsonl")
    pipe_at(tmp_path / "pipe")
    result = subprocess.run([sys.executable, "-c", STUCK, call], cwd=tmp_path, capture_output=True, timeout=DEADLINE)
    assert result.returncode == -signal.SIGINT, result.stderr
