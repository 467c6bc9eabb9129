"""The native modules, called wrongly. `fuzz/native/run pytest address` runs this under the sanitizers."""

import ctypes
import dataclasses
import math
import threading
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from feedline._records.ragged import Ragged
from feedline._text.rectangle import pad_with_numpy
from feedline.vision import Decode
from feedline.vision._geometry import DRAWS
from feedline.vision._steps import STEP, Kind
from tests.vision.images import encode, picture

native = pytest.importorskip("feedline.vision._native")
rows = pytest.importorskip("feedline._records._rows")

DECODE = Decode(8, "random")
JPEG = encode(picture(30, 20))
INTEGERS = ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"]


def job(images, **changes):
    view = DECODE._operation().settings.views[0]
    view = dataclasses.replace(view, **{name: changes.pop(name) for name in vars(view).keys() & changes.keys()})
    draws = changes.pop("draws", np.full((len(images), DRAWS), 0.5))
    steps = changes.pop("steps", np.zeros((len(images), 0, STEP)))
    batch = changes.pop("batch", np.zeros((len(images), 3, 8, 8), np.uint8))
    arguments = {"image_of": list(range(len(images))), "views": [(view, draws, steps, batch)]}
    arguments |= {"exif": True, "dct_scaling": True, "max_pixels": 10**6, "avx2": True}
    return native.Job(images, **arguments | changes), batch


def step(*numbers):
    return np.array([[(*numbers, 0, 0, 0, 0)[:STEP]]], float)


def framing(**changes):
    return dataclasses.replace(DECODE._framing, **changes)


def read_only(array):
    array.flags.writeable = False
    return array


def misaligned(array):
    return np.frombuffer(bytearray(b"\0" + array.tobytes()), array.dtype, offset=1).reshape(array.shape)


@pytest.mark.parametrize(
    "changes",
    [
        *({"batch": np.zeros(size, np.uint8)} for size in (0, 191, 193)),
        {"batch": np.zeros(384, np.uint8)[::2]},
        {"batch": np.zeros(48, np.float32)},
        {"batch": read_only(np.zeros(192, np.uint8))},
        {"format": Decode(8, dtype="float32")._format},
        {"format": dataclasses.replace(DECODE._format, scale=(1.0,))},
        *({"draws": np.zeros(shape)} for shape in ((0, DRAWS), (2, DRAWS), (1, DRAWS - 1), DRAWS)),
        *({"draws": np.full((1, DRAWS), value)} for value in (math.nan, math.inf, -1, 1e300)),
        *({"framing": framing(width=width), "batch": None} for width in (0, -1, 2**16, 2.5)),
        *({"framing": framing(ratio=ratio)} for ratio in ((math.nan, math.nan), (0, 0), (1,))),
        {"framing": framing(crop=None)},
        {"framing": None},
        {"max_pixels": 2**63},
        *({"image_of": images} for images in ([], [1], [-1], [0, 0])),
        *({"views": views} for views in ([], [()], [None])),
        *({"interpolation": number} for number in (-1, 4)),
        *({"steps": np.zeros(shape)} for shape in ((0, 1, STEP), (2, 1, STEP), (1, 1, STEP - 1))),
        *({"steps": step(kind, 1)} for kind in (-1, len(Kind), math.nan)),
        *({"steps": step(kind, math.nan)} for kind in Kind),
        *({"steps": step(Kind.ROTATE, 1, interpolation)} for interpolation in (-1, 4)),
        {"steps": step(Kind.BLUR, 33)},
        {"steps": step(Kind.ERASE, 0, 0, 0, 1.1, 1)},
    ],
    ids=lambda changes: next(iter(changes)),
)
def test_a_job_that_does_not_fit_together_is_refused(changes):
    with pytest.raises((TypeError, ValueError, RuntimeError, AttributeError, IndexError)):
        job([JPEG], **changes)[0].run()


def test_a_job_takes_draws_and_a_batch_at_any_address():
    floats, draws, batch = Decode(8, dtype="float32")._format, np.full((1, DRAWS), 0.5), np.zeros(768, np.uint8)
    odd = misaligned(batch.view(np.float32)).view(np.uint8)
    job([JPEG], format=floats, draws=draws, batch=batch)[0].run()
    job([JPEG], format=floats, draws=misaligned(draws), batch=odd)[0].run()
    assert batch.any()
    np.testing.assert_array_equal(odd, batch)


@settings(max_examples=300)
@given(st.data())
def test_a_view_of_any_shape_and_strides_is_read_as_its_copy_or_left_to_pillow(data):
    shape = data.draw(st.permutations([3, *data.draw(st.lists(st.integers(0, 13), min_size=1, max_size=3))]))
    view = np.arange(math.prod(shape)).astype(data.draw(st.sampled_from(["u1", "u1", "u2"]))).reshape(shape)
    view = view[tuple(slice(None, None, data.draw(st.sampled_from([1, 1, 1, 1, -1, 2]))) for _ in shape)]
    view = view.transpose(data.draw(st.permutations(range(view.ndim))))
    both, batch = job([view, view.copy()])
    both.run()
    failed = {index: outcome for index, outcome, *_ in both.failures()}
    assert set(failed.values()) <= {native.Outcome.UNSUPPORTED}
    assert (1 not in failed) == (view.dtype == "u1" and view.size > 0 and view.shape[2:] == (3,))
    assert 0 in failed or np.array_equal(*batch)


def test_what_is_no_image_fails_alone():
    strange = [None, 7, b"", b"\xff", b"\xff\xd8", b"\xff\xd8\xff\xe1\0", "", "a\0b", np.uint8(1), (ctypes.c_int * 4)()]
    mixed, batch = job([*strange, JPEG])
    mixed.run()
    assert [index for index, *_ in mixed.failures()] == list(range(len(strange)))
    assert batch[-1].any()
    assert not batch[:-1].any()


