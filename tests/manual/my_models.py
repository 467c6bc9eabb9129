"""The reader's own Lightning modules."""

import lightning as L
import torch

from examples.tiny import language_model


class Classifier(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.line, self.seen = torch.nn.Linear(3, 2), []

    def training_step(self, batch):
        self.seen += batch["path"]
        return torch.nn.functional.cross_entropy(self.line(batch["image"].mean((2, 3))), batch["label"])

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


class LanguageModel(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.model = language_model()

    def loss(self, batch):
        return self.model(batch["input_ids"], labels=batch["labels"]).loss

    def training_step(self, batch):
        return self.loss(batch) * batch["loss_weight"]

    def validation_step(self, batch):
        return self.loss(batch)

    test_step = validation_step

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)
