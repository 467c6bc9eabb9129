"""Streams on real ranks: in a plain loop, and under Trainer, Accelerate and Lightning."""

import itertools
import json
import os
import warnings
from pathlib import Path

import pytest
import torch

import feedline as fl
from feedline.torch import Loader
from tests.frameworks.regression import Regression, records, weights
from tests.ranks.launch import launch

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

RECORDS = list(records(28))


def uneven(lane, lanes):
    """The first of two ranks has 1 + 3 records, and the second 9 + 15."""
    return RECORDS[slice(*(0, 1, 4, 13, 28)[lane : lane + 2])]


TRAIN = fl.stream(uneven, lanes=4).shuffle(0).batch(8)
STEPS = 8


def plain_loop(folder, resume):
    opened = set()
    loader = Loader(fl.stream(lambda lane, lanes: opened.add(lane) or uneven(lane, lanes), 4).batch(8), workers=0)
    if resume:
        loader.load_state_dict(json.loads((folder / "state.json").read_text()))
    elif loader.shard.index == 1:
        next(iter(loader))  # A peek by one rank must wait for nobody.
    steps = []
    for batch in loader:
        steps.append(batch["image"][batch["valid"], 0].int().tolist())
        if len(steps) == 3 and not resume and (state := loader.gather_state()) and loader.shard.index == 0:
            (folder / "state.json").write_text(json.dumps(state))
    return {"steps": steps, "opened": sorted(opened)}


def under_trainer(folder, resume):
    from feedline.hf import Trainer
    from tests.frameworks.trainer_jobs import arguments

    options = arguments(folder / "trainer", max_steps=2 * STEPS, save_steps=11, batch_eval_metrics=True)
    trainer = Trainer(Regression(), options, train_dataset=Loader(TRAIN, workers=0))
    trainer.train(resume and str(folder / "trainer/checkpoint-11"))
    return {"weights": weights(trainer.model), "loss": trainer.evaluate(Loader(TRAIN, workers=0))["eval_loss"]}


def under_accelerate(folder, resume):
    from accelerate import Accelerator

    from feedline.accelerate import prepare

    accelerator, model = Accelerator(cpu=True), Regression()
    model, optimizer = accelerator.prepare(model, torch.optim.SGD(model.parameters(), 0.1))
    loader = prepare(accelerator, Loader(TRAIN, loss_weight="records", workers=0))
    if resume:
        accelerator.load_state(folder / "accelerate")
    for step, batch in enumerate(batch for _ in range(loader.epoch, 2) for batch in loader):
        accelerator.backward(model(batch["image"], batch["label"])["loss"] * batch["loss_weight"])
        optimizer.step()
        optimizer.zero_grad()
        if step == 2 and not resume:
            accelerator.save_state(folder / "accelerate")
    return {"weights": weights(model)}


def under_lightning(folder, resume):
    from tests.frameworks.lightning_jobs import fit

    where = {"resume": folder / "lightning/step-3.ckpt"} if resume else {"save": folder / "lightning"}
    return {"weights": weights(fit(TRAIN, val=None, ranks=int(os.environ["WORLD_SIZE"]), max_epochs=2, **where))}


def job(folder, resume):
    torch.distributed.init_process_group("gloo")
    warnings.filterwarnings("error", ".*no cursor")
    return {
        run.__name__: run(Path(folder), resume)
        for run in (plain_loop, under_trainer, under_accelerate, under_lightning)
    }


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    folder = tmp_path_factory.mktemp("streams")
    return [*launch(job, 2, folder, False), *launch(job, 1, folder, True)]


@pytest.fixture(scope="module")
def expected():
    model, loader = Regression(), Loader(TRAIN, shard=(0, 1), workers=0)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for batch in itertools.chain(loader, loader):
        optimizer.zero_grad()
        model(batch["image"], batch["label"])["loss"].backward()
        optimizer.step()
    return model


def test_ranks_end_together_with_each_record_once_and_a_dry_one_reads_no_other_lanes(reports):
    first, second, resumed = (report["plain_loop"] for report in reports)
    steps = [ours + theirs for ours, theirs in zip(first["steps"], second["steps"], strict=True)]
    assert (len(steps), sorted(itertools.chain(*steps))) == (STEPS, list(range(28)))
    assert first["opened"] == [0, 1]
    assert resumed["steps"] == steps[3:]


@pytest.mark.parametrize("framework", ["under_trainer", "under_accelerate", "under_lightning"])
def test_two_ranks_and_a_resume_on_one_end_with_a_plain_loops_weights(reports, expected, framework):
    for report in reports:
        assert report[framework]["weights"] == pytest.approx(weights(expected), abs=1e-5)


def test_trainer_evaluates_a_stream_exactly(reports, expected):
    (batch,) = Loader(records(28).batch(28), shard=(0, 1))
    for report in reports:
        assert report["under_trainer"]["loss"] == pytest.approx(
            expected(batch["image"], batch["label"])["loss"].item(), abs=1e-5
        )
