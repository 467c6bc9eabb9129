"""`arrays=True`, against NumPy's own arrays and `to_pylist()`."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedline as fl
from feedline._records.columns import Columns
from feedline._records.needs import Needs
from tests.sources.reading import assert_reads, written
from tests.sources.test_tables import as_ipc, as_parquet

pytestmark = pytest.mark.usefixtures("settled")

ROWS = 12
CUBES = np.arange(ROWS * 24).reshape(ROWS, 2, 3, 4)
RECORDS = [
    {
        "score": np.float32(n / 3),
        "label": np.int8(n % 3),
        "flags": CUBES[n, 0, 0] % 3 == 0,
        "half": CUBES[n, 0, 0].astype(np.float16),
        "grid": CUBES[n, 0].astype(np.float32),
        "pixels": CUBES[n].astype(np.uint8),
        "input_ids": np.arange(1, n % 5 + 2, dtype=np.uint16),
    }
    for n in range(ROWS)
]


def stacked(name, records=RECORDS):
    return np.stack([record[name] for record in records])


TABLE = pa.table(
    {
        "score": stacked("score"),
        "label": stacked("label"),
        "flags": pa.array(stacked("flags").tolist(), pa.large_list(pa.bool_())),
        "half": pa.FixedSizeListArray.from_arrays(stacked("half").ravel(), 4),
        "grid": pa.array(stacked("grid").tolist(), pa.list_(pa.list_(pa.float32(), 4))),
        "pixels": pa.FixedShapeTensorArray.from_numpy_ndarray(stacked("pixels")),
        "input_ids": pa.array([record["input_ids"] for record in RECORDS]),
    }
)


def arrow_of(folder, table, name="data"):
    return fl.arrow(written(folder, as_ipc(pa.ipc.new_file, data=table), name), arrays=True)


@pytest.fixture(params=["parquet", "arrow"])
def data(request, tmp_path):
    if request.param == "arrow":
        return arrow_of(tmp_path, TABLE)
    return fl.parquet(written(tmp_path, as_parquet(TABLE, rows=5)), arrays=True)


def test_values_keep_their_type_and_shape(data):
    assert_reads(data, RECORDS)
    assert_reads(data.cache(workers=0), RECORDS)
    assert repr(list(data.stream(lanes=1))) == repr(RECORDS)
    data[0]["grid"][:] = -1
    assert repr(data[0]) == repr(RECORDS[0])


def test_a_batch_is_the_arrays_stacked(data):
    for each in (data, data.cache(workers=0), data.stream(lanes=1)):
        batch = next(iter(fl.Loader(each.batch(6, collate=fl.Pad(0)), workers=0)))
        for name in ("score", "flags", "half", "grid", "pixels"):
            np.testing.assert_array_equal(batch[name], stacked(name, RECORDS[:6]), strict=True)
        assert batch["input_ids"][:2].tolist() == [[1, 0, 0, 0, 0], [1, 2, 0, 0, 0]]


def test_packed_rows_are_those_of_lists(data):
    lists = fl.sequence(TABLE.select(["input_ids"]).to_pylist())
    for prepare in (lambda each: each, lambda each: each.stream(lanes=1)):
        ours, theirs = (fl.Loader(prepare(each).pack(8).batch(2), workers=0) for each in (data, lists))
        assert repr(list(ours)) == repr(list(theirs))


def i4(values):
    return np.array(values, np.int32)


NESTED, POINT = pa.list_(pa.list_(pa.int32())), pa.struct({"xy": pa.list_(pa.int32()), "name": pa.string()})
TENSOR = pa.fixed_shape_tensor(pa.int32(), [1, 2])
CASES = {
    "null number": (pa.int32(), [1, None], [np.int32(1), None]),
    "null integer in a list": (pa.list_(pa.int32()), [[1, None], None, [], [2]], [[1, None], None, i4([]), i4([2])]),
    "null float in a list": (pa.list_(pa.float32()), [[1, None]], [np.array([1, np.nan], np.float32)]),
    "null in a fixed list": (pa.list_(pa.int32(), 2), [None, [1, 2]], [None, i4([1, 2])]),
    "ragged": (NESTED, [[[1], [2, 3]], [[4], [5]], [[]]], [[i4([1]), i4([2, 3])], i4([[4], [5]]), i4([[]])]),
    "null inner list": (NESTED, [[[], None], [[1, None], [2, 3]]], [[i4([]), None], [[1, None], i4([2, 3])]]),
    "empty": (pa.list_(pa.list_(pa.int32(), 4)), [[]], [i4([]).reshape(0, 4)]),
    "view": (pa.list_view(pa.int32()), [[1], None, [2, 3]], [i4([1]), None, i4([2, 3])]),
    "structs": (
        pa.list_(POINT),
        [[{"xy": [1], "name": "a"}, None], []],
        [[{"xy": i4([1]), "name": "a"}, None], []],
    ),
    "dictionary": (pa.dictionary(pa.int8(), pa.int32()), [7, None], [np.int32(7), None]),
    "text": (pa.list_(pa.string()), [["a", None], None], [["a", None], None]),
    "map": (pa.map_(pa.string(), pa.int32()), [[("a", 1)]], [[("a", 1)]]),
    "null tensor": (TENSOR, [None, [1, None], [1, 2]], [None, [[1, None]], i4([[1, 2]])]),
}


@pytest.mark.parametrize("case", CASES)
def test_nulls_and_ragged_lists_affect_only_their_own_row(tmp_path, case):
    kind, values, expected = CASES[case]
    data = arrow_of(tmp_path, pa.table({"x": pa.array(values * 6, kind)}))
    assert_reads(data, [{"x": value} for value in expected * 6])


def test_scattered_rows_of_dictionaries_that_cannot_be_merged_are_read(tmp_path):
    kind = pa.dictionary(pa.int8(), pa.string())
    parts = [pa.array([f"{part}-{n}" for n in range(100)], kind).slice(0, 2) for part in range(2)]
    table = pa.table({"x": pa.chunked_array(parts)})
    assert_reads(fl.arrow(written(tmp_path, as_ipc(pa.ipc.new_stream, data=table)), arrays=True), table.to_pylist())


def test_a_permuted_tensor_has_its_logical_axes(tmp_path):
    """PyArrow 27's `to_numpy_ndarray` has the right shape, but wrong strides unless two axes are swapped."""
    kind = pa.fixed_shape_tensor(pa.int64(), [2, 3, 4], permutation=[2, 0, 1])
    column = pa.ExtensionArray.from_storage(kind, pa.array(CUBES.reshape(ROWS, -1).tolist(), kind.storage_type))
    expected = np.moveaxis(CUBES, 3, 1)
    assert expected.shape == column.to_numpy_ndarray().shape
    assert_reads(arrow_of(tmp_path, pa.table({"x": column})), [{"x": cube} for cube in expected])


