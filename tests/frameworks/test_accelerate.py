"""Accelerate on 2 real ranks and on 1."""

import warnings

import pytest
import torch

import feedline as fl
from feedline.torch import Loader
from tests.frameworks.regression import Regression, plain_weights, records, weights
from tests.ranks.launch import launch

pytestmark = pytest.mark.slow

TRAIN = records(19).shuffle().batch(7)
NAMES = [f"{number}.jpg" for number in range(21)]


class Noting(fl.Source):
    def __init__(self):
        self.read_ids = []

    def __len__(self):
        return 64

    def read(self, ids):
        self.read_ids += ids.tolist()
        return ids.tolist()


def trained(folder, resume):
    from accelerate import Accelerator

    from feedline.accelerate import prepare

    accelerator, model = Accelerator(cpu=True, gradient_accumulation_steps=2), Regression()
    model, optimizer = accelerator.prepare(model, torch.optim.SGD(model.parameters(), 0.1))
    loader, steps = prepare(accelerator, Loader(TRAIN, loss_weight="records")), 0
    if resume:
        val = prepare(accelerator, records(21).batch(8), training=False)  # The checkpoint was saved without it.
        assert [name for b in val for name in accelerator.gather_for_metrics(b["path"])] == NAMES
        accelerator.load_state(folder)
    for _ in range(loader.epoch, 2):
        for batch in loader:
            with accelerator.accumulate(model):
                accelerator.backward(model(batch["image"], batch["label"])["loss"] * batch["loss_weight"])
                optimizer.step()
                optimizer.zero_grad()
            steps += accelerator.sync_gradients
            if accelerator.sync_gradients and steps == 2 and not resume:
                accelerator.save_state(folder)
    accelerator.wait_for_everyone()
    return {"weights": weights(model), "steps": steps}


def job(folder, is_first):
    from accelerate import Accelerator

    from feedline.accelerate import prepare

    report = {"unbroken": trained(folder, False)} if is_first else {}
    report["resumed"] = trained(folder, True)
    accelerator, source = Accelerator(cpu=True), Noting()
    report["ids"] = torch.cat(list(prepare(accelerator, Loader(fl.Dataset(source).batch(8), workers=0)))).tolist()
    report["read"] = source.read_ids
    for last in ("keep", "pad"):
        loader = prepare(accelerator, records(21).batch(8, last))
        gather = [
            (accelerator.gather_for_metrics(b["image"])[:, 0].tolist(), accelerator.gather_for_metrics(b["path"]))
            for b in loader
        ]
        report[last] = [[item for part in side for item in part] for side in zip(*gather, strict=True)]
    stock = accelerator.prepare(torch.utils.data.DataLoader(range(21), batch_size=4))
    report["inner"] = [torch.cat([accelerator.gather_for_metrics(ids) for ids in stock]).tolist() for _ in loader]
    next(iter(loader))
    report["restored"] = "gather_for_metrics" not in vars(accelerator) and not accelerator.gradient_state.in_dataloader
    with pytest.raises(ValueError, match="Set gradient_accumulation_steps to 3"):
        prepare(accelerator, Loader(TRAIN, accumulate=3))
    with pytest.raises(TypeError, match="not a DataLoader"):
        prepare(accelerator, torch.utils.data.DataLoader(TRAIN))
    return report


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    folder = tmp_path_factory.mktemp("accelerate")
    return [*launch(job, 2, folder, True), *launch(job, 1, folder, False)]


def test_each_id_comes_once_and_no_rank_reads_the_others(reports):
    assert sorted(reports[0]["ids"] + reports[1]["ids"]) == list(range(64))
    assert all(report["read"] == report["ids"] for report in reports)


def test_training_equals_a_plain_loop_and_resumes_on_2_ranks_or_1(reports):
    assert reports[0]["unbroken"] == {"weights": pytest.approx(plain_weights(TRAIN, 2), abs=1e-6), "steps": 6}
    for report in reports:
        assert report["resumed"] == {"weights": pytest.approx(plain_weights(TRAIN, 2), abs=1e-6), "steps": 4}


@pytest.mark.parametrize("last", ["keep", "pad"])
def test_gather_for_metrics_gives_each_record_once(reports, last):
    for report in reports:
        assert report[last] == [list(range(21)), NAMES]


def test_a_loop_over_a_stock_loader_inside_ours_gathers_as_it_would_outside(reports):
    assert all(report["inner"] == [list(range(21))] * 3 for report in reports)


def test_leaving_a_loop_leaves_the_accelerator_as_it_was(reports):
    assert all(report["restored"] for report in reports)


def warned_of_running_alone(cpu):
    from accelerate import Accelerator

    from feedline.accelerate import prepare

    with warnings.catch_warnings(record=True, action="always") as caught:
        prepare(Accelerator(cpu=cpu), TRAIN)
    return any("Accelerator(cpu=True)" in str(each.message) for each in caught)


def test_cpu_ranks_that_accelerate_runs_alone_get_a_warning():
    assert launch(warned_of_running_alone, 2, False) == [True, False]
    assert launch(warned_of_running_alone, 2, True) == [False, False]
