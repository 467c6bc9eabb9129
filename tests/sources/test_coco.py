"""`fl.coco`, against `json.load`."""

import copy
import gzip
import json
import os
import pickle
import subprocess
import sys
import warnings
from unittest.mock import patch

import numpy as np
import pytest
from PIL import Image

import feedline as fl
from feedline._sources import coco_parser
from feedline.vision import Decode
from tests.sources.reading import written

CONTENT = {
    "info": {"year": 2017},
    "images": [{"id": 9, "file_name": "a.png"}, {"id": 2, "file_name": "empty.png"}, {"id": 5, "file_name": "é.png"}],
    "annotations": [
        {"id": 70, "image_id": 5, "category_id": 4, "bbox": [1.5, 2, 10, 20.25], "segmentation": [[1, 2, 3, 4]]},
        {"id": 71, "image_id": 9, "category_id": 1, "bbox": [0, 0, 40, 30], "iscrowd": 0},
        {"id": 72, "image_id": 5, "category_id": 1, "bbox": [-3, 4, 8, 8], "iscrowd": False},
        {"id": 73, "image_id": 9, "category_id": 7, "bbox": [0, 0, 9, 9], "iscrowd": 1},
        {"id": 74, "image_id": 9, "category_id": 1, "bbox": [3, 3, 0, 9]},
        {"id": 75, "image_id": 2, "category_id": 1, "bbox": []},
    ],
    "categories": [{"id": 4, "name": "car"}, {"id": 1, "name": "person"}, {"id": 7, "name": "bird"}],
}


@pytest.fixture
def folder(tmp_path, settled):
    for image in CONTENT["images"]:
        Image.new("RGB", (40, 30), image["id"]).save(tmp_path / image["file_name"])
    return tmp_path


def coco(folder, content=CONTENT, name="instances.json", **options):
    return fl.coco(written(folder, content if isinstance(content, bytes) else json.dumps(content), name), **options)


def expected(content, root):
    """The records as a plain reading of the JSON gives them."""
    found = []
    for image in content["images"]:
        own = [each for each in content.get("annotations", []) if each["image_id"] == image["id"]]
        kept = [each for each in own if not each.get("iscrowd") and each["bbox"] and min(each["bbox"][2:]) > 0]
        boxes = [np.float32([x, y, x + w, y + h]).tolist() for x, y, w, h in (each["bbox"] for each in kept)]
        labels, name = [each["category_id"] for each in kept], image["file_name"]
        fields = {"path": name, "image_id": image["id"], "boxes": boxes, "labels": labels}
        found.append(fields | {"image": (root / name).read_bytes()})
    return found


def plain(data):
    return [each | {"boxes": each["boxes"].tolist(), "labels": each["labels"].tolist()} for each in data]


def edited(part, index, **fields):
    content = copy.deepcopy(CONTENT)
    content[part][index] = {name: value for name, value in (content[part][index] | fields).items() if value is not ...}
    return content


def test_the_published_sample_equals_json_load(real_data):
    path, root = real_data / "coco/instances.json", real_data / "coco/images"
    data, content = fl.coco(path, root), json.loads(path.read_text())
    assert plain(data) == expected(content, root)
    assert sum(len(each["boxes"]) for each in data) == 47
    assert all(data.source.classes[each["id"]] == each["name"] for each in content["categories"])


TEXT = json.dumps(CONTENT, ensure_ascii=False, indent=1)
FORMS = {
    "plain": TEXT.encode(),
    "byte-order mark and CRLF": TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16": TEXT.encode("utf-16"),
    "gzip": gzip.compress(TEXT.encode(), mtime=0),
    "numbers as text or floats": edited("annotations", 1, bbox=["0", "0.0", "40", 30], iscrowd="0", image_id=9.0),
    "a crowd as a float": edited("annotations", 3, iscrowd=1.0),
    "null": edited("annotations", 1, iscrowd=None, area=None),
}


@pytest.mark.parametrize("form", FORMS)
def test_records_equal_json_load(folder, form):
    data = coco(folder, FORMS[form])
    assert plain(data) == expected(CONTENT, folder)
    assert [(each["boxes"].shape, each["boxes"].dtype, each["labels"].dtype) for each in data] == [
        ((count, 4), np.float32, np.int64) for count in (1, 0, 2)
    ]


def test_ids_may_be_text_and_annotations_may_be_missing(folder):
    content = {"images": [{"id": "007", "file_name": "a.png"}, {"id": "b", "file_name": "é.png"}]}
    assert plain(coco(folder, content)) == expected(content, folder)


def test_classes_close_the_gaps_between_ids(folder):
    def labels(**options):
        data = fl.coco(folder / "instances.json", **options)
        return data[2]["labels"].tolist(), data.source.classes

    by_id = ["", "person", "", "", "car", "", "", "bird"]
    assert coco(folder).source.classes == by_id
    assert labels() == labels(classes=by_id) == ([4, 1], by_id)
    assert labels(classes="sorted") == ([1, 2], ["bird", "car", "person"])
    assert labels(classes=["person", "bus", "car"]) == ([2, 0], ["person", "bus", "car"])
    with pytest.raises(fl.DataError, match=r"annotations\[0\] \(id 70\): its category, 'car', is not in classes="):
        labels(classes=["person"])


