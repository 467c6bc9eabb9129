"""Augmentation steps without native code. NumPy does the three that Pillow lacks, or does only roughly."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageEnhance, ImageOps

from feedline._plan.keys import random_bits
from feedline.vision._settings import View
from feedline.vision._steps import Interpolation, Kind

RESAMPLING = [Image.Resampling[each.name] for each in Interpolation]

_ENHANCERS: dict[Kind, Any] = {
    Kind.BRIGHTNESS: ImageEnhance.Brightness,
    Kind.CONTRAST: ImageEnhance.Contrast,
    Kind.SATURATION: ImageEnhance.Color,
    Kind.SHARPNESS: ImageEnhance.Sharpness,
}


def fill_of(view: View) -> tuple[int, ...]:
    return tuple(np.rint(np.array(view.mean, np.float32).clip(0, 255)).astype(int).tolist())


def apply_step(image: Image.Image, step: Sequence[float], view: View) -> Image.Image:
    number, amount, *more = step
    match kind := Kind(int(number)):
        case Kind.NOTHING:
            return image
        case Kind.BRIGHTNESS | Kind.CONTRAST | Kind.SATURATION | Kind.SHARPNESS:
            enhanced: Image.Image = _ENHANCERS[kind](image).enhance(amount)
            return enhanced
        case Kind.HUE:
            return _from_floats(_hue_shifted(np.asarray(image, np.float32), amount))
        case Kind.BLUR:
            return _from_floats(_blurred(np.asarray(image, np.float32), amount))
        case Kind.POSTERIZE:
            return image.point([value & 0xFF00 >> int(amount) for value in range(256)] * 3)
        case Kind.SOLARIZE:
            return image.point([value if value < amount else 255 - value for value in range(256)] * 3)
        case Kind.SOLARIZE_ADD:
            return image.point([min(255, value + int(amount) * (value < 128)) for value in range(256)] * 3)
        case Kind.AUTOCONTRAST:
            return ImageOps.autocontrast(image)
        case Kind.EQUALIZE:
            return ImageOps.equalize(image)
        case Kind.ERASE:
            return _erased(image, int(amount), more, view)
        case _:
            resampling = RESAMPLING[min(int(more[0]), Interpolation.BICUBIC)]
            return _warped(image, kind, amount, resampling, (0, 0, 0) if more[1] else fill_of(view))


def _warped(
    image: Image.Image, kind: Kind, amount: float, resampling: Image.Resampling, fill: tuple[int, ...]
) -> Image.Image:
    if kind is Kind.ROTATE:
        return image.rotate(amount, resampling, fillcolor=fill)
    matrix = {
        Kind.SHEAR_X: (1, amount, 0, 0, 1, 0),
        Kind.SHEAR_Y: (1, 0, 0, amount, 1, 0),
        Kind.SHIFT_X: (1, 0, amount * image.width, 0, 1, 0),
        Kind.SHIFT_Y: (1, 0, 0, 0, 1, amount * image.height),
    }[kind]
    return image.transform(image.size, Image.Transform.AFFINE, matrix, resampling, fillcolor=fill)


def _from_floats(pixels: NDArray[Any]) -> Image.Image:
    return Image.fromarray((pixels + np.float32(0.5)).clip(0, 255).astype(np.uint8))


def _hue_shifted(pixels: NDArray[np.float32], turns: float) -> NDArray[Any]:
    """Pillow's HSV has only 256 hues, which moves a strong colour by up to 6 of 255."""
    red, green, blue = pixels.transpose(2, 0, 1)
    most = np.maximum(red, np.maximum(green, blue))
    chroma = most - np.minimum(red, np.minimum(green, blue))
    hue = np.select([most == red, most == green], [green - blue, 2 * chroma + blue - red], 4 * chroma + red - green)
    sixths = hue / np.maximum(chroma, 1) + 6 * turns
    places = [(sixths + start) % 6 for start in (5, 3, 1)]
    return np.dstack([most - chroma * np.minimum(place, 4 - place).clip(0, 1) for place in places])


def _blurred(pixels: NDArray[Any], sigma: float) -> NDArray[Any]:
    """Pillow's own blur is three box blurs, with other edges."""
    if (radius := int(3 * sigma + 0.5)) == 0:
        return pixels
    bell = np.exp(-0.5 * (np.arange(-radius, radius + 1, dtype=np.float32) / sigma) ** 2)
    for _ in range(2):
        padded = np.pad(pixels, [(radius, radius), (0, 0), (0, 0)], "reflect")
        lines = [weight * padded[start : start + len(pixels)] for start, weight in enumerate(bell / bell.sum())]
        pixels = sum(lines[1:], lines[0]).swapaxes(0, 1)
    return pixels


def _erased(image: Image.Image, seed: int, shares: Sequence[float], view: View) -> Image.Image:
    left, top, right, bottom = (int(share * side + 0.5) for share, side in zip(shares, image.size * 2, strict=True))
    pixels = np.array(image, np.float32)
    values = noise(seed, (3, bottom - top, right - left)).transpose(1, 2, 0)
    pixels[top:bottom, left:right] = values * np.array(view.std, np.float32) + np.array(view.mean, np.float32)
    return _from_floats(pixels)


def noise(seed: int, shape: tuple[int, int, int]) -> NDArray[np.float32]:
    """Nearly standard normal, as in native/erase.cpp: each value is the sum of eight random bytes."""
    bits = random_bits(np.array([seed], np.uint64), shape[0] * shape[1] * shape[2])
    sums = bits.view(np.uint8).reshape(*shape, 8).sum(axis=-1, dtype=np.float32)
    return np.asarray((sums - 1020) * np.float32(1 / 209))
