"""What runs under Trainer and Lightning, in processes of its own. Each job reports on many things."""

import os
from pathlib import Path

import torch

import feedline as fl
from feedline.dali import Batches, Loader
from feedline.vision import IMAGENET, Decode
from tests.dali.data import own_reader, write_list
from tests.frameworks.regression import weights


def loader(listing, size):
    decode = Decode(8, crop="random", flip=True, normalize=IMAGENET)
    return Loader(fl.file_list(listing).shuffle().map(decode).batch(size))


class Classifier(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.line = torch.nn.Linear(3 * 8 * 8, 130)
        self.seen = []

    def forward(self, pixel_values, labels):
        self.seen += labels.tolist()
        logits = self.line(pixel_values.flatten(1))
        return {"loss": torch.nn.functional.cross_entropy(logits, labels), "logits": logits}


def under_trainer(listing, folder, checkpoint):
    from feedline.hf import Trainer
    from tests.frameworks.trainer_jobs import arguments

    def trained(data, name):
        trainer = Trainer(Classifier(), arguments(Path(folder, name)), train_dataset=data)
        trainer.train(checkpoint)
        return trainer, {"weights": weights(trainer.model), "seen": list(trainer.model.seen)}

    _, report = trained(loader(listing, 12), "loader")
    if checkpoint:
        return report
    shard = {"shard_id": int(os.environ["RANK"]), "num_shards": 2}
    trainer, theirs = trained(Batches(own_reader(listing, 8, **shard)), "reader")
    predicted = trainer.predict(Batches(own_reader(listing, 8, **shard))).label_ids.tolist()
    return report | {"reader": theirs["seen"], "predicted": predicted}


def under_lightning(folder):
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = Classifier()
            self.epochs = {"train": [[], [], []], "val": [[], [], []]}

        def training_step(self, batch):
            self.epochs["train"][self.current_epoch] += batch["label"].tolist()
            return self.model(batch["image"], batch["label"])["loss"]

        def validation_step(self, batch):
            if not self.trainer.sanity_checking:
                self.epochs["val"][self.current_epoch] += batch["label"].tolist()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.01)

    kinds = {
        "loader": lambda listing: loader(listing, 64),
        "reader": lambda listing: Batches(own_reader(listing, 64, shuffle_after_epoch=True)),
    }
    quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
    report = {}
    for count in (128, 130):
        Path(folder, str(count)).mkdir()
        listing = write_list(Path(folder, str(count)), count)
        for kind, make in kinds.items():
            for limit in (None, 1):
                options = {"max_epochs": 3, "limit_train_batches": limit, "num_sanity_val_steps": 1}
                lightning.Trainer(accelerator="cpu", **options, **quiet).fit(
                    module := Module(), make(listing), make(listing)
                )
                report[f"{kind} {count} {limit}"] = module.epochs
    return report