def test_an_unused_label_clashes_with_no_class(folder):
    more, other = (CONTENT | {"categories": [*CONTENT["categories"], {"id": 2, "name": name}]} for name in "ab")
    parts = [coco(folder, each, f"{number}.json") for number, each in enumerate([CONTENT, more, other])]
    with warnings.catch_warnings(action="error"):
        fl.concat(parts[:2]), fl.concat(parts[1::-1])
    with pytest.warns(UserWarning, match="label 2 is"):
        fl.concat(parts)


@pytest.mark.parametrize("key", ["x", -1, 10**9])
def test_an_id_that_is_no_label_needs_classes(folder, key):
    content = edited("categories", 0, id=key)
    content["annotations"][0]["category_id"] = key
    with pytest.raises(fl.DataError, match=r"(?s)the category 'car' has the id.*classes="):
        coco(folder, content)
    assert fl.coco(folder / "instances.json", classes="sorted")[2]["labels"].tolist() == [1, 2]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (edited("annotations", 2, image_id="5"), r"annotations\[2\] \(id 72\): no image has the id '5'"),
        (edited("annotations", 2, category_id=3, id=...), r"annotations\[2\]: no category has the id 3"),
        (edited("annotations", 2, bbox=[5, 5, -2, 2]), r"\(id 72\): its bbox is \[5.0, 5.0, -2.0, 2.0\]"),
        (edited("annotations", 2, bbox=[5, 5, 2]), r"\(id 72\): its bbox is"),
        (edited("annotations", 2, bbox=[5, 5, 2, "nan"]), r"\(id 72\): .*bbox\[3\]"),
        (edited("annotations", 2, bbox=...), r"\(id 72\): .*missing required field `bbox`"),
        (edited("images", 2, id=9), r"images\[2\] \(id 9\): images\[0\] has the same id"),
        (edited("images", 2, file_name=""), r"images\[2\] \(id 5\): .*file_name"),
        (edited("images", 2, file_name="http://127.0.0.1/a?SECRET"), r"images\[2\] \(id 5\): its file_name is a URL"),
        (edited("categories", 1, id=4), r"categories\[1\] \(id 4\): 'car' has the same id"),
        (TEXT.encode("cp1252"), r"images\[2\] \(id 5\): not valid UTF-8"),
        (TEXT.encode()[:-40], "not valid JSON"),
        (b'{"info": ' + b"[" * 10**5, "not valid JSON"),
        (CONTENT["annotations"], "not a COCO file"),
        ({"images": []}, "lists no images"),
    ],
    ids=range(15),
)
def test_a_fault_is_named_at_the_call(folder, content, message):
    with pytest.raises(fl.DataError, match=rf"instances\.json.*{message}.*\n.") as raised:
        coco(folder, content)
    assert "SECRET" not in str(raised.value)


def test_boxes_are_batched_as_lists_and_follow_the_image(folder):
    data = coco(folder)
    assert [each.shape for each in data.batch(3)[0]["boxes"]] == [(1, 4), (0, 4), (2, 4)]
    decode = Decode((60, 80), "stretch", boxes="boxes", per_box=["labels"])
    for each in (data, data.cache()):
        batch = each.map(decode).batch(3)[0]
        assert [rows.tolist() for rows in batch["boxes"]] == [[[0, 0, 80, 60]], [], [[3, 4, 23, 44.5], [0, 8, 10, 24]]]
        assert [rows.tolist() for rows in batch["labels"]] == [[1], [], [4, 1]]
        assert batch["image_id"].tolist() == [9, 2, 5]


def test_a_record_may_be_changed_in_place(folder):
    data = coco(folder)
    data[0]["boxes"][:] = 0
    assert data[0]["boxes"].tolist() == [[0, 0, 40, 30]]


def test_the_annotations_are_read_with_no_image(tmp_path):
    assert [each["labels"].tolist() for each in coco(tmp_path).select("labels")] == [[1], [], [4, 1]]


def test_the_file_is_parsed_once_and_again_when_it_changes(tmp_path):
    with patch.object(coco_parser, "parse_coco", wraps=coco_parser.parse_coco) as parse:
        first = coco(tmp_path).select("boxes")
        for other in pickle.loads(pickle.dumps(first)), fl.coco(tmp_path / "instances.json").select("boxes"):
            assert other[0]["boxes"].tolist() == [[0, 0, 40, 30]]
        assert parse.call_count == 1
        second = coco(tmp_path, edited("annotations", 1, bbox=[0, 0, 41, 30])).select("boxes")
    assert second[0]["boxes"].tolist() == [[0, 0, 41, 30]]
    assert second.source.stamp() != first.source.stamp()


def test_boxes_or_labels_that_are_left_behind_are_warned_of(folder):
    data = coco(folder)
    with pytest.warns(UserWarning, match=r"Pass per_box=\['labels'\]"):
        data.map(Decode(8, boxes="boxes"))[0]
    with pytest.warns(UserWarning, match='Pass boxes="boxes"'):
        data.map(Decode(8, "random"))[0]
    with warnings.catch_warnings(action="error"):
        data.map(Decode(8))[0]
        data.map(Decode(8, "random", boxes="boxes", per_box=["labels"]))[0]
    assert {data[2]["labels"].max(): "car"} == {4: "car"}


@pytest.mark.slow
def test_names_with_accents_open_in_an_ascii_locale(folder):
    path = written(folder, json.dumps(CONTENT), "instances.json")
    program = "import sys, feedline; sys.stdout.buffer.write(feedline.coco(sys.argv[1])[2]['image'])"
    env = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    done = subprocess.run([sys.executable, "-c", program, path], env=env, capture_output=True, timeout=120, check=True)
    assert done.stdout == (folder / "é.png").read_bytes()
