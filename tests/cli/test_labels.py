"""The commands on COCO files and Kaggle lists."""

import json

import numpy as np
from PIL import Image

from feedline._cli.opening import open_data
from tests.cli.data import jpeg


def write_coco(folder, box):
    (folder / "0.jpg").write_bytes(jpeg("blue"))
    content = {
        "images": [{"id": 1, "file_name": "0.jpg"}],
        "annotations": [{"image_id": 1, "category_id": 3, "bbox": box}],
        "categories": [{"id": 3, "name": "car"}],
    }
    (folder / "instances.json").write_text(json.dumps(content))
    return folder / "instances.json"


def test_a_coco_file_is_known_and_its_boxes_are_drawn(tmp_path, report):
    path = write_coco(tmp_path, [20, 10, 20, 20])
    for options in [], ["--root", tmp_path]:
        found = report("inspect", path, "--size", 40, *options)
        assert (found["format"], found["classes"], found["examples"][0]["boxes"]) == ("coco", 1, [[20, 10, 40, 30]])
    rows, columns = np.nonzero((np.array(Image.open(found["contact_sheet"])) == (255, 255, 0)).all(axis=2))
    assert (rows.min(), rows.max(), columns.min(), columns.max()) == (
        14,
        33,
        14,
        33,
    )  # Cropped by 10, in a margin of 4.


def test_other_json_is_not_taken_for_coco(tmp_path, report):
    (tmp_path / "a.json").write_text('[{"images": [{"file_name": "0.jpg"}]}]')
    assert report("inspect", tmp_path / "a.json")["format"] == "jsonl"


def test_verify_finds_boxes_that_decode_would_refuse(tmp_path, report):
    [bad] = report("verify", write_coco(tmp_path, [0.1, 0.1, 0.5, 0.5]), "--workers", 0, status=1)["bad"]
    assert "within one pixel" in bad["problem"]


def test_the_options_of_a_list_tell_that_it_is_one(tmp_path, report):
    (tmp_path / "a1.jpg").write_bytes(jpeg("red"))
    (path := tmp_path / "labels.csv").write_text("id,breed\na1,pug\nb2,dingo\n")
    options = "-o", "suffix=.jpg", "-o", "classes=sorted"
    found = report("inspect", path, *options)
    assert (found["format"], found["classes"], found["examples"][0]["label"]) == ("file_list", 2, 1)
    [bad] = report("verify", path, *options, "--workers", 0, status=1)["bad"]
    assert bad["where"].endswith("b2.jpg")


def test_a_folder_takes_classes(tmp_path, report):
    (tmp_path / "b").mkdir()
    (tmp_path / "b/0.jpg").write_bytes(jpeg("red"))
    found = report("inspect", tmp_path, "-o", 'classes=["a", "b"]')
    assert (found["format"], found["classes"], found["examples"][0]["label"]) == ("image_folder", 2, 1)


def test_json_that_only_starts_as_coco_does_is_read_as_jsonl(tmp_path):
    record = '{"images": ["a.jpg", "b.jpg", "c.jpg"], "objects": {"bbox": [0, 0, 1, 1]}}\n'
    for name, copies, settings, records in (("lines.json", 2, [], 2), ("one.json", 1, ["field=images"], 3)):
        (tmp_path / name).write_text(record * copies)
        kind, data, _ = open_data([tmp_path / name], None, None, None, settings)
        assert (kind, len(data)) == ("jsonl", records)
