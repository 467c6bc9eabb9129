"""Lightning on two spawned ranks, with accumulation and an exact metric.

python examples/with_lightning.py
"""

import lightning as L
import numpy as np
import torch
from torchmetrics.classification import MulticlassAccuracy

import feedline as fl
from feedline.lightning import DataModule
from feedline.torch import Loader


class Classifier(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.line = torch.nn.Linear(2, 2)
        self.accuracy = MulticlassAccuracy(2, average="micro")

    def training_step(self, batch):
        return torch.nn.functional.cross_entropy(self.line(batch["x"]), batch["y"]) * batch["loss_weight"]

    def validation_step(self, batch):
        self.accuracy.update(self.line(batch["x"]), batch["y"])
        self.log("accuracy", self.accuracy)  # A metric object sums over ranks, so unequal batches weigh truly.

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=1.0)


if __name__ == "__main__":
    L.seed_everything(0)
    points = np.random.default_rng(0).normal(size=(521, 2)).astype(np.float32)
    data = fl.sequence([{"x": point, "y": int(point.sum() > 0)} for point in points])
    module = DataModule(train=Loader(data[:500].shuffle().batch(32), loss_weight="records"), val=data[500:].batch(16))

    trainer = L.Trainer(
        accelerator="cpu",
        devices=2,
        strategy="ddp_spawn",
        max_epochs=2,
        accumulate_grad_batches=2,
        logger=False,
        enable_checkpointing=False,  # Checkpoints would hold the position too, for fit(ckpt_path=...).
    )
    trainer.fit(Classifier(), module)
    print(f"{21 * trainer.callback_metrics['accuracy']:.2f} of 21 right")
