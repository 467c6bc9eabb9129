import ml_dtypes
import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from feedline import DataError
from feedline._sources.file_bytes import FileBytes
from feedline.vision import IMAGENET, Decode
from tests.vision.images import by_pillow, chw, difference, encode, opened, picture, run

SIZES = [(1, 1), (2, 90), (90, 3), (17, 16), (131, 97), (97, 260)]
DECODES = [
    Decode((37, 50), "random", flip=True, dct_scaling=False),
    Decode(33, resize=40, dct_scaling=False),
    Decode(20, None, flip=True, dct_scaling=False),
    Decode(1, dct_scaling=False),
]


@pytest.mark.parametrize("decode", DECODES)
@pytest.mark.parametrize(
    "options",
    [{"subsampling": 0}, {"subsampling": 1}, {"subsampling": 2}, {"progressive": True}, {"restart_marker_blocks": 3}],
)
def test_jpegs_equal_pillows_resize_up_to_rounding(each_backend, decode, options):
    files = [encode(picture(*size), **options) for size in SIZES] * 3
    for ours, theirs in zip(run(decode, files), by_pillow(decode, [opened(file) for file in files]), strict=True):
        assert difference(ours, theirs).max() <= 2


@pytest.mark.parametrize("side", [20, 40, 80])
def test_dct_scaling_keeps_the_region(each_backend, side):
    files = [encode(picture(125, 93).resize((501, 371)), quality=95, subsampling=2)] * 8
    decode = Decode(side, "random", flip=True)
    ours, theirs = run(decode, files), np.stack(list(by_pillow(decode, [opened(file) for file in files])))
    assert 0.3 < difference(ours, theirs).mean() < 2.5


@pytest.mark.parametrize("subsampling", [0, 1, 2])
@pytest.mark.parametrize("side", [5, 12, 30])
def test_a_crop_decoded_alone_equals_that_of_the_whole_image_at_any_dct_scale(use_backend, subsampling, side):
    files = [encode(picture(203, 157), subsampling=subsampling)] * 40
    decode = Decode(side, "random", scale=(0.01, 1))
    use_backend("portable")
    alone = run(decode, files)
    use_backend("pillow")
    assert difference(alone, run(decode, files)).max() <= 2


@pytest.mark.parametrize("sampling", [0x12, 0x41, 0x14, 0x42, 0x24], ids=hex)
@pytest.mark.parametrize("side", [12, 30])
def test_a_crop_of_a_jpeg_with_rare_subsampling_equals_that_of_the_whole_image(use_backend, sampling, side):
    data = bytearray(encode(picture(203, 157), keep_rgb=True))  # Its components share tables, so any sampling reads.
    data[data.index(b"\xff\xc0") + 11] = sampling
    files, decode = [bytes(data)] * 20, Decode(side, "random")
    use_backend("portable")
    alone = run(decode, files)
    use_backend("pillow")
    assert difference(alone, run(decode, files)).max() <= 2


def test_a_centre_crop_is_a_resize_and_then_a_crop(each_backend):
    image = picture(200, 150)
    expected = chw(image.resize((85, 64), Image.BILINEAR).crop((14, 4, 70, 60)))
    assert difference(Decode(56, resize=64)(np.asarray(image)), expected).max() <= 1


@pytest.mark.parametrize("dtype", ["uint8", "float32", "float16", "bfloat16"])
def test_avx2_and_portable_kernels_give_the_same_bits(use_backend, dtype):
    rng = np.random.default_rng(0)
    noise = [rng.integers(0, 256, (*rng.integers(1, 300, 2), 3), np.uint8) for _ in range(40)]
    decode = Decode((31, 45), "random", flip=True, dtype=dtype)
    use_backend("avx2")
    fast = run(decode, noise)
    use_backend("portable")
    assert run(decode, noise).tobytes() == fast.tobytes()


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("normalize", [IMAGENET, (0.5, 0.5), (0, 3000)])
def test_floats_are_the_uint8_pixels_normalised(each_backend, dtype, normalize):
    every_value = np.resize(np.arange(256, dtype=np.uint8), (19, 19, 3))
    decode = Decode(19, normalize=normalize, dtype=dtype)
    scale, bias = np.array([decode._format.scale, decode._format.bias], np.float32)
    floats = every_value * scale + bias
    np.testing.assert_allclose(floats, (every_value / 255 - normalize[0]) / normalize[1], atol=1e-6)
    ours = decode(every_value)
    assert ours.dtype == dtype
    assert ours.tobytes() == floats.astype(dtype).transpose(2, 0, 1).tobytes()