BOXES = [np.ones((count, 4), np.float32) for count in (2, 0, 1)]


def test_hugging_faces_arrays_need_no_import_of_datasets(tmp_path):
    name = "datasets.features.features.ArrayThatIsNotRegistered"
    about = {"ARROW:extension:name": name, "ARROW:extension:metadata": json.dumps([[None, 4], "float32"])}
    schema = pa.schema([pa.field("x", pa.list_(pa.list_(pa.float32())), metadata=about)])
    path = written(tmp_path, as_parquet(pa.table({"x": [each.tolist() for each in BOXES]}, schema)))
    assert_reads(fl.parquet(path, arrays=True), [{"x": each} for each in BOXES])


@pytest.mark.slow
def test_what_datasets_saves_is_read_as_its_arrays(tmp_path):
    import datasets

    cubes = CUBES[:3].reshape(3, 1, 2, 3, 2, 2).astype(np.int16)
    features = {"boxes": datasets.Array2D((None, 4), "float32"), "cube": datasets.Array5D(cubes.shape[1:], "int16")}
    columns = {"boxes": [each.tolist() for each in BOXES], "cube": cubes.tolist()}
    saved = datasets.Dataset.from_dict(columns, datasets.Features(features))
    saved.save_to_disk(tmp_path / "saved")
    saved.to_parquet(tmp_path / "a.parquet")
    for data in (fl.arrow(tmp_path / "saved", arrays=True), fl.parquet(tmp_path / "a.parquet", arrays=True)):
        assert_reads(data, [{"boxes": boxes, "cube": cube} for boxes, cube in zip(BOXES, cubes, strict=True)])


def as_python(value):
    if isinstance(value, dict):
        return {name: as_python(item) for name, item in value.items()}
    return list(map(as_python, value)) if isinstance(value, list) else getattr(value, "tolist", lambda: value)()


def test_real_files_hold_the_values_of_to_pylist(real_data):
    paths = sorted((real_data / "formats/parquet").glob("*.parquet"))
    assert paths
    for path in paths:
        assert repr(as_python(list(fl.parquet(path, arrays=True)))) == repr(pq.read_table(path).to_pylist())


@pytest.mark.filterwarnings("ignore:.*reads much of the data")
@pytest.mark.parametrize("arrays", [False, True])
def test_one_field_is_read_as_a_column(tmp_path, arrays):
    data = fl.parquet(written(tmp_path, as_parquet(TABLE, rows=5)), arrays=arrays)
    needs, ids = Needs(frozenset(["label"])), np.array([11, 0, 7, 7, 2])
    found = data.source.only(needs).read(ids, needs)
    assert isinstance(found, Columns)
    assert repr(list(found)) == repr([{"label": data[number]["label"]} for number in ids])
    labels = fl.sequence([{"label": n % 3} for n in range(ROWS)])
    assert [row["label"] for row in data.balance("label")] == [row["label"] for row in labels.balance("label")]


def test_a_bad_value_in_that_column_is_still_located(tmp_path):
    path = written(tmp_path, as_parquet(pa.table({"day": pa.array([0, 1 << 30, 2], pa.date32())})))
    with pytest.raises(fl.DataError, match="row 1: a value has no Python form"):
        next(iter(fl.Loader(fl.parquet(path, ["day"]).select("day").batch(3), workers=0)))
