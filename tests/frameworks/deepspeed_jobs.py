"""What the ranks do under DeepSpeed. A launch costs seconds, so each job reports on many things."""

import gc
from argparse import Namespace
from pathlib import Path

import deepspeed
import torch
import torch.distributed as dist
from accelerate import Accelerator, DeepSpeedPlugin, ParallelismConfig, PartialState
from accelerate.state import AcceleratorState
from deepspeed.checkpoint import ds_to_universal

import feedline as fl
from feedline.accelerate import prepare as prepare_for_accelerate
from feedline.deepspeed import prepare
from feedline.hf import Trainer
from feedline.torch import Loader
from tests.frameworks.regression import Regression, records, weights
from tests.frameworks.trainer_jobs import CAUSAL, DOCUMENTS, RANKS, arguments, failure, language_model

STAGES = (1, 2, 3)
EPOCHS, STOP = 2, 4
# Universal checkpoints need Adam, which with a small `eps` would hide a gradient of the wrong scale.
ADAM = {"lr": 0.1, "eps": 1.0, "weight_decay": 0}

# A model and its data, for 2 micro-batches a rank. The records' last step is 5 for 4 micro-batches.
RUNS = {
    "records": (Regression, records(21).shuffle().batch(8)),
    "labels": (language_model, DOCUMENTS.select("input_ids").shuffle().batch(8, collate=CAUSAL)),
}


def adam(model):
    return torch.optim.AdamW(model.parameters(), **ADAM)


def loss_of(model, batch):
    if "image" in batch:
        return model(batch["image"], batch["label"])["loss"]
    return model(batch["input_ids"], batch["attention_mask"], labels=batch["labels"]).loss


def plain_weights(build, data):
    """What a loop over whole steps ends with, in one process and with no framework."""
    model, loader = build(), Loader(data, shard=(0, 1), workers=0)
    optimizer = adam(model)
    for batch in (batch for _ in range(EPOCHS) for batch in loader):
        optimizer.zero_grad()
        loss_of(model, batch).backward()
        optimizer.step()
    return weights(model)


def config(stage, universal=False):
    buckets = {"reduce_bucket_size": 10_000, "allgather_bucket_size": 10_000}  # The defaults take gigabytes.
    return {
        "train_micro_batch_size_per_gpu": 4 // RANKS,
        "gradient_accumulation_steps": 2,
        "gradient_clipping": 0,
        "zero_optimization": {"stage": stage, "stage3_param_persistence_threshold": 0, **buckets},
        "checkpoint": {"load_universal": universal},
    }


def engine_of(model, settings):
    return deepspeed.initialize(model=model, optimizer=adam(model), config=settings)[0]


def result(model):
    with deepspeed.zero.GatheredParameters(list(model.parameters())):
        return {"weights": weights(model), "seen": getattr(model, "seen", None)}


def on_the_engine(stage, name, save=None, resume=None, prepared=True):
    build, data = RUNS[name]
    engine = engine_of(build(), config(stage, universal=RANKS == 1))
    loader = (
        prepare(engine, Loader(data, loss_weight=name)) if prepared else Loader(data, loss_weight=name, accumulate=2)
    )
    if resume:
        _, client_state = engine.load_checkpoint(str(resume))
        loader.load_state_dict(client_state["loader"])
    for _ in range(loader.epoch, EPOCHS):
        for batch in loader:
            engine.backward(loss_of(engine, batch) * batch["loss_weight"], scale_wrt_gas=prepared)
            engine.step()
            if save and engine.was_step_applied() and engine.global_steps == STOP:
                engine.save_checkpoint(str(save), client_state={"loader": loader.gather_state()})
    return result(engine.module)


