"""Random pipelines keep the manual's promises. FEEDLINE_TEST_SEEDS=first:stop runs others, and more."""

import json
import os
import random
import re
from contextlib import ExitStack
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import pytest

import feedline as fl
from tests.jobs import flat, rows
from tests.randomised import model
from tests.randomised.pipelines import draw_case

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore:A step of", "ignore:.*no cursor", "ignore:(?s).*reads much of the data"),
    pytest.mark.filterwarnings("ignore:Every epoch is empty"),
]

SEEDS = range(*map(int, os.environ.get("FEEDLINE_TEST_SEEDS", "0:100").split(":")))
EPOCHS = 2


class Split(NamedTuple):
    shards: int = 1
    accumulate: int = 1
    workers: int = 0

    @property
    def micro_batches(self):
        return self.shards * self.accumulate


def whole(case):
    return Split(accumulate=case.size if case.max_tokens else 1)


def draw_split(rng, case):
    """One that can cut a full step."""
    splits = [Split(shards, accumulate) for shards in range(1, 5) for accumulate in range(1, 7)]
    if case.max_tokens:
        splits = [split for split in splits if split.micro_batches == case.size]
    elif case.per_shard:
        splits = [split for split in splits if case.size % split.micro_batches == 0]
    else:
        splits = [split for split in splits if split.micro_batches <= (8 if case.last == "pad" else min(8, case.size))]
    if case.executor == "process":
        return rng.choice([split for split in splits if split.shards == 1])._replace(workers=1)
    return rng.choice(splits)._replace(workers=rng.choice([0, 0, 0, 2]))


class Job(ExitStack):
    """Every shard's loader, in lockstep."""

    def __init__(self, case, split, states=None):
        super().__init__()
        self.case, self.split = case, split
        options = {
            "steps": case.steps,
            "executor": case.executor,
            "accumulate": split.accumulate,
            "workers": split.workers,
        }
        data = case.batched(split.micro_batches)
        self.loaders = [fl.Loader(data, shard=(index, split.shards), **options) for index in range(split.shards)]
        for index, loader in enumerate(self.loaders):
            self.enter_context(loader)
            if states:
                loader.load_state_dict(json.loads(states[index % len(states)]))

    def states(self):
        return [json.dumps(loader.state_dict()) for loader in self.loaders]

    def rounds(self):
        """The epoch, and a micro-batch of each shard, to the end of the last epoch."""
        while (epoch := self.loaders[0].epoch) < EPOCHS:
            for batches in zip(*self.loaders, strict=True):
                yield epoch, [self._real_records(batch) for batch in batches]

    def _real_records(self, batch):
        found = [(row.pop("valid", True), row.get("data", row)) for row in map(dict, rows(batch))]
        assert found
        records = [{name: rows(v) if hasattr(v, "__len__") else v for name, v in row.items()} for _, row in found]
        if self.case.max_tokens:
            assert len(records) * max(len(record["input_ids"]) for record in records) <= self.case.max_tokens
        for record in records:
            if mask := record.pop("attention_mask", None):
                assert set(record["input_ids"][sum(mask) :]) <= {model.PAD}
                del record["input_ids"][sum(mask) :]
        return [record for record, (is_real, _) in zip(records, found, strict=True) if is_real]


def steps_of(rounds, split):
    """The epoch and the records of each step, by shard and then by micro-batch."""
    assert len(rounds) % split.accumulate == 0
    steps = [rounds[start : start + split.accumulate] for start in range(0, len(rounds), split.accumulate)]
    return [
        (step[0][0], [record for shard in range(split.shards) for _, batches in step for record in batches[shard]])
        for step in steps
    ]


def run(case, split, states=None, steps=None):
    """The steps, and each shard's state after them."""
    with Job(case, split, states) as job:
        rounds = list(islice(job.rounds(), steps and steps * split.accumulate))
        if steps is None and states is None and (case.steps or not case.is_stream):
            assert len(rounds) == EPOCHS * len(job.loaders[0])
        return steps_of(rounds, split), job.states()


def run_in_legs(rng, case, total):
    """Twice goes on from one shard's state under another split, and then from inside a step under the same."""
    found, states = [], None
    for stop in sorted(rng.sample(range(1, total + 1), min(total, 2))):
        steps, states = run(case, draw_split(rng, case), states, stop - len(found))
        found, states = found + steps, [rng.choice(states)]
    with Job(case, split := draw_split(rng, case), states) as job:
        rounds, states = list(islice(job.rounds(), rng.randint(0, 5))), job.states()
    with Job(case, split, states) as job:
        return found + steps_of(rounds + list(job.rounds()), split)


def ids_in(records):
    return [record["id"] for record in records]


