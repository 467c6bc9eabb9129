"""The contract's COCO file, and its list of classes in words."""

import json

import feedline as fl
from feedline.vision import Decode

WITH_BOXES = Decode(8, "random", flip=True, boxes="boxes", per_box=["labels"])


def coco(root):
    if not (path := root.with_suffix(".json")).exists():
        names = sorted(str(each.relative_to(root)) for each in root.glob("*/*"))
        images = [{"id": number, "file_name": name} for number, name in enumerate(names)]
        boxes = [
            {"image_id": number, "category_id": 3, "bbox": [box, 2, 15, 18]}
            for number in range(len(images))
            for box in range(number % 3)
        ]
        path.write_text(json.dumps({"images": images, "annotations": boxes, "categories": [{"id": 3, "name": "a"}]}))
    return fl.coco(path, root)


def words(folder, size):
    if not (path := folder / f"words-{size}.csv").exists():
        path.write_text("id,breed\n" + "".join(f"{number:x},breed {number:03}\n" for number in range(size)))
    return fl.file_list(path, suffix=".jpg", classes="sorted")
