"""Telling when the folders that were taken for classes are something else, such as `train/` and `val/`."""

import re

from feedline._errors import shortened

_SPLITS = "train training trainval val valid validation dev test testing eval evaluation unlabeled set split"
_CONTENTS = (
    "images imgs img jpegimages photos frames masks labels annotations segmentationclass segmentationobject "
    "audio wav wavs clips videos data raw"
)
_NO_CLASS = frozenset(f"{_SPLITS} {_CONTENTS}".split())
_SHOWN = 4
REMEDY = "Name the folder that holds one folder a class"


def doubt_about(folders: list[str], noun: str) -> str | None:
    """Why these folders, which all hold files, seem to be no classes, and the remedies. None if they seem to be."""
    if len(folders) == 1:
        found = f"all its {noun} are in {_listed(folders)}, so they all have the same label"
    elif len(others := _no_classes(folders)) >= max(2, len(folders) / 2):
        found = f"{_listed(others)} were taken for classes, and look like splits or kinds of file"
    else:
        return None
    return (
        f"{found}.\n{REMEDY}, or read {noun} that have no labels with files(). "
        "If these are the classes, name them with classes=."
    )


def _no_classes(folders: list[str]) -> list[str]:
    """Words that all the names share say nothing: `seg_train` and `seg_test` are splits, `cat_images` is a class."""
    words = [set(re.findall(r"[^\W\d_]+", name.lower())) for name in folders]
    shared = set.intersection(*words) if words else set()
    return [name for name, own in zip(folders, words, strict=True) if set() < own - shared <= _NO_CLASS]


def _listed(folders: list[str]) -> str:
    return ", ".join(f"{shortened(name)}/" for name in folders[:_SHOWN]) + ", ..." * (len(folders) > _SHOWN)
