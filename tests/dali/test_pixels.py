"""`Decode` under DALI, against Pillow and against feedline's own decoder."""

import numpy as np
import pytest
from PIL import Image, ImageOps

import feedline as fl
from feedline.vision import IMAGENET, Decode, Erase, Mixup, RandAugment, Views
from tests.vision.images import chw, difference, encode, opened, oriented, picture

pytestmark = pytest.mark.slow


def decoded(dali, decode, images):
    (batch,) = dali.Loader(fl.sequence([{"image": image} for image in images]).map(decode).batch(len(images)))
    return batch["image"]


@pytest.mark.parametrize(
    "options",
    [
        {"size": 24},
        {"size": (20, 32), "resize": 41, "flip": True},
        {"size": 150},
        {"size": (20, 32), "crop": "random", "flip": True},
        {"size": 24, "crop": "random", "scale": (0.01, 0.1), "ratio": (2, 3), "exif": False},
        {"size": 24, "crop": None, "flip": True},
        {"size": (40, 32), "crop": "stretch", "flip": True},
        {"size": (31, 32), "crop": "pad", "flip": True},
        {"size": 33, "crop": "pad", "normalize": IMAGENET},
        {"size": 24, "crop": "random", "interpolation": "bicubic"},
        {"size": 100, "resize": 120, "interpolation": "lanczos"},
        {"size": (64, 128), "crop": "stretch", "interpolation": "nearest"},  # No centre lies between two pixels.
        {"size": 24, "normalize": IMAGENET},
        {"size": 24, "dtype": "float16"},
        {"size": 24, "normalize": IMAGENET, "dtype": "bfloat16"},
    ],
    ids=str,
)
def test_pixels_are_within_two_levels_of_feedlines_own(dali, options):
    images = [oriented(picture(90, 60), orientation) for orientation in range(1, 9)]
    images += [encode(picture(71, 133), progressive=True), encode(picture(64, 64).convert("L"))]
    images += [encode(picture(50, 40), "PNG"), np.asarray(picture(33, 47)), picture(40, 30)]
    decode = Decode(**options, dct_scaling=False)
    level = max(decode._format.scale) * 1.2 if options.keys() & {"normalize", "dtype"} else 1
    theirs = fl.sequence(images).map(decode)
    for ours, expected in zip(decoded(dali, decode, images), theirs, strict=True):
        assert str(ours.dtype) == f"torch.{expected.dtype}"
        error = difference(ours.float().numpy(), expected.astype(np.float32)) / level
        assert error.max() <= 2
        assert error.mean() < 0.5


def test_photos_are_close_to_feedlines_own(dali, real_data):
    decode = Decode(224, crop="random", flip=True, dct_scaling=False)
    data = fl.file_list(real_data / "photos" / "list.txt")[:48].map(decode).batch(48)
    (ours,), (theirs,) = dali.Loader(data), fl.Loader(data)
    assert difference(ours["image"].numpy(), theirs["image"]).mean((1, 2, 3)).max() < 0.5


@pytest.mark.parametrize("exif", [True, False])
def test_images_are_upright_before_the_crop_unless_that_is_turned_off(dali, exif):
    images = [oriented(picture(90, 60), orientation) for orientation in range(1, 9)]
    for ours, data in zip(decoded(dali, Decode(60, crop=None, exif=exif), images), images, strict=True):
        assert difference(ours.numpy(), chw(ImageOps.exif_transpose(opened(data)) if exif else opened(data))).max() <= 1


def test_every_colour_model_becomes_pillows_rgb(dali):
    image, grey = picture(16, 16), np.arange(256, dtype=np.uint16).reshape(16, 16)
    ycck = bytearray(encode(image.convert("CMYK")))
    ycck[ycck.index(b"Adobe") + 11] = 2  # The transform flag: Pillow cannot write YCCK.
    images = [encode(image.convert("CMYK")), ycck, encode(image.convert("L")), encode(image, keep_rgb=True)]
    images += [encode(image, "PNG"), encode(image.quantize(), "PNG"), encode(image) + b"trailer"]
    *pixels, deep = decoded(dali, Decode(16), [*images, encode(Image.fromarray(grey * 257), "PNG")])
    np.testing.assert_array_equal(pixels, [chw(opened(data)) for data in images])
    np.testing.assert_array_equal(deep, [grey] * 3)


def test_a_shrunk_checkerboard_is_grey(dali):
    boards = (np.indices((16 * times, 16 * times)).sum(0) % 2 * 255 for times in range(2, 9))
    images = [encode(Image.fromarray(board.astype(np.uint8)), quality=100) for board in boards]
    assert np.abs(decoded(dali, Decode(16), images).numpy() - 127.5).max() < 8


@pytest.mark.parametrize(
    ("operations", "named"),
    [
        ([Decode(8, augment=[RandAugment(), Erase()])], "cannot do RandAugment, Erase"),
        ([Views(Decode(8), Decode(4))], "cannot do Views"),
        ([Decode(8, masks=["mask"], boxes="boxes")], "cannot do masks=, boxes="),
        ([Decode(8, normalize=IMAGENET), Mixup(10)], "Mixup comes after Decode"),
    ],
)
def test_what_the_graph_cannot_do_is_refused_by_name(dali, operations, named):
    data = fl.sequence([{"image": b""}])
    for operation in operations:
        data = data.map(operation)
    with pytest.raises(ValueError, match=named):
        dali.Loader(data.batch(1))
