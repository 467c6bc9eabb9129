"""The Pillow back end, for an installation with no native code: the same geometry and the same steps."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from feedline.vision._geometry import Placement, Stored
from feedline.vision._inputs import Input
from feedline.vision._opening import HAS_DCT
from feedline.vision._pillow import check_size, opened, stored_as, to_rgb
from feedline.vision._pillow_steps import RESAMPLING, apply_step, fill_of
from feedline.vision._settings import Drawn, Settings, View


def make_views(image: Input, settings: Settings, drawn: Sequence[Drawn]) -> tuple[list[NDArray[np.uint8]], Stored]:
    """Each view of one image as CHW pixels, given the record's own draws. Raises `BadImage`, or `OSError`."""
    with opened(image, settings.max_pixels) as picture:
        stored, placements = stored_as(picture, settings.exif), []
        for view, (crop, _) in zip(settings.views, drawn, strict=True):
            placements.append(view.framing.place(crop.tolist(), *stored))
            if view.framing.crop is None:
                check_size(*placements[-1].size, settings.max_pixels)
        factor = _shrink(picture, placements) if settings.dct_scaling else 1
        rgb = to_rgb(picture)
        resized = [_resized(rgb, *each, factor) for each in zip(settings.views, placements, strict=True)]
    return [_finished(*each) for each in zip(resized, settings.views, placements, drawn, strict=True)], stored


def _shrink(image: Image.Image, placements: Sequence[Placement]) -> int:
    """Has a JPEG decoded at the smallest DCT scale that suffices, and returns how many times smaller that is."""
    if image.info.get(HAS_DCT):
        for factor in (8, 4, 2):
            if all(axis.end - axis.begin >= axis.size * factor for x, y, _ in placements for axis in (x, y)):
                width = image.width
                drafted = image.draft(None, (width // factor, image.height // factor))
                return round(width / drafted[1][2]) if drafted else 1
    return 1


def _resized(image: Image.Image, view: View, placement: Placement, factor: int) -> Image.Image:
    x, y, transposed = placement
    box = (x.begin / factor, y.begin / factor, x.end / factor, y.end / factor)
    image = image.resize((x.size, y.size), RESAMPLING[view.interpolation], box)
    turns = Image.Transpose.FLIP_LEFT_RIGHT, Image.Transpose.FLIP_TOP_BOTTOM, Image.Transpose.TRANSPOSE
    for turn, is_due in zip(turns, (x.reversed, y.reversed, transposed), strict=True):
        image = image.transpose(turn) if is_due else image
    return image


def _finished(image: Image.Image, view: View, placement: Placement, drawn: Drawn) -> NDArray[np.uint8]:
    for step in drawn.steps.tolist():
        image = apply_step(image, step, view)
    if view.framing.crop == "pad":
        image, fitted = Image.new("RGB", (view.framing.width, view.framing.height), fill_of(view)), image
        image.paste(fitted, view.framing.corner(placement))
    return np.asarray(image).transpose(2, 0, 1)
