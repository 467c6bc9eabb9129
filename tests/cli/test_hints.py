"""What the commands say of data that needs more options, and that those options work."""

import json
import shlex
import zipfile

import pyarrow as pa
import pyarrow.parquet
import pytest

from tests.audio.sounds import encoded, put
from tests.cli.data import jpeg


def coco(folder):
    for name in ("train2017/1.jpg", "val2017/1.jpg", "masks/1.png"):
        put(folder / "images" / name, jpeg("red"))
    content = {"images": [{"id": 1, "file_name": "1.jpg"}], "annotations": [], "categories": [{"id": 1, "name": "a"}]}
    put(folder / "annotations/instances_val2017.json", json.dumps(content).encode())
    content["annotations"] = [{"id": 1, "image_id": 1, "caption": "Red."}]
    put(folder / "annotations/captions_val2017.json", json.dumps(content).encode())
    return "COCO annotations of the images in val2017/", {"format": "coco", "records": 1}


def kaggle(folder):
    for name in ("train/01", "train/02", "test/01", "test/02"):
        put(folder / f"{name}.jpg", jpeg("red"))
    put(folder / "train.csv", b",id,it's $kind\n0,01,pug\n1,02,golden retriever\n")
    return "ids of the .jpg files in train/", {"format": "file_list", "records": 2, "classes": 2}


def common_voice(folder):
    for name in "abc":
        put(folder / f"clips/{name}.mp3", encoded("mp3"))
    put(folder / "train.tsv", b'client_id\tpath\tsentence\n1\ta.mp3\t"Open\n2\tb.mp3\tshut"\n3\tc.mp3\t"So," I said\n')
    return "Common Voice table of the clips in clips/", {"format": "csv", "records": 3}


def nemo(folder):
    rows = [{"audio_filepath": put(folder / f"wav/{n}.wav", encoded()).name} for n in range(2)]
    put(folder / "train.json", "\n".join(map(json.dumps, rows)).encode())
    return "names the files in wav/", {"format": "jsonl", "records": 2}


@pytest.mark.parametrize("write", [coco, kaggle, common_voice, nemo])
def test_a_folder_with_a_manifest_gets_the_command_that_reads_it(tmp_path, report, write):
    seen, expected = write(folder := tmp_path / "it's `a` $set")
    warnings = report("inspect", folder)["warnings"]
    assert not any("--format" in each or "one folder a class" in each for each in warnings)
    _, description, command = warnings[0].split("\n")
    assert seen in description
    found = report(*shlex.split(command)[1:])
    assert found | expected | {"bad": [], "warnings": []} == found
    assert found["contact_sheet"] or found["durations"]


def test_verify_says_that_it_did_not_open_the_files_of_ids(tmp_path, report):
    kaggle(tmp_path)
    [warning] = report("verify", tmp_path / "train.csv", "--workers=0")["warnings"]
    assert report("verify", *shlex.split(warning.split("\n")[-1])[2:], "--workers=0")["images"] == 2


@pytest.mark.parametrize("options", [[], ["-o", "classes=sorted"]])
def test_a_table_of_ids_gets_its_options_although_it_has_a_root(tmp_path, text, report, options, monkeypatch):
    kaggle(tmp_path)
    put(tmp_path / "train.csv", b"id,breed\n01,pug\n02,dingo\n")
    monkeypatch.chdir(tmp_path)
    said = text("verify", "train.csv", "--root=train", "--workers=0", *options, status=1 if options else 2)
    assert report("verify", *shlex.split(said.splitlines()[-1])[2:], "--workers=0")["images"] == 2


def test_a_table_of_ids_with_several_other_columns_asks_which_has_the_labels(tmp_path, report):
    kaggle(tmp_path)
    put(tmp_path / "train.csv", b"id,age,target\n01,45,0\n02,50,1\n")
    *_, command, more = report("inspect", tmp_path)["warnings"][0].split("\n")
    assert more.endswith("add one of these to the columns: age, target.")
    found = report(*shlex.split(command.replace('["id"]', '["id", "target"]'))[1:])
    assert [example["label"] for example in found["examples"]] == [0, 1]


