"""Times in a table come out of a cache as they went in."""

import datetime
import sys
from zoneinfo import ZoneInfo

import pyarrow as pa
import pytest

import feedline as fl
from feedline._records import cells
from tests.sources.reading import assert_reads, written
from tests.sources.test_tables import as_parquet

pd = pytest.importorskip("pandas")
pytestmark = pytest.mark.usefixtures("settled")

PARIS, NAT = "Europe/Paris", -(1 << 63)
TWICE = 1_729_989_000, 1_729_992_600  # Both are 02:30 in Paris, on the night that the clocks went back.


def test_every_kind_of_time_is_cached(tmp_path):
    ticks = [TWICE[0] * 10**9 + 1, TWICE[1] * 10**9 + 999, -1, None, NAT]
    kinds = [*(pa.timestamp("ns", zone) for zone in (None, "UTC", PARIS, "-03:30")), pa.duration("ns")]
    columns = {str(kind): pa.array(ticks, kind) for kind in kinds}
    columns["seconds"] = pa.array([*TWICE, 0, None, 1], pa.timestamp("s", PARIS))
    columns["time"] = pa.array([1000, 1001, 0, None, 5], pa.time64("ns"))
    columns["nested"] = pa.array([[tick] for tick in ticks], pa.list_(pa.timestamp("ns")))
    table = pa.table(columns)
    data = fl.parquet(written(tmp_path, as_parquet(table)))
    assert_reads(data.cache(workers=0), table.to_pylist())
    assert_reads(data.map(dict).cache(workers=0), table.to_pylist())


@pytest.mark.parametrize(
    "value",
    [
        pd.Timestamp("1500-01-01").as_unit("s"),
        pd.Timestamp.max,
        pd.Timedelta(days=-3).as_unit("ms"),
        datetime.datetime(2024, 3, 31, 2, 30, tzinfo=ZoneInfo(PARIS)),
        datetime.time(1, 2, 3, 4, datetime.UTC),
    ],
    ids=repr,
)
def test_a_functions_own_times_come_back_too(value):
    back = cells.unpack(cells.pack(value))
    assert (repr(back), getattr(back, "unit", None)) == (repr(value), getattr(value, "unit", None))


def test_without_pandas_such_a_cache_gives_what_pyarrow_would(monkeypatch):
    whole = [pd.Timestamp(TWICE[1] * 10**9, tz=PARIS), pd.Timedelta(2000), pd.NaT]
    packed, finer = cells.pack(whole), cells.pack(pd.Timestamp(1001))
    monkeypatch.setitem(sys.modules, "pandas", None)
    expected = [datetime.datetime.fromtimestamp(TWICE[1], ZoneInfo(PARIS)), datetime.timedelta(microseconds=2), None]
    assert repr(cells.unpack(packed)) == repr(expected)
    with pytest.raises(fl.DataError, match="Install pandas"):
        cells.unpack(finer)


def test_another_class_of_the_same_name_is_refused():
    with pytest.raises(cells.Unstorable):
        cells.pack(type("Timestamp", (), {})())
