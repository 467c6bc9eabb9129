"""Drawn test images, and Pillow's answer for them."""

import io
import re
import struct
import zlib
from dataclasses import dataclass

import numpy as np
from PIL import ExifTags, Image, TiffTags

from feedline._ops.operation import Context
from feedline._records.columns import Columns
from feedline._workers.workspace import Workspace
from feedline.vision import Decode
from feedline.vision._augmentation import Augmentation
from feedline.vision._steps import STEP


def picture(width, height, seed=0):
    """Smooth colours with no symmetry, so that any shift, mirror or swap of channels shows."""
    coarse = np.random.default_rng(seed).integers(0, 256, (height // 12 + 2, width // 12 + 2, 3), np.uint8)
    return Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC)


def harsh(width, height, seed=0):
    """Smooth colours, noise, and black beside white, where rounding and clipping show."""
    pixels, rng = np.array(picture(width, height, seed)), np.random.default_rng(seed)
    pixels[: height // 3] = rng.integers(0, 256, (height // 3, width, 3))
    pixels[:, : width // 3] = 255 * rng.integers(0, 2, (height, width // 3, 3))
    return Image.fromarray(pixels)


def oriented(image, orientation, kind="JPEG", **options):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return encode(image, kind, exif=exif, **options)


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
    operation = decode._operation() if hasattr(decode, "_operation") else decode
    return operation.apply(Columns({"image": images}, len(images)), context(len(images), workspace)).columns["image"]


@dataclass(frozen=True)
class Fixed(Augmentation):
    """These steps for every record: tuples of a kind and its numbers."""

    steps: tuple
    p = 1
    _tag = "Fixed"

    def _draw(self, keys, canvas):
        return np.array([[(*step, 0, 0, 0, 0, 0)[:STEP] for step in self.steps]] * len(keys), float)


def stepped(image, *steps, **options):
    """A PIL image after these steps, as CHW."""
    return Decode(image.size[::-1], augment=[Fixed(steps)], **options)(image)


def drawn(augmentation, count, size=224, **options):
    """The steps that it draws for `count` records."""
    return Decode(size, augment=[augmentation], **options)._operation().settings.draw(count, context(count))[0].steps


def for_dali(*arguments, **options):
    """The workers' half of a `Decode` under DALI."""
    return Decode(*arguments, **options)._operation().split("dali")[0]


def chw(image):
    return np.asarray(image.convert("RGB")).transpose(2, 0, 1)


def by_pillow(decode, upright, width_first=False):
    """Pillow's resize of the regions that `run` takes from these PIL images."""
    for image, draws in zip(upright, decode._framing.draw(keys(len(upright))), strict=True):
        x, y, _ = decode._framing.place(draws, *image.size)
        resampling, box = Image.Resampling[decode.interpolation.upper()], (x.begin, y.begin, x.end, y.end)
        if width_first:
            image = image.resize((x.size, image.height), resampling, (x.begin, 0, x.end, image.height))
            box = (0, y.begin, x.size, y.end)
        pixels = chw(image.convert("RGB").resize((x.size, y.size), resampling, box))
        yield pixels[:, :, ::-1] if x.reversed else pixels


def difference(a, b):
    assert a.shape == b.shape
    return np.abs(a.astype(np.float64) - b)


def claiming(jpeg, width, height):
    at = re.search(b"\xff[\xc0\xc2]", jpeg).start() + 5
    return jpeg[:at] + struct.pack(">HH", height, width) + jpeg[at + 4 :]


def with_segment(jpeg, marker, body, count=1):
    return jpeg[:2] + (struct.pack(">BBH", 0xFF, marker, len(body) + 2) + body) * count + jpeg[2:]


def png_chunk(name, body):
    return struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))


def tiff(data, **tags):
    """One that Pillow would not write. Each tag is one number, and `data` lies at offset 8."""
    numbers = {tag.name: number for number, tag in TiffTags.TAGS_V2.items()}
    entries = sorted((numbers[name], value) for name, value in tags.items())
    directory = b"".join(struct.pack("<HHII", number, 4, 1, value) for number, value in entries)
    return b"II*\0" + struct.pack("<I", 8 + len(data)) + data + struct.pack("<H", len(entries)) + directory + bytes(4)
