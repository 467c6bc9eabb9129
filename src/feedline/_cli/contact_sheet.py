"""One picture of what `Decode` makes of some records."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from feedline._cli.reading import image_fields, sample
from feedline._sources.source import Source
from feedline._storage.cache_folder import cache_folder
from feedline.vision import Decode

_COLUMNS, _ROWS = 6, 4
_GAP, _CAPTION = 4, 14


def write_sheet(source: Source, decode: Decode, path: Path | None) -> str | None:
    """Returns the sheet's path: by default in the cache folder, since the working folder may be the data's own."""
    pictures: list[tuple[Image.Image, str]] = []
    rng = np.random.default_rng(0)

    def add(record: Any) -> None:
        for name in image_fields(record)[:1]:
            pixels = decode({"image": record[name]}, rng)["image"]
            pictures.append((Image.fromarray(pixels.transpose(1, 2, 0)), _caption(record)))

    for _ in sample(source, _COLUMNS * _ROWS, add):  # Bad images are left out.
        pass
    if not pictures:
        return None
    width, height = pictures[0][0].width + _GAP, pictures[0][0].height + _CAPTION + _GAP
    columns, rows = min(len(pictures), _COLUMNS), -(-len(pictures) // _COLUMNS)
    sheet = Image.new("RGB", (columns * width + _GAP, rows * height + _GAP), "white")
    for index, (picture, caption) in enumerate(pictures):
        cell = Image.new("RGB", (picture.width, picture.height + _CAPTION), "white")
        cell.paste(picture)
        ImageDraw.Draw(cell).text((0, picture.height + 1), caption, "black")
        sheet.paste(cell, (_GAP + index % _COLUMNS * width, _GAP + index // _COLUMNS * height))
    path = path or cache_folder() / "contact-sheet.png"
    sheet.save(path)
    return str(path.absolute())


def _caption(record: Mapping[str, Any]) -> str:
    name = str(record.get("path", record.get("__key__", ""))).rpartition("/")[2]
    return f"{record.get('label', '')} {name}".strip()[:100].encode("ascii", "replace").decode()
