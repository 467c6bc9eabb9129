"""`inspect` and `verify` on sound."""

import json
import sys

import pytest

from tests.audio.sounds import encoded, put
from tests.cli.data import write_tar

SECONDS = [0.3, 0.4, 1.5]


@pytest.mark.parametrize(
    ("path", "format"), [("clips", "audio_folder"), ("clips/*.flac", "files"), ("0.tar", "tar"), ("0.jsonl", "jsonl")]
)
def test_inspect_shows_a_histogram_of_durations(path, format, tmp_path, report, text):
    members = {f"{n}.flac": encoded("flac", each) for n, each in enumerate(SECONDS)}
    write_tar(tmp_path / "0.tar", members)
    for name, data in members.items():
        put(put(tmp_path / "clips" / name, data).with_suffix(".txt"), b"a transcript")
    lines = (json.dumps({"audio_filepath": "a.wav", "duration": each}) for each in SECONDS)
    put(tmp_path / "0.jsonl", "\n".join(lines).encode())
    found = report("inspect", tmp_path / path)
    assert found["format"] == format
    assert [tuple(bin.values()) for bin in found["durations"]["histogram"]] == [(0.25, 0.5, 2), (0.5, 1, 0), (1, 2, 1)]
    assert "3 sampled clips: mean 0.73, median 0.40, longest 1.50" in text("inspect", tmp_path / path)


def test_without_the_extra_inspect_does_the_rest(tmp_path, report, monkeypatch):
    write_tar(tmp_path / "0.tar", {"a.flac": encoded("flac")})
    monkeypatch.setitem(sys.modules, "soundfile", None)
    found = report("inspect", tmp_path)
    assert (found["records"], found["durations"]) == (1, None)


@pytest.mark.slow
def test_verify_decodes_sound_to_its_end(tmp_path, report):
    for name, data in {"a.mp3": encoded("mp3"), "cut.flac": encoded("flac", 1.5)[:-50], "empty.wav": b""}.items():
        put(tmp_path / name, data)
    found = report("verify", tmp_path, "--workers=1", status=1)
    assert (found["records"], found["sounds"]) == (3, 1)
    assert [fault["where"] for fault in found["bad"]] == [str(tmp_path / name) for name in ("cut.flac", "empty.wav")]
