import numpy as np
import pytest

from feedline._cli.opening import _parsed
from tests.audio.sounds import write_clips
from tests.cli.data import jpeg, write_images, write_tar
from tests.layouts.writing import write

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("_warnings_are_shown")]


@pytest.fixture
def _warnings_are_shown(_no_unexpected_warning, recwarn):
    """`recwarn` undoes the filter that makes them errors."""


@pytest.mark.parametrize("paths", [[""], ["00000.parquet", "00000.tar", "00000_stats.json"], ["00000.{parquet,tar}"]])
def test_verify_finds_a_bad_image_in_a_shard_beside_its_table(tmp_path, text, paths):
    write(tmp_path, "00000.parquet 00000_stats.json")
    write_tar(tmp_path / "00000.tar", {"0.jpg": jpeg("red"), "1.jpg": jpeg("red")[:200]})
    shown = text("verify", *(tmp_path / path for path in paths), "--workers=0", status=1)
    assert "Read 2 records as tar and decoded 1 image: 1 bad." in shown
    assert f"Warning: Not read as parquet: 1 file, such as {tmp_path}/00000.parquet" in shown


@pytest.mark.parametrize(
    ("layout", "expected"),
    [
        ("0.jpg 0.json 0.txt 0.caption.txt 1.jpg 1.json 1.txt", "files"),
        ([f"{kind}/{n}.{end}" for n in range(260) for kind, end in (("boxes", "txt"), ("x", "jpg"))], "image_folder"),
        ("rows.parquet a.json b.json", "parquet"),
        ("0.jsonl 1.jsonl about.txt logo.png", "jsonl"),
        ("0.json 1.json", "jsonl"),
    ],
    ids=["captions", "labels", "statistics", "strays", "only JSON"],
)
def test_sidecars_do_not_decide_the_format(tmp_path, report, layout, expected):
    assert report("index", write(tmp_path, layout))["format"] == expected


def test_a_small_json_file_does_not_hide_token_files(tmp_path, report):
    np.save(write(tmp_path, "meta.json") / "rows.npy", np.ones((3, 8), np.uint16))
    assert report("index", tmp_path)["format"] == "tokens"


def test_the_commands_take_a_split(tmp_path, report, text):
    write(tmp_path, "train/0.jsonl train/1.jsonl test/0.jsonl")
    for command in (["inspect"], ["index"], ["verify", "--workers=0"]):
        assert report(*command, tmp_path, "--split", "train")["records"] == 2
    assert "Choose among test, train." in text("bench", tmp_path, "--split", "val", status=2)
    assert f"Warning: {tmp_path}: holds the splits test, train" in text("index", tmp_path)


def test_a_split_of_images_may_have_classes_or_not(tmp_path, report):
    write_images(tmp_path / "classes/train")
    write(tmp_path / "loose", "train/0.jpg test/0.jpg")
    found = [report("index", tmp_path / name, "--split=train") for name in ("classes", "loose")]
    assert [(each["format"], each["records"]) for each in found] == [("image_folder", 6), ("files", 1)]


def test_an_option_may_be_false_as_python_spells_it():
    assert [_parsed(f"arrays={value}")[1] for value in ("False", "false", "True")] == [False, False, True]


def test_files_that_a_folder_of_classes_leaves_out_are_named(tmp_path, text):
    shown = text("index", write(write_images(tmp_path), "red/scan.dcm"))
    assert f"tell no format: 1 file, such as {tmp_path}/red/scan.dcm" in shown


def test_sound_and_video_have_splits_and_sidecars(tmp_path, report):
    for split, count in {"train": 2, "test": 1}.items():
        write_clips(tmp_path / "sound" / split, count)
        write(tmp_path / "video" / split, [f"cat/{n}.{end}" for n in range(count) for end in ("mp4", "jpg", "b.jpg")])
    found = [report("index", tmp_path / name, "--split=train") for name in ("sound", "video")]
    assert [(each["format"], each["records"]) for each in found] == [("audio_folder", 2), ("video_folder", 2)]
