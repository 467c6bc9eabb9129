"""Two `skip_errors` in one chain, as when an adapter's chain is built on a user's."""

import os

import pytest

import feedline as fl


@pytest.mark.slow
def test_a_record_that_kills_its_worker_is_skipped_once_by_two_guards(caplog):
    def steps(fault, **options):
        data = fl.sequence(range(24)).map(lambda n: fault() if n == 7 else n).skip_errors().map(abs).skip_errors()
        with fl.Loader(data.batch(4), **options) as loader:
            return [batch.tolist() for batch in loader]

    crashing = steps(lambda: os._exit(1), workers=1, executor="process")
    assert sum(message.startswith("Skipped") for message in caplog.messages) == 1
    assert crashing == steps(lambda: 1 / 0, workers=0)