def ramped():
    """The weights after a ramp whose third step is skipped: on the engine, and in a loop with no framework."""
    data, engine, model = records(21).shuffle().batch({0: 4, 8: 7}), engine_of(Regression(), config(2)), Regression()
    loader, optimizer = prepare(engine, Loader(data, steps=6, loss_weight="records", workers=0)), adam(model)
    for batch in loader:
        engine.backward(loss_of(engine, batch) * batch["loss_weight"])
        engine.step()
        if engine.was_step_applied() and engine.global_steps == 2:
            loader.skip(1)
    steps = list(Loader(data, shard=(0, 1), steps=6, workers=0))
    for batch in steps[:2] + steps[3:]:
        optimizer.zero_grad()
        loss_of(model, batch).backward()
        optimizer.step()
    return weights(engine.module), weights(model)


def trainer_of(folder, stage, build, data, **options):
    AcceleratorState._reset_state()  # It would keep the first DeepSpeed configuration of the process.
    settings = config(stage, universal=RANKS == 1) | {"train_micro_batch_size_per_gpu": "auto"}
    settings["fp16"] = {"enabled": False}  # Left out, it makes older Trainers cast the inputs to float16.
    options |= {"ddp_backend": "gloo", "deepspeed": settings, "gradient_accumulation_steps": 2, "save_steps": STOP}
    model = build()  # Before the arguments, after which ZeRO 3 would draw other weights as it partitions them.
    # ZeRO 3 restores only a single parameter group rightly from a universal checkpoint, and Trainer makes two.
    optimizer = torch.optim.AdamW, ADAM | ({"params": list(model.parameters())} if stage == 3 else {})
    return Trainer(model, arguments(folder, **options), train_dataset=data, optimizer_cls_and_kwargs=optimizer)


def under_trainer(stage, name, save=None, resume=None):
    trainer = trainer_of(save or resume.with_name("resumed"), stage, *RUNS[name])
    trainer.train(resume and str(resume / f"checkpoint-{STOP}"))
    return result(trainer.model)


def make_universal(folder):
    step = folder / f"global_step{STOP}"
    workers = {"num_extract_workers": 1, "num_merge_workers": 1}
    flags = {"keep_temp_folder": False, "strict": True, "inject_missing_state": True}
    ds_to_universal.main(Namespace(input_folder=str(step), output_folder=f"{step}_universal", **workers, **flags))


def evaluated(folder):
    """Under ZeRO 3 a forward pass is a collective, so a rank that ran fewer would leave the others waiting."""
    trainer = trainer_of(folder, 3, Regression, None, per_device_eval_batch_size=5)
    output = trainer.predict(records(21))
    engine, gathered = engine_of(Regression(), config(3)), [None] * RANKS
    engine.eval()
    ours = {}
    with torch.no_grad():
        for batch in Loader(records(21).batch(10, last="pad"), shard=engine.data_parallel_group):
            logits, valid = engine(batch["image"], batch["label"])["logits"], batch["valid"]
            ours |= zip(batch["image"][valid, 0].tolist(), logits[valid].tolist(), strict=True)
    dist.all_gather_object(gathered, list(ours.items()))
    return {
        "trainer": output.predictions.tolist(),
        "engine": [logit for _, logit in sorted(pair for pairs in gathered for pair in pairs)],
        "loss": output.metrics["test_loss"],
    }


def errors():
    engine, data = engine_of(Regression(), config(1)), records(21)
    loaders = {
        "Set gradient_accumulation_steps to 4": Loader(data.batch(8), accumulate=4),
        "Set gradient_accumulation_steps to 1": DOCUMENTS.batch_by_tokens(40, per_step=2),
        "Set it to 1 and leave train_batch_size out, or use batch(8)": data.batch(2),
        "Set it to 3": data.batch(per_shard=3),
        "Leave shard= out": Loader(data.batch(8), shard=(0, 1)),
        "feedline.torch.Loader": fl.Loader(data.batch(8)),
    }
    fitting = [data.batch(7), data.batch(per_shard=2), DOCUMENTS.batch_by_tokens(40)]
    return {
        "wrong": {remedy: failure(lambda loader=loader: prepare(engine, loader)) for remedy, loader in loaders.items()},
        "right": [prepare(engine, loader).accumulate for loader in fitting],
    }


