"""What the augmentations draw, and what they refuse. tests/peers compares the draws with timm's and torchvision's."""

import dataclasses
import pickle
from collections import Counter

import numpy as np
import pytest

import feedline as fl
from feedline.vision import (
    ColorJitter,
    Decode,
    Erase,
    GaussianBlur,
    Grayscale,
    Mixup,
    OneOf,
    RandAugment,
    Solarize,
    TrivialAugment,
    Views,
)
from feedline.vision._steps import Kind
from tests.vision.images import context, drawn, picture

COUNT = 12_000


def shares(kinds):
    return {Kind(kind): count / kinds.size for kind, count in Counter(kinds.ravel().astype(int).tolist()).items()}


@pytest.mark.parametrize("make", [Grayscale, GaussianBlur, Solarize, Erase, lambda p: ColorJitter(hue=0.1, p=p)])
@pytest.mark.parametrize("p", [0, 0.2, 1])
def test_p_is_the_share_of_records_that_get_it(make, p):
    assert drawn(make(p=p), COUNT)[..., 0].any(axis=1).mean() == pytest.approx(p, abs=0.012 * (0 < p < 1))


def test_one_of_gives_each_record_one_of_its_choices():
    steps = drawn(OneOf([Solarize(), GaussianBlur(p=0.5), OneOf([Erase(1), ColorJitter(0.1)])]), COUNT)
    assert (steps[..., 0] != 0).sum(axis=1).max() == 1
    expected = {Kind.SOLARIZE: 1 / 3} | dict.fromkeys([Kind.BLUR, Kind.NOTHING, Kind.ERASE, Kind.BRIGHTNESS], 1 / 6)
    assert shares(steps[..., 0].sum(axis=1)) == pytest.approx(expected, abs=0.012)


def test_augmentations_draw_apart_from_the_crop_and_from_each_other():
    def draws(*augment):
        return Decode(8, "random", flip=True, augment=augment)._operation().settings.draw(COUNT, context(COUNT))[0]

    blur = GaussianBlur(p=0.5)
    alone, (crops, steps) = draws(blur), draws(Grayscale(0.5), blur, blur)
    np.testing.assert_array_equal(crops, draws().crops)
    np.testing.assert_array_equal(steps[:, 1], alone.steps[:, 0])
    assert np.abs(np.corrcoef([*crops.T[:3], *steps[..., 0].T]) - np.eye(6)).max() < 0.04


def test_an_augmented_decode_cannot_be_cached():
    with pytest.raises(ValueError, match="cannot come after Decode"):
        fl.sequence([picture(9, 9)]).map(Decode(8, augment=[Grayscale(0.5)])).cache(version="1")[0]


def test_options_show_in_the_repr_and_the_identity_only_where_they_are_set():
    @dataclasses.dataclass(frozen=True)
    class Own(Decode):
        note: str = ""

        def __post_init__(self):
            super().__post_init__()

    bicubic = Decode(8, interpolation="bicubic", masks="mask")
    assert repr(bicubic) == repr(Decode(8))[:-1] + ", interpolation='bicubic', masks=('mask',))"
    assert pickle.loads(pickle.dumps(bicubic)) == bicubic != Decode(8)
    assert dataclasses.replace(bicubic, interpolation="bilinear", masks=[]) == Decode(8)
    assert Own(8)._operation().identity == repr(Own(8)) != Own(8, interpolation="nearest")._operation().identity


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Decode(8, interpolation="cubic"), "interpolation must be one of .*bicubic"),
        (lambda: Decode(8, interpolation=3), "interpolation must be one of"),
        (lambda: Decode(8, "squash"), 'crop must be .*"stretch"'),
        (lambda: Decode(8, "pad", resize=9), "resize only applies"),
        (lambda: Decode(8, augment=Erase()), "augment must be a list"),
        (lambda: Decode(8, augment=[Erase]), r"Write Erase\(\)"),
        (lambda: Decode(8, augment=[np.fliplr]), r"Run other functions with map\(\)"),
        (lambda: Decode(8, augment=[Mixup(3)]), "takes the augmentations"),
        (lambda: Decode(8, key=("image", "mask")), "named in masks="),
        (lambda: Decode(8, masks=[1]), "masks must be a list of fields"),
        (lambda: Decode(8, masks=["image"]), "is the image"),
        (lambda: Decode(8, boxes=["boxes"]), "boxes must be the name of one field"),
        (lambda: Decode(8, boxes="b", per_box=["b"]), "Name it once"),
        (lambda: Decode(8, per_box=["labels"]), "Name those with boxes="),
        (lambda: Decode(8, masks=["m"], augment=[RandAugment()]), "RandAugment shears.*cannot follow"),
        (lambda: Decode(8, boxes="b", augment=[OneOf([Erase(), TrivialAugment()])]), "TrivialAugment shears"),
        (lambda: Decode(8, storage_options={"region": "x"}), "for a root that is a URL"),
        (lambda: ColorJitter(-0.1), "brightness must be a number from 0"),
        (lambda: ColorJitter(hue=18), "hue must be a number from 0 to 0.5"),
        (lambda: ColorJitter(contrast=(1.2, 0.8)), "contrast's high must be"),
        (lambda: GaussianBlur(23, (0.1, 2)), "p must be a number from 0 to 1"),
        (lambda: GaussianBlur((0, 33)), "sigma's high must be"),
        (lambda: Grayscale(float("nan")), "p must be"),
        (lambda: Solarize(0.5), "Multiply by 255"),
        (lambda: RandAugment(0), "ops must be"),
        (lambda: RandAugment(magnitude=15), "magnitude must be a number from 0 to 10"),
        (lambda: OneOf([]), "at least one"),
        (lambda: Views(), "one Decode for each view"),
        (lambda: Views([Decode(8)]), "one Decode for each view"),
        (lambda: Views(Decode(8), Decode(8, key="jpg")), "cannot differ in key"),
        (lambda: Mixup(0), "classes must be"),
        (lambda: Mixup(3, 0, 0), "mixes nothing"),
        (lambda: fl.sequence([1]).repeat_each(0), "times"),
        (lambda: fl.sequence([1]).batch(1).repeat_each(2), "before batch"),
        (lambda: fl.sequence([1]).batch(1).map(Mixup(3)), "before batch"),
        (lambda: fl.sequence([1]).stream().map(Mixup(3)), "a stream has none"),
        (lambda: fl.sequence([1]).map(Mixup(3)).stream(), "a stream has none"),
        (lambda: fl.sequence([1]).map(Erase()), r"Decode\(.*augment=\[Erase"),
    ],
)
def test_a_wrong_argument_is_refused_at_the_call(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()


@pytest.mark.parametrize("size", [(128, 4), (1, 1)])
def test_an_image_in_which_no_box_fits_is_not_erased(each_backend, size):
    data = fl.sequence([np.zeros((8, 8, 3), np.uint8)] * 64).map(Decode(size, augment=[Erase(p=1)]))
    assert not all(image.any() for image in data)