def check_against_the_model(case, steps):
    records = flat(step for _, step in steps)
    if case.packing:
        for tokens in flat(model.runs_in(row, case.packing[0]) for row in records):
            model.check_run(case.models[model.id_of(tokens[0]) // model.IDS_A_SOURCE], tokens, *case.packing)
    for number, data in enumerate(() if case.packing else case.models):
        model.check_records(data, its := [record for record in records if record["id"] // model.IDS_A_SOURCE == number])
        if case.weights and case.lanes == 1 and not (case.max_tokens or data.is_stream):
            model.check_passes(data, ids_in(its))
    if case.weights and not (case.packing or case.max_tokens):
        assert {len(step) for _, step in steps} == {case.size}
    if case.steps is None:
        for epoch in range(EPOCHS):
            check_an_epoch(case, [step for number, step in steps if number == epoch])


def check_an_epoch(case, steps):
    (data,), records, may_drop = case.models, flat(steps), case.last == "drop"
    if case.packing:
        model.check_packed_epoch(data, records, case.packing[1], may_drop)
        return
    model.check_epoch(replace(data, is_ordered=False) if case.max_tokens else data, ids_in(records), may_drop)
    if not (case.is_stream or case.max_tokens):
        model.check_step_sizes(list(map(len, steps)), len(data.epoch), case.size, case.last)


def comparable(case, steps):
    """The steps, but only the records of a dataset's short last step and of the one that it may borrow from."""
    if case.last != "keep" or case.is_stream or case.weights or case.max_tokens:
        return steps
    records = [record for _, step in steps for record in step]
    return len(steps), records if case.lanes == 1 else sorted(map(repr, records))


def one_pass(case, **changes):
    return run(replace(case, steps=None, **changes), whole(case))[0]


def cannot_fill_a_step(case, error):
    """Whether the error is one that the manual gives for too few records, and the data has that few."""
    if case.weights or case.last == "pad" or not re.search("cannot fill|micro-batches|no (full )?step", str(error)):
        return False
    sizes = [(epoch, len(step)) for epoch, step in one_pass(case, last="pad")]
    if case.last == "keep":
        return not case.is_stream and min(size for _, size in sizes) < case.size
    return bool(case.max_tokens) or len({epoch for epoch, size in sizes if size == case.size}) < EPOCHS


def check_against_related_pipelines(case, steps):
    """Dropping leaves out just the short steps, and `steps=` cuts a dataset's passes into other epochs."""
    if case.steps is None and case.last == "drop" and not case.max_tokens:
        assert steps == [(epoch, step) for epoch, step in one_pass(case, last="pad") if len(step) == case.size]
    if case.steps and not (case.is_stream or case.weights):
        assert all(ours == theirs for (_, ours), (_, theirs) in zip(steps, one_pass(case), strict=False))


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_pipeline(seed, tmp_path, monkeypatch):
    case = draw_case(rng := random.Random(seed), tmp_path, "thread" if seed % 100 else "process")
    if case.executor == "thread":  # Passes for filters and lengths then run in the caller, in a tenth of the time.
        monkeypatch.setattr("feedline._engine.workers.Workers.see_our_code", lambda self: False)
    print(case.batched(), f"steps={case.steps}")
    try:
        expected, _ = run(case, whole(case))
    except fl.DataError as error:
        if not cannot_fill_a_step(case, error):
            raise
        expected, _ = run(case := replace(case, last="pad"), whole(case))
    check_against_the_model(case, expected)
    check_against_related_pipelines(case, expected)
    if case.weights and not (case.packing or case.max_tokens):
        model.check_proportions(case.weights, [ids_in(step) for _, step in expected], case.lanes)
        check_a_change_of_weights(rng, case)
    try:
        found = run_in_legs(rng, case, len(expected))
    except (fl.DataError, fl.StateError) as error:
        if not (case.last == "keep" and cannot_fill_a_step(case, error)):
            raise
    else:
        assert comparable(case, found) == comparable(case, expected)


def check_a_change_of_weights(rng, case):
    """The new weights hold from the saved step, on any split, and each source goes on where it was."""
    head, states = run(case, whole(case), steps=rng.randint(1, case.steps))
    weights = [rng.choice([1, 3]), *(rng.choice([0, 1, 4]) for _ in case.weights[1:])]
    changed = replace(case, weights=weights)
    if case.lanes > max(data.lanes for data, weight in zip(case.models, weights, strict=True) if weight):
        return  # Without its sources that have lanes, the mix has another order, which no state can go on into.
    tail, _ = run(changed, whole(changed), states)
    assert run(changed, draw_split(rng, changed), states)[0] == tail
    model.check_proportions(weights, [ids_in(step) for _, step in tail], 2 * case.lanes)
    check_against_the_model(changed, head + tail)