def test_a_job_keeps_its_memory_and_gives_each_image_once():
    data = bytearray(JPEG)
    held, _ = job([data, np.full((9, 9, 3), 7, np.uint8), b""], batch=None)
    with pytest.raises(BufferError):
        data.clear()
    with pytest.raises(ValueError, match="no pixels"):
        held.take(0, 0)
    held.run()
    pixels = held.take(0, 1)
    for index in 1, 2, 3, -1:
        with pytest.raises((ValueError, IndexError, TypeError)):
            held.take(0, index)
    del held
    assert pixels.tolist() == [[[7] * 8] * 8] * 3


@pytest.mark.parametrize(("image", "pixels"), [(1, np.zeros((9, 9, 3), np.uint8)), (0, JPEG), (0, np.zeros((9, 9, 3)))])
def test_only_an_image_of_the_job_can_be_finished_and_only_from_pixels(image, pixels):
    with pytest.raises(ValueError, match="RGB pixels"):
        job([b""])[0].finish(image, pixels, 1)


@pytest.mark.parametrize(
    ("rows", "items"),
    [
        ([[1, 9, 0, 0, 5, 4]], 59),
        ([[1, 9, 0, 0, 5, 4]] * 3, 180),
        *(([[partner, 9, 0, 0, 5, 4]], 60) for partner in (-1, 2)),
        *(([[1, share, 0, 0, 5, 4]], 60) for share in (-1, 257)),
        *(([[1, 9, *box]], 60) for box in ((-1, 0, 5, 4), (0, 0, 6, 4), (0, 0, 5, 5), (3, 0, 2, 4))),
    ],
)
def test_a_mixing_outside_the_images_is_refused(rows, items):
    with pytest.raises(ValueError, match=r"out of range|does not fit"):
        native.mix(np.zeros((2, 3, 4, 5), "u1"), np.array(rows), DECODE._format, np.zeros(items, "u1"), avx2=True)


def padded(pad, ragged, width, left=False):
    out = np.full((len(ragged), width), 99), np.full((len(ragged), width), 99)
    pad(ragged, -1, left, *out)
    return np.array(out)


@settings(max_examples=300)
@given(st.data())
def test_rows_are_padded_as_by_numpy_or_refused_if_they_lie_outside(data):
    values = np.arange(data.draw(st.integers(0, 70))).astype(data.draw(st.sampled_from(INTEGERS)))
    place = data.draw(st.sampled_from([np.array, misaligned]))
    numbers = st.integers(0, 35) | st.integers(0, 9) | st.sampled_from([-1, 2**62, 2**63 - 1, -(2**63)])
    spans = data.draw(st.lists(st.tuples(numbers, numbers), max_size=2))
    starts, lengths = np.array(spans, np.int64).reshape(-1, 2).T.copy()
    ragged = Ragged({0: place(values)}, np.zeros(len(spans), np.int64), place(starts), place(lengths), "list")
    width, left = data.draw(st.sampled_from([0, 9, 40])), data.draw(st.booleans())
    if all(0 <= length <= width and 0 <= start <= len(values) - length for start, length in spans):
        np.testing.assert_array_equal(
            padded(rows.pad, ragged, width, left), padded(pad_with_numpy, ragged, width, left)
        )
    else:
        with pytest.raises(ValueError, match="outside its array"):
            padded(rows.pad, ragged, width, left)


@pytest.mark.parametrize(
    "changes",
    [
        *({"arrays": {0: np.zeros(8, dtype)}} for dtype in ("f8", ">i4", "?", "O", "i4,i4", "S0", "M8[s]")),
        *({"arrays": arrays} for arrays in ({}, {0: [1] * 8}, {0: np.arange(16)[::2]}, None)),
        {"arrays": type("Arrays", (dict,), {"opened": 1})({0: np.arange(8)})},
        *({name: np.zeros(count, np.int64)} for name in ("which", "starts", "lengths") for count in (0, 1, 3)),
        *({name: np.zeros((2, 4), dtype)} for name in ("out", "mask") for dtype in ("i4", "f8")),
        *({name: make(np.zeros((2, 4), np.int64))} for name in ("out", "mask") for make in (read_only, misaligned)),
        {"mask": np.zeros((2, 3), np.int64)},
        {"out": np.zeros((4, 2), np.int64).T},
        {"out": np.zeros(9, np.int64), "mask": np.zeros(9, np.int64)},
    ],
    ids=lambda changes: next(iter(changes)),
)
def test_arrays_that_do_not_fit_together_are_not_padded(changes):
    sound = vars(Ragged.flat(np.arange(8), np.array([4, 4])))
    call = SimpleNamespace(
        **{**sound, "out": np.zeros((2, 4), np.int64), "mask": np.zeros((2, 4), np.int64), **changes}
    )
    with pytest.raises((TypeError, ValueError, KeyError, RuntimeError)):
        rows.pad(call, 0, False, call.out, call.mask)
    assert not call.out.any()


def test_threads_may_pad_from_the_same_opened_arrays():
    class Slow(dict):
        def __missing__(self, number):
            threading.Event().wait(0.0001)  # Lets another thread open arrays meanwhile.
            return np.full(50, number)

    arrays, found = Slow(), []
    arrays.opened = rows.Opened(Slow())
    ragged = Ragged(arrays, np.arange(200), np.zeros(200, np.int64), np.full(200, 50), "list")
    threads = [threading.Thread(target=lambda: found.append(padded(rows.pad, ragged, 50)[0])) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(60)
    np.testing.assert_array_equal(found, [np.arange(200).repeat(50).reshape(200, 50)] * 4)
