"""An image's size once it is upright, found without decoding its pixels."""

from typing import IO

import numpy as np
from PIL import ExifTags, Image
from PIL.TiffImagePlugin import IMAGELENGTH, IMAGEWIDTH, TiffImageFile

from feedline.vision import _jpeg, _png
from feedline.vision._exif import orientation
from feedline.vision._faults import BadImage
from feedline.vision._geometry import Stored
from feedline.vision._inputs import Input
from feedline.vision._opening import open_encoded, open_image
from feedline.vision._pillow import check_size, opened, sorting_faults, stored_as


def upright_size(image: Input, exif: bool, max_pixels: int) -> tuple[int, int]:
    """The width and height that a crop is chosen on. Raises `BadImage`, or `OSError` if storage is at fault."""
    if isinstance(image, Image.Image):
        with opened(image, max_pixels) as picture:
            stored = stored_as(picture, exif)
    elif isinstance(image, np.ndarray) and image.ndim == 3:
        stored = Stored(image.shape[1], image.shape[0], 1)
    else:
        with sorting_faults(image), open_encoded(image, max_pixels) as file:
            stored = _from_header(file, exif)
    width, height, turn = stored
    check_size(width, height, max_pixels)
    if not (width and height):
        raise BadImage("the image is empty")
    return (height, width) if turn >= 5 else (width, height)


def _from_header(file: IO[bytes], exif: bool) -> Stored:
    """`open_image` reads the whole of a JPEG or a PNG, so it gets those only if their headers are damaged."""
    for read_header in (_jpeg.read_header, _png.read_header):
        header = read_header(file)
        file.seek(0)
        if header:
            width, height, block = header
            return Stored(width, height, orientation(block) if exif else 1)
    picture = open_image(file)
    if not isinstance(picture, TiffImageFile):
        return stored_as(picture, exif)
    tags = picture.tag_v2  # Pillow always turns a TIFF, and before version 11 its `size` tells that only once decoded.
    is_turned = picture.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
    return Stored(tags[IMAGEWIDTH], tags[IMAGELENGTH], 5 if is_turned else 1)
