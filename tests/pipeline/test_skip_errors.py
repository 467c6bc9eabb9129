import errno
import itertools

import pytest

import feedline as fl
from feedline.vision import Decode
from tests.contract.pipelines import numbered, photos
from tests.jobs import Job, flat, run


def failing_on(*bad):
    def check(record):
        if record["id"] in bad:
            raise ValueError("no good")
        return record

    return check


@pytest.fixture
def fifty(tmp_path):
    """Fifty images, of which number 3 is empty and number 20 is cut in half."""
    root = photos(tmp_path, 50)
    (root / "003/a.jpg").write_bytes(b"")
    whole = (root / "020/a.jpg").read_bytes()
    (root / "020/a.jpg").write_bytes(whole[: len(whole) * 3 // 4])
    return fl.image_folder(root).shuffle().map(Decode(8, crop="random"))


def test_bad_images_are_named_and_with_skip_errors_ranks_stay_in_step_and_resume_is_exact(fifty, caplog):
    with pytest.raises(fl.DataError, match=r"(003|020)/a.jpg"):
        run(fifty.batch(10))
    data = fifty.skip_errors().batch(10)
    expected = run(data, epochs=2)
    assert {row["label"] for row in flat(expected)} == set(range(50)) - {3, 20}
    assert [len(step) for step in expected] == [10] * 10
    assert [("003/a.jpg" in line) + 2 * ("020/a.jpg" in line) for line in caplog.messages].count(1) == 2
    assert run(data, epochs=2, shards=3, workers=2) == expected
    for stop in (1, 4, 6):
        with Job(data, shards=2) as job:
            head = list(itertools.islice(job.steps(2), stop))
            assert head + run(data, epochs=2, shards=5, state=job.loaders[1].state_dict()) == expected


def test_a_stand_in_is_not_valid_and_padding_is_not_counted():
    with Job(numbered(5).map(failing_on(1, 4)).skip_errors().batch(4, last="pad")) as job:
        rows = flat(job.steps(1))
        assert job.loaders[0].stats().skipped == 2
    assert [row["id"] for row in rows if row["valid"]] == [0, 2, 3]
    assert len(rows) == 8


def test_a_slice_never_borrows_from_outside_itself():
    data = numbered(1000).map(failing_on(*range(0, 1000, 2))).skip_errors().shuffle()[:20]
    inside = {record["id"] for record in numbered(1000).shuffle()[:20]}
    assert {row["id"] for row in flat(run(data.batch(5), epochs=3))} == {n for n in inside if n % 2}


def test_the_limit_holds_for_each_epoch_of_a_shard():
    data = numbered(8).map(failing_on(0, 1, 6))
    assert len(run(data.skip_errors(limit=3).batch(4), epochs=3)) == 6
    assert len(run(data.skip_errors(limit=2).batch(4), shards=2)) == 2
    with pytest.raises(fl.DataError, match=r"record 6: ValueError: no good.*3 bad records.*limit=2"):
        run(data.skip_errors(limit=2).batch(4))


def test_data_that_is_all_bad_raises():
    with pytest.raises(fl.DataError, match="Nearly every record is bad"):
        numbered(4).map(failing_on(0, 1, 2, 3)).skip_errors()[0]


@pytest.mark.parametrize("error", [OSError(errno.EIO, "Input/output error"), ConnectionError("reset")])
def test_an_io_error_is_retried_and_never_replaced(error, monkeypatch):
    monkeypatch.setattr("feedline._ops.skipping._BACKOFF", (0, 0))
    faults = [error] * 2

    def flaky(record):
        if record["id"] == 2 and faults:
            raise faults.pop()
        return record

    data = numbered(4).map(flaky).skip_errors().batch(4)
    assert run(data) == run(numbered(4).batch(4))
    faults += [error] * 3
    with pytest.raises(type(error)):
        run(data)


def test_a_file_that_has_gone_is_skipped_though_nothing_decodes_it(tmp_path):
    for name in "abc":
        (tmp_path / name).write_text(name)
    data = fl.files(tmp_path).skip_errors().batch(3)
    (tmp_path / "b").unlink()
    assert {row["data"] for row in flat(run(data))} == {b"a", b"c"}


def test_a_later_operation_is_not_guarded_and_the_error_says_so():
    with pytest.raises(ValueError, match="guards only the operations before it"):
        run(numbered(4).skip_errors().map(failing_on(2)).batch(2))


def test_two_guards_each_pass_their_own_records():
    data = numbered(9).map(failing_on(1)).skip_errors().map(failing_on(5)).skip_errors().batch(9)
    assert {row["id"] for row in flat(run(data))} == set(range(9)) - {1, 5}
