"""Lightning on 2 real ranks and on 1."""

import importlib
import sys
from itertools import islice

import pytest
import torch

import feedline as fl
from feedline.torch import Loader
from tests.frameworks.regression import Regression, plain_weights, records, weights
from tests.ranks.launch import launch, run

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("error::UserWarning:feedline"),
    pytest.mark.filterwarnings("error:.*(keeps being left|not resumable)"),
    pytest.mark.filterwarnings("ignore::FutureWarning", "ignore:.*(no `val_dataloader`|callbacks used to create)"),
]


@pytest.fixture(scope="module")
def jobs():
    return importlib.import_module("tests.frameworks.lightning_jobs")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("lightning")


@pytest.fixture(scope="module")
def reports(jobs, folder):
    return launch(jobs.on_two_ranks, 2, folder)


@pytest.fixture(scope="module")
def plain(jobs):
    return pytest.approx(plain_weights(jobs.TRAIN, 2), abs=1e-6)


def planned(data, epoch, steps=None):
    loader = fl.Loader(data, workers=0)
    loader.set_epoch(epoch)
    return [[epoch, batch["image"][:, 0].tolist()] for batch in islice(loader, steps)]


def test_each_record_is_trained_on_once_an_epoch(reports):
    for epoch in (0, 1):
        batches = [ids for report in reports for at, ids in report["trained"] if at == epoch]
        assert sorted(number for ids in batches for number in ids) == list(range(19))


@pytest.mark.parametrize("limit", ["max_epochs", "max_steps"])
def test_accumulation_on_2_ranks_equals_a_plain_loop_from_every_checkpoint(reports, plain, limit):
    assert len(reports[0][limit]) == 11
    assert all(report[limit] == dict.fromkeys(report[limit], plain) for report in reports)


@pytest.mark.parametrize("accumulate", [1, 4])
@pytest.mark.parametrize(("limit", "count"), [("max_epochs", 2), ("max_steps", 6)])
def test_a_run_from_2_ranks_resumes_on_1_with_another_accumulation(
    jobs, reports, folder, plain, limit, count, accumulate
):
    found = jobs.resumed(folder / limit, accumulate_grad_batches=accumulate, **{limit: count})
    assert len(found) == 10
    assert found == dict.fromkeys(found, plain)


def test_an_epoch_whose_length_has_changed_is_not_entered_midway(jobs, reports, folder):
    with pytest.raises(fl.StateError, match="inside an epoch of 5 steps"):
        jobs.fit(records(20).batch(per_shard=2), resume=folder / "per_shard/step-1.ckpt", max_steps=3)


def test_21_records_give_the_same_metric_and_predictions_on_1_and_2_ranks(jobs, reports):
    whole = records(21).batch(21)[0]
    error = Regression()(torch.from_numpy(whole["image"]), torch.from_numpy(whole["label"]))["loss"].item()
    for ranks in ([jobs.evaluated(1)], [report["evaluated"] for report in reports]):
        assert all(rank["error"] == pytest.approx(error) for rank in ranks)
        assert sorted(path for rank in ranks for path in rank["paths"]) == sorted(whole["path"])


def test_fabric_equals_a_plain_loop_and_resumes_on_2_ranks_or_1(jobs, reports, folder, plain):
    assert all(report["fabric"] == [plain, plain] for report in reports)
    assert jobs.with_fabric(folder / "fabric.ckpt", 1, resume=True) == plain


@pytest.mark.parametrize("size", [128, 130])
@pytest.mark.parametrize("limit", [None, 1])
def test_each_epoch_has_its_length_and_a_fresh_order_and_the_sanity_check_takes_nothing(jobs, size, limit):
    data = records(size).shuffle().batch(64)
    model = jobs.fit(data, max_epochs=4, limit_train_batches=limit)
    assert model.trained == [step for epoch in range(4) for step in planned(data, epoch, limit)]
    assert model.validated == [list(range(16))] + [list(range(21))] * 4


@pytest.mark.parametrize("has_val", [True, False])
@pytest.mark.parametrize(
    ("is_endless", "options"),
    [
        (False, {"max_steps": 5}),
        (False, {"max_steps": 5, "limit_train_batches": 2}),
        (False, {"max_epochs": 3, "limit_train_batches": 2}),
        (False, {"max_epochs": 2, "reload_dataloaders_every_n_epochs": 1}),
        (True, {"max_steps": 4, "accumulate_grad_batches": 2}),
        (True, {"max_steps": 5, "limit_train_batches": 2}),
    ],
    ids=str,
)
def test_every_checkpoint_resumes_to_the_unbroken_weights(jobs, tmp_path, is_endless, options, has_val):
    data = records(19).shuffle().repeat().batch(7) if is_endless else jobs.TRAIN
    options = options | {"data": data, "val": jobs.VAL if has_val else None, "model": jobs.Scheduled}
    unbroken = weights(jobs.fit(save=tmp_path, **options))
    found = jobs.resumed(tmp_path, **options)
    assert len(found) > 4
    assert found == dict.fromkeys(found, unbroken)


