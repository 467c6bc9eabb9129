"""Masks and boxes follow the pixels."""

import json

import numpy as np
import pytest
from PIL import Image

import feedline as fl
from feedline.vision import Decode, Grayscale, Views
from tests.vision.images import encode, oriented, picture

COLOURS = np.array([(0, 0, 0), (255, 0, 0), (0, 255, 0), (0, 0, 255), (255, 255, 0)], np.uint8)
BOXES = [[8, 8, 40, 32], [56, 16, 112, 40], [0, 48, 24, 80], [72, 56, 120, 72]]
OPTIONS = {"masks": ["mask"], "boxes": "boxes", "per_box": ["labels"], "flip": True}
CROPS = [
    {"size": (40, 56), "crop": "random"},
    {"size": 45, "resize": 61},
    {"size": (70, 33), "crop": "stretch"},
    {"size": (64, 51), "crop": "pad"},
    {"size": 100, "crop": None},
]


def scene(orientation=1, kind="PNG", **options):
    """Box n holds label n + 1, and that label's colour."""
    mask = np.zeros((80, 120), np.uint8)
    for label, (left, top, right, bottom) in enumerate(BOXES, 1):
        mask[top:bottom, left:right] = label
    image = oriented(Image.fromarray(COLOURS[mask]), orientation, kind, **options)
    return {"image": image, "mask": mask, "boxes": BOXES, "labels": [1, 2, 3, 4]}


@pytest.mark.parametrize("crop", CROPS, ids=lambda crop: str(crop["crop"]) if "crop" in crop else "center")
@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_masks_and_boxes_agree_with_the_pixels_under_every_crop_flip_and_orientation(each_backend, crop, kind):
    scenes = [scene(orientation, kind, quality=100, subsampling=0) for orientation in range(1, 9)]
    decode = Decode(**crop, **OPTIONS, interpolation="nearest", dct_scaling=False)
    for record in fl.sequence(scenes).repeat_each(4).map(decode):
        mask, pixels = record["mask"], record["image"].transpose(1, 2, 0).astype(int)
        colours = np.concatenate([COLOURS, np.full((251, 3), (124, 116, 104))])
        assert np.abs(pixels - colours[mask]).max() <= 3
        assert set(np.unique(mask)) - {0, 255} <= set(record["labels"].tolist())
        for box, label in zip(record["boxes"], record["labels"], strict=True):
            rows, columns = (mask == label).nonzero()
            if len(rows):
                assert np.abs(box - (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1)).max() <= 0.501
            else:
                assert (box[2:] - box[:2]).min() < 1


def test_they_agree_with_smoothed_pixels_decoded_at_a_smaller_scale(each_backend):
    scenes = [scene(orientation, "JPEG", quality=100, subsampling=0) for orientation in range(1, 9)]
    for record in fl.sequence(scenes).repeat_each(4).map(Decode(20, "random", scale=(0.5, 1), **OPTIONS)):
        nearest = np.abs(record["image"].transpose(1, 2, 0)[:, :, None] - COLOURS.astype(int)).sum(-1).argmin(-1)
        assert (nearest == record["mask"]).mean() > 0.93


def test_a_box_outside_the_crop_is_dropped_with_its_rows_and_a_batch_lists_the_rest():
    record = scene() | {"names": list("abcd"), "polygons": [[1], [2, 2], [3], [4]], "scores": np.eye(4, dtype="f4")}
    record["instances"] = np.array([record["mask"] == label for label in record["labels"]])
    empty = record | {name: [] for name in ("boxes", "labels", "names", "polygons", "instances", "scores")}
    per_box = ["labels", "names", "polygons", "scores", "instances"]
    decode = Decode((80, 32), **OPTIONS | {"flip": False, "per_box": per_box, "masks": ["mask", "instances"]})
    batch = fl.sequence([record, record, empty]).map(decode).batch(3)[0]

    assert [boxes.tolist() for boxes in batch["boxes"]] == [[[12, 16, 32, 40], [28, 56, 32, 72]]] * 2 + [[]]
    assert [(type(boxes), boxes.dtype, boxes.shape[1]) for boxes in batch["boxes"]] == [(np.ndarray, "f4", 4)] * 3
    assert [(labels.dtype, labels.tolist()) for labels in batch["labels"]] == [("i8", [2, 4])] * 2 + [("i8", [])]
    assert [list(names) for names in batch["names"]] == [["b", "d"]] * 2 + [[]]
    assert list(batch["polygons"][0]) == [[2, 2], [4]]
    np.testing.assert_array_equal(batch["scores"][0], np.eye(4)[[1, 3]])
    assert batch["mask"].shape == (3, 80, 32)
    np.testing.assert_array_equal(batch["instances"][1], [batch["mask"][1] == label for label in (2, 4)])
    assert batch["instances"][2].shape == (0, 80, 32)


