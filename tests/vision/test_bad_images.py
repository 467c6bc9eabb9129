import errno
import os
import random

import numpy as np
import pytest
from PIL import ExifTags, Image

from feedline import DataError
from feedline._sources.file_bytes import FileBytes
from feedline.vision import Decode
from tests.vision.images import claiming, encode, for_dali, picture, run

TALL = picture(48, 400)
JPEG = encode(TALL)
EPS = b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 8 8\n"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (JPEG[: len(JPEG) // 2], "truncated"),
        (JPEG[:100], "truncated"),
        (encode(TALL, progressive=True)[:-200], "truncated"),
        (encode(TALL, "PNG")[:-2000], "truncated"),
        (b"<html>Not found</html>", "not an image.*<html>"),
        (EPS, "not an image"),
        (claiming(JPEG, 60_000, 50_000), "60000 x 50000 pixels is over the limit of 200,000,000"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_image_is_named_with_its_cause_and_a_remedy(each_backend, tmp_path, content, cause):
    (tmp_path / "good").write_bytes(JPEG)
    (tmp_path / "bad").write_bytes(content)
    for images in ([JPEG, content, b"later"], FileBytes([str(tmp_path / name) for name in ("good", "bad", "later")])):
        with pytest.raises(DataError, match=rf"(?s)^record 1: .*{cause}.*skip_errors"):
            run(Decode(16), images)


def test_a_cut_below_the_crop_is_found_though_a_thumbnail_ends_above_it(each_backend):
    data = encode(TALL, comment=encode(picture(8, 8)))
    with pytest.raises(DataError, match="truncated"):
        Decode(16)(data[:-20])


@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize("tail", [b"\0" * 9, b"\xff", JPEG[:700]], ids=["zeros", "marker", "half an image"])
def test_bytes_after_the_end_are_ordinary(each_backend, progressive, tail):
    data = encode(TALL, progressive=progressive)
    np.testing.assert_array_equal(Decode(16)(data + tail), Decode(16)(data))


@pytest.mark.parametrize("name", ["missing.jpg", ".", "a\0b", "x" * 300, "pipe"], ids=lambda name: ascii(name[:12]))
def test_a_name_that_leads_to_no_file_is_bad_input(each_backend, tmp_path, name):
    os.mkfifo(tmp_path / "pipe")
    for decode in Decode(16), for_dali(16):
        with pytest.raises(DataError, match=r"record 0: (cannot open|\S+/pipe: the image is empty)"):
            run(decode, FileBytes([f"{tmp_path}/{name}"]))


def test_a_failure_of_the_machine_stays_an_os_error(each_backend, tmp_path):
    resource = pytest.importorskip("resource")
    path = tmp_path / "a.jpg"
    path.write_bytes(JPEG)
    Decode(16)(path)  # Imports need descriptors too.
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
    try:
        with pytest.raises(OSError, match=r"a\.jpg") as raised:
            Decode(16)(path)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert raised.value.errno == errno.EMFILE


@pytest.mark.parametrize("image", [JPEG, encode(TALL, "PNG"), np.asarray(TALL), TALL], ids=type)
def test_the_pixel_limit_is_exact_and_also_bounds_an_output_with_no_crop(each_backend, image):
    assert Decode(16, max_pixels=48 * 400)(image).shape == (3, 16, 16)
    with pytest.raises(DataError, match="48 x 400"):
        Decode(16, max_pixels=48 * 400 - 1)(image)
    with pytest.raises(DataError, match="96 x 800"):
        Decode(96, None, max_pixels=48 * 400)(image)


def test_a_program_inside_another_format_is_not_run(each_backend, monkeypatch):
    fields = {(3, 60): b"\1\0", (3, 20): b"\x08", (3, 30): b"\x08", (3, 120): b"\5", (8, 10): EPS}
    iptc = b"".join(bytes([0x1C, *tag, 0, len(value)]) + value for tag, value in fields.items())
    calls = []
    monkeypatch.setattr("PIL.EpsImagePlugin.Ghostscript", lambda *arguments: calls.append(arguments))
    with pytest.raises(DataError):
        Decode(8)(iptc)
    assert not calls


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        ({"jpg": JPEG}, r"no 'image', only \['jpg'\]"),
        ({"image": None, "path": "a.jpg"}, "a.jpg: expected an image, not NoneType"),
        ({"image": np.zeros((8, 8, 3))}, "float64"),
        ({"image": np.zeros((2, 8, 8), np.uint8)}, r"\(2, 8, 8\)"),
        ({"image": np.zeros((0, 8, 3), np.uint8)}, "empty"),
    ],
)
def test_a_record_with_no_image_is_named(record, cause):
    with pytest.raises(DataError, match=cause):
        Decode(8)(record)


@pytest.mark.slow
def test_a_corrupt_file_decodes_or_raises_whatever_the_crop_and_prints_nothing(each_backend, capfd):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    image = picture(70, 60)
    seeds = [
        encode(image, exif=exif),
        encode(image, progressive=True),
        encode(image, subsampling=0, restart_marker_rows=1),
        encode(image.convert("L"), optimize=True),
        encode(image.convert("P"), "PNG"),
    ]
    decode, rng, verdicts = Decode(12, "random", max_pixels=10**6), random.Random(0), set()

    def outcome(data, seed):
        try:
            return decode(data, np.random.default_rng(seed)).tobytes()
        except DataError:
            return None

    for _ in range(300):
        data = bytearray(rng.choice(seeds))
        for _ in range(rng.randint(1, 4)):
            data[rng.randrange(rng.choice([200, len(data)]))] = rng.choice([0, 0xFF, rng.randrange(256)])
        first, other, again = (outcome(data, seed) for seed in (0, 1, 0))
        assert first == again
        assert (first is None) == (other is None)
        verdicts.add(first is None)
    assert verdicts == {True, False}
    assert capfd.readouterr() == ("", "")