@pytest.mark.parametrize("name", ["epoch-2", "after"])
def test_a_run_that_max_steps_ended_midway_goes_on(jobs, tmp_path, plain, name):
    stopped = jobs.fit(save=tmp_path, max_steps=2)
    stopped.trainer.save_checkpoint(tmp_path / "after.ckpt")
    assert weights(jobs.fit(resume=tmp_path / f"{name}.ckpt", max_steps=6)) == plain
    with pytest.warns(UserWarning, match="Epoch 0 was stopped early"):
        jobs.fit(resume=tmp_path / f"{name}.ckpt", max_epochs=2)


class Unsized(Loader):
    """Ends with no length to say when, as one pass over a stream does."""

    def __len__(self):
        raise TypeError


def test_a_loader_that_ends_with_no_length_is_validated_and_resumed(jobs, tmp_path, plain, monkeypatch):
    monkeypatch.setattr(jobs, "Loader", Unsized)
    monkeypatch.setattr("feedline.torch._lightning.loops.Training._steps", None)
    model = jobs.fit(save=tmp_path, max_epochs=2, num_sanity_val_steps=0)
    assert model.validated == [list(range(21))] * 2
    found = jobs.resumed(tmp_path, max_epochs=2) | {"unbroken": weights(model)}
    assert found == dict.fromkeys(found, plain)


def test_other_data_is_refused_midway_and_starts_afresh_at_an_epochs_end(jobs, tmp_path):
    other = records(19).shuffle(1).batch(7)
    jobs.fit(save=tmp_path, max_epochs=1)
    with pytest.raises(fl.StateError, match="seed 0"):
        jobs.fit(other, resume=tmp_path / "step-1.ckpt", max_epochs=2)
    with pytest.warns(UserWarning, match="starts afresh"):
        assert jobs.fit(other, resume=tmp_path / "epoch-3.ckpt", max_epochs=2).trained == planned(other, 1)


def test_model_checkpoint_holds_the_position_and_one_without_it_gets_a_warning(jobs, tmp_path, plain):
    saver = jobs.pl.callbacks.ModelCheckpoint(tmp_path, "saved", every_n_train_steps=4)
    jobs.trainer(max_epochs=2, callbacks=saver, enable_checkpointing=True).fit(jobs.Model(), Loader(jobs.TRAIN))
    assert weights(jobs.fit(resume=tmp_path / "saved.ckpt", max_epochs=2)) == plain
    checkpoint = torch.load(tmp_path / "saved.ckpt")
    del checkpoint["feedline"]
    torch.save(checkpoint, tmp_path / "other.ckpt")
    with pytest.warns(UserWarning, match="no feedline position"):
        jobs.fit(resume=tmp_path / "other.ckpt", max_epochs=2)


def test_a_data_module_needs_no_entry_point_and_no_validation(jobs, plain):
    model, trainer = jobs.Model(), jobs.trainer(max_epochs=2, accumulate_grad_batches=2)
    trainer.callbacks.clear()
    trainer.fit(model, jobs.DataModule(train=Loader(jobs.TRAIN, loss_weight="records")))
    assert weights(model) == plain


def test_wrong_set_ups_say_what_to_change(jobs):
    with pytest.raises(ValueError, match="Set accumulate_grad_batches to 3"):
        jobs.trainer(max_epochs=1).fit(jobs.Model(), Loader(jobs.TRAIN, accumulate=3))
    with pytest.raises(ValueError, match="Keep it fixed"):
        jobs.trainer(max_epochs=2, callbacks=[jobs.pl.callbacks.GradientAccumulationScheduler({1: 2})]).fit(
            jobs.Model(), Loader(jobs.TRAIN)
        )
    with pytest.raises(ValueError, match="Pass steps="):
        jobs.trainer(max_steps=1).fit(jobs.Model(), [Loader(jobs.TRAIN), Loader(records(4).repeat().batch(2))])
    with pytest.raises(TypeError, match=r"Use feedline\.torch\.Loader"):
        jobs.DataModule(train=fl.Loader(jobs.TRAIN))
    with pytest.raises(TypeError, match=r"Add \.batch"):
        jobs.DataModule(val=[records(4)])


def test_the_pytorch_lightning_package_works_too(jobs, plain):
    import pytorch_lightning

    class Model(pytorch_lightning.LightningModule):
        configure_optimizers = jobs.Model.configure_optimizers
        training_step = jobs.Model.training_step

    model = Model()
    model.regression, model.trained = Regression(), []
    trainer = pytorch_lightning.Trainer(accelerator="cpu", max_epochs=2, accumulate_grad_batches=2, **jobs.QUIET)
    trainer.fit(model, Loader(jobs.TRAIN, loss_weight="records"))
    assert weights(model) == plain


def test_a_program_without_feedline_gets_no_callback_and_imports_nothing():
    code = (
        "import sys; from importlib.metadata import entry_points;"
        "[factory] = entry_points(group='lightning.pytorch.callbacks_factory', name='feedline');"
        "print(factory.load()(), {'feedline', 'numpy'} & sys.modules.keys())"
    )
    assert run(sys.executable, "-c", code).stdout == "[] set()\n"