@pytest.mark.parametrize(
    "then",
    [
        lambda data: data.map(lambda r: r | {"boxes": r["boxes"] / 8}),
        lambda data: data.map(list, batched=True),
        lambda data: data.cache(version="1", workers=0),
        fl.Dataset.stream,
    ],
    ids=["map", "batched map", "cache", "stream"],
)
def test_boxes_and_their_rows_stay_lists_even_if_their_counts_are_equal(then):
    record = scene() | {"polygons": [[1], [2, 2], [3], [4, 4]]}  # The two that are kept would make an array.
    decode = Decode((80, 32), **OPTIONS | {"per_box": ["labels", "polygons"], "flip": False})
    batch = next(iter(then(fl.sequence([record] * 2).map(decode)).batch(2)))
    assert [type(batch[name]) for name in ("boxes", "labels", "polygons", "mask")] == [list, list, list, np.ndarray]
    assert [(type(each), each.tolist()) for each in batch["labels"]] == [(np.ndarray, [2, 4])] * 2
    assert [(type(each), each) for each in batch["polygons"]] == [(list, [[2, 2], [4, 4]])] * 2


def test_a_number_worked_out_from_the_boxes_is_stacked():
    data = fl.sequence([scene()] * 2).map(Decode(8, "stretch", **OPTIONS)).map(lambda record: record["labels"].max())
    np.testing.assert_array_equal(data.batch(2)[0] + 1, [5, 5])


def test_each_view_has_its_own_masks_and_boxes():
    views = Views(
        Decode(8, "stretch", **OPTIONS), Decode((80, 120), **OPTIONS | {"flip": False}, augment=[Grayscale()])
    )
    batch = fl.sequence([scene()] * 2).map(views).batch(2)[0]
    assert [mask.shape for mask in batch["mask"]] == [(2, 8, 8), (2, 80, 120)]
    assert [boxes.tolist() for boxes in batch["boxes"][1]] == [BOXES] * 2


def paletted(labels):
    image = Image.fromarray(labels)
    image.putpalette(np.random.default_rng(0).integers(0, 256, 768, np.uint8).tobytes())
    return image


@pytest.mark.parametrize(
    ("save", "scale"),
    [
        (lambda labels: encode(paletted(labels), "PNG", transparency=0), 1),
        (lambda labels: encode(paletted(labels), "GIF", optimize=False), 1),
        (paletted, 1),
        (lambda labels: {"bytes": encode(Image.fromarray(labels), "PNG"), "path": None}, 1),
        (lambda labels: encode(Image.fromarray(labels).convert("RGBA"), "PNG"), 1),
        (lambda labels: encode(Image.fromarray(labels.astype("u2") * 1000), "PNG"), 1000),
        (lambda labels: encode(Image.fromarray(labels.astype("f4") / 4), "TIFF"), 0.25),
        (lambda labels: labels.astype("i8") * -3, -3),
        (lambda labels: labels[..., None], 1),
        (lambda labels: labels[None], 1),
        (np.ndarray.tolist, 1),
    ],
)
def test_a_mask_keeps_its_values_however_it_is_saved(save, scale):
    record = scene()
    expected = np.asarray(Image.fromarray(record["mask"]).resize((50, 30), Image.NEAREST))
    found = Decode((30, 50), "stretch", masks=["mask"])(record | {"mask": save(record["mask"])})["mask"]
    np.testing.assert_array_equal(found, expected.astype(float) * scale)


