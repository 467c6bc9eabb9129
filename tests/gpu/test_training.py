"""Training on a real GPU under each framework, compared with a plain loop on the CPU."""

import numpy as np
import pytest
import torch
import torch.distributed as dist

import feedline as fl
from feedline.torch import Loader
from tests.ranks.launch import launch

pytestmark = pytest.mark.slow

RATE = 0.1


def points():
    x = np.random.default_rng(0).normal(size=(50, 4)).astype(np.float32)
    return fl.sequence([{"x": row, "y": row.sum(keepdims=True)} for row in x]).shuffle()


class Line(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(4, 1))

    def forward(self, x, y):
        assert x.device == self.weight.device
        return {"loss": torch.nn.functional.mse_loss(x @ self.weight, y)}


def plain_weights():
    model = Line()
    optimizer = torch.optim.SGD(model.parameters(), RATE)
    for batch in Loader(points().batch(12), workers=0, shard=fl.Shard(0, 1)):
        optimizer.zero_grad()
        model(**batch)["loss"].backward()
        optimizer.step()
    return pytest.approx(model.weight.flatten().tolist(), abs=1e-5)


def with_ddp(backend):
    torch.cuda.set_device(0)
    dist.init_process_group(backend)
    model = torch.nn.parallel.DistributedDataParallel(Line().cuda())
    optimizer = torch.optim.SGD(model.parameters(), RATE)
    for batch in Loader(points().batch(12), device="cuda", loss_weight="records"):
        optimizer.zero_grad()
        (model(batch["x"], batch["y"])["loss"] * batch["loss_weight"]).backward()
        optimizer.step()
    return model.module.weight.flatten().tolist()


def with_accelerate():
    from accelerate import Accelerator

    from feedline.accelerate import prepare

    accelerator, model = Accelerator(gradient_accumulation_steps=2), Line()
    model, optimizer = accelerator.prepare(model, torch.optim.SGD(model.parameters(), RATE))
    for batch in prepare(accelerator, Loader(points().batch(12), loss_weight="records")):
        assert batch["x"].is_cuda
        with accelerator.accumulate(model):
            accelerator.backward(model(batch["x"], batch["y"])["loss"] * batch["loss_weight"])
            optimizer.step()
            optimizer.zero_grad()
    return accelerator.unwrap_model(model).weight.flatten().tolist()


def with_trainer(folder):
    from transformers import TrainingArguments

    from feedline.hf import Trainer

    options = {"optim": "sgd", "learning_rate": RATE, "lr_scheduler_type": "constant", "max_grad_norm": 0}
    arguments = TrainingArguments(folder, num_train_epochs=1, per_device_train_batch_size=12, **options)
    trainer = Trainer(Line(), arguments, train_dataset=points().batch(12))
    trainer.train()
    assert trainer.model.weight.is_cuda
    return trainer.model.weight.flatten().tolist()


def with_lightning():
    import lightning

    from feedline.lightning import DataModule

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.line = Line()

        def training_step(self, batch):
            assert batch["x"].is_cuda
            return self.line(batch["x"], batch["y"])["loss"] * batch["loss_weight"]

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), RATE)

    options = {"logger": False, "enable_checkpointing": False, "max_epochs": 1, "accumulate_grad_batches": 2}
    module, data = Module(), DataModule(train=Loader(points().batch(12), loss_weight="records"))
    lightning.Trainer(accelerator="gpu", devices=1, strategy="ddp", **options).fit(module, data)
    return module.line.weight.flatten().tolist()


def stream_on_two_ranks():
    dist.init_process_group("gloo")
    records = fl.sequence([{"input_ids": list(range(3 + n % 7))} for n in range(30)])
    data = records.stream(lanes=2).batch(4, collate=fl.Pad(0, labels="causal"))
    return {
        device: [float(batch["loss_weight"]) for batch in Loader(data, device=device, loss_weight="labels", workers=0)]
        for device in ("cpu", "cuda")
    }


@pytest.mark.parametrize(("backend", "ranks"), [("nccl", 1), ("gloo", 2)])  # NCCL refuses two ranks on one GPU.
def test_ddp_trains_as_the_plain_loop_does(backend, ranks):
    assert launch(with_ddp, ranks, backend, gpu=True) == [plain_weights()] * ranks


def test_accelerate_trains_as_the_plain_loop_does():
    assert launch(with_accelerate, 1, gpu=True) == [plain_weights()]


def test_trainer_trains_as_the_plain_loop_does(tmp_path):
    assert launch(with_trainer, 1, tmp_path, gpu=True) == [plain_weights()]


def test_lightning_trains_as_the_plain_loop_does():
    assert launch(with_lightning, 1, gpu=True) == [plain_weights()]


def test_labels_on_the_gpu_are_counted_over_the_ranks():
    for weights in launch(stream_on_two_ranks, 2, gpu=True):
        assert len(set(weights["cpu"])) > 1
        assert weights["cuda"] == pytest.approx(weights["cpu"])
