import json

import pytest

import feedline as fl
from tests.layouts.writing import commit, names, overwritten_delta, write

UUID = "0b9c6c1e-52f3-4c4a-9d0e-3f1a7b2c8d90"


@pytest.mark.parametrize("path", ["table", "table/*/*.parquet", "table/year=1", "."])
def test_a_delta_table_that_removed_a_file_is_read_as_before_with_a_warning(tmp_path, path):
    overwritten_delta(tmp_path / "table")
    with pytest.warns(UserWarning, match=r"Delta table.* 1 of the 2 files.*year=1/old\.parquet.*file_uris"):
        assert len(fl.parquet(tmp_path / path)) == 2


def test_the_live_files_can_be_named(tmp_path):
    assert names(fl.parquet([overwritten_delta(tmp_path) / "year=1/new one.parquet"])) == ["year=1/new one.parquet"]


def test_a_vacuumed_table_and_its_log_give_no_warning(tmp_path):
    (overwritten_delta(tmp_path) / "year=1/old.parquet").unlink()
    assert len(fl.parquet(tmp_path)) == 1
    assert len(fl.jsonl(tmp_path / "_delta_log/*.json")) == 5


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda table: write(table, "b.parquet"), "never committed, 1 of .* such as b.parquet"),
        (lambda table: commit(table, 1, ["a.parquet"], ["a.parquet"], deletionVector={"a": 1}), "deletion vectors"),
        (lambda table: commit(table, 2), "not followed"),
        (lambda table: [commit(table, version) for version in range(1, 101)], "not followed"),
        (lambda table: (table / f"_delta_log/{1:020}.json").write_text('{"add": 1}'), "not followed"),
    ],
)
def test_whatever_else_a_delta_log_may_hide_is_warned_of(tmp_path, change, expected):
    commit(write(tmp_path, "a.parquet"), 0, ["a.parquet"])
    fl.parquet(tmp_path)
    change(tmp_path)
    with pytest.warns(UserWarning, match=expected):
        fl.parquet(tmp_path)


@pytest.mark.parametrize(
    ("marker", "path", "expected"),
    [
        ("metadata/v1.metadata.json", "", "Iceberg"),
        ("metadata/v1.metadata.json", "data", "Iceberg"),
        (".hoodie/hoodie.properties", "", "Hudi"),
        ("_spark_metadata/0", "**/*.parquet", "Spark stream"),
        ("_temporary/0/part-1.parquet", "", "running or has failed"),
    ],
)
def test_other_tables_are_warned_of(tmp_path, marker, path, expected):
    with pytest.warns(UserWarning, match=expected):
        assert len(fl.parquet(write(tmp_path, [f"data/0-{UUID}.parquet", marker]) / path)) == 1


@pytest.mark.parametrize("other", ["metadata/about.json", "metadata", "_SUCCESS", "beside/.hoodie/0"])
def test_lookalikes_give_no_warning(tmp_path, other):
    assert len(fl.parquet(write(tmp_path, ["0.parquet", other]))) == 1


@pytest.mark.parametrize(("removed", "stale"), [(None, 2), (["part-0-tid-1-a.parquet"], 1), ([], None)])
def test_commit_markers_tell_which_files_count(tmp_path, removed, stale):
    write(tmp_path, "part-0-tid-1-a.parquet part-0-tid-2-a.parquet _started_1 _committed_1 _started_2")
    if removed is not None:
        (tmp_path / "_committed_2").write_text(json.dumps({"added": ["part-0-tid-2-a.parquet"], "removed": removed}))
    if stale is None:
        assert len(fl.parquet(tmp_path)) == 2
    else:
        with pytest.warns(UserWarning, match=f"1 of the 2 files.*part-0-tid-{stale}-a"):
            fl.parquet(tmp_path / "*.parquet")
