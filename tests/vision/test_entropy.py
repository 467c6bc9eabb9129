"""The native entropy decoder against libjpeg's own, which the portable path keeps."""

import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import feedline as fl
from feedline.vision import Decode, backend

pytestmark = pytest.mark.skipif(backend() != "avx2", reason="needs both native paths")


@st.composite
def jpegs(draw):
    rng = np.random.default_rng(draw(st.integers(0, 99)))
    height, width = draw(st.tuples(st.integers(1, 150), st.integers(1, 150)))
    smooth = np.linspace(0, 255, height * width * 3).reshape(height, width, 3)
    pixels = smooth + rng.normal(0, draw(st.sampled_from([0, 8, 300])), smooth.shape)
    image, file = Image.fromarray(pixels.clip(0, 255).astype(np.uint8)), io.BytesIO()
    image.convert(draw(st.sampled_from(["RGB", "RGB", "L"]))).save(
        file,
        "JPEG",
        quality=draw(st.sampled_from([5, 75, 100])),
        subsampling=draw(st.integers(0, 2)),
        optimize=draw(st.booleans()),
        restart_marker_blocks=draw(st.sampled_from([0, 0, 1, 7])),
    )
    data = bytearray(file.getvalue())
    for _ in range(draw(st.sampled_from([0, 0, 1, 5]))):
        data[rng.integers(data.index(b"\xff\xc4"), len(data) - 2)] = rng.choice([0, 255, rng.integers(256)])
    return bytes(data)


def crops(data, size, name):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("feedline.vision._pixels.backend", lambda: name)
        try:
            return fl.sequence([data] * 6).map(Decode(size, crop="random")).batch(6)[0].tobytes()
        except fl.DataError as error:
            return str(error)


@settings(max_examples=300)
@given(jpegs(), st.sampled_from([4, 16, 64]))
@pytest.mark.slow
def test_sound_and_damaged_files_give_libjpegs_pixels(data, size):
    assert crops(data, size, "avx2") == crops(data, size, "portable")


def test_real_files_do_too(real_data):
    for path in [*real_data.glob("formats/jpeg/**/*.jpg"), *sorted(real_data.glob("photos/**/*.JPEG"))[::20]]:
        assert crops(path.read_bytes(), 64, "avx2") == crops(path.read_bytes(), 64, "portable"), path
