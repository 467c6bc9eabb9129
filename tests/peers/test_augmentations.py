"""The same parameters give timm's and torchvision's pixels, and the draws have their distributions."""

from functools import partial

import numpy as np
import pytest
import torch
from scipy import stats
from timm import data as timm_data
from torchvision import transforms
from torchvision.transforms import autoaugment, v2

import feedline as fl
from feedline.vision import IMAGENET, ColorJitter, Decode, Erase, GaussianBlur, Mixup, RandAugment, TrivialAugment
from feedline.vision._steps import Interpolation, Kind
from tests.vision.images import chw, difference, drawn, harsh, picture, run, stepped

COUNT, SIDE, LEAST_P = 30_000, 224, 1e-4
IMAGES = [harsh(SIDE, SIDE), picture(SIDE, SIDE, 1).point(lambda value: 30 + value // 2)]
TENSORS = [torch.tensor(chw(image)) for image in IMAGES]
NAMES = {"Color": "SATURATION", "Invert": "SOLARIZE", "Identity": "NOTHING", "SolarizeAdd": "SOLARIZE_ADD"}
NAMES |= {"ShearX": "SHEAR_X", "ShearY": "SHEAR_Y", "TranslateX": "SHIFT_X", "TranslateY": "SHIFT_Y"}


def kind_of(name):
    name = name.removesuffix("Increasing").removesuffix("Rel")
    return Kind[NAMES.get(name, name.upper())]


def assert_alike(ours, theirs):
    assert stats.ks_2samp(np.round(ours, 5), np.round(theirs, 5), method="asymp").pvalue > LEAST_P


def assert_steps_alike(ours, theirs):
    """Rows of a kind and an amount."""
    ours, theirs = np.array(ours), np.array(theirs)
    kinds = sorted({*ours[:, 0], *theirs[:, 0]})
    counts = [[(steps[:, 0] == kind).sum() for kind in kinds] for steps in (ours, theirs)]
    assert stats.chi2_contingency(counts).pvalue > LEAST_P
    for kind in set(kinds) - {Kind.NOTHING}:
        assert_alike(*(steps[steps[:, 0] == kind, 1] for steps in (ours, theirs)))


def timms_calls(count, interpolation="bicubic", config="rand-m9-mstd0.5-inc1"):
    """What timm's own recipe would do to `count` images: each step, and its function of an image."""
    recipe = timm_data.create_transform(SIDE, is_training=True, auto_augment=config, interpolation=interpolation)
    (policy,), calls = [each for each in recipe.transforms if hasattr(each, "ops")], []

    def note(name, function, image, *amount, **options):
        calls.append(((kind_of(name), *(amount or [0])), lambda image: function(image, *amount, **options)))

    for operation in policy.ops:
        operation.aug_fn = partial(note, operation.name, operation.aug_fn)
    for _ in range(count):
        policy(None)
    return calls


@pytest.mark.parametrize("interpolation", ["nearest", "bilinear", "bicubic"])
def test_rand_augments_operations_are_timms(interpolation):
    for (kind, amount), function in timms_calls(200, interpolation, "rand-m7-mstd3-inc1"):
        for image in IMAGES:
            ours = stepped(image, (kind, amount, Interpolation[interpolation.upper()]))
            assert difference(ours, chw(function(image))).max() <= 2, (kind, amount)


@pytest.mark.parametrize(("ours", "config"), [(RandAugment(), "m9-mstd0.5"), (RandAugment(3, 5, 4), "n3-m5-mstd4")])
def test_rand_augment_draws_as_timms(ours, config):
    theirs = [step for step, _ in timms_calls(COUNT, config=f"rand-{config}-inc1")]
    theirs += [(Kind.NOTHING, 0)] * (COUNT * ours.ops - len(theirs))
    assert_steps_alike(drawn(ours, COUNT)[..., :2].reshape(-1, 2), theirs)


def trivial_calls(count, monkeypatch):
    apply, calls = autoaugment._apply_op, []

    def note(_, name, amount, **options):
        kind, function = kind_of(name), partial(apply, op_name=name, magnitude=amount, **options)
        if kind in (Kind.SHIFT_X, Kind.SHIFT_Y):
            amount = -int(amount) / SIDE
        calls.append(((kind, amount + (Kind.BRIGHTNESS <= kind <= Kind.SHARPNESS)), function))

    monkeypatch.setattr(autoaugment, "_apply_op", note)
    for _ in range(count):
        transforms.TrivialAugmentWide()(IMAGES[0])
    return calls


def test_trivial_augments_operations_are_torchvisions(monkeypatch):
    for step, function in trivial_calls(300, monkeypatch):
        for image in IMAGES:
            ours = stepped(image, (*step, Interpolation.NEAREST, True))
            assert difference(ours, chw(function(image))).max() <= 2, step


def test_trivial_augment_draws_as_torchvisions(monkeypatch):
    assert_steps_alike(
        drawn(TrivialAugment(), COUNT)[:, 0, :2], [step for step, _ in trivial_calls(COUNT, monkeypatch)]
    )


@pytest.mark.parametrize(
    ("kind", "amounts", "function"),
    [
        (Kind.BRIGHTNESS, (0.2, 0.6, 1.4, 1.8), v2.functional.adjust_brightness),
        (Kind.CONTRAST, (0.2, 0.6, 1.4, 1.8), v2.functional.adjust_contrast),
        (Kind.SATURATION, (0.2, 0.6, 1.4, 1.8), v2.functional.adjust_saturation),
        (Kind.HUE, (-0.5, -0.1, 0.02, 0.2), v2.functional.adjust_hue),
        (Kind.SATURATION, [0], lambda image, _: v2.functional.rgb_to_grayscale(image, 3)),
        (Kind.SOLARIZE, (1, 128, 200), v2.functional.solarize),
        (Kind.BLUR, (0.1, 0.3, 0.8, 1.15, 2), lambda image, sigma: v2.functional.gaussian_blur(image, 23, sigma)),
    ],
)
def test_a_colour_operation_is_torchvisions(kind, amounts, function):
    for image, tensor in zip(IMAGES, TENSORS, strict=True):
        for amount in amounts:
            assert difference(stepped(image, (kind, amount)), function(tensor, amount).numpy()).max() <= 2


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
@pytest.mark.parametrize("size", [(50, 80), (300, 224), (500, 400)])
def test_a_resize_is_torchvisions(interpolation, size):
    for image, tensor in zip(IMAGES, TENSORS, strict=True):
        theirs = v2.functional.resize(tensor, size, v2.InterpolationMode(interpolation)).numpy()
        assert difference(Decode(size, "stretch", interpolation=interpolation)(image), theirs).max() <= 2


def test_color_jitter_draws_its_factors_and_their_order_as_torchvisions():
    jitter, kinds = (
        transforms.ColorJitter(0.4, 1.3, 0.2, 0.1),
        [Kind.BRIGHTNESS, Kind.CONTRAST, Kind.SATURATION, Kind.HUE],
    )
    draws = [jitter.get_params(jitter.brightness, jitter.contrast, jitter.saturation, jitter.hue) for _ in range(COUNT)]
    theirs = np.array([[(kinds[at], amounts[at]) for at in order] for order, *amounts in draws])
    ours = drawn(ColorJitter(0.4, 1.3, 0.2, 0.1), COUNT)[..., :2]
    assert_steps_alike(ours.reshape(-1, 2), theirs.reshape(-1, 2))
    orders = [np.unique(steps[..., 0], axis=0, return_counts=True)[1] for steps in (ours, theirs)]
    assert stats.chi2_contingency(orders).pvalue > LEAST_P


def test_a_blur_draws_as_torchvisions():
    theirs = [transforms.GaussianBlur.get_params(0.1, 2.0) for _ in range(COUNT)]
    assert_alike(drawn(GaussianBlur(), COUNT)[:, 0, 1], theirs)


def boxes_in(changed):
    """The left, top, width and height of what is True in each (H, W) array. All 0 for none."""
    columns, rows = changed.any(axis=1), changed.any(axis=2)
    return np.array([columns.argmax(axis=1), rows.argmax(axis=1), columns.sum(axis=1), rows.sum(axis=1)])


def test_erase_draws_its_boxes_and_its_noise_as_timms():
    erase, decode = (
        timm_data.random_erasing.RandomErasing(0.25, mode="pixel", device="cpu"),
        Decode((40, 56), normalize=IMAGENET, augment=[Erase()]),
    )
    theirs = erase(torch.full((10_000, 3, 40, 56), 9.0)).numpy()
    ours = run(decode, [np.full((40, 56, 3), 255, np.uint8)] * 10_000)
    ours_changed, theirs_changed = (ours != ours.max(axis=(0, 2, 3), keepdims=True)).any(axis=1), theirs[:, 0] != 9
    for pair in zip(boxes_in(ours_changed), boxes_in(theirs_changed), strict=True):
        assert_alike(*pair)
    levels = np.array(decode._format.scale), np.array(decode._format.bias)
    for channel, (scale, bias) in enumerate(zip(*levels, strict=True)):
        held = np.rint((theirs[:, channel][theirs_changed][:COUNT] - bias) / scale).clip(0, 255)
        assert_alike(np.rint((ours[:, channel][ours_changed][:COUNT] - bias) / scale), held)


@pytest.mark.parametrize(("alpha", "cutmix"), [(0.8, 1.0), (0.2, 0), (0, 1.0)])
def test_mixup_draws_its_shares_and_boxes_as_timms(alpha, cutmix):
    count, shape = 10_000, (3, 24, 32)
    records = fl.sequence([{"image": np.full(shape, n % 2, np.float32), "label": n % 2} for n in range(count)])
    batch = records.map(Mixup(2, alpha, cutmix, 0.1)).batch(count)[0]
    labels = torch.arange(count) % 2
    images = labels.float()[:, None, None, None].repeat(1, *shape)
    theirs = timm_data.Mixup(alpha, cutmix, mode="elem", label_smoothing=0.1, num_classes=2)(images, labels)

    def measured(images, targets):
        images, targets = np.asarray(images)[::2, 0], np.asarray(targets)[::2, 1]
        assert np.allclose(0.05 + 0.9 * images.mean(axis=(1, 2)), targets, atol=1e-5)
        is_cut = np.ptp(images, axis=(1, 2)) > 0
        return np.rint(images.mean(axis=(1, 2)) * 256), *boxes_in((images == 1) & is_cut[:, None, None])

    for pair in zip(measured(batch["image"], batch["label"]), measured(*theirs), strict=True):
        assert_alike(*pair)


@pytest.mark.parametrize("mode", ["center", "squash"])
@pytest.mark.parametrize("share", [0.875, 0.95, 1.0])
def test_like_is_timms_evaluation(mode, share):
    config = {"input_size": (3, 224, 224), "interpolation": "bicubic", "crop_mode": mode, "crop_pct": share}
    config |= {"mean": (0, 0, 0), "std": (1 / 255,) * 3}
    for size in (500, 375), (333, 500), (231, 226):
        image = picture(*size)
        assert difference(Decode.like(config)(image), timm_data.create_transform(**config)(image).numpy()).max() < 2.01
