"""Ramps, skips and longer runs under the real frameworks. DeepSpeed, DALI and Ray have theirs beside their set-ups."""

import functools
import importlib
import itertools

import pytest
import torch

import feedline as fl
from feedline.torch import IterableDataset, Loader
from tests.frameworks.regression import Regression, records, trained_on, weights
from tests.frameworks.test_dataloader import listed, stateful

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::FutureWarning", "ignore:.*(set_vital|val_data)")]

RAMP = {0: 2, 6: 5, 30: 7}
RAMPED = records(19).shuffle().batch(RAMP)
STREAM = records(19).shuffle().stream(2).batch(RAMP)
ENDLESS = records(19).shuffle().repeat().batch(4)


def expected(data, steps, skipped=range(0)):
    """The weights after so many steps of an unbroken run, less those in `skipped`."""
    with Loader(data, steps=steps + len(skipped), workers=0) as loader:
        return pytest.approx(trained_on(b for step, b in enumerate(loader) if step not in skipped), abs=1e-6)


def loader(data, steps, **options):
    return Loader(data, steps=steps, workers=0, **options)


@pytest.fixture(scope="module")
def trl_jobs():
    pytest.importorskip("accelerate", minversion="1.12")
    jobs = importlib.import_module("tests.frameworks.trl_jobs")
    with jobs.quickly():
        yield jobs


@pytest.fixture
def train(tmp_path, trl_jobs):
    import transformers

    from feedline.hf import Trainer
    from tests.frameworks.trainer_jobs import arguments

    def train(data, max_steps, resume=None, **hooks):
        callback = type("Hooks", (transformers.TrainerCallback,), hooks)()
        args = arguments(tmp_path, max_steps=max_steps, save_steps=1, gradient_accumulation_steps=2)
        trainer = Trainer(Regression(), args, train_dataset=data, callbacks=[callback])
        trainer.train(resume and str(tmp_path / f"checkpoint-{resume}"))
        assert trainer.state.global_step == max_steps
        return weights(trainer.model)

    return train


def skip_after(step, count):
    def on_step_end(self, args, state, control, train_dataloader, **_):
        if state.global_step == step:
            train_dataloader.skip(count)

    return on_step_end


@pytest.mark.filterwarnings("error:This checkpoint's data")
@pytest.mark.parametrize(("data", "steps", "at"), [(RAMPED, 4, 3), (RAMPED, 4, 4), (STREAM, 9, 2), (ENDLESS, None, 2)])
def test_under_trainer_a_callback_skips_data_and_the_skip_is_in_the_checkpoint(train, data, steps, at):
    right = expected(data, 9, range(at, at + 5))
    assert train(loader(data, steps), 9, on_step_end=skip_after(at, 5)) == right
    assert train(loader(data, steps), 9, resume=at) == right


@pytest.mark.filterwarnings("error:This checkpoint's data")
@pytest.mark.parametrize(
    ("data", "before", "after"), [(RAMPED, 4, 4), (RAMPED, 4, 6), (STREAM, 8, 11), (ENDLESS, None, None)]
)
def test_under_trainer_a_finished_run_goes_on_with_a_larger_max_steps(train, data, before, after):
    assert train(loader(data, before), 8) == expected(data, 8)
    assert train(loader(data, after), 11, resume=8) == expected(data, 11)


def test_under_trainer_what_cannot_work_is_refused(train):
    with pytest.raises(ValueError, match="needs steps="):
        train(RAMPED, 2)
    with pytest.raises(RuntimeError, match="a Loader with steps="):
        train(loader(records(19).batch(4), None), 2, on_step_end=skip_after(1, 1))
    ours = loader(RAMPED, 4)
    with pytest.raises(RuntimeError, match=r"Call train_dataloader.skip\(\)"):
        train(ours, 2, on_step_end=lambda *_, **__: ours.skip(1))
    ours.skip(1)
    with pytest.raises(RuntimeError, match=r"Call train_dataloader.skip\(\)"):
        train(ours, 2)


def test_under_trl_a_ramp_and_a_skip_train_on_the_planned_records(trl_jobs, tmp_path):
    import transformers

    texts, hooks = fl.sequence(trl_jobs.records("text", 12)), {"on_step_end": skip_after(1, 1)}
    options = {"callbacks": [type("Hooks", (transformers.TrainerCallback,), hooks)()]}
    ramped = trl_jobs.trainer("SFT", tmp_path, loader(texts.batch({0: 2, 4: 4}), 3), options=options)
    without = fl.sequence([texts[n] for n in (0, 1, *range(4, 12))]).batch({0: 2, 2: 4})
    assert trl_jobs.trained(ramped) == trl_jobs.trained(trl_jobs.trainer("SFT", tmp_path, loader(without, 3)))
    assert ramped.state.log_history[2]["num_tokens"] == sum(
        len(trl_jobs.tokenizer()(record["text"].removesuffix("<eos>") + "<eos>")["input_ids"])
        for record in (texts[n] for n in (0, 1, *range(4, 12)))
    )


def test_under_accelerate_a_ramp_is_skipped_saved_and_extended(tmp_path):
    from accelerate import Accelerator

    from feedline.accelerate import prepare

    for steps in (7, 10):
        accelerator, model = Accelerator(cpu=True, gradient_accumulation_steps=2), Regression()
        model, optimizer = accelerator.prepare(model, torch.optim.SGD(model.parameters(), 0.1))
        batches = prepare(accelerator, loader(RAMPED, steps, loss_weight="records"))
        if steps == 10:
            accelerator.load_state(tmp_path)
        for number, batch in enumerate(batches):
            with accelerator.accumulate(model):
                accelerator.backward(model(batch["image"], batch["label"])["loss"] * batch["loss_weight"])
                optimizer.step()
                optimizer.zero_grad()
            if (steps, number) == (7, 3):
                batches.skip(3)
        accelerator.save_state(tmp_path)
    assert weights(model) == expected(RAMPED, 7, range(2, 5))


