import datetime
import gzip
import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedline as fl
from feedline._sources.formats import parquet
from feedline._storage.data_file import DataFile
from tests.sources.reading import assert_reads, records, written

pytestmark = pytest.mark.usefixtures("settled")

TABLE = pa.table(
    {
        "id": range(23),
        "text": [None if n % 5 == 0 else "é" * n for n in range(23)],
        "nested": [{"tokens": list(range(n % 4))} for n in range(23)],
        "kind": pa.array(["ab"[n % 2] for n in range(23)]).dictionary_encode(),
        "day": [datetime.date(2020, 1, n + 1) for n in range(23)],
    }
)


def as_parquet(data=TABLE, rows=10, **options):
    pq.write_table(data, file := io.BytesIO(), row_group_size=rows, **options)
    return file.getvalue()


def as_ipc(new, compression=None, data=TABLE):
    with new(file := io.BytesIO(), data.schema, options=pa.ipc.IpcWriteOptions(compression=compression)) as writer:
        writer.write_table(data, max_chunksize=10)
    return file.getvalue()


FORMS = {
    "parquet": (fl.parquet, as_parquet(), "is Parquet"),
    "parquet in gzip": (fl.parquet, gzip.compress(as_parquet()), "is Parquet"),
    "file": (fl.arrow, as_ipc(pa.ipc.new_file), None),
    "feather": (fl.arrow, as_ipc(pa.ipc.new_file, "lz4"), "has compressed record batches"),
    "stream": (fl.arrow, as_ipc(pa.ipc.new_stream), None),
    "compressed stream": (fl.arrow, as_ipc(pa.ipc.new_stream, "zstd"), "has compressed record batches"),
    "stream in gzip": (fl.arrow, gzip.compress(as_ipc(pa.ipc.new_stream)), "is compressed"),
}


@pytest.mark.parametrize("form", FORMS)
def test_rows_equal_to_pylist(tmp_path, monkeypatch, form):
    monkeypatch.setattr(parquet, "_BATCH_ROWS", 3)
    source, data, obstacle = FORMS[form]
    dataset = source(path := written(tmp_path, data))
    assert (
        dataset.source.random_access_cost.startswith(f"data {obstacle}")
        if obstacle
        else dataset.source.random_access_cost is None
    )
    assert_reads(dataset, TABLE.to_pylist())
    assert_reads(source(path, columns=["kind", "id"]), TABLE.select(["kind", "id"]).to_pylist())
    assert dataset.source.locate(21) == f"{path}, row 21"


@pytest.mark.parametrize("form", ["parquet", "file", "stream"])
def test_a_wrong_column_or_a_cut_file_is_named(tmp_path, form):
    source, data, _ = FORMS[form]
    with pytest.raises(fl.DataError, match=r"(?s)data: has no column 'txt'.*'text'"):
        len(source(written(tmp_path, data), columns=["txt"]))
    for size in (0, len(data) - 30):
        with pytest.raises(fl.DataError, match=f"cut-{size}: not an? .* cut short"):
            len(source(written(tmp_path, data[:size], f"cut-{size}")))


@pytest.mark.parametrize("source", [fl.parquet, fl.arrow])
def test_a_name_that_two_columns_have_is_refused_and_a_dot_is_no_path(tmp_path, source):
    table = pa.table([[1], [2], [{"b": 3}], [4]], names=["x", "x", "a", "a.b"])
    path = written(tmp_path, as_parquet(table) if source is fl.parquet else as_ipc(pa.ipc.new_file, data=table))
    with pytest.raises(fl.DataError, match="several columns named 'x'"):
        len(source(path))
    assert list(source(path, columns=["a.b"])) == [{"a.b": 4}]


def test_a_row_group_is_a_block_and_only_the_columns_asked_for_are_read(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    wide = pa.table({"id": range(40), "blob": [rng.bytes(100_000) for _ in range(40)]})
    source = fl.parquet(written(tmp_path, as_parquet(wide, 20)), columns=["id"]).source
    assert source.block_starts().tolist() == [0, 20, 40]
    asked, read = [], DataFile.read_ranges
    monkeypatch.setattr(DataFile, "read_ranges", lambda file, ranges: asked.extend(ranges) or read(file, ranges))
    assert records(source) == [{"id": number} for number in range(40)]
    assert 0 < sum(stop - start for start, stop in asked) < 200_000


def test_a_damaged_row_group_spoils_no_other(tmp_path):
    data = bytearray(as_parquet())
    start = pq.read_metadata(io.BytesIO(data)).row_group(1).column(0).dictionary_page_offset
    data[start : start + 40] = b"\xff" * 40
    dataset = fl.parquet(written(tmp_path, data))
    with pytest.raises(fl.DataError, match="row 10: its block is damaged"):
        list(dataset)
    assert [row["id"] for row in dataset.skip_errors()][20:] == [20, 21, 22]


def test_a_value_that_python_cannot_hold_is_named_by_its_row(tmp_path):
    days = pa.table({"day": pa.array([0, 2**30, 1], pa.date32())})
    with pytest.raises(fl.DataError, match="row 1: a value has no Python form"):
        list(fl.arrow(written(tmp_path, as_ipc(pa.ipc.new_file, data=days))))


def test_parquet_testing_files_read_right(real_data):
    for path in sorted((real_data / "formats/parquet").glob("*.parquet")):
        assert_reads(fl.parquet(path), pq.read_table(path).to_pylist())


ZEROS = pa.table({"data": [bytes(1 << 20)] * 4})


@pytest.mark.parametrize(
    ("source", "packed"),
    [
        (fl.parquet, lambda: as_parquet(ZEROS, compression="zstd")),
        (fl.arrow, lambda: as_ipc(pa.ipc.new_file, "zstd", ZEROS)),
        (fl.arrow, lambda: as_ipc(pa.ipc.new_stream, "zstd", ZEROS)),
    ],
)
def test_a_table_that_unpacks_past_the_limit_is_refused(source, packed, tmp_path, monkeypatch):
    for name in ("small", "large"):
        (tmp_path / name).write_bytes(packed())
    assert len(source(tmp_path / "small")) == len(ZEROS)
    monkeypatch.setattr("feedline._storage.compression.ANY_RATIO_BYTES", 1 << 19)
    with pytest.raises(fl.DataError, match="large: unpacks to more than 500 times"):
        len(source(tmp_path / "large"))
