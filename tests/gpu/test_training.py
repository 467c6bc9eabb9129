"""Training on the device under each framework, compared with a plain loop on the CPU."""

import json
import os

import numpy as np
import pytest
import torch
import torch.distributed as dist

import feedline as fl
from feedline._torch_group import world
from feedline.torch import Loader
from tests.gpu import DEVICE, GPUS, RANKS, needs
from tests.ranks.launch import launch

pytestmark = pytest.mark.slow

RATE = 0.1
BACKEND = "nccl" if GPUS else "gloo"
DEVICES = sorted({"cpu", DEVICE})


def points():
    x = np.random.default_rng(0).normal(size=(56, 4)).astype(np.float32)
    return fl.sequence([{"x": row, "y": row.sum(keepdims=True)} for row in x]).shuffle()


class Line(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(4, 1))

    def forward(self, x, y):
        assert x.device == self.weight.device == own_device()
        return {"loss": torch.nn.functional.mse_loss(x @ self.weight, y)}


def own_device():
    return torch.device("cuda", int(os.environ["LOCAL_RANK"]) % GPUS) if GPUS else torch.device("cpu")


def plain_weights():
    weight = torch.zeros(4, 1)
    for batch in Loader(points().batch(12), workers=0, shard=fl.Shard(0, 1)):
        weight -= RATE * 2 * batch["x"].T @ (batch["x"] @ weight - batch["y"]) / len(batch["x"])
    return pytest.approx(weight.flatten().tolist(), abs=1e-5)


def with_ddp(backend):
    """It never calls `set_device`, so the loader must find this rank's GPU for its batches and its collectives."""
    dist.init_process_group(backend)
    model = torch.nn.parallel.DistributedDataParallel(Line().to(own_device()))
    optimizer = torch.optim.SGD(model.parameters(), RATE)
    for batch in Loader(points().batch(12), device=DEVICE, loss_weight="records"):
        optimizer.zero_grad()
        (model(batch["x"], batch["y"])["loss"] * batch["loss_weight"]).backward()
        optimizer.step()
    report = {"weights": model.module.weight.flatten().tolist()} | collectives()
    report["other GPUs"] = [gpu for gpu in range(GPUS) if torch.cuda.memory_reserved(gpu) and gpu != own_device().index]
    if GPUS:
        torch.cuda.set_device(own_device())  # For the barrier that ends the launch.
    return report


def labelled_stream(**options):
    records = fl.sequence([{"input_ids": list(range(3 + n % 7))} for n in range(30)])
    return Loader(records.stream(lanes=2).batch(4, collate=fl.Pad(0, labels="causal")), workers=0, **options)


def stream_report(loader):
    """A stream sums its labels and a flag at every step, and gathers its cursors for a state."""
    batches = iter(loader)
    first, state = next(batches), loader.gather_state()
    return {"loss weights": [float(batch["loss_weight"]) for batch in (first, *batches)], "state": state}


def collectives():
    everyone = world()  # Called directly too, since a loader needs no collective on a single rank.
    report = {"sum": int(everyone.sum(everyone.rank + 1)), "gathered": everyone.gather(everyone.rank)}
    return report | {device: stream_report(labelled_stream(device=device, loss_weight="labels")) for device in DEVICES}


def with_accelerate(folder):
    from accelerate import Accelerator

    from feedline.accelerate import prepare

    accelerator, model = Accelerator(cpu=not GPUS, gradient_accumulation_steps=2), Line()
    model, optimizer = accelerator.prepare(model, torch.optim.SGD(model.parameters(), RATE))
    for batch in prepare(accelerator, Loader(points().batch(12), loss_weight="records")):
        with accelerator.accumulate(model):
            accelerator.backward(model(batch["x"], batch["y"])["loss"] * batch["loss_weight"])
            optimizer.step()
            optimizer.zero_grad()
    return accelerator.unwrap_model(model).weight.flatten().tolist()


