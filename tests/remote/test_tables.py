import bz2
import json
import lzma

import pytest

import feedline as fl
from tests.remote.test_sources import assert_same, streamed
from tests.sources.packing import zipped
from tests.sources.reading import written
from tests.sources.test_joined_rows import TSV, WARNING
from tests.sources.test_partitions import YEARS, by_pyarrow, partitioned

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("columns", [None, ["lang", "id"], ["year"]])
def test_partitions_in_a_bucket_are_those_on_a_disk(tmp_path, s3, options, columns):
    root = partitioned(tmp_path / "run=1", [*YEARS, "year=2025/lang=a%2Fb c"])
    remote = fl.parquet(s3.upload(root), columns, partitions=True, storage_options=options)
    assert list(remote) == by_pyarrow(root, columns)
    assert streamed(remote) == streamed(fl.parquet(root, columns, partitions=True))


def test_a_field_of_packed_files_in_a_bucket_is_that_on_a_disk(tmp_path, s3, options):
    for suffix, pack in {"bz2": bz2.compress, "xz": lzma.compress, "zip": zipped}.items():
        written(tmp_path, pack(json.dumps({"data": [{"kind": suffix}] * 4}).encode()), f"a.json.{suffix}")
    local, remote = (
        fl.jsonl(tmp_path, field="data"),
        fl.jsonl(s3.upload(tmp_path), field="data", storage_options=options),
    )
    assert streamed(remote) == streamed(local)
    assert_same(remote, local)


def test_joined_rows_in_a_bucket_get_their_warning(tmp_path, s3, options, caplog):
    written(tmp_path, TSV, "a.tsv")
    list(fl.csv(s3.upload(tmp_path), storage_options=options))
    assert caplog.text.count(WARNING) == 1
