"""Writes the fuzzer's first inputs into a folder. They are the same every time."""

import io
import itertools
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

TAIL_BYTES = 80  # As in harness.h.


def jpeg(pixels: np.ndarray, mode: str = "RGB", **options: object) -> bytes:
    file = io.BytesIO()
    Image.fromarray(pixels).convert(mode).save(file, "JPEG", **options)
    return file.getvalue()


def resampled(pixels: np.ndarray, sampling: str) -> bytes:
    """Sampling that Pillow cannot write. An RGB file's components share their tables, so its blocks suit any."""
    data = bytearray(jpeg(pixels, keep_rgb=True, quality=30))
    data[data.index(b"Adobe") + 11] = 1  # YCbCr
    at = data.index(b"\xff\xc0") + 11
    data[at : at + 9 : 3] = bytes.fromhex(sampling)
    return bytes(data)


def images(rng: np.random.Generator) -> Iterator[bytes]:
    def picture(width: int, height: int, noise: int = 12) -> np.ndarray:
        slopes = np.indices((height, width)).transpose(1, 2, 0) @ rng.uniform(-6, 6, (2, 3))
        return (slopes + rng.normal(0, noise, slopes.shape)).astype(np.int64).astype(np.uint8)

    kinds = [{}, {"optimize": True}, {"progressive": True}, {"restart_marker_blocks": 2}, {"restart_marker_rows": 1}]
    for subsampling, options in itertools.product(range(3), kinds):
        yield jpeg(picture(*rng.integers(20, 90, 2)), subsampling=subsampling, **options)
    for options in kinds:
        yield jpeg(picture(41, 35), "L", **options)
    for width, height in (1, 1), (2, 300), (700, 3), (200, 150):
        yield jpeg(picture(width, height, noise=0), quality=20)
    for optimize in False, True:  # Long codes, and blocks with no end-of-block.
        yield jpeg(picture(32, 24, noise=300), quality=100, subsampling=0, optimize=optimize)
    yield jpeg(picture(24, 24), keep_rgb=True)
    yield jpeg(picture(24, 24), "CMYK")

    for sampling in "121111", "411111", "141111", "421111", "241111", "311111", "222112", "112222":
        yield resampled(picture(61, 45), sampling)

    for orientation in range(1, 9):
        exif = Image.Exif()
        exif.endian = "<>"[orientation % 2]
        exif.update({ExifTags.Base.Make: "camera", ExifTags.Base.Orientation: orientation})
        yield jpeg(picture(40, 25), exif=exif, optimize=True)
        yield exif.tobytes().removeprefix(b"Exif\0\0") + rng.bytes(orientation**4)  # Also an array of pixels.


if __name__ == "__main__":
    folder, rng = Path(sys.argv[1]), np.random.default_rng(0)
    folder.mkdir(parents=True, exist_ok=True)
    for number, image in enumerate(images(rng)):
        (folder / f"{number:02}").write_bytes(image + rng.bytes(TAIL_BYTES))
