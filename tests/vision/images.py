"""Drawn test images, and Pillow's answer for them."""

import io

import numpy as np
from PIL import Image

from feedline._pipeline.operation import Context
from feedline._sources.columns import Columns
from feedline._workers.workspace import Workspace


def picture(width, height, seed=0):
    """Smooth colours with no symmetry, so that any shift, mirror or swap of channels shows."""
    coarse = np.random.default_rng(seed).integers(0, 256, (height // 12 + 2, width // 12 + 2, 3), np.uint8)
    return Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC)


def encode(image, kind="JPEG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def opened(data):
    return Image.open(io.BytesIO(data))


def keys(count):
    return np.arange(count, dtype=np.uint64)


def context(count, workspace=None):
    return Context(lambda: keys(count), lambda index: f"record {index}", workspace or Workspace())


def run(decode, images, workspace=None):
    """The decoded column. Image i has the key i."""
    return decode._apply(Columns({"image": images}, len(images)), context(len(images), workspace)).columns["image"]


def chw(image):
    return np.asarray(image.convert("RGB")).transpose(2, 0, 1)


def by_pillow(decode, upright):
    """Pillow's bilinear resize of the regions that `run` takes from these PIL images."""
    for image, draws in zip(upright, decode._framing.draw(keys(len(upright))), strict=True):
        x, y, _ = decode._framing.place(draws, *image.size)
        pixels = chw(image.convert("RGB").resize((x.size, y.size), Image.BILINEAR, (x.begin, y.begin, x.end, y.end)))
        yield pixels[:, :, ::-1] if x.reversed else pixels


def difference(a, b):
    assert a.shape == b.shape
    return np.abs(a.astype(np.float64) - b)
