"""`Decode.like`, against Hugging Face's processors. tests/peers has timm, and the pretrained models."""

from types import SimpleNamespace

import numpy as np
import pytest

from feedline.vision import IMAGENET, Decode
from tests.vision.images import difference, encode, opened, picture

TIMM = {"input_size": (3, 224, 224), "interpolation": "bicubic", "mean": IMAGENET[0], "std": IMAGENET[1]}


def processor(name, **settings):
    return getattr(pytest.importorskip("transformers"), f"{name}ImageProcessor")(**settings)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("ViT", {}),
        ("ViT", {"size": {"height": 32, "width": 48}, "do_normalize": False}),
        ("CLIP", {}),
        ("Siglip", {}),
        ("DeiT", {}),
        ("Bit", {"size": {"shortest_edge": 256}}),
        ("ConvNext", {"size": {"shortest_edge": 224}, "crop_pct": 0.875}),
        ("ConvNext", {"size": {"shortest_edge": 384}}),
    ],
    ids=str,
)
def test_a_processor_is_matched_within_two_levels(name, settings):
    theirs = processor(name, **settings)
    decode = Decode.like(theirs)
    level = np.array(decode._format.scale)[:, None, None]
    for number, size in enumerate([(500, 375), (333, 500), (231, 227), (90, 61), (1203, 901)]):
        data = encode(picture(*size, number), "JPEG" if number else "PNG")
        assert (difference(decode(data), np.asarray(theirs(opened(data))["pixel_values"][0])) / level).max() < 2.01


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("Detr", {}, "no one shape"),
        ("ViT", {"do_resize": False}, "no one shape"),
        ("ViT", {"resample": 4}, "resizes by"),
        ("CLIP", {"size": {"shortest_edge": 100}}, "pads"),
        ("MobileViT", {"size": {"shortest_edge": 288}}, "pixels differ"),  # It gives BGR.
    ],
    ids=str,
)
def test_a_processor_that_cannot_be_matched_is_refused(name, settings, message):
    with pytest.raises(ValueError, match=f"cannot match {name}.*{message}"):
        Decode.like(processor(name, **settings))


def test_a_timm_config_gives_its_resize_and_options_replace_it():
    expected = Decode(224, resize=235, normalize=IMAGENET, key="jpg", interpolation="bicubic", dct_scaling=False)
    assert Decode.like(TIMM | {"crop_pct": 0.95}, key="jpg") == expected
    assert Decode.like(TIMM, dct_scaling=True).dct_scaling
    assert Decode.like(SimpleNamespace(data_config=TIMM), crop="random").resize is None


@pytest.mark.parametrize(
    "changed",
    [{"input_size": (1, 28, 28)}, {"interpolation": "random"}, {"crop_mode": "border"}, {"crop_pct": 1.15}],
    ids=str,
)
def test_a_timm_config_that_cannot_be_matched_is_refused(changed):
    with pytest.raises(ValueError, match="cannot match this timm config"):
        Decode.like(TIMM | changed)


def test_a_name_is_no_processor():
    with pytest.raises(TypeError, match="Pass AutoImageProcessor"):
        Decode.like("google/vit-base-patch16-224")


def test_a_timm_config_that_crops_after_a_resize_by_nearest_is_refused():
    config = {"input_size": (3, 224, 224), "crop_pct": 0.9, "interpolation": "nearest", "mean": 0, "std": 1}
    with pytest.raises(ValueError, match=r"cannot match .* by nearest"):
        Decode.like(config)
