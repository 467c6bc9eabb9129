"""Each augmentation step and each interpolation, on every back end, against Pillow, SciPy and `colorsys`."""

import colorsys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageEnhance, ImageOps

from feedline.vision import IMAGENET, ColorJitter, Decode, Erase, GaussianBlur, RandAugment, Solarize, TrivialAugment
from feedline.vision._steps import Interpolation, Kind
from tests.vision.images import by_pillow, chw, difference, encode, harsh, opened, oriented, picture, run, stepped

INTERPOLATIONS = [each.name.lower() for each in Interpolation]
IMAGES = [harsh(67, 45), picture(300, 17).point(lambda value: 40 + value // 2), harsh(2, 3), harsh(1, 1)]
MEAN = (124, 116, 104)
ENHANCERS = {
    Kind.BRIGHTNESS: ImageEnhance.Brightness,
    Kind.CONTRAST: ImageEnhance.Contrast,
    Kind.SATURATION: ImageEnhance.Color,
    Kind.SHARPNESS: ImageEnhance.Sharpness,
}
TABLES = {
    (Kind.POSTERIZE, 1): lambda image: ImageOps.posterize(image, 1),
    (Kind.POSTERIZE, 6): lambda image: ImageOps.posterize(image, 6),
    (Kind.SOLARIZE, 0): ImageOps.invert,
    (Kind.SOLARIZE, 100): lambda image: ImageOps.solarize(image, 100),
    (Kind.SOLARIZE_ADD, 99): lambda image: image.point(lambda value: value + 99 if value < 128 else value),
    (Kind.AUTOCONTRAST, 0): ImageOps.autocontrast,
    (Kind.EQUALIZE, 0): ImageOps.equalize,
}


@pytest.mark.parametrize("kind", ENHANCERS, ids=lambda kind: kind.name)
def test_an_enhancement_is_pillows(each_backend, kind):
    for image in IMAGES:
        for factor in (0, 0.19, 1, 1.4, 7.5, 100):
            expected = ENHANCERS[kind](image).enhance(factor)
            error = difference(stepped(image, (kind, factor)), chw(expected))
            assert error.max() <= (factor not in (0, 1))
            assert error.mean() < 0.1 or error.size < 100


@given(st.lists(st.sampled_from([*TABLES, (Kind.CONTRAST, 1.5), (Kind.NOTHING, 0)]), min_size=1, max_size=5))
def test_a_run_of_tables_is_pillows_one_after_another_to_the_bit(steps):
    others = {
        (Kind.CONTRAST, 1.5): lambda image: ImageEnhance.Contrast(image).enhance(1.5),
        (Kind.NOTHING, 0): Image.Image.copy,
    }
    for image in IMAGES:
        expected = image
        for step in steps:
            expected = (TABLES | others)[step](expected)
        np.testing.assert_array_equal(stepped(image, *steps), chw(expected))


@pytest.mark.parametrize("turns", [-0.5, -0.1, 0, 1e-6, 0.03, 1 / 3, 0.5])
def test_a_hue_is_turned_as_in_floating_point_hsv(each_backend, turns):
    hsv = [colorsys.rgb_to_hsv(*pixel) for pixel in np.asarray(IMAGES[0]).reshape(-1, 3).tolist()]
    expected = np.array([colorsys.hsv_to_rgb((hue + turns) % 1, *rest) for hue, *rest in hsv]).T.reshape(3, 45, 67)
    assert difference(stepped(IMAGES[0], (Kind.HUE, turns)), expected).max() < 0.55


@pytest.mark.parametrize("sigma", [0, 0.1, 0.17, 0.49, 0.8, 1.1, 1.45, 1.8, 2, 3.3, 32])
def test_a_blur_is_a_gaussian_with_reflected_edges(each_backend, sigma):
    ndimage = pytest.importorskip("scipy.ndimage")
    for image in [*IMAGES, Image.new("RGB", (20, 20), (255, 0, 77))]:
        expected = ndimage.gaussian_filter(chw(image).astype(float), (0, sigma, sigma), mode="mirror", truncate=6)
        assert difference(stepped(image, (Kind.BLUR, sigma)), expected).max() <= 1.5
    assert (stepped(image, (Kind.BLUR, sigma)).T == (255, 0, 77)).all()


@pytest.mark.parametrize("interpolation", Interpolation, ids=INTERPOLATIONS)
@pytest.mark.parametrize("amount", [-0.41, 0, 0.013, 0.27, 0.99])
def test_a_warp_is_pillows(each_backend, interpolation, amount):
    resampling = Image.Resampling[min(interpolation, Interpolation.BICUBIC).name]
    for image, is_black in zip(IMAGES, [0, 1] * 2, strict=True):
        options = {"resample": resampling, "fillcolor": (0, 0, 0) if is_black else MEAN}
        matrices = {
            Kind.SHEAR_X: (1, amount, 0, 0, 1, 0),
            Kind.SHEAR_Y: (1, 0, 0, amount, 1, 0),
            Kind.SHIFT_X: (1, 0, amount * image.width, 0, 1, 0),
            Kind.SHIFT_Y: (1, 0, 0, 0, 1, amount * image.height),
        }
        expected = {
            (kind, amount): image.transform(image.size, Image.AFFINE, each, **options)
            for kind, each in matrices.items()
        }
        expected |= {(Kind.ROTATE, angle): image.rotate(angle, **options) for angle in (135 * amount, 90, -180)}
        for step, warped in expected.items():
            assert difference(stepped(image, (*step, interpolation, is_black)), chw(warped)).max() <= 1, step


def test_erased_pixels_are_standard_normal_once_normalised_and_the_same_on_every_back_end(use_backend):
    stats, found = pytest.importorskip("scipy.stats"), []
    image, options = picture(200, 100), {"normalize": ((0.4, 0.5, 0.6), (0.1, 0.08, 0.09))}
    for name in "portable", "pillow":
        use_backend(name)
        found.append(stepped(image, (Kind.ERASE, 2**53 - 1, 0.1, 0.2, 0.6, 0.9), **options))
    np.testing.assert_array_equal(*found)

    is_changed = (found[0] != Decode((100, 200), **options)(image)).any(axis=0)
    assert [(axis.min(), axis.max() + 1) for axis in is_changed.nonzero()] == [(20, 90), (20, 120)]
    noise = found[0][:, 20:90, 20:120]
    assert max(stats.kstest(channel.ravel(), "norm").statistic for channel in noise) < 0.03  # A level is 0.05 wide.
    assert np.abs(np.corrcoef(noise.reshape(3, -1)) - np.eye(3)).max() < 0.04


@pytest.mark.parametrize("interpolation", INTERPOLATIONS)
@pytest.mark.parametrize(
    "options",
    [{"size": 31, "crop": "random", "flip": True}, {"size": (90, 140), "crop": "stretch"}, {"size": 40, "resize": 47}],
    ids=str,
)
def test_an_interpolation_is_within_two_levels_of_pillows(each_backend, interpolation, options):
    images = [harsh(*size, seed) for seed, size in enumerate([(200, 130), (61, 97), (62, 62), (5, 3), (700, 9)])]
    decode = Decode(**options, interpolation=interpolation)
    for ours, expected in zip(run(decode, images), by_pillow(decode, images, each_backend != "pillow"), strict=True):
        assert difference(ours, expected).max() <= (0 if interpolation == "nearest" else 2)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
def test_a_turned_image_is_resized_as_pillow_resizes_it_upright(use_backend, kind):
    use_backend("portable")
    images = [oriented(harsh(83, 57), orientation, kind) for orientation in range(1, 9)]
    decode = Decode(64, "random", flip=True, interpolation="bicubic")
    upright = [ImageOps.exif_transpose(opened(data)) for data in images]
    assert difference(run(decode, images), np.array(list(by_pillow(decode, upright, width_first=True)))).max() <= 2


@pytest.mark.parametrize("size", [(90, 40), (40, 90), (50, 64), (1, 400)])
@pytest.mark.parametrize(("normalize", "fill"), [(None, MEAN), ((0.5, 0.5), (128, 128, 128))])
def test_padding_surrounds_the_whole_image_with_the_mean_colour(each_backend, size, normalize, fill):
    image, scale = picture(*size), min(50 / size[0], 64 / size[1])
    fitted = ImageOps.invert(image.resize([max(1, round(side * scale)) for side in size], Image.BILINEAR))
    expected = Image.new("RGB", (50, 64), fill)
    expected.paste(fitted, ((50 - fitted.width) // 2, (64 - fitted.height) // 2))
    pixels = Decode((64, 50), "pad", normalize=normalize, augment=[Solarize(0)])(image)
    assert difference(127.5 * (pixels + 1) if normalize else pixels, chw(expected)).max() <= 1.01


@pytest.mark.parametrize("crop", ["random", "pad", None])
def test_the_native_back_ends_give_the_same_bits_and_pillow_follows_the_same_draws(use_backend, crop):
    augment = [ColorJitter(0.4, 0.4, 0.2, 0.1), GaussianBlur(), RandAugment(), TrivialAugment(p=0.5), Erase(0.5)]
    decode = Decode(40, crop, flip=True, interpolation="bicubic", augment=augment, normalize=IMAGENET)
    images, found = [encode(picture(70, 50, seed), ("JPEG", "PNG")[seed % 2]) for seed in range(100)], {}
    for name in "avx2", "portable", "pillow":
        use_backend(name)
        found[name] = np.array(run(decode, images))
    np.testing.assert_array_equal(found["avx2"], found["portable"])
    levels = difference(found["avx2"], found["pillow"]).mean(axis=(1, 2, 3)) / max(decode._format.scale)
    assert np.median(levels) < 0.3  # A threshold can make much of one level, but other draws would differ by 50.
    assert levels.max() < 5
