"""What a release wrote into a framework's checkpoint, after step 2, resumes in every later one."""

import json
from itertools import islice
from pathlib import Path

import pytest
import torch

import feedline as fl
from feedline.torch import IterableDataset, Loader
from tests.frameworks.regression import Regression, records

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::FutureWarning")]

ENTRIES = json.loads((Path(__file__).parents[1] / "fixtures/framework-entries-1.json").read_text())
DATA = records(20).shuffle(3).batch(4)


def ids_in(batches):
    return [int(number) for batch in batches for number in batch["image"][:, 0]]


REST = ids_in(islice(fl.Loader(DATA, workers=0), 2, None))


def test_trainer(tmp_path):
    from transformers import TrainingArguments

    from feedline.hf import Trainer

    def train(resume=None):
        args = TrainingArguments(tmp_path, num_train_epochs=1, save_steps=2, use_cpu=True, disable_tqdm=True)
        Trainer(model := Regression(), args, train_dataset=DATA).train(resume)
        return model.seen

    train()
    saved = json.loads((path := tmp_path / "checkpoint-2/trainer_state.json").read_text())
    del saved["stateful_callbacks"]["feedline"]
    saved["stateful_callbacks"] |= ENTRIES["trainer"]
    path.write_text(json.dumps(saved))
    assert train(str(path.parent)) == REST


def test_lightning(tmp_path):
    import lightning as L

    class Module(Regression, L.LightningModule):
        def training_step(self, batch):
            return self(batch["image"], batch["label"])["loss"]

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    def train(resume=None):
        saving = L.pytorch.callbacks.ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=2, save_top_k=-1)
        trainer = L.Trainer(accelerator="cpu", max_epochs=1, logger=False, callbacks=[saving])
        trainer.fit(model := Module(), Loader(DATA), ckpt_path=resume)
        return model.seen

    train()
    saved = torch.load(path := tmp_path / "step=2.ckpt")
    del saved["feedline"]
    torch.save(saved | ENTRIES["lightning"], path)
    assert train(path) == REST


def test_a_stateful_dataloaders_worker():
    batches = iter(IterableDataset(DATA))
    batches.load_state_dict(ENTRIES["dataloader"])
    assert ids_in(batches) == REST
