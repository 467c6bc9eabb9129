import itertools
import json

import pytest

import feedline as fl
from tests.jobs import flat, run

EXPECTED = [{"id": n, "part": part} for n in range(40) for part in range(n % 4)]


def parts(record):
    result = dict(record)
    for result["part"] in range(record["id"] % 4):  # One dict, again and again.
        yield result


@pytest.fixture(autouse=True)
def _passes_run_here(monkeypatch):
    """The contract suite runs them in workers."""
    monkeypatch.setattr("feedline._engine.workers.Workers.see_our_code", lambda _: False)


@pytest.fixture
def records(tmp_path):
    (tmp_path / "a.jsonl").write_text("".join(json.dumps({"id": n}) + "\n" for n in range(40)))
    return fl.jsonl(tmp_path / "a.jsonl")


def in_order(found):
    return sorted(found, key=lambda record: (record["id"], record["part"]))


def test_a_dataset_has_every_result_and_an_exact_length(records):
    data = records.flat_map(parts)
    assert (len(data), list(data), data[-1]) == (len(EXPECTED), EXPECTED, EXPECTED[-1])
    assert list(data.cache()) == EXPECTED
    assert len(records.flat_map(lambda record: [])) == 0
    assert list(data.flat_map(lambda record: [record["part"]] * record["part"])[:3]) == [1, 1, 2]


@pytest.mark.parametrize("window", [None, 2])
def test_a_shuffle_before_it_shuffles_the_results(records, window):
    found = list(records.shuffle(window=window, lanes=2).flat_map(parts))
    assert found != EXPECTED
    assert in_order(found) == EXPECTED


def test_a_stream_has_every_result_with_draws_of_its_own(records):
    data = records.stream(lanes=2).flat_map(parts).random_map(lambda record, rng: record | {"draw": rng.random()})
    found = [row for row in flat(run(data.batch(2), shards=2)) if row.pop("valid")]
    assert len({record.pop("draw") for record in found}) == len(EXPECTED)
    assert in_order(found) == EXPECTED


def test_copies_of_a_result_share_nothing(records):
    def noted(record):
        record["notes"].append(1)
        return record

    data = records.flat_map(lambda record: [{"notes": []}] * 2).repeat_each(2).map(noted)
    assert list(data[:4]) == [{"notes": [1]}] * 4


@pytest.mark.parametrize("as_stream", [False, True])
def test_a_failure_names_the_record_and_can_be_skipped(records, as_stream):
    data = (records.stream(lanes=1) if as_stream else records).flat_map(lambda r: [r["id"], 1 // (r["id"] - 5)][:1])
    with pytest.raises(ZeroDivisionError, match=r"a.jsonl, line 6"):
        list(data)
    assert list(data.skip_errors()) == [n for n in range(40) if n != 5]


def test_a_later_failure_names_the_record_and_the_part(records):
    with pytest.raises(fl.DataError, match=r"a.jsonl, line 2, part 1: select"):
        list(records.flat_map(parts).select("missing"))


@pytest.mark.parametrize(
    ("function", "message"),
    [(lambda r: r, r"Return \[record\]"), (lambda r: None, "gave a NoneType"), (lambda r: itertools.count(), "limit")],
)
def test_what_is_no_finite_list_of_records_is_refused(records, function, message):
    with pytest.raises((TypeError, ValueError), match=message):
        list(records[:1].stream().flat_map(function))


def test_an_endless_stream_with_no_results_raises():
    with pytest.raises(fl.DataError, match="no results"):
        next(iter(fl.sequence(range(4000)).repeat().stream(lanes=1).flat_map(lambda n: [])))


def test_a_dataset_refuses_random_results(records):
    with pytest.raises(ValueError, match=r"flat_map\(\) cannot come after random_map"):
        records.random_map(lambda record, rng: record).flat_map(parts)


def test_a_count_that_changes_after_the_pass_is_named(records, tmp_path):
    (count := tmp_path / "count").write_text("2")
    data = records.flat_map(lambda record: [record] * int(count.read_text()), version="1")
    assert len(data) == 80
    count.write_text("1")
    with pytest.raises(fl.DataError, match=r"line 1: gives 1 records, and gave 2"):
        data[1]
