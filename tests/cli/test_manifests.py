"""The commands on the files that a manifest names."""

import gzip
import json
import shlex
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from PIL import Image

import feedline as fl
from feedline.audio import Decode
from tests.audio.sounds import encoded, put
from tests.cli.data import jpeg, write_images
from tests.video import videos

MEDIA = {
    "images": ("jpg", lambda: jpeg("red")),
    "sounds": ("flac", lambda: encoded("flac")),
    "videos": ("mp4", lambda: videos.encoded(count=3)),
}


@pytest.fixture(autouse=True)
def _in_its_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def verify(report):
    return lambda *arguments, status=0: report("verify", *arguments, "--workers=0", status=status)


def write_manifest(path, rows):
    if path.suffix == ".parquet":
        pa.parquet.write_table(pa.Table.from_pylist(rows), path)
        return path
    mark = "\t" if path.suffix == ".tsv" else ","
    table = [mark.join(map(str, cells)) for cells in [rows[0], *(row.values() for row in rows)]]
    data = "\n".join(map(json.dumps, rows) if "json" in path.suffix else table).encode()
    return put(path, gzip.compress(data) if path.suffix == ".gz" else data)


@pytest.mark.parametrize("kind", MEDIA)
@pytest.mark.parametrize("name", ["a.csv", "a.tsv", "a.csv.gz", "a.jsonl", "a.json", "a.parquet"])
def test_verify_opens_the_named_files_or_says_how_to(tmp_path, text, verify, name, kind):
    suffix, make = MEDIA[kind]
    put(tmp_path / f"it's $here/good.{suffix}", make())
    put(tmp_path / f"it's $here/cut.{suffix}", make()[: len(make()) // 2])
    write_manifest(tmp_path / name, [{"path": f"{stem}.{suffix}", "who": "a"} for stem in ("good", "cut", "gone")])
    assert "none bad, but did not open 3 files that they name" in text("verify", name, "--workers=0")
    found = verify(name)
    assert (found[kind], found["unopened"]) == (0, 3)
    found = verify(name, *shlex.split(found["warnings"][0].partition("To open them, add ")[2]), status=1)
    assert (found["records"], found[kind], found["unopened"], found["warnings"]) == (3, 1, 0, [])
    assert [name in fault["where"] for fault in found["bad"]] == [True, True]
    assert [found["bad"][n]["problem"].count(f"{stem}.{suffix}") for n, stem in enumerate(["cut", "gone"])] == [1, 1]


@pytest.mark.parametrize("name", ["a.json", "a.csv"])
def test_a_part_of_a_sound_is_bad_where_decode_refuses_it(tmp_path, report, verify, name):
    put(tmp_path / "a.flac", encoded("flac", 1.5)[:-50])
    parts = [(0, 0.25), (0.25, 0.5), (1.25, 0.25), (0, 0), (2, 0.1), (1, 9), (-1, 1), ("soon", 1)]
    rows = [{"audio": "a.flac", "offset": offset, "duration": duration} for offset, duration in parts]
    found = verify(write_manifest(tmp_path / name, rows), "--root=.", status=1)
    refused = [int(fault["where"].rpartition(" ")[2]) - 1 - (name == "a.csv") for fault in found["bad"]]
    assert refused == [2, 3, 4, 5, 6, 7]
    for number in refused:
        with pytest.raises(fl.DataError):
            Decode(8000, root=".")(rows[number])
    durations = report("inspect", write_manifest(tmp_path / name, rows[:2]), "--root=.")["durations"]
    assert (durations["mean"], durations["longest"]) == (0.375, 0.5)


def test_inspect_draws_and_times_the_named_files(tmp_path, report):
    write_images(tmp_path / "media", each=1)
    write_manifest(tmp_path / "a.jsonl", [{"images": ["red/0.jpg"]}, {"turn": {"image": "blue/0.jpg"}}])
    assert "--root" in report("inspect", "a.jsonl")["warnings"][0]
    pixels = np.asarray(Image.open(report("inspect", "a.jsonl", "--root=media", "--size=20")["contact_sheet"]))
    assert [int(pixels[14, left].argmax()) for left in (14, 38)] == [0, 2]
    put(tmp_path / "media/a.mp4", videos.encoded(count=12))
    found = report("inspect", write_manifest(tmp_path / "a.csv", [{"video": "a.mp4", "label": 1}]), "--root=media")
    assert (found["durations"]["longest"], Image.open(found["contact_sheet"]).width) == (12 / 25, 6 * 228 + 4)


@pytest.mark.parametrize(
    ("name", "content", "options", "format", "kind"),
    [
        ("a.txt", "a.mp4 3\n", [], "file_list", "videos"),
        ("a.csv", "a.flac,3\n", ["--root=."], "file_list", "sounds"),
        ("a.csv", "id,label\na,3\n", ["-o", "suffix=.flac"], "file_list", "sounds"),
        ("a.csv", "label,path,who\n3,a.jpg,b\n", ["--root=."], "file_list", "images"),
        ("a.txt", "# From b.jpg\na.jpg 3\n", ["--root=."], "file_list", "images"),
        ("a.txt", "a.flac\n", ["--root=."], "lines", "sounds"),
        ("a.tsv", 'path\tsentence\na.flac\t"So\n', ["--root=.", "-o", "quote=None"], "csv", "sounds"),
    ],
)
def test_lists_and_tables_are_told_apart(tmp_path, verify, name, content, options, format, kind):
    for suffix, make in MEDIA.values():
        put(tmp_path / f"a.{suffix}", make())
    found = verify(put(tmp_path / name, content.encode()), *options)
    assert (found["format"], found["records"], found[kind]) == (format, 1, 1)


@pytest.mark.parametrize(
    "content", [b"path,label\na.jpg,1\nb.jpg,2\nc.jpg,\n", b"label,path\n1,a.jpg\n2,b.jpg\n,c.jpg\n"]
)
def test_a_malformed_list_of_images_is_not_read_as_a_table(tmp_path, verify, content):
    put(tmp_path / "a.csv", content)
    assert "line 4" in verify("a.csv", "--root=.", status=2)["error"]


def test_what_is_passed_over_is_said(tmp_path, verify, text, monkeypatch):
    put(tmp_path / "a.flac", encoded("flac"))
    rows = [{"audio": name, "from": "b.wav"} for name in ("a.flac", "", "http://127.0.0.1:9/a.flac")]
    write_manifest(tmp_path / "a.jsonl", rows)
    assert len(verify("a.jsonl", "--root=.", status=1)["bad"]) == 3
    found = verify("a.jsonl", "--root=.", "--media=audio")
    assert (found["sounds"], found["unopened"]) == (1, 1)
    assert ["No URL" in found["warnings"][0], "found in 1 record" in found["warnings"][1]] == [True, True]
    monkeypatch.setitem(sys.modules, "soundfile", None)
    assert "its `audio` extra" in verify("a.jsonl", "--root=.", "--media=audio")["warnings"][-1]
    assert "Leave --root out" in text("bench", "a.jsonl", "--root=.", status=2)


def test_a_signed_url_counts_as_a_name_and_is_shown_without_its_credentials(tmp_path, verify):
    rows = [{"image": f"http://user:SECRET@127.0.0.1:9/a.jpg?signature={'SECRET' * 300}"}]
    found = verify(write_manifest(tmp_path / "a.jsonl", rows))
    assert found["unopened"] == 1
    assert "such as http://127.0.0.1:9/a.jpg, that" in found["warnings"][0]


def test_names_beside_the_bytes_are_not_looked_for(tmp_path, verify):
    rows = [{"path": "gone.mp4", "image": jpeg("red"), "audio": {"bytes": encoded(), "path": "gone.wav"}}]
    found = verify(write_manifest(tmp_path / "a.parquet", rows))
    assert (found["images"], found["sounds"], found["videos"], found["unopened"]) == (1, 1, 0, 0)


def test_a_sound_that_is_not_read_is_bad_only_where_a_manifest_names_it(tmp_path, verify):
    put(tmp_path / "a.m4a", data := b"\0\0\0\x14ftypM4A ")
    assert verify(write_manifest(tmp_path / "a.parquet", [{"m4a": data}]))["bad"] == []
    assert len(verify(write_manifest(tmp_path / "a.jsonl", [{"audio": "a.m4a"}]), "--root=.", status=1)["bad"]) == 1


@pytest.mark.slow
def test_workers_open_the_files_and_their_warnings_reach_the_report(tmp_path, report):
    put(tmp_path / "a.wav", encoded())
    put(tmp_path / "a.tsv", b"path\ttext\n" + b"a.wav\tplain\n" * 70 + b'a.wav\t"Open\nb.wav\tshut"\n')
    found = report("verify", "a.tsv", "--workers=1")
    assert ["line 72: a quote opens here" in each for each in found["warnings"]] == [False, True]
    assert report("verify", "a.tsv", "--workers=1", "--root=.")["sounds"] == 71
