"""Records and a model small enough that equal weights mean equal training."""

import numpy as np
import torch

import feedline as fl


def records(size):
    """The first pixel is the record's id."""
    rng = np.random.default_rng(0)
    return fl.sequence(
        [{"image": np.float32([n, *rng.random(2)]), "label": rng.random(), "path": f"{n}.jpg"} for n in range(size)]
    )


class Regression(torch.nn.Module):
    """Takes arguments as a transformers model does, and notes the ids that it sees."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.line = torch.nn.Linear(2, 1)
        self.seen = []

    def forward(self, pixel_values, labels=None):
        self.seen += pixel_values[:, 0].int().tolist()
        logits = self.line(pixel_values[:, 1:])[:, 0]
        return {"loss": ((logits - labels.float()) ** 2).mean(), "logits": logits}


def weights(model):
    return torch.cat([parameter.detach().flatten() for parameter in model.parameters()]).tolist()


def plain_weights(data, epochs, rate=0.1):
    """What a loop over whole steps in one process ends with."""
    loader = fl.Loader(data, shard=(0, 1), workers=0)
    return trained_on((batch for _ in range(epochs) for batch in loader), rate)


def trained_on(steps, rate=0.1):
    model = Regression()
    optimizer = torch.optim.SGD(model.parameters(), rate)
    for batch in steps:
        optimizer.zero_grad()
        model(torch.as_tensor(batch["image"]), torch.as_tensor(batch["label"]))["loss"].backward()
        optimizer.step()
    return weights(model)
