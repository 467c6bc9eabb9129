"""A stream's blocks are told from names and sizes, whatever the files turn out to hold."""

import gzip
import json

import numpy as np
import pytest

import feedline as fl
from feedline._sources.formats import lines, parquet
from feedline._sources.source import ROW_BITS
from feedline._storage.data_file import DataFile
from tests.contract.file_pipelines import as_arrow, as_jsonl, as_parquet
from tests.sources.reading import written

pytestmark = pytest.mark.usefixtures("settled")

ROWS = [{"id": number} for number in range(30)]
FILES = {
    "lines": (fl.jsonl, as_jsonl(range(30))),
    "gzip by another name": (fl.jsonl, gzip.compress(as_jsonl(range(30)))),
    "UTF-16": (fl.jsonl, as_jsonl(range(30)).decode().encode("utf-16")),
    "one array": (fl.jsonl, json.dumps(ROWS)),
    "parquet": (fl.parquet, as_parquet(range(30))),
    "arrow": (fl.arrow, as_arrow(range(30))),
}


@pytest.mark.parametrize("size", [7, 90, 700])
@pytest.mark.parametrize("form", FILES)
def test_the_slices_of_a_file_hold_each_record_once(tmp_path, monkeypatch, form, size):
    monkeypatch.setattr(lines, "BLOCK_BYTES", size)
    monkeypatch.setattr(parquet, "SLICE_BYTES", size)
    source, data = FILES[form]
    indexed = source(path := written(tmp_path, data)).source
    with monkeypatch.context() as patch:
        patch.setattr(DataFile, "read_ranges", None)
        blocks = indexed.unindexed()
        assert blocks.sizes.sum() == path.stat().st_size
    ids = np.concatenate([(block << ROW_BITS) + np.arange(blocks.count(block)) for block in range(len(blocks.sizes))])
    order = np.random.default_rng(0).integers(30, size=50)
    assert blocks.read(ids) == ROWS
    assert blocks.read(ids[order]) == [ROWS[number] for number in order]
    assert blocks.locate(int(ids[23])) == indexed.locate(23)
