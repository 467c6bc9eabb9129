"""Accelerate with accumulation, a checkpoint and exact metrics.

python examples/with_accelerate.py
torchrun --standalone --nproc-per-node 2 examples/with_accelerate.py
"""

import tempfile

import numpy as np
import torch
from accelerate import Accelerator

import feedline as fl
from feedline.accelerate import prepare
from feedline.torch import Loader

points = np.random.default_rng(0).normal(size=(521, 2)).astype(np.float32)
data = fl.sequence([{"x": point, "y": int(point.sum() > 0)} for point in points])

accelerator = Accelerator(gradient_accumulation_steps=2, cpu=not torch.cuda.is_available())
model = torch.nn.Linear(2, 2)
model, optimizer = accelerator.prepare(model, torch.optim.SGD(model.parameters(), lr=1.0))
train = prepare(accelerator, Loader(data[:500].shuffle().batch(32), loss_weight="records"))

for _ in range(train.epoch, 2):
    for batch in train:
        with accelerator.accumulate(model):
            loss = torch.nn.functional.cross_entropy(model(batch["x"]), batch["y"])
            accelerator.backward(loss * batch["loss_weight"])
            optimizer.step()
            optimizer.zero_grad()

with tempfile.TemporaryDirectory() as folder:
    accelerator.save_state(folder)  # Holds the loader's position too, for load_state.

with torch.no_grad():
    val = prepare(accelerator, data[500:].batch(16, last="pad"), training=False)
    right = torch.cat([accelerator.gather_for_metrics(model(batch["x"]).argmax(1) == batch["y"]) for batch in val])
accelerator.print(f"{right.sum()} of {len(right)} right")
accelerator.end_training()
