"""DeepSpeed's own engine under ZeRO 2, with the loader's position in its checkpoint. Run it again to resume.

torchrun --standalone --nproc-per-node 2 examples/with_deepspeed.py checkpoints
"""

import sys

import deepspeed
import numpy as np
import torch

import feedline as fl
from feedline.deepspeed import prepare
from feedline.torch import Loader

if not torch.cuda.is_available():
    deepspeed.ops.__compatible_ops__ = {}  # Saves compiling CPU kernels that training does not use.

folder = sys.argv[1]
points = np.random.default_rng(0).normal(size=(500, 2)).astype(np.float32)
data = fl.sequence([{"x": point, "y": int(point.sum() > 0)} for point in points])

model = torch.nn.Linear(2, 2)
config = {
    "train_batch_size": 32,
    "gradient_accumulation_steps": 2,
    "zero_optimization": {"stage": 2, "reduce_bucket_size": 10_000},
}
engine, *_ = deepspeed.initialize(model=model, optimizer=torch.optim.AdamW(model.parameters(), 0.1), config=config)
loader = prepare(engine, Loader(data.shuffle().batch(32), loss_weight="records"))

found, client_state = engine.load_checkpoint(folder)
if found:
    loader.load_state_dict(client_state["loader"])

for epoch in range(loader.epoch, loader.epoch + 2):
    for batch in loader:
        loss = torch.nn.functional.cross_entropy(engine(batch["x"]), batch["y"])
        engine.backward(loss * batch["loss_weight"])
        engine.step()
    engine.save_checkpoint(folder, client_state={"loader": loader.gather_state()})
    if engine.global_rank == 0:
        print(f"epoch {epoch}, step {engine.global_steps}: loss {loss.item():.3f}")
torch.distributed.destroy_process_group()