def test_a_file_of_captions_names_the_source_that_reads_it(tmp_path, text, report):
    coco(tmp_path)
    path = tmp_path / "annotations/captions_val2017.json"
    assert 'jsonl(path, field="annotations")' in text("inspect", path, "--root", tmp_path, status=2)
    assert report("inspect", path, "-o", "field=annotations")["examples"][0]["caption"] == "Red."


@pytest.mark.parametrize("command", [["inspect"], ["verify", "--workers=0"]])
def test_a_field_of_media_that_no_record_has_is_reported(tmp_path, report, command):
    nemo(tmp_path)
    [warning] = report(*command, tmp_path / "train.json", "--root", tmp_path / "wav", "--media=audio")["warnings"]
    assert "was found in 2 records.\nCheck any --media" in warning


def test_a_name_cannot_add_a_line_to_the_command(tmp_path, text):
    kaggle(tmp_path / "a\nrm b\x1b[2J")
    lines = text("inspect", tmp_path / "a\nrm b\x1b[2J").split("\n")
    assert all(line.isprintable() and not line.startswith("rm") for line in lines)


def test_a_table_that_names_no_file_is_no_manifest(tmp_path, report):
    kaggle(tmp_path)
    put(tmp_path / "train.csv", b"epoch,loss\n1,0.5\n2,0.4\n")
    put(tmp_path / "broken.csv.gz", b"\x1f\x8b")
    assert "Not read as csv" in report("inspect", tmp_path)["warnings"][0]


def test_partition_columns_that_are_left_out_are_named(tmp_path, report):
    pa.parquet.write_to_dataset(pa.table({"n": [1, 2], "lang": ["en", "de"], "zip": [1, 2]}), tmp_path, ["lang", "zip"])
    [warning] = report("inspect", tmp_path)["warnings"]
    assert "lang, zip.\nAdd -o partitions=true" in warning
    found = report("inspect", tmp_path, "-o", "partitions=true")
    assert ([field["name"] for field in found["fields"]], found["warnings"]) == (["n", "lang", "zip"], [])


@pytest.mark.parametrize(
    ("members", "said"),
    [
        ({"in/a.tsv": "a\tb\n1\t2\n", "__MACOSX/._a.txt": ""}, "Format   csv"),
        ({"a.jsonl": "{}\n"}, "Format   jsonl"),
        ({"a": "a,b\n1,2\n"}, "Format   csv"),
        ({"a": '{"a":1,"b":2}\n'}, "Format   jsonl"),
        ({"a": "\x01,\x02\n"}, "Pass --format"),
        ({"a.jpg": ""}, "Pass --format"),
        ({"train.csv": "", "test.csv": ""}, "holds 2 files (train.csv, test.csv)"),
    ],
)
def test_a_zip_has_the_format_of_its_one_file(tmp_path, text, members, said):
    with zipfile.ZipFile(tmp_path / "data.zip", "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    for path in tmp_path, tmp_path / "data.zip":
        assert said in text("inspect", path, status=0 if said.startswith("Format") else 2)


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("a.tsv", b'a\tb\n1\t"Open\n2\tshut"\n', "pass quote=None"),
        ("a.json", b'{"data": [{"a": 1}, {"a": 2}]}', "seems to be one JSON object"),
    ],
)
def test_the_doubts_of_a_scan_are_in_the_report(tmp_path, text, report, name, content, said):
    command = "verify", put(tmp_path / name, content), "--workers=0"
    assert [said in warning for warning in report(*command)["warnings"]] == [True]
    assert "none bad. See 1 warning below.\nWarning: " in (printed := text(*command))
    assert printed.count(said) == 1
