"""The programs of the page on long runs, against a walk over the records."""

import itertools

import pytest

from tests.manual.pages import blocks_of
from tests.manual.running import run

pytestmark = pytest.mark.slow


def test_the_program_trains_on_the_right_records_when_stopped_and_its_micro_batches_add_up(folder, monkeypatch):
    import os

    import torch

    def train(steps):
        for step in steps:
            x = torch.stack([torch.as_tensor(record["x"]) for record in step])
            (model(x)[:, 0] - x.sum(1)).square().mean().backward()
            optimizer.step()
            optimizer.zero_grad()
        return pytest.approx(model.weight.tolist()[0], abs=1e-4)

    def stop_at_step_40(*paths, saves=itertools.count(1), replace=os.replace):  # noqa: B008
        replace(*paths)
        if next(saves) == 4:
            raise InterruptedError

    program, cutting, *_ = blocks_of("long-runs")
    with monkeypatch.context() as patch, pytest.raises(InterruptedError):  # noqa: PT012
        patch.setattr(os, "replace", stop_at_step_40)
        run("long-runs", {}, [program])
    run("long-runs", names := {}, [program])

    records = iter(names["records"].repeat())
    sizes = [16] * 20 + [32] * 21 + [8] + [32] * 19 + [64] * 6 + [8] + [64] * 15 + [40] + [64] * 15 + [40]
    steps = [list(itertools.islice(records, size)) for size in sizes]
    torch.manual_seed(0)
    torch.rand(1000, 4)
    model = torch.nn.Linear(4, 1)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    assert (names["step"], names["model"].weight.tolist()[0]) == (95, train(steps[:40] + steps[45:]))
    run("long-runs", names, [cutting])
    assert names["model"].weight.tolist()[0] == train(steps)
