"""`feedline.testing.check` fails on each kind of pipeline that breaks a promise."""

import itertools
import os

import numpy as np
import pytest
import torch
from PIL import Image

import feedline as fl
from feedline.testing import check
from tests.contract.pipelines import numbered


def test_a_generator_of_the_functions_own_is_caught():
    rng = np.random.default_rng(0)
    with pytest.raises(AssertionError, match=r"Step 0 of epoch 0 when read again differs in \['noise'\]"):
        check(numbered(40).map(lambda record: {**record, "noise": rng.random()}))


def test_state_in_a_collator_is_caught():
    calls = itertools.count()
    with pytest.raises(AssertionError, match="read again"):
        check(numbered(40).batch(8, collate=lambda records: next(calls)))


@pytest.mark.slow
def test_a_dependence_on_the_process_is_caught():
    with pytest.raises(AssertionError, match="in worker processes"):
        check(numbered(40).map(lambda record: os.getpid()), workers=1)


def test_a_source_that_ignores_the_order_asked_for_is_caught():
    class Sorting(fl.Source):
        def __len__(self):
            return 40

        def read(self, ids):
            return sorted(ids.tolist())

    with pytest.raises(AssertionError, match="on 2 shards"):
        check(fl.Dataset(Sorting()).shuffle(), workers=0)


class Opaque:
    def __init__(self, value):
        self.value = value


@pytest.mark.parametrize(
    "make", [lambda n: torch.full((2,), n), lambda n: Image.new("L", (2, 2), n % 256), Opaque, lambda n: (np.nan, n)]
)
def test_values_are_compared_by_content(make):
    check(fl.sequence(range(30)).map(make).repeat().batch(per_shard=4, collate=list), workers=0)
    calls = itertools.count()
    with pytest.raises(AssertionError):
        check(fl.sequence(range(30)).map(lambda _: make(next(calls))).batch(4, collate=list), workers=0)


def padded(records, side="right"):
    rows = [np.arange(1, 2 + record % 7) for record in records]
    gaps = [max(map(len, rows)) - len(row) for row in rows]
    return np.array(
        [np.pad(row, (0, gap) if side == "right" else (gap, 0)) for row, gap in zip(rows, gaps, strict=True)]
    )


def masking(records):
    ids = torch.tensor(padded(records))
    return {"input_ids": ids.masked_fill(torch.rand(ids.shape) < 0.3, 99), "records": len(records)}


@pytest.mark.parametrize(
    ("finish", "field"),
    [
        (lambda data: data.batch(12).map(lambda batch: {"image": (batch + batch[::-1]) / 2}), r"\['image'\]"),
        (lambda data: data.batch(12).random_map(lambda batch, rng: batch * rng.random()), "value"),
        (lambda data: data.batch(12, collate=masking), r"\['input_ids'\]"),
        (lambda data: data.stream(6).repeat().batch(12, collate=masking), r"\['input_ids'\]"),
    ],
    ids=["mixup", "random map", "masking", "masking a stream"],
)
def test_it_warns_of_batch_functions_that_depend_on_the_split(finish, field):
    with pytest.warns(UserWarning, match=f"(?s)A record's {field} differs between 1 and 2 shards.*before batch"):
        check(finish(fl.sequence(range(40)).shuffle()), shards=[2], workers=0)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("last", ["keep", "pad"])
@pytest.mark.parametrize("collate", [padded, lambda records: padded(records, "left"), sum, np.array])
def test_it_does_not_warn_of_padding_or_of_functions_that_treat_records_alone(collate, last):
    check(fl.sequence(range(41)).shuffle().batch(12, last, collate).map(lambda batch: batch), workers=0)


@pytest.mark.filterwarnings("error")
def test_it_does_not_warn_of_rounding_that_depends_on_the_size_of_a_batch():
    data = fl.sequence(np.random.default_rng(0).random((24, 30), np.float32)).batch(6)
    check(data.map(lambda batch: batch * (len(batch) + 1) / (len(batch) + 1)), workers=0)
    check(data.map(lambda batch: batch[:, 0] * (len(batch) + 1) / (len(batch) + 1)), workers=0)
