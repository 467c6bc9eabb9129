"""`feedline inspect --recipe`: what the user's own pipeline gives, as pictures."""

import runpy
import sys
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from feedline._cli.contact_sheet import COLUMNS, ROWS, VIDEOS, Cell, as_ascii, caption_of, write_sheet
from feedline._errors import printable
from feedline._indexed.program import DatasetProgram
from feedline._ops.operation import BuiltInOperation, operation_of
from feedline._pipeline.dataset import Dataset
from feedline._pipeline.pipeline import is_batched, program_of
from feedline.vision._annotations import Annotations
from feedline.vision._format import Format
from feedline.vision._operation import DecodeOperation
from feedline.vision._record_map import RecordMap

_HUE_STEP = 157  # Of 256, so that neighbouring labels get far hues.
_WAVE_WIDTH, _WAVE_HEIGHT = 224, 96


def write_recipe_sheet(data: Dataset, place: str, path: Path | None) -> str | None:
    """`place` is FILE:NAME. A record's views lie side by side."""
    data = _applied(_loaded(place), data, printable(place))
    program = program_of(data)
    assert isinstance(program, DatasetProgram)
    operations = program.reader.chain.operations
    decodes = [each for each in operations if isinstance(each, BuiltInOperation) and isinstance(each.public, RecordMap)]
    if not decodes:
        raise ValueError(f"{printable(place)} ends in no Decode, Views or Clip.\nPass one to map(), after any cache().")
    decode: Any = operation_of(decodes[-1].public)  # In the chain, Mixup may normalise for it.
    if isinstance(decode, DecodeOperation):
        draw, width, rows = _views, len(decode.settings.views), ROWS
    elif decode.tag == "Clip":  # Its class needs an extra.
        draw, width, rows = _frames, min(decode.public.frames, COLUMNS), VIDEOS
    else:
        draw, width, rows = _waveform, 1, ROWS
    across, cells = max(1, COLUMNS // width), []
    for record in islice(data, across * rows):
        wanted = decode.writes if draw is _views else decode.writes[:1]
        if not (isinstance(record, Mapping) and record.keys() >= set(wanted)):
            raise ValueError(f"The recipe's records lack one of {list(wanted)}.\nEnd it before they are renamed.")
        cells += [Cell(picture, caption_of(record)) for picture in draw(record, decode)]
    return write_sheet(cells, path, across * width)


def _loaded(place: str) -> Any:
    file, _, name = place.rpartition(":")
    if not (name.isidentifier() and Path(file).is_file()):
        raise ValueError(
            f"{printable(place)} is no Python file and name in it.\nWrite it as in --recipe train.py:decode."
        )
    sys.path.insert(0, str(Path(file).absolute().parent))  # As when the file is run.
    if name not in (names := runpy.run_path(file)):
        raise ValueError(f"{printable(file)} defines no {name}.\nDefine it outside any function or `__main__` block.")
    return names[name]


def _applied(recipe: Any, data: Dataset, place: str) -> Dataset:
    if isinstance(recipe, RecordMap):
        return (data if getattr(data.source, "random_access_cost", None) else data.shuffle()).map(recipe)
    made = recipe(data) if callable(recipe) else recipe
    if not isinstance(made, Dataset) or is_batched(made):
        raise ValueError(
            f"{place} is no recipe.\n"
            "Name a Decode, a Views, a Clip, or a function that takes a Dataset and returns one, before batch()."
        )
    return made


def _views(record: Mapping[str, Any], decode: Any) -> Iterator[Image.Image]:
    for number, view in enumerate(decode.settings.views):
        fields = {name: record[name][number] if decode.gives_tuples else record[name] for name in decode.writes}
        picture = _picture(np.asarray(fields[decode.key]), view.format)
        yield annotated(picture, fields, decode.annotations)


def _frames(record: Mapping[str, Any], decode: Any) -> Iterator[Image.Image]:
    """Evenly spaced ones, from the clip's first to its last."""
    frames = np.asarray(record[decode.public.key])
    for index in np.linspace(0, len(frames) - 1, min(decode.public.frames, COLUMNS)).round().astype(int):
        yield _picture(frames[index], decode.settings.views[0].format)


def _waveform(record: Mapping[str, Any], decode: Any) -> Iterator[Image.Image]:
    """The range of the samples at each time, from -1 to 1, over all channels."""
    samples = np.asarray(record[decode.public.key])
    if samples.dtype.kind != "f" or samples.ndim not in (1, 2) or not samples.size:
        raise ValueError(
            f"The recipe gives {samples.dtype} of shape {samples.shape}, not samples.\nEnd it after Decode."
        )
    levels = np.rint((1 - samples.reshape(len(samples), -1).clip(-1, 1)) * (_WAVE_HEIGHT - 1) / 2)
    starts, rows = np.arange(_WAVE_WIDTH) * len(levels) // _WAVE_WIDTH, np.arange(_WAVE_HEIGHT)[:, None]
    tops, bottoms = np.minimum.reduceat(levels.min(1), starts), np.maximum.reduceat(levels.max(1), starts)
    yield Image.fromarray(np.where((tops <= rows) & (rows <= bottoms), 0, 230).astype(np.uint8))


def _picture(pixels: NDArray[Any], format: Format) -> Image.Image:
    if pixels.ndim != 3 or len(pixels) != 3:
        raise ValueError(f"The recipe gives pixels of shape {pixels.shape}, not (3, H, W).\nEnd it after Decode.")
    pixels = pixels.transpose(1, 2, 0)
    if pixels.dtype != np.uint8:
        pixels = np.rint((pixels.astype(np.float32) - format.bias) / format.scale).clip(0, 255).astype(np.uint8)
    return Image.fromarray(pixels)


def annotated(picture: Image.Image, fields: Mapping[str, Any], annotations: Annotations) -> Image.Image:
    """Tints each label of a mask but 0 and the padding's, and outlines each box, with its first `per_box` value."""
    for name in annotations.masks:
        mask = np.asarray(fields[name]).astype(np.int64)
        if mask.ndim == 3:
            mask = ((mask != 0) * np.arange(1, len(mask) + 1)[:, None, None]).max(axis=0, initial=0)
        hues, full = Image.fromarray((mask * _HUE_STEP).astype(np.uint8)), Image.new("L", picture.size, 255)
        is_shown = (mask != 0) & (mask != annotations.mask_padding)
        tint = Image.merge("HSV", (hues, full, full)).convert("RGB")
        picture.paste(tint, mask=Image.fromarray(is_shown.astype(np.uint8) * 128))
    if annotations.boxes is not None:
        pen, named = ImageDraw.Draw(picture), [name for name in annotations.per_box if name not in annotations.masks]
        for index, (left, top, right, bottom) in enumerate(np.asarray(fields[annotations.boxes]).tolist()):
            pen.rectangle((left, top, max(left, right - 1), max(top, bottom - 1)), outline="yellow")
            pen.text((left + 2, top), as_ascii(fields[named[0]][index]) if named else "", "yellow")
    return picture
