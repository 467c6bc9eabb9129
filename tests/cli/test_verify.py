import gzip
import json
import os
import pty
import subprocess
import sys

import pytest

from tests.cli.data import jpeg, write_every_format, write_images, write_tar


def places(found, folder):
    return [fault["where"].removeprefix(f"{folder}/") for fault in found["bad"]]


@pytest.mark.parametrize("path", ["images", "images/list.txt", "rows", "a.csv", "a.parquet", "a.feather", "a.tar"])
def test_sound_data_exits_with_0(tmp_path, report, path):
    write_every_format(tmp_path)
    found = report("verify", tmp_path / path, "--workers", 0)
    assert (found["records"], found["images"], found["bad"]) == (6, 6 * ("images" in path or "tar" in path), [])


@pytest.mark.parametrize("workers", [0, 2])
def test_it_lists_every_bad_image(tmp_path, report, workers):
    write_images(tmp_path, each=70)
    (tmp_path / "blue/3.jpg").write_bytes(b"")
    (tmp_path / "red/1.jpg").write_bytes(jpeg("red")[:-20])
    (tmp_path / "red/69.jpg").unlink()
    found = report("verify", tmp_path / "list.txt", "--workers", workers, status=1)
    assert places(found, tmp_path) == ["blue/3.jpg", "red/1.jpg", "red/69.jpg"]
    assert (found["records"], found["images"]) == (140, 137)


def test_a_bad_file_hides_no_bad_record_of_another(tmp_path, report, text):
    (tmp_path / "a.jsonl.gz").write_bytes(gzip.compress(b"1\n" * 1000)[:-9])
    (tmp_path / "b.jsonl").write_text("1\n\n{\n" + "2\n" * 100 + "x\n")
    found = report("verify", tmp_path, "--workers", 0, status=1)
    assert places(found, tmp_path) == ["a.jsonl.gz", "b.jsonl, line 3", "b.jsonl, line 104"]
    printed = text("verify", tmp_path, "--workers", 0, status=1)
    assert f"{tmp_path}/b.jsonl, line 3: not valid JSON" in printed
    assert "Read 103 records as jsonl: 3 bad." in printed


def test_it_decodes_the_images_inside_an_archive(tmp_path, report):
    write_tar(tmp_path / "a.tar", {"a.jpg": jpeg("red"), "a.txt": b"", "b.png": b"no image"})
    [fault] = report("verify", tmp_path, "--workers", 0, status=1)["bad"]
    assert "b.png" in fault["where"]
    assert fault["problem"].startswith("not an image")


@pytest.mark.slow
def test_in_a_terminal_the_bar_goes_to_stderr_and_the_json_stays_clean(tmp_path):
    write_images(tmp_path, each=70)
    program = "import feedline._storage.progress as p; p._QUIET_SECONDS = 0; import feedline.__main__"
    ours, theirs = pty.openpty()
    command = [sys.executable, "-c", program, "verify", tmp_path, "--json"]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=theirs, text=True, timeout=120, check=True)
    os.close(theirs)
    assert b"Verifying" in os.read(ours, 1 << 16)
    os.close(ours)
    assert json.loads(done.stdout)["records"] == 140


def test_a_csv_of_names_and_labels_has_its_images_opened(tmp_path, report):
    (write_images(tmp_path) / "train.csv").write_text("path,label\nred/0.jpg,1\nred/gone.jpg,1\n")
    assert places(report("verify", tmp_path / "train.csv", "--workers", 0, status=1), tmp_path) == ["red/gone.jpg"]