@pytest.mark.parametrize(("options", "label"), [({}, 255), ({"mask_padding": 0}, 0), ({"mask_padding": -100}, -100)])
def test_the_padding_of_a_mask_has_a_label_of_its_own(options, label):
    mask = Decode(120, "pad", masks="mask", **options)(scene())["mask"]
    np.testing.assert_array_equal(mask[20:100], scene()["mask"])
    assert (mask[:20] == label).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"mask": np.zeros((40, 60))},
            "mask 'mask' .* 60 x 40 pixels, and the image is stored as 120 x 80.\nGive them",
        ),
        ({"mask": np.zeros((120, 80)), "image": scene(6)["image"]}, "exif_transpose"),
        ({"mask": encode(picture(120, 80), "PNG")}, "mask 'mask' .* has colours"),
        ({"mask": np.zeros((5, 80, 120))}, "per_box="),
        ({"mask": b"no picture"}, "mask 'mask' .* not an image"),
        ({"mask": "missing.png"}, "mask 'mask' .* cannot open missing.png"),
        ({"mask": [[1, 2], [3]]}, "mask 'mask' .* numbers"),
        ({"mask": None}, "mask 'mask' .* is NoneType"),
        ({"mask": np.zeros(5)}, r"mask 'mask' .* shape \(5,\)"),
        ({"boxes": [[30, 8, 20, 9]] * 4}, r"box 0, \[30.0, 8.0, 20.0, 9.0\], ends before it starts.\n.*COCO"),
        ({"boxes": [*BOXES[:3], [0, 0, float("nan"), 1]]}, "box 3 is"),
        ({"boxes": BOXES[0]}, r"shape \(4,\), not \(N, 4\)"),
        ({"boxes": [[1, 2, 3], [1, 2, 3, 4]]}, "not a table of numbers"),
        ({"boxes": None}, "it is None"),
        ({"labels": [1, 2]}, "'labels' .* 2 rows for 4 boxes"),
        ({"labels": 7}, "no rows for 4 boxes"),
    ],
)
def test_a_bad_mask_or_box_names_its_record_and_can_be_skipped(change, message):
    data = fl.sequence([scene(), scene() | change]).map(Decode(8, **OPTIONS))
    with pytest.raises(fl.DataError, match=rf"(?s)record 1\b.*{message}"):
        data.batch(2)[0]
    assert len(data.skip_errors().batch(2)[0]["boxes"]) == 2


def test_a_missing_field_is_named():
    with pytest.raises(fl.DataError, match=r"has no 'segmentation'.*\nCorrect the name in masks="):
        Decode(8, masks=["segmentation"])(scene())


def test_cocos_boxes_hold_their_classes_in_its_masks(real_data):
    coco, records = json.loads((real_data / "coco" / "instances.json").read_text()), []
    for image in coco["images"]:
        things = [each for each in coco["annotations"] if each["image_id"] == image["id"] and each["area"] > 1000]
        mask = np.asarray(Image.open(real_data / "coco" / "masks" / image["file_name"].replace("jpg", "png")))[..., 0]
        boxes = [[x, y, x + width, y + height] for x, y, width, height in (each["bbox"] for each in things)]
        labels = [each["category_id"] for each in things]
        records.append({"image": image["file_name"], "mask": mask, "boxes": boxes, "labels": labels})
    seen = 0
    for record in (
        fl.sequence(records).repeat_each(4).map(Decode(300, "pad", root=real_data / "coco/images", **OPTIONS))
    ):
        for (left, top, right, bottom), label in zip(
            record["boxes"].round().astype(int), record["labels"], strict=True
        ):
            assert (record["mask"][top:bottom, left:right] == label).mean() > 0.15
            seen += 1
    assert seen > 40


def test_boxes_that_a_function_makes_anew_stay_lists():
    def centres(record):
        boxes = np.array(record["boxes"])
        return record | {"boxes": (boxes[:, :2] + boxes[:, 2:]) / 2, "ids": record["ids"].tolist()}

    records = [{"image": picture(20, 20), "boxes": [[2, 4, 6, 8]] * count, "ids": [7] * count} for count in (2, 0, 1)]
    batch = fl.sequence(records).map(Decode(20, boxes="boxes", per_box=["ids"])).map(centres).map(dict).batch(3)[0]
    assert [each.tolist() for each in batch["boxes"]] == [[[4, 6]] * 2, [], [[4, 6]]]
    assert batch["ids"] == [[7, 7], [], [7]]


def test_boxes_in_shares_of_the_image_are_refused():
    decode = Decode(20, boxes="boxes")
    with pytest.raises(fl.DataError, match=r"(?s)within one pixel.*multiply shares"):
        decode({"image": picture(20, 20), "boxes": [[0.1, 0.1, 0.5, 1]]})
    assert len(decode({"image": picture(20, 20), "boxes": [[0, 0, 1, 1]]})["boxes"]) == 1  # A common placeholder.
