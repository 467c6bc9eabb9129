"""`feedline inspect --recipe`: what the user's own pipeline gives, with masks and boxes drawn."""

import runpy
import sys
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from feedline._cli.contact_sheet import COLUMNS, ROWS, Cell, as_ascii, caption_of, write_sheet
from feedline._errors import printable
from feedline._indexed.program import DatasetProgram
from feedline._ops.operation import operation_of
from feedline._pipeline.dataset import Dataset
from feedline._pipeline.pipeline import is_batched, program_of
from feedline.vision import Decode, Views
from feedline.vision._annotations import Annotations
from feedline.vision._format import Format
from feedline.vision._operation import DecodeOperation

_HUE_STEP = 157  # Of 256, so that neighbouring labels get far hues.


def write_recipe_sheet(data: Dataset, place: str, path: Path | None) -> str | None:
    """`place` is FILE:NAME. A record's views lie side by side."""
    data = _applied(_loaded(place), data, printable(place))
    program = program_of(data)
    assert isinstance(program, DatasetProgram)
    decodes = [each for each in program.reader.chain.operations if isinstance(each, DecodeOperation)]
    if not decodes:
        raise ValueError(f"{printable(place)} ends in no Decode or Views.\nPass one to map(), after any cache().")
    decode = cast(DecodeOperation, operation_of(decodes[-1].public))  # In the chain, Mixup may normalise for it.
    views = len(decode.settings.views)
    across = max(1, COLUMNS // views)
    cells = [cell for record in islice(data, across * ROWS) for cell in _cells(record, decode)]
    return write_sheet(cells, path, across * views)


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
    if isinstance(recipe, Decode | Views):
        return (data if getattr(data.source, "random_access_cost", None) else data.shuffle()).map(recipe)
    made = recipe(data) if callable(recipe) else recipe
    if not isinstance(made, Dataset) or is_batched(made):
        raise ValueError(
            f"{place} is no recipe.\n"
            "Name a Decode, a Views, or a function that takes a Dataset and returns one, before batch()."
        )
    return made


def _cells(record: Any, decode: DecodeOperation) -> Iterator[Cell]:
    if not (isinstance(record, Mapping) and record.keys() >= set(decode.writes)):
        raise ValueError(f"The recipe's records lack one of {list(decode.writes)}.\nEnd it before they are renamed.")
    for number, view in enumerate(decode.settings.views):
        fields = {name: record[name][number] if decode.gives_tuples else record[name] for name in decode.writes}
        picture = _picture(np.asarray(fields[decode.key]), view.format)
        yield Cell(annotated(picture, fields, decode.annotations), caption_of(record))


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
