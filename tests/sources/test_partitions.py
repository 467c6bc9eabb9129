import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest

import feedline as fl
from tests.sources.reading import assert_reads

pytestmark = pytest.mark.usefixtures("settled")

NULL = "__HIVE_DEFAULT_PARTITION__"
YEARS = ["year=2023/lang=en", "year=2024/lang=en", "year=2024/lang=fr"]


def partitioned(root, folders, **more):
    for number, folder in enumerate(folders):
        (root / folder).mkdir(parents=True)
        pq.write_table(pa.table({"id": [2 * number, 2 * number + 1], **more}), root / folder / "n=1.parquet")
    return root


def by_pyarrow(paths, columns=None):
    return pyarrow.dataset.dataset(paths, partitioning="hive").to_table(columns).to_pylist()


@pytest.mark.parametrize(
    "folders",
    [
        YEARS,
        ["k=-3", "k=007", "k=0x1f", "k=%31", f"k={NULL}"],
        ["k=1", "k=2147483648"],
        ["a=+1/b=1.5/c=true/d=2024-01-01/e=/f=٣"],
        ["k%20x=a%2Fb+c%zz%C3%A9=", f"k%20x={NULL}"],
        ["j=3/k=4", "k=1/k=2", "k=5/plain", "plain"],
    ],
)
def test_rows_equal_those_of_pyarrows_dataset(tmp_path, folders):
    root = partitioned(tmp_path / "run=1", folders)
    assert_reads(fl.parquet(root, partitions=True), by_pyarrow(root))


@pytest.mark.parametrize("columns", [["lang", "id"], ["year"], ["id"], ["lang", "year"]])
def test_columns_may_name_folders(tmp_path, columns):
    data = fl.parquet(root := partitioned(tmp_path, YEARS), columns, partitions=True)
    assert_reads(data, expected := by_pyarrow(root, columns))
    assert list(data.stream(lanes=1)) == expected
    assert list(data.select(columns[0])) == by_pyarrow(root, columns[:1])


def test_a_file_or_a_glob_keeps_its_own_folders_and_a_folder_those_below_it(tmp_path):
    root = partitioned(tmp_path, YEARS)
    files = sorted(map(str, root.glob("year=2024/*/*")))
    for paths in (files, root / "year=2024/*/*.parquet"):
        assert_reads(fl.parquet(paths, partitions=True), by_pyarrow(files))
    assert_reads(fl.parquet(files[0], partitions=True), by_pyarrow(files[:1]))
    assert_reads(fl.parquet(root / "year=2024", partitions=True), by_pyarrow(root / "year=2024"))


def test_a_folder_replaces_a_stored_column_of_its_name(tmp_path):
    root = partitioned(tmp_path, ["k=a", "plain"], k=["x", "y"])
    for columns in (None, ["k"]):
        assert_reads(fl.parquet(root, columns, partitions=True), by_pyarrow(root, columns))


def test_a_renamed_folder_makes_another_cache(tmp_path):
    partitioned(tmp_path, ["k=1"])
    assert fl.parquet(tmp_path / "k=1/*.parquet", partitions=True).cache(workers=0)[0]["k"] == 1
    (tmp_path / "k=1").rename(tmp_path / "k=2")
    assert fl.parquet(tmp_path / "k=2/*.parquet", partitions=True).cache(workers=0)[0]["k"] == 2


@pytest.mark.filterwarnings("ignore:.*reads much of the data")
def test_balance_by_a_folder_decodes_no_file(tmp_path, monkeypatch):
    data = fl.parquet(partitioned(tmp_path, YEARS), arrays=True, partitions=True)
    with monkeypatch.context() as patch:
        patch.delattr(pq.ParquetFile, "iter_batches")
        len(balanced := data.balance("year"))
    assert sorted(row["year"] for row in balanced) == [2023] * 3 + [2024] * 3


def test_asking_for_a_folders_column_without_the_option_names_it(tmp_path):
    root = partitioned(tmp_path, YEARS)
    assert fl.parquet(root)[0] == {"id": 0}
    with pytest.raises(fl.DataError, match=r"(?s)has no column 'year'.*partitions=True"):
        len(fl.parquet(root, ["year"]))
    with pytest.raises(fl.DataError, match="has no column 'month'"):
        len(fl.parquet(root, ["year", "month"], partitions=True))


def test_a_name_that_is_not_utf8_is_refused(tmp_path):
    with pytest.raises(fl.DataError, match="%ff is not UTF-8"):
        fl.parquet(partitioned(tmp_path, ["k=%ff"]), partitions=True)
