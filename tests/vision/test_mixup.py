"""`Mixup`. Image n has the one value 4 n and the label n, so the pixels tell who was mixed, and how much."""

import os

import numpy as np
import pytest

import feedline as fl
from feedline._plan.distributions import symmetric_beta
from feedline.vision import IMAGENET, Decode, Mixup, Views
from tests.jobs import flat, run
from tests.vision.images import keys

CLASSES = 60
MIXUP = Mixup(CLASSES, smoothing=0)


def flat_images(count=CLASSES):
    return fl.sequence([{"image": np.full((3, 10, 12), 4 * n, np.uint8), "label": n, "id": n} for n in range(count)])


def partners(data):
    """Each record's id and its partner's, which is None if it has no share."""
    return [(r["id"], next((n for n, share in enumerate(r["label"]) if share and n != r["id"]), None)) for r in data]


@pytest.mark.parametrize("options", [{}, {"alpha": 0}, {"cutmix": 0}, {"smoothing": 0.1}], ids=str)
def test_a_label_holds_each_images_share_of_the_pixels(each_backend, options):
    mixup = Mixup(CLASSES, **{"smoothing": 0} | options)
    batch = flat_images().shuffle().repeat(5).map(mixup).batch(300)[0]
    assert (batch["label"].shape, batch["label"].dtype, batch["image"].dtype) == ((300, CLASSES), "f4", "u1")
    shares = (batch["label"] - mixup.smoothing / CLASSES) / (1 - mixup.smoothing)
    np.testing.assert_allclose(shares.sum(axis=1), 1, atol=1e-5)
    assert (shares > 1e-6).sum(axis=1).max() == 2
    np.testing.assert_allclose(batch["image"].mean(axis=(1, 2, 3)), shares @ (4 * np.arange(CLASSES)), atol=0.501)
    is_cut = np.ptp(batch["image"], axis=(1, 2, 3)) > 0
    assert is_cut.mean() == pytest.approx(0.98 if not mixup.alpha else 0.5 * bool(mixup.cutmix), abs=0.08)


@pytest.mark.parametrize("alpha", [1e-3, 0.2, 0.8, 1, 8, 1000])
def test_shares_are_beta_distributed(alpha):
    stats, shares = pytest.importorskip("scipy.stats"), symmetric_beta(keys(20_000), np.full(20_000, alpha))
    grid = np.linspace(0.001, 0.999, 999)
    assert (
        np.abs((shares <= grid[:, None]).mean(axis=1) - stats.beta.cdf(grid, alpha, alpha)).max() < 0.014
    )  # p = 0.001


ORDERS = {
    "stored": lambda data: data,
    "odd": lambda data: data[:7].shuffle(),
    "repeat_each": lambda data: data[:21].shuffle().repeat_each(3),
    "scattered copies": lambda data: data[:3].repeat_each(20).shuffle(),
    "passes": lambda data: data[:3].shuffle().repeat(20),
    "slice of copies": lambda data: data.repeat_each(7)[3:50],
    "windows": lambda data: data.shuffle(window=2, lanes=4).repeat_each(2),
    "fewer records than lanes": lambda data: data[:9].shuffle(window=2),
    "in a mix": lambda data: fl.mix({"a": data[:30].shuffle(), "b": data[30:].shuffle()}, size=60),
    "copies in a mix": lambda data: fl.mix({"a": data[:16].repeat_each(3), "b": data[48:]}, size=60),
}


@pytest.mark.parametrize("order", ORDERS.values(), ids=ORDERS)
def test_a_partner_is_another_record_of_the_same_data_and_the_same_in_any_batches(order):
    data = order(flat_images()).map(Mixup(CLASSES, alpha=100, cutmix=0, smoothing=0))
    pairs = partners(data)
    assert all(partner in {own for own, _ in pairs} for _, partner in pairs)
    for size in 1, 5:
        assert sorted(partners(flat(run(data.batch(size))))) == sorted(pairs)


def test_a_shuffle_after_it_chooses_the_partners_too():
    before, after = flat_images().shuffle().map(MIXUP), flat_images().map(MIXUP).shuffle()
    first, second = run(before.batch(CLASSES), epochs=2)
    assert [first, second] == run(after.batch(CLASSES), epochs=2)
    assert len(set(partners(first)) & set(partners(second))) < 15


def test_a_lone_record_is_left_as_it_is():
    for record in flat_images()[5:6].repeat_each(2).map(MIXUP):
        assert (record["image"] == 20).all()
        assert record["label"][5] == pytest.approx(1)