@pytest.fixture
def fit():
    jobs = importlib.import_module("tests.frameworks.lightning_jobs")

    def fit(batches, save=None, resume=None, hooks=(), **options):
        model, callbacks = jobs.Model(), [type("Hooks", (jobs.pl.Callback,), dict(hooks))()]
        callbacks += [jobs.SaveAlways(save)] if save else []
        trainer = jobs.trainer(callbacks=callbacks, accumulate_grad_batches=2, **options)
        trainer.fit(model, batches, ckpt_path=resume)
        return weights(model)

    return fit


weighted = functools.partial(loader, loss_weight="records")


@pytest.mark.parametrize(("data", "steps", "at"), [(RAMPED, 4, 3), (RAMPED, 4, 4), (ENDLESS, None, 2)])
def test_under_lightning_a_callback_skips_data_and_the_skip_is_in_the_checkpoint(fit, tmp_path, data, steps, at):
    def on_train_batch_end(self, trainer, module, outputs, batch, index):
        if trainer.global_step == at and index % 2:
            trainer.train_dataloader.skip(5)

    right, hooks = expected(data, 9, range(at, at + 5)), {"on_train_batch_end": on_train_batch_end}
    assert fit(weighted(data, steps), tmp_path, hooks=hooks, max_steps=9) == right
    assert fit(weighted(data, steps), resume=tmp_path / f"step-{at}.ckpt", max_steps=9) == right


@pytest.mark.parametrize(("name", "at"), [("step-2", 2), ("epoch-4", 4)])
def test_under_lightning_a_skip_at_the_start_counts_from_the_checkpoint(fit, tmp_path, name, at):
    fit(weighted(RAMPED, 4), tmp_path, max_steps=4)
    hooks = {"on_train_start": lambda self, trainer, module: trainer.train_dataloader.skip(3)}
    found = fit(weighted(RAMPED, 4), resume=tmp_path / f"{name}.ckpt", hooks=hooks, max_steps=9)
    assert found == expected(RAMPED, 9, range(at, at + 3))


@pytest.mark.parametrize("limit", [{"max_steps": 6}, {"max_epochs": 2}], ids=str)
@pytest.mark.parametrize("steps", [3, 4, 6])
def test_under_lightning_a_run_goes_on_from_any_checkpoint_with_a_larger_max_steps(fit, tmp_path, limit, steps):
    fit(weighted(RAMPED, 3), tmp_path, **limit)
    for name in ("step-3", "epoch-3", "step-5", "epoch-6"):
        found = fit(weighted(RAMPED, steps), resume=tmp_path / f"{name}.ckpt", max_steps=11)
        assert found == expected(RAMPED, 11), name


def test_under_lightning_what_cannot_work_is_refused(fit, tmp_path):
    ours, reloading = weighted(RAMPED, 2), {"reload_dataloaders_every_n_epochs": 1, "max_steps": 4}
    with pytest.raises(RuntimeError, match=r"Call trainer.train_dataloader.skip\(\)"):
        fit(ours, hooks={"on_train_start": lambda *_: ours.skip(1)}, max_steps=1)
    with pytest.raises(RuntimeError, match="reload_dataloaders"):
        fit(ours, hooks={"on_train_start": lambda _, trainer, __: trainer.train_dataloader.skip(1)}, **reloading)
    fit(ours, tmp_path, max_steps=2)
    with pytest.raises(fl.StateError, match="reload_dataloaders"):
        fit(weighted(RAMPED, 4), resume=tmp_path / "epoch-2.ckpt", **reloading)
    ours.skip(1)  # No trainer holds a copy any more.


@pytest.mark.parametrize("workers", [0, 2])
def test_under_a_data_loader_a_ramp_resumes_and_a_larger_steps_is_refused(workers):
    def stock(schedule, steps):
        return stateful(IterableDataset(numbers.batch(schedule), steps=steps), workers)

    numbers = fl.sequence(range(19)).shuffle()
    first, second, longer = stock(RAMP, 5), stock(RAMP | {40: 3}, 5), stock(RAMP, 9)
    head = listed(itertools.islice(first, 3))
    second.load_state_dict(first.state_dict())
    assert head + listed(second) + listed(second) == listed(loader(numbers.batch(RAMP | {40: 3}), 10))
    longer.load_state_dict(first.state_dict())
    with pytest.raises(fl.StateError, match="Keep steps=5 and loop over more epochs"):
        listed(longer)


def test_under_trainer_explain_allows_for_a_skip(train):
    def explained(data):
        return [data.explain(step % 4, step // 4).records for step in range(9)]

    def at_the_end(self, args, state, control, train_dataloader, **_):
        seen.append((explained(train_dataloader), train_dataloader.stats().batches))

    unbroken, seen = loader(RAMPED, 14, accumulate=2), []
    right = [unbroken.explain(step).records for step in [0, 1, 2, *range(8, 14)]]
    train(ours := loader(RAMPED, 4, accumulate=2), 9, on_step_end=skip_after(3, 5), on_train_end=at_the_end)
    assert seen == [(right, 18)]
    assert explained(ours) == right
    with pytest.warns(UserWarning, match="may not be the records"):
        train(loader(RAMPED, 4), 9, resume=5, on_train_end=at_the_end)
    assert seen[1][0][5:] == right[5:]
