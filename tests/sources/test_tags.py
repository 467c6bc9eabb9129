"""Stored keys hold these texts, so renaming a class must leave them alone."""

import pytest

from feedline._sources.file_list import FileList
from feedline._sources.files import Files
from feedline._sources.formats.arrow import Arrow
from feedline._sources.formats.csv import Csv
from feedline._sources.formats.jsonl import Jsonl
from feedline._sources.formats.lines import Lines
from feedline._sources.formats.parquet import Parquet
from feedline._sources.formats.tar import Tar
from feedline._sources.image_folder import ImageFolder

CSV = "Csv(encoding=None, types=(('n', <class 'int'>),), delimiter=';', quote='\"', names=None, skip_lines=None)"


@pytest.mark.parametrize(
    ("kind", "options", "key", "layout"),
    [
        (Lines, ["cp1252"], "Lines(encoding='cp1252')", "Lines(encoding='cp1252')"),
        (Jsonl, [], "Jsonl(encoding=None)", "Jsonl(encoding=None)"),
        (Csv, [None, (("n", int),), ";"], CSV, CSV),
        (Parquet, [("a",)], "Parquet(columns=('a',))", "Parquet"),
        (Arrow, [], "Arrow(columns=None)", "Arrow"),
        (Tar, [], "Tar()", "Tar()"),
    ],
)
def test_a_renamed_format_keeps_its_keys(kind, options, key, layout):
    format = type("Renamed", (kind,), {})(*options)
    assert (format.key, format.layout) == (key, layout)


def test_listings_keep_their_tags():
    assert (Files.tag, FileList.tag, ImageFolder.tag) == ("Files", "FileList", "ImageFolder")
