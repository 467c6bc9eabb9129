"""`inspect` and `verify` on video."""

import sys

import numpy as np
import pytest
from PIL import Image

from tests.cli.data import write_tar
from tests.video.videos import SIDE, all_frames, encoded


@pytest.mark.parametrize(("path", "format"), [("videos", "video_folder"), ("videos/a", "files"), ("0.tar", "tar")])
def test_inspect_shows_frames_and_durations(path, format, tmp_path, report):
    members = {"0.mp4": encoded(count=12), "1.webm": encoded("webm", "vp9", 3)}
    write_tar(tmp_path / "0.tar", members)
    (tmp_path / "videos/a").mkdir(parents=True)
    for name, data in members.items():
        (tmp_path / "videos/a" / name).write_bytes(data)
    found = report("inspect", tmp_path / path, f"--size={SIDE}")
    assert found["format"] == format
    assert ["video"] in [field["types"] for field in found["fields"]]
    assert (found["durations"]["sampled"], found["durations"]["longest"]) == (2, 12 / 25)
    sheet = np.asarray(Image.open(found["contact_sheet"])).transpose(2, 0, 1)
    first_row = [sheet[:, 4 : 4 + SIDE, left : left + SIDE] for left in range(4, sheet.shape[2], SIDE + 4)]
    assert np.array_equal(first_row, all_frames(members["0.mp4"])[::2])


def test_inspect_names_each_video_that_the_sheet_lacks_once(tmp_path, report):
    last_frame = (video := encoded(count=6)).index(b"moov") - 20
    files = {
        "a.mp4": video,
        "empty.mp4": b"",
        "end.mp4": video[: last_frame - 200] + bytes(220) + video[last_frame + 20 :],
    }
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    found = report("inspect", tmp_path)
    assert [fault["where"] for fault in found["bad"]] == [str(tmp_path / name) for name in ("empty.mp4", "end.mp4")]


@pytest.mark.parametrize("command", [["inspect"], ["verify", "--workers=0"]])
def test_without_the_extra_the_commands_do_the_rest(command, tmp_path, report, monkeypatch):
    write_tar(tmp_path / "0.tar", {"a.mp4": b"not looked at"})
    monkeypatch.setitem(sys.modules, "av", None)
    found = report(*command, tmp_path)
    assert (found["records"], found["bad"]) == (1, [])


@pytest.mark.slow
def test_verify_decodes_every_frame(tmp_path, report):
    last_frame = (video := encoded()).index(b"moov") - 20
    files = {"a.mp4": video, "empty.mp4": b"", "end.mp4": video[: last_frame - 200] + bytes(200) + video[last_frame:]}
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    found = report("verify", tmp_path, "--workers=1", status=1)
    assert (found["records"], found["videos"]) == (3, 1)
    assert [fault["where"] for fault in found["bad"]] == [str(tmp_path / name) for name in ("empty.mp4", "end.mp4")]
