"""The programs of the page on long runs, on real ranks, against a walk over the mix's records."""

import contextlib
import copy
import itertools
import os
from unittest.mock import patch

import pytest

from tests.manual.pages import blocks_of
from tests.manual.running import run
from tests.ranks.launch import launch

pytestmark = pytest.mark.slow

SIZES = [16] * 20 + [32] * 40 + [64] * 40


def run_program(folder, last_step=None):
    """Runs the page's program until it has saved `last_step`. Returns its variables, and the points of each step."""
    import torch

    names, points, linear = {}, [], torch.nn.functional.linear

    def noting(x, *parameters):
        if names["step"] == last_step:
            raise InterruptedError
        points.append(x.tolist())
        return linear(x, *parameters)

    os.chdir(folder)
    with patch("torch.nn.functional.linear", noting), contextlib.suppress(InterruptedError):
        run("long-runs", names, blocks_of("long-runs")[:1])
    return names, points


def on_a_rank(folder, last_step):
    names, points = run_program(folder, last_step)
    return points, names["model"].weight.tolist()[0]


def test_a_run_stopped_on_two_ranks_and_resumed_on_three_equals_an_unbroken_run_on_one(folder):
    import torch

    import feedline as fl

    (folder / "stopped").mkdir()
    before, after = launch(on_a_rank, 2, folder / "stopped", 40), launch(on_a_rank, 3, folder / "stopped", None)
    names, unbroken = run_program(folder)
    joined = [
        [*itertools.chain(*parts)] for ranks in (before, after) for parts in zip(*(p for p, _ in ranks), strict=True)
    ]
    assert joined == unbroken
    assert all(weight == pytest.approx(names["model"].weight.tolist()[0], abs=1e-5) for _, weight in after)

    records = iter(fl.mix({"web": names["web"], "books": names["books"]}, names["weights"], tag="source"))
    steps = [list(itertools.islice(records, size)) for size in SIZES]
    assert unbroken == [[record["x"].tolist() for record in step] for step in steps[:40] + steps[45:]]
    sources = [record["source"] for step in steps for record in step]
    assert [sources[start : start + 1000].count("books") for start in range(0, 4000, 1000)] == [100, 100, 500, 900]

    # The page's second program cuts each batch into micro-batches, which must add up to the whole step.
    model, optimizer = copy.deepcopy((names["model"], names["optimizer"]))
    for step in steps:
        x, y = (torch.stack([torch.as_tensor(record[name]) for record in step]) for name in "xy")
        (model(x)[:, 0] - y).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
    run("long-runs", names, blocks_of("long-runs")[1:2])
    assert names["model"].weight.tolist()[0] == pytest.approx(model.weight.tolist()[0], abs=1e-4)
