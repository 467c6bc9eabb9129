"""`make demo`, whole, and the parts of it that decide what it reads and whether it passes."""

import copy
import importlib
import sys

import pytest
from PIL import Image

import feedline as fl
from tests.ranks.launch import ROOT, run

pytestmark = pytest.mark.slow


@pytest.fixture
def demo(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    return importlib.import_module("demo")


def write_images(folder, names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (40, 30)).save(folder / name)


def test_the_demo_survives_its_kill_and_leaves_nothing_running():
    done = run(sys.executable, "examples/demo.py")
    assert done.returncode == 0, done.stdout
    for phrase in ("images a second", "killed by SIGKILL", "steps 17 to 30", "all 30 steps held the same records"):
        assert phrase in done.stdout


def test_a_bad_image_ends_the_demo_with_its_name_and_no_traceback(tmp_path):
    write_images(tmp_path, ["a.jpg", "b.jpg", "c.jpg"])
    (tmp_path / "empty.jpg").touch()
    done = run(sys.executable, "examples/demo.py", str(tmp_path))
    assert done.returncode == 1
    assert "empty.jpg" in done.stdout
    assert "Traceback" not in done.stdout


def test_the_comparison_notices_other_pixels_and_a_missing_step(demo):
    whole = [{"step": step, "records": [[f"{step}.jpg", 0, "digest"]]} for step in range(1, 31)]
    killed, resumed = whole[:18], copy.deepcopy(whole[16:])
    assert demo.differences(whole, killed, resumed) == []
    (problem,) = demo.differences(whole, killed, resumed[1:])
    assert "should have taken steps 17 to 30" in problem
    resumed[3]["records"][0][2] = "another"
    assert demo.differences(whole, killed, resumed) == ["Step 20 of the resumed run held other records or pixels."]


@pytest.mark.parametrize(
    ("images", "texts", "labels"),
    [
        (["cat/a.jpg", "dog/b.jpg"], {"README.txt": "Pets, version 2\n"}, [0, 1]),
        (["all/a.jpg", "all/b c.jpg"], {"train.csv": "name,label\nall/a.jpg,7\nall/b c.jpg,999\n"}, [7, 999]),
        (["a.jpg", "b c.PNG", "._a.jpg"], {"a.txt": "a caption"}, [0, 0]),
    ],
    ids=["class folders", "a list inside", "loose images"],
)
def test_a_folder_is_read_by_what_it_holds(demo, tmp_path, images, texts, labels):
    write_images(tmp_path / "data", images)
    for name, text in texts.items():
        (tmp_path / "data" / name).write_text(text)
    path, count, _ = demo.demo_data.find(tmp_path / "data", tmp_path)
    records = list(fl.image_folder(path) if path.is_dir() else fl.file_list(path))
    assert count == 2
    assert [record["label"] for record in records] == labels
    assert [record["image"] for record in records] == [(tmp_path / "data" / name).read_bytes() for name in images[:2]]