@pytest.mark.parametrize(("window", "most"), [(None, 4), (2, 0)])
def test_few_records_are_read_twice(window, most):
    class Counted(fl.Source):
        reads = 0

        def __len__(self):
            return 512

        def read(self, ids):
            Counted.reads += len(ids)
            return [{"image": np.zeros((3, 2, 2), np.uint8), "label": 0}] * len(ids)

    data = fl.Dataset(Counted()).shuffle(window=window, lanes=8).repeat_each(3).map(MIXUP).batch(192 if window else 128)
    batches = 2 * len(run(data, shards=2))
    assert 0 <= Counted.reads - 3 * 512 <= most * batches


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_bytes_are_mixed_and_then_normalised_unless_a_function_comes_between(each_backend, dtype):
    data, decode = flat_images().shuffle(), Decode((10, 12), normalize=IMAGENET, dtype=dtype)
    as_bytes = data.map(MIXUP).batch(CLASSES)[0]
    expected = np.array([decode._format.convert(image) for image in as_bytes["image"]])
    fused = data.map(decode).rename(image="x").skip_errors().map(Mixup(CLASSES, smoothing=0, key="x")).batch(CLASSES)[0]
    np.testing.assert_array_equal(fused["x"], expected, strict=True)
    floats = data.map(decode).map(dict).map(MIXUP).batch(CLASSES)[0]
    assert floats["image"].dtype == expected.dtype
    np.testing.assert_allclose(floats["image"].astype("f4"), expected.astype("f4"), atol=0.025)
    np.testing.assert_array_equal(floats["label"], as_bytes["label"])


def test_vectors_of_probabilities_are_mixed_as_classes_are():
    vectors = flat_images().map(lambda record: record | {"label": np.eye(CLASSES)[record["label"]]})
    found = [data.map(Mixup(CLASSES)).batch(CLASSES)[0]["label"] for data in (vectors, flat_images())]
    np.testing.assert_allclose(*found, atol=1e-6)


@pytest.mark.parametrize("is_last", [False, True])
def test_a_bad_record_is_skipped_alike_on_any_ranks(is_last):
    data = flat_images(12).map(lambda r: r | {"image": b"" if r["id"] == 3 else r["image"]}).map(Decode(8))
    data = data.map(MIXUP).skip_errors(2) if is_last else data.skip_errors(1).map(MIXUP)
    steps = run(data.batch(6))
    assert steps == run(data.batch(6), shards=2) == run(data.batch(6), shards=3, accumulate=2)
    assert not any(row["label"][3] for row in flat(steps))


class Failing(fl.Source):
    """Record 3 fails as it is read, where no heartbeat says which record that is."""

    def __init__(self, fail):
        self.fail = fail

    def __len__(self):
        return 6

    def read(self, ids):
        return [self.fail(n) if n == 3 else flat_images()[n] for n in ids.tolist()]


def failing_in_a_map(fail):
    return flat_images(6).map(lambda record: fail(3) if record["id"] == 3 else record)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:A worker")
@pytest.mark.parametrize(
    "make",
    [
        lambda fail: failing_in_a_map(fail).skip_errors(2).map(MIXUP),
        lambda fail: failing_in_a_map(fail).map(MIXUP).skip_errors(4),
        lambda fail: fl.Dataset(Failing(fail)).skip_errors(2).map(MIXUP),
    ],
    ids=["before", "after", "source"],
)
def test_a_partner_that_kills_its_worker_is_skipped_as_one_that_raises_is(make):
    assert run(make(os._exit).batch(3), workers=1, executor="process") == run(make(len).batch(3))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:A worker")
def test_a_partner_that_kills_its_worker_is_named():
    with pytest.raises(fl.DataError, match="record 3: each worker"):
        run(failing_in_a_map(os._exit).map(MIXUP).batch(3), workers=1, executor="process")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"label": CLASSES}, "cannot use the label 60.\nMake every label a whole number from 0 to 59"),
        ({"label": -1}, "cannot use the label -1"),
        ({"label": b"7"}, "cannot use the label b'7'"),
        ({"label": [1, [2]]}, "cannot use the label"),
        ({"image": b"jpeg"}, "this is a bytes.\nPut it after a Decode"),
        ({"image": np.zeros((10, 12, 3), np.uint8)}, r"shaped \(3, H, W\)"),
        ({"image": np.zeros((3, 10, 12), np.int64)}, "int64 of shape"),
        ({"image": np.zeros((3, 10, 12), np.float32)}, "float32 .* beside uint8"),
        ({"image": np.zeros((3, 4, 4), np.uint8)}, "one shape"),
    ],
)
def test_a_record_that_cannot_be_mixed_is_named(change, message):
    with pytest.raises(fl.DataError, match=rf"(?s)record 1\b.*{message}"):
        flat_images(2).map(lambda record: record | change if record["id"] else record).map(MIXUP).batch(2)[0]


def test_a_missing_label_and_views_are_named():
    with pytest.raises(fl.DataError, match=r"field 'cls'.*\nName the field with Mixup\(label="):
        flat_images().map(Mixup(3, label="cls"))[0]
    with pytest.raises(fl.DataError, match="this is a tuple"):
        flat_images().map(Views(Decode(4, normalize=IMAGENET))).map(MIXUP)[0]