class Peers:
    """An `mpu` for which the 2 ranks are one replica."""

    def __init__(self):
        self.alone, _ = dist.new_subgroups(1)

    def get_data_parallel_group(self):
        return self.alone

    def get_data_parallel_world_size(self):
        return 1

    def get_data_parallel_rank(self):
        return 0

    def get_model_parallel_group(self):
        return dist.group.WORLD

    get_model_parallel_world_size = staticmethod(dist.get_world_size)
    get_model_parallel_rank = staticmethod(dist.get_rank)


def read_by_peers():
    model = Regression()
    engine = deepspeed.initialize(model=model, optimizer=adam(model), config=config(1), mpu=Peers())[0]
    return [path for batch in prepare(engine, records(8).batch(4)) for path in batch["path"]]


def accelerator_with(**settings):
    AcceleratorState._reset_state()
    PartialState(cpu=True)  # `Accelerator(cpu=True)` would turn DeepSpeed off.
    settings = config(1) | {"train_micro_batch_size_per_gpu": "auto"} | settings
    return Accelerator(deepspeed_plugin=DeepSpeedPlugin(hf_ds_config=settings))


def under_accelerate():
    """The accumulation is DeepSpeed's, and the micro-batch size is left to be filled in."""
    accelerator, (build, data) = accelerator_with(), RUNS["records"]
    loader, model = prepare_for_accelerate(accelerator, Loader(data, loss_weight="records")), build()
    engine, _ = accelerator.prepare(model, adam(model))
    for batch in (batch for _ in range(EPOCHS) for batch in loader):
        with accelerator.accumulate(engine):
            accelerator.backward(loss_of(engine, batch) * batch["loss_weight"])
    report = result(model) | {"size": engine.train_micro_batch_size_per_gpu()}
    accelerator = accelerator_with(tensor_parallel={"autotp_size": 2})
    report["peers"] = [
        path for batch in prepare_for_accelerate(accelerator, records(8).batch(4)) for path in batch["path"]
    ]
    if not hasattr(ParallelismConfig, "sp_size"):
        return report
    accelerator.state.parallelism_config = ParallelismConfig(sp_size=2, sp_backend="deepspeed")
    return report | {"refused": failure(lambda: prepare_for_accelerate(accelerator, data))}


def job(folder):
    """2 ranks leave their checkpoints in `folder`, and 1 rank resumes from those."""
    deepspeed.ops.__compatible_ops__ = {}  # Nothing is compiled: DeepSpeed falls back on gloo's collectives.
    deepspeed.init_distributed("gloo", auto_mpi_discovery=False)
    folder = Path(folder)
    report = {"plain": {name: plain_weights(*run) for name, run in RUNS.items()}}
    report["plain"]["short"] = plain_weights(Regression, records(9).shuffle(42).batch(4))
    gc.freeze()  # The frameworks collect garbage at every start, and would walk all that was imported.
    for way, train in (("engine", on_the_engine), ("trainer", under_trainer)):
        for stage in STAGES:
            for name in RUNS:
                saved, run = folder / f"{way} {stage} {name}", {}
                if RANKS > 1:
                    run["unbroken"] = train(stage, name, save=saved)
                    dist.barrier()
                else:
                    make_universal(saved if way == "engine" else saved / f"checkpoint-{STOP}")
                report[saved.name] = run | {"resumed": train(stage, name, resume=saved)}
    if RANKS == 1:
        return report
    short = trainer_of(folder / "short", 3, Regression, records(9), per_device_train_batch_size=1)
    short.train()
    return report | {
        "unprepared": [on_the_engine(stage, "records", prepared=False) for stage in STAGES],
        "ramped": ramped(),
        "short": result(short.model),
        "evaluated": evaluated(folder),
        "errors": errors(),
        "accelerate": under_accelerate(),
        "peers": read_by_peers(),  # Last, since DeepSpeed keeps an `mpu` for good.
    }