def with_trainer(folder):
    from transformers import TrainingArguments

    from feedline.hf import Trainer

    options = {"optim": "sgd", "learning_rate": RATE, "lr_scheduler_type": "constant", "max_grad_norm": 0}
    arguments = TrainingArguments(folder, num_train_epochs=1, use_cpu=not GPUS, report_to="none", **options)
    trainer = Trainer(Line(), arguments, train_dataset=points().batch(12))
    trainer.train()
    return trainer.model.weight.flatten().tolist()


def with_lightning(folder):
    import lightning

    from feedline.lightning import DataModule

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.line = Line()

        def training_step(self, batch):
            return self.line(batch["x"], batch["y"])["loss"] * batch["loss_weight"]

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), RATE)

    options = {"logger": False, "enable_checkpointing": False, "max_epochs": 1, "accumulate_grad_batches": 2}
    module, data = Module(), DataModule(train=Loader(points().batch(12), loss_weight="records"))
    lightning.Trainer(accelerator=DEVICE, devices=RANKS, strategy="ddp", **options).fit(module, data)
    return module.line.weight.flatten().tolist()


def with_deepspeed(folder):
    import deepspeed

    from feedline.deepspeed import prepare

    deepspeed.ops.__compatible_ops__ = {}  # Nothing is compiled.
    deepspeed.init_distributed(BACKEND, auto_mpi_discovery=False)
    model, config = Line(), {"train_batch_size": 12, "gradient_accumulation_steps": 2, "gradient_clipping": 0}
    engine = deepspeed.initialize(model=model, optimizer=torch.optim.SGD(model.parameters(), RATE), config=config)[0]
    for batch in prepare(engine, Loader(points().batch(12), loss_weight="records")):
        engine.backward(engine(batch["x"], batch["y"])["loss"] * batch["loss_weight"])
        engine.step()
    return model.weight.flatten().tolist()


def with_trl(folder):
    from tests.frameworks import trl_jobs as jobs

    report = []
    for method, kind, config in [("SFT", "completion", {"packing": True, "max_length": 32}), ("DPO", "pairs", {})]:
        data, options = jobs.records(kind, 3), {"peft_config": jobs.lora()}
        with jobs.no_workers():
            weights = jobs.trained(jobs.trainer(method, folder, data, options=options, use_cpu=not GPUS, **config))
        report.append([weights, jobs.plain_loop(method, [data], with_lora=True)])
    return report


@pytest.mark.parametrize(("backend", "ranks"), sorted({(BACKEND, RANKS), ("gloo", 2)}))
def test_ddp_and_the_loaders_collectives_give_what_one_process_does(backend, ranks):
    for rank, report in enumerate(launch(with_ddp, ranks, backend, gpu=True)):
        assert report["weights"] == plain_weights()
        assert (report["sum"], report["gathered"]) == (sum(range(ranks + 1)), list(range(ranks)))
        assert report["other GPUs"] == []
        alone = stream_report(labelled_stream(shard=(rank, ranks), loss_weight="labels"))["loss weights"]
        state = stream_report(labelled_stream(loss_weight="labels"))["state"]
        for device in DEVICES:
            assert report[device] == {"loss weights": pytest.approx(alone), "state": json.loads(json.dumps(state))}


@pytest.mark.parametrize(
    "job",
    [
        pytest.param(with_accelerate, marks=needs("accelerate")),
        pytest.param(with_trainer, marks=needs("accelerate", "transformers")),
        pytest.param(with_lightning, marks=needs("lightning")),
        pytest.param(with_deepspeed, marks=needs("deepspeed")),
    ],
)
def test_an_adapter_trains_as_the_plain_loop_does(job, tmp_path):
    assert launch(job, RANKS, tmp_path, gpu=True) == [plain_weights()] * RANKS


@needs("trl", "peft")
def test_trls_trainers_train_as_the_plain_loop_does(tmp_path):
    for report in launch(with_trl, RANKS if GPUS else 1, tmp_path, gpu=True):
        for weights, plain in report:
            assert weights == pytest.approx(plain, abs=1e-4)