@pytest.mark.parametrize("factor", range(2, 9))
def test_a_shrunk_checkerboard_is_grey(each_backend, factor):
    board = (np.indices((32 * factor, 32 * factor)).sum(0) % 2 * 255).astype(np.uint8)
    pixels = run(Decode(32), [board, encode(Image.fromarray(board), quality=100)])
    assert np.abs(pixels - 127.5).max() < 5


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("orientation", range(10))
def test_images_are_upright_before_the_crop_unless_that_is_turned_off(each_backend, kind, orientation):
    exif = Image.Exif()
    exif.endian = "<>"[orientation % 2]
    exif[ExifTags.Base.Orientation] = orientation
    files = [encode(picture(75, 50), kind, exif=exif)] * 4
    for crop in ("random", None):
        for heed, image in ((True, ImageOps.exif_transpose(opened(files[0]))), (False, opened(files[0]))):
            decode = Decode((30, 40), crop, flip=True, exif=heed)
            for ours, theirs in zip(run(decode, files), by_pillow(decode, [image] * 4), strict=True):
                assert difference(ours, theirs).max() <= 2


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("mode", "kind"),
    [("L", "JPEG"), ("CMYK", "JPEG"), ("P", "PNG"), ("RGBA", "PNG"), ("LA", "PNG"), ("1", "PNG"), ("RGB", "TIFF")],
)
def test_other_colour_modes_become_rgb_whatever_the_file_is_named(each_backend, tmp_path, mode, kind):
    path = tmp_path / "image.JPEG"
    path.write_bytes(encode(picture(24, 24).convert(mode), kind))
    np.testing.assert_array_equal(run(Decode(24), FileBytes([str(path)]))[0], chw(opened(path.read_bytes())))


def test_ycck_is_read_as_pillow_reads_it(each_backend):
    data = bytearray(encode(picture(24, 24).convert("CMYK")))
    data[data.index(b"Adobe") + 11] = 2  # The transform flag: Pillow cannot write YCCK.
    np.testing.assert_array_equal(Decode(24)(data), chw(opened(data)))


@pytest.mark.parametrize("dtype", [np.int32, np.float32])
def test_pixels_of_unknown_range_are_refused_rather_than_black(each_backend, dtype):
    with pytest.raises(DataError, match="which value is white"):
        Decode(16)(encode(Image.fromarray(np.ones((16, 16), dtype)), "TIFF"))


@pytest.mark.parametrize("kind", ["PNG", "PPM", "TIFF"])
def test_16_bit_grey_is_scaled_not_clipped(each_backend, kind):
    grey = np.arange(256, dtype=np.uint16).reshape(16, 16)
    image = Image.fromarray(grey * 257)
    file = encode(image.convert("I") if kind == "PPM" else image, kind)  # Pillow 10 writes a 16-bit PPM only from I.
    np.testing.assert_array_equal(Decode(16)(file), [grey] * 3)


@pytest.mark.parametrize("crop", ["random", "center"])
def test_real_photos_are_close_to_pillows_resize(real_data, crop):
    paths = [str(path) for path in sorted((real_data / "photos").iterdir()) if path.suffix != ".txt"]
    decode = Decode(224, crop, flip=True)
    expected = by_pillow(decode, [opened(data) for data in FileBytes(paths)])
    means = [difference(*pair).mean() for pair in zip(run(decode, FileBytes(paths)), expected, strict=True)]
    assert np.mean(means) < 1
    assert max(means) < 5


def test_every_real_format_that_pillow_opens_decodes_right(each_backend, real_data):
    paths = sorted(path for path in (real_data / "formats").glob("*/*") if path.suffix in (".jpg", ".png"))
    assert paths
    decode = Decode(32, dct_scaling=False)
    for path in paths:
        try:
            image = ImageOps.exif_transpose(opened(path.read_bytes()))
        except OSError:
            with pytest.raises(DataError):
                decode(path)
            continue
        if image.mode == "I;16":
            image = Image.fromarray((np.asarray(image) / 257).round().astype(np.uint8))
        assert difference(decode(path), next(by_pillow(decode, [image]))).max() <= 2, path
