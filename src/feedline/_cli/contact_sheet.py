"""One picture of what `Decode` makes of some records."""

from collections.abc import Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from feedline._cli.named_files import NamedFiles
from feedline._cli.reading import Fault, image_fields, sample
from feedline._cli.videos import spread_frames, video_fields
from feedline._sources.source import Source
from feedline._storage.cache_folder import cache_folder
from feedline.vision import Decode

COLUMNS, ROWS = 6, 4
_GAP, _CAPTION = 4, 14
VIDEOS = 6


class Cell(NamedTuple):
    picture: Image.Image
    caption: str


def decoded_cells(
    source: Source, named: NamedFiles, decode: Decode, has_videos: bool
) -> tuple[list[Cell], list[Fault]]:
    """An image, or a row of a video's frames, for each record; and the bad records, which are left out."""
    cells, rng = [], np.random.default_rng(0)

    def add(record: Any) -> None:
        names = named.names(record)
        caption, record = caption_of(record, *islice(names.values(), 1)), named.with_files(record, names)
        for image in islice(image_fields(record).values(), 0 if has_videos else 1):
            pixels = decode({"image": image}, rng)["image"]
            cells.append(Cell(Image.fromarray(pixels.transpose(1, 2, 0)), caption))
        for video in islice(video_fields(record).values(), 1):
            frames = spread_frames(video, COLUMNS, decode, rng).transpose(0, 2, 3, 1)
            cells.extend(Cell(Image.fromarray(frame), caption) for frame in frames)

    records = sample(source, VIDEOS if has_videos else COLUMNS * ROWS, add)
    bad = [each for each in records if isinstance(each, Fault)]  # Reading them fills `cells`.
    return cells, bad


def write_sheet(cells: Sequence[Cell], path: Path | None, columns: int = COLUMNS) -> str | None:
    """Returns the sheet's path: by default in the cache folder, since the working folder may be the data's own."""
    if not cells:
        return None
    width = max(picture.width for picture, _ in cells) + _GAP
    height = max(picture.height for picture, _ in cells) + _CAPTION + _GAP
    columns, rows = min(len(cells), columns), -(-len(cells) // columns)
    sheet = Image.new("RGB", (columns * width + _GAP, rows * height + _GAP), "white")
    for index, (picture, caption) in enumerate(cells):
        cell = Image.new("RGB", (picture.width, picture.height + _CAPTION), "white")
        cell.paste(picture)
        ImageDraw.Draw(cell).text((0, picture.height + 1), as_ascii(caption), "black")
        sheet.paste(cell, (_GAP + index % columns * width, _GAP + index // columns * height))
    path = path or cache_folder() / "contact-sheet.png"
    sheet.save(path)
    return str(path.absolute())


def caption_of(record: Mapping[str, Any], path: str = "") -> str:
    name, label = str(path or record.get("path", record.get("__key__", ""))).rpartition("/")[2], record.get("label", "")
    if isinstance(label, np.ndarray) and label.ndim == 1:  # Mixup's.
        label = " + ".join(f"{label[at]:.0%} {at}" for at in np.argsort(-label)[:2] if label[at] > label.min())
    return f"{label} {name}".strip()


def as_ascii(text: object) -> str:
    """What Pillow's own font can draw."""
    return str(text)[:100].encode("ascii", "replace").decode()
