"""Runs of the real Lightning, in a test's process or on ranks. Importing this imports Lightning."""

from pathlib import Path

import lightning.pytorch as pl
import pytest
import torch
from lightning.fabric import Fabric
from torchmetrics import MeanMetric

from feedline.lightning import DataModule
from feedline.torch import Loader
from tests.frameworks.regression import Regression, records, weights

TRAIN = records(19).shuffle().batch(7)
VAL = records(21).batch(8)
QUIET = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "enable_model_summary": False}


class Model(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.regression, self.error = Regression(), MeanMetric()
        self.trained, self.validated = [], []

    def training_step(self, batch):
        self.trained.append([self.current_epoch, batch["image"][:, 0].int().tolist()])
        return self.regression(batch["image"], batch["label"])["loss"] * batch.get("loss_weight", 1)

    def on_validation_start(self):
        self.validated.append([])

    def validation_step(self, batch):
        self.validated[-1] += batch["image"][:, 0].int().tolist()
        self.error.update(self.regression(batch["image"], batch["label"])["loss"], weight=len(batch["label"]))
        self.log("error", self.error, batch_size=len(batch["label"]))

    def predict_step(self, batch):
        return batch["path"]

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


class Scheduled(Model):
    def configure_optimizers(self):
        assert self.trainer.estimated_stepping_batches  # Sets the loader up before the checkpoint is restored.
        return super().configure_optimizers()


class SaveAlways(pl.Callback):
    """After each step, each validation and each epoch."""

    def __init__(self, folder):
        self.folder = Path(folder)

    def on_train_batch_end(self, trainer, model, outputs, batch, index):
        if (index + 1) % trainer.accumulate_grad_batches == 0:
            trainer.save_checkpoint(self.folder / f"step-{trainer.global_step}.ckpt")

    def on_validation_end(self, trainer, model):
        if not trainer.sanity_checking:
            trainer.save_checkpoint(self.folder / f"validation-{trainer.global_step}.ckpt")

    def on_train_epoch_end(self, trainer, model):
        trainer.save_checkpoint(self.folder / f"epoch-{trainer.global_step}.ckpt")


def trainer(ranks=1, **options):
    return pl.Trainer(accelerator="cpu", devices=ranks, strategy="ddp" if ranks > 1 else "auto", **QUIET | options)


def fit(data=TRAIN, *, val=VAL, save=None, resume=None, model=Model, **options):
    """The model, after its loaders were passed straight to `fit`."""
    model, train = model(), Loader(data, loss_weight="records", workers=0)
    fitter = trainer(callbacks=[SaveAlways(save)] if save else [], **options)
    fitter.fit(model, train, val and Loader(val, workers=0), ckpt_path=resume)
    return model


def resumed(folder, **options):
    """The final weights, by the name of the checkpoint."""
    return {path.stem: weights(fit(resume=path, **options)) for path in sorted(Path(folder).glob("*.ckpt"))}


def evaluated(ranks):
    module = DataModule(val=VAL, predict=VAL)
    return {
        "error": trainer(ranks).validate(Model(), module, verbose=False)[0]["error"],
        "paths": [path for batch in trainer(ranks).predict(Model(), module) for path in batch],
    }


def with_fabric(checkpoint, ranks, resume):
    fabric, model = Fabric(accelerator="cpu", devices=ranks), Regression()
    fabric.launch()
    model, optimizer = fabric.setup(model, torch.optim.SGD(model.parameters(), 0.1))
    loader = Loader(TRAIN, device=fabric.device, loss_weight="records", workers=0)
    state = {"model": model, "loader": loader}
    if resume:
        fabric.load(checkpoint, state)
    for epoch in range(loader.epoch, 2):
        for step, batch in enumerate(loader):
            optimizer.zero_grad()
            fabric.backward(model(batch["image"], batch["label"])["loss"] * batch["loss_weight"])
            optimizer.step()
            if (epoch, step, resume) == (0, 1, False):
                fabric.save(checkpoint, state)
    with pytest.raises(TypeError, match="Only PyTorch DataLoader"):
        fabric.setup_dataloaders(loader)
    return weights(model)


def on_two_ranks(folder):
    report = {"evaluated": evaluated(2)}
    for limit, count in (("max_epochs", 2), ("max_steps", 6)):
        options = {"ranks": 2, "accumulate_grad_batches": 2, limit: count}
        model = fit(save=Path(folder, limit), **options)
        report[limit] = {"unbroken": weights(model)} | resumed(Path(folder, limit), **options)
        report["trained"] = model.trained
    fit(records(20).batch(per_shard=2), save=Path(folder, "per_shard"), ranks=2, max_steps=1)
    report["fabric"] = [with_fabric(Path(folder, "fabric.ckpt"), 2, resume) for resume in (False, True)]
    return report
