"""`feedline inspect --recipe`."""

import json
import sys

import numpy as np
import pytest
from PIL import Image

from tests.audio.sounds import encoded, put
from tests.video import videos

RECIPES = """
from feedline.vision import IMAGENET, Decode, Mixup, Views

options = {"root": ".", "masks": ["mask"], "boxes": "boxes", "per_box": ["names"], "normalize": IMAGENET}
decode = Decode(40, "pad", **options)
views = Views(decode, Decode(20, "stretch", **options))
mixed = lambda data: data.map(Decode(40, root=".", normalize=IMAGENET)).map(Mixup(2, cutmix=0, alpha=1000))
batched = lambda data: data.map(decode).batch(2)
renamed = lambda data: data.map(decode).rename(image="pixels")
plain = lambda data: data
number = 3

if __name__ == "__main__":
    raise SystemExit("trains")
"""
GREY, YELLOW = [100] * 3, [255, 255, 0]


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    mask = np.zeros((40, 80), np.uint8)
    mask[:, 60:] = 3
    Image.fromarray(mask).save("mask.png")
    shared = {"mask": "mask.png", "boxes": [[4, 4, 50, 36]], "names": ["ü"]}
    with open("a.jsonl", "w") as file:
        for label, level in enumerate([100, 200]):
            Image.new("RGB", (80, 40), (level,) * 3).save(f"{label}.png")
            print(json.dumps({"image": f"{label}.png", "label": label} | shared), file=file)
    (tmp_path / "train.py").write_text(RECIPES)


def sheet_of(report, name):
    return np.asarray(Image.open(report("inspect", "a.jsonl", "--recipe", f"train.py:{name}")["contact_sheet"]))[4:, 4:]


def test_masks_and_boxes_are_drawn_on_the_pixels_before_they_were_normalised(report):
    sheet = sheet_of(report, "decode")
    (cell,) = [cell for cell in (sheet[:40, :40], sheet[:40, 44:84]) if cell[25, 20].tolist() == GREY]
    assert cell[5, 35].tolist() == [124, 116, 104]  # Padding.
    assert cell[20, 24].tolist() == cell[27, 15].tolist() == YELLOW
    assert (np.ptp(cell[20, 27:], axis=1) > 100).tolist() == [False] * 3 + [True] * 10


def test_a_records_views_lie_side_by_side(report):
    sheet = sheet_of(report, "views")
    levels = [sheet[25, 20, 0], sheet[10, 44 + 13, 0], sheet[25, 88 + 20, 0], sheet[10, 132 + 13, 0]]
    assert levels in ([100, 100, 200, 200], [200, 200, 100, 100])


def test_a_function_gives_the_whole_pipeline(report):
    assert sheet_of(report, "mixed")[20, 20].tolist() == pytest.approx([150] * 3, abs=5)


@pytest.mark.parametrize(
    ("place", "message"),
    [
        ("train.py", "as in --recipe train.py:decode"),
        ("other.py:decode", "no Python file"),
        ("train.py:missing", "defines no missing"),
        ("train.py:number", "is no recipe"),
        ("train.py:batched", "before batch()"),
        ("train.py:plain", "ends in no Decode"),
        ("train.py:renamed", "before they are renamed"),
    ],
)
def test_what_is_no_recipe_is_refused(report, place, message):
    assert message in report("inspect", "a.jsonl", "--recipe", place, status=2)["error"]


@pytest.mark.parametrize("name", ["clip", "pipeline"])
def test_a_clip_is_a_row_of_its_frames(tmp_path, report, name):
    put(tmp_path / "videos/a/0.mp4", video := videos.encoded(count=11))
    (tmp_path / "train.py").write_text(
        "from feedline.video import Clip\nfrom feedline.vision import IMAGENET, Decode\n"
        f"clip = Clip(11, Decode({(side := videos.SIDE)}, normalize=IMAGENET))\npipeline = lambda data: data.map(clip)"
    )
    sheet = np.asarray(Image.open(report("inspect", "videos", "--recipe", f"train.py:{name}")["contact_sheet"]))
    row = [sheet[4 : 4 + side, left : left + side] for left in range(4, sheet.shape[1], side + 4)]
    assert np.array_equal(np.transpose(row, (0, 3, 1, 2)), videos.all_frames(video)[::2])


def test_sound_is_a_waveform_with_its_padding(tmp_path, report):
    put(tmp_path / "sounds/0.wav", encoded(seconds=2))
    (tmp_path / "train.py").write_text("from feedline.audio import Decode\ndecode = Decode(8000, 4, mono=False)")
    sheet = np.asarray(Image.open(report("inspect", "sounds", "--recipe", "train.py:decode")["contact_sheet"]))
    heights = (sheet[4:100, 4:228, 0] == 0).sum(axis=0)
    assert (heights[:112].min() > 20, heights[112:].tolist()) == (True, [1] * 112)
