"""Several outputs from one decode: `Views`, and the copies of `repeat_each`."""

import numpy as np
import pytest

import feedline as fl
from feedline.vision import IMAGENET, Decode, Grayscale, Views, _pillow
from feedline.vision._inputs import distinct
from tests.jobs import flat, run
from tests.vision.images import encode, picture

LARGE = Decode(16, "random", flip=True, scale=(0.01, 1))
IMAGES = [encode(picture(200, 150, seed), ("JPEG", "PNG")[seed % 3 == 0]) for seed in range(6)]


def records(images=IMAGES):
    return fl.sequence([{"image": image, "id": number} for number, image in enumerate(images)])


def test_each_view_is_what_its_decode_gives_alone(each_backend):
    decodes = [Decode(30, interpolation="bicubic", dct_scaling=False)]
    decodes += [Decode((9, 20), "stretch", normalize=IMAGENET, dct_scaling=False)]
    decodes += [Decode(8, resize=60, augment=[Grayscale()], dct_scaling=False, dtype="float16")]
    batch = records().map(Views(*decodes)).batch(6)[0]
    assert type(batch["image"]) is tuple
    for view, decode in zip(batch["image"], decodes, strict=True):
        np.testing.assert_array_equal(view, records().map(decode).batch(6)[0]["image"], strict=True)


def test_equal_views_are_drawn_apart_and_adding_one_leaves_the_others_alone():
    exact = Decode(16, "random", dct_scaling=False)
    two, three = (records().map(Views(*[exact] * count)).batch(6)[0]["image"] for count in (2, 3))
    assert len({image.tobytes() for view in three for image in view}) == 18
    np.testing.assert_array_equal(two, three[:2])


def test_a_record_has_a_tuple_with_or_without_a_crop_or_a_dict(each_backend):
    views = Views(Decode(8), Decode(12, None))
    for found in views(IMAGES[0]), views({"image": IMAGES[1]})["image"], records().map(views).map(dict)[2]["image"]:
        assert type(found) is tuple
        assert [view.shape for view in found] == [(3, 8, 8), (3, 12, 16)]


def test_a_stream_gives_the_same_views():
    views = Views(Decode(8), Decode(4, "pad"))
    by_id = [
        {row["id"]: row["image"] for row in flat(run(data.map(views).batch(3)))}
        for data in (records(), records().stream())
    ]
    assert by_id[0] == by_id[1]


@pytest.mark.parametrize("operation", [LARGE, Views(LARGE, Decode(4, "random"))], ids=["Decode", "Views"])
def test_copies_that_share_a_decode_get_the_pixels_that_they_get_alone(each_backend, operation):
    data = records().repeat_each(8).map(operation)  # Their crops ask for different DCT scales.
    together, alone = flat(run(data.batch(48))), flat(run(data.batch(1)))
    assert together == alone
    assert [row["id"] for row in together] == sorted(list(range(6)) * 8)
    assert len({str(row["image"]) for row in together}) == 48


def test_copies_in_one_micro_batch_are_decoded_once(use_backend, monkeypatch):
    use_backend("portable")
    read, calls = _pillow.read_rgb, []
    monkeypatch.setattr(_pillow, "read_rgb", lambda *arguments: calls.append(1) or read(*arguments))
    data = records().map(lambda record: {"image": bytearray(record["image"])})
    data.repeat_each(3).map(Decode(16, "random", interpolation="bicubic")).batch(18)[0]
    assert len(calls) == 2  # The PNGs.


def test_only_equal_images_are_taken_for_one():
    twin, pixels = bytes([1, *bytes(99)]), np.zeros((2, 2, 3), np.uint8)
    images = [bytes(100), twin, np.zeros(100, np.uint8), "a", pixels, "a", pixels, pixels + 1, "b"]
    assert distinct(images) == ([0, 1, 3, 4, 7, 8], [0, 1, 0, 2, 3, 2, 3, 4, 5])


def test_a_bad_image_is_named_and_skipped_with_all_its_copies(each_backend):
    data = records([IMAGES[1], IMAGES[1][:900], IMAGES[0]]).repeat_each(2).map(Views(LARGE, LARGE))
    with pytest.raises(fl.DataError, match=r"record 1\b.*truncated"):
        data.batch(6)[0]
    assert 1 not in data.skip_errors().batch(6)[0]["id"]


def test_copies_of_endless_data_can_be_packed():
    data = fl.sequence([{"input_ids": [n]} for n in range(3)]).repeat().repeat_each(2).pack(3)
    assert [list(row["input_ids"]) for row in data[:3]] == [[0, 0, 1], [1, 2, 2], [0, 0, 1]]
