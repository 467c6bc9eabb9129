"""The contact sheet of a source that has boxes."""

from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image

from feedline._cli.contact_sheet import COLUMNS, ROWS, Cell, caption_of
from feedline._cli.reading import sample
from feedline._cli.recipe import annotated
from feedline._sources.coco import Coco
from feedline.vision import Decode
from feedline.vision._annotations import Annotations


def boxed_cells(source: Coco, decode: Decode) -> list[Cell]:
    """Each box is drawn with its class's name. Bad images are left out."""
    cells, rng, classes = [], np.random.default_rng(0), source.classes
    decode = replace(decode, boxes="boxes", per_box=["labels"])

    def add(record: Any) -> None:
        fields = decode(record | {"labels": [classes[label] for label in record["labels"]]}, rng)
        picture = Image.fromarray(fields["image"].transpose(1, 2, 0))
        cells.append(Cell(annotated(picture, fields, Annotations((), "boxes", ("labels",))), caption_of(record)))

    for _ in sample(source, COLUMNS * ROWS, add):
        pass
    return cells
