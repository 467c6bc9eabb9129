import dataclasses
import io
import pickle
import random
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

import feedline as fl
from feedline._workers.workspace import Workspace
from feedline.vision import IMAGENET, Decode
from tests.vision.images import context, difference, encode, opened, picture, run

JPEG = encode(picture(64, 48))


class Crowd(Workspace):
    def empty(self, shape, dtype):
        self.lent = super().empty(shape, dtype)
        return self.lent

    def together(self, work):
        with ThreadPoolExecutor(4) as pool:
            for call in [pool.submit(work) for _ in range(4)]:
                call.result()


def test_every_form_of_an_image_gives_the_same_pixels(each_backend, tmp_path):
    path = tmp_path / "é.jpg"
    path.write_bytes(JPEG)
    array = np.asarray(opened(JPEG))
    forms = [
        *(bytearray(JPEG), memoryview(JPEG), np.frombuffer(JPEG, np.uint8), path, str(path)),
        *({"bytes": JPEG, "path": "elsewhere.jpg"}, {"bytes": None, "path": str(path)}),
        *(opened(JPEG), array, np.asfortranarray(array), np.asarray(opened(JPEG).convert("RGBA"))),
    ]
    for pixels in run(Decode(40), forms):
        assert difference(pixels, Decode(40)(JPEG)).max() <= 1


def test_threads_fill_the_workspaces_array_with_the_same_pixels(each_backend):
    images = [encode(picture(60 + i, 50, i), "PNG" if i % 5 == 0 else "JPEG") for i in range(60)]
    decode, crowd = Decode(32, "random", flip=True, normalize=IMAGENET), Crowd()
    assert run(decode, images, crowd) is crowd.lent
    np.testing.assert_array_equal(crowd.lent, run(decode, images))


def test_without_a_crop_each_image_keeps_its_aspect(each_backend):
    images = run(Decode(24, None, dtype="float16"), [JPEG, encode(picture(30, 90), "PNG")])
    assert [(image.shape, image.dtype) for image in images] == [((3, 24, 32), "float16"), ((3, 72, 24), "float16")]


@pytest.mark.parametrize("second", [{"label": 2}, {"other": None}])
def test_other_fields_pass_through_and_the_input_is_left_alone(second):
    records = [{"jpg": JPEG, "label": 1}, {"jpg": JPEG, **second}]
    decoded = Decode(8, key="jpg")._operation().apply(records, context(2))
    assert [{**r, "jpg": r["jpg"].shape} for r in decoded] == [{**r, "jpg": (3, 8, 8)} for r in records]
    assert all(record["jpg"] is JPEG for record in records)


def test_no_records_give_no_records():
    assert list(Decode(8, "random")._operation().apply([], context(0))) == []


def test_a_direct_call_draws_from_the_generator_or_else_the_random_module():
    decode = Decode(16, "random")

    def globally(seed):
        random.seed(seed)
        return decode({"image": JPEG})["image"].tobytes()

    def by_generator(seed):
        return decode({"image": JPEG}, np.random.default_rng(seed))["image"].tobytes()

    assert globally(1) == globally(1) != globally(2)
    assert by_generator(1) == by_generator(1) != by_generator(2)


def test_crops_differ_by_epoch_but_not_by_workers(tmp_path):
    for i in range(6):
        (tmp_path / f"{i}.jpg").write_bytes(JPEG)
    data = fl.files(tmp_path).map(Decode(16, "random", key="data")).batch(6)

    def epochs(workers):
        with fl.Loader(data, workers=workers) as loader:
            return [image.tobytes() for _ in range(2) for batch in loader for image in batch["data"]]

    assert epochs(0) == epochs(3)
    assert len(set(epochs(0))) == 12


def test_it_is_a_value():
    decode = Decode([8, 9], "random", normalize=np.array(IMAGENET), dtype=np.float16)
    assert {pickle.loads(pickle.dumps(decode))} == {Decode((8, 9), "random", normalize=IMAGENET, dtype="float16")}
    assert decode(JPEG).dtype == np.float16
    assert dataclasses.replace(decode, normalize=None, dtype=None)(JPEG).dtype == np.uint8


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"size": 0}, "size must"),
        ({"size": 22.4}, "size must"),
        ({"size": (3, 224, 224)}, "height, width"),
        ({"crop": "centre"}, "crop must"),
        ({"resize": 200}, "too small"),
        ({"resize": 256, "crop": "random"}, "only applies"),
        ({"flip": 0.5}, "True or False"),
        ({"normalize": True}, "mean, std"),
        ({"normalize": (0.5, 0)}, "positive std"),
        ({"normalize": ((124, 116, 104), (58, 57, 57))}, "Divide by 255"),
        ({"normalize": IMAGENET, "dtype": "uint8"}, "do not fit"),
        ({"dtype": np.float64}, "dtype must"),
        ({"scale": (1, 0.5)}, "scale must"),
        ({"ratio": 1}, "ratio must"),
        ({"max_pixels": 0}, "max_pixels must"),
    ],
)
def test_wrong_arguments_are_named_at_once(arguments, message):
    with pytest.raises(ValueError, match=message):
        Decode(**{"size": 224, **arguments})


def test_threads_may_share_a_pil_image_that_is_not_loaded_yet():
    class SlowFile(io.BytesIO):
        def read(self, size=-1):
            time.sleep(0.001)
            return super().read(size)

    image = Image.open(SlowFile(JPEG))
    image.decodermaxblock = 64
    with fl.Loader(fl.sequence([image] * 4).map(Decode(16)).batch(4), workers=4) as loader:
        np.testing.assert_array_equal(next(iter(loader)), [Decode(16)(opened(JPEG))] * 4)


@pytest.mark.parametrize("crop", ["center", None])
def test_images_that_were_stored_decoded_are_cropped_as_arrays_are(crop):
    pixels = np.random.default_rng(0).integers(0, 256, (5, 40, 70, 3), np.uint8)
    decoded = fl.sequence([{"image": image} for image in pixels]).map(Decode(32, crop=crop))
    interleaved = fl.sequence([{"image": record["image"].transpose(1, 2, 0).copy()} for record in decoded])
    stored = decoded.cache(version="decoded")
    found, expected = (data.map(Decode(16, crop="random", flip=True)).batch(5)[0] for data in (stored, interleaved))
    assert np.array_equal(found["image"], expected["image"])
    assert stored[0]["image"].flags.writeable
