"""COCO annotations, against `json.loads`."""

import json

import numpy as np

import feedline as fl
from feedline._sources.coco_parser import parse_coco
from feedline._storage.data_file import DataFile
from fuzz.harness import knobs, pick, plain_text

WORDS = [b'"id":', b'"iscrowd":1,', b'"bbox":[],', b"null", b"-", b"1e9", b"1e99", b'"7"', b"\\u0000", b"\\ud800", b"0"]
WORDS += [b"9" * 20, b".5", b"\\\\", b"true", b"[", b"{}", b'"images":[],']


def seeds():
    boxes = [(1, 3, [1, 2.5, 3, 4]), ("b", 1, [0, 0, 10, 20]), (1, 1, [5, 5, 0, 1]), (1, 1, [7, 7, 7, 7])]
    content = {
        "images": [{"id": 1, "file_name": "a/é.jpg"}, {"id": "b", "file_name": "b.png"}],
        "annotations": [dict(zip(("image_id", "category_id", "bbox"), each, strict=True)) for each in boxes],
        "categories": [{"id": 3, "name": "a"}, {"id": 1, "name": "b"}],
    }
    return [bytes([knob, 0]) + json.dumps(content, separators=(",", ":")).encode() for knob in range(3)]


def check(data, folder):
    knob, _, content = knobs(data, 2)
    (path := folder / "instances.json").write_bytes(content)
    try:
        found = parse_coco(DataFile.at(str(path)), pick([None, "sorted", ("b", "c", "a")], knob))
    except fl.DataError:
        return
    assert np.isfinite(found.boxes).all(), "a box is not finite"
    assert (found.boxes[:, 2:] >= found.boxes[:, :2]).all(), "a box ends before it starts"
    if (text := plain_text(content)) is None:
        return
    try:
        whole = json.loads(text.removeprefix("\ufeff"))
    except ValueError:  # Such as an integer of more digits than Python converts, in a field that is not used.
        return
    assert found.ids == [image["id"] for image in whole["images"]], "other images"
    assert found.names == [image["file_name"].replace("\\", "/") for image in whole["images"]], "other names"
    names = {each["id"]: str(each["name"]) or str(each["id"]) for each in whole.get("categories") or ()}
    for row, image in enumerate(whole["images"]):
        rows = slice(*found.offsets[row : row + 2])
        given = zip(found.boxes[rows].tolist(), (found.classes[label] for label in found.labels[rows]), strict=True)
        assert list(given) == list(_boxes(whole, image, names)), "other boxes or classes"


def _boxes(whole, image, names):
    for each in whole.get("annotations") or ():
        x, y, width, height = map(float, each["bbox"] or [0] * 4)
        crowd = each.get("iscrowd")
        is_crowd = json.loads(crowd.lower()) if isinstance(crowd, str) else crowd
        if each["image_id"] == image["id"] and width and height and not is_crowd:
            yield np.float32([x, y, x + width, y + height]).tolist(), names[each["category_id"]]
