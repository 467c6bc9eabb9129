"""Two replicas of two tensor-parallel peers each, on 4 real ranks that Lightning's own launcher starts."""

import json
import os
import sys
from pathlib import Path
from unittest import mock

import psutil
import pytest

import feedline as fl
from tests.ranks.launch import run

pytestmark = pytest.mark.slow

RECORDS, CORES = 40, 64
PAD = fl.Pad(0, labels="causal")


class Noting(fl.Source):
    def __init__(self):
        self.read_ids = []

    def __len__(self):
        return RECORDS

    def read(self, ids):
        self.read_ids += ids.tolist()
        return [{"input_ids": [n] * (2 + n % 5)} for n in ids.tolist()]


def weighted(source, **options):
    from feedline.torch import Loader

    return Loader(fl.Dataset(source).batch(4, collate=PAD), loss_weight="labels", **options)


def stream(**options):
    from feedline.torch import Loader

    return Loader(fl.Dataset(Noting()).stream(lanes=4).batch(4, collate=PAD), workers=0, **options)


def summary(batch):
    return [batch["input_ids"][:, 0].tolist(), float(batch.get("loss_weight", 0))]


def under_lightning():
    import lightning
    import torch
    from lightning.pytorch.strategies import ModelParallelStrategy

    from feedline.torch import Loader

    class Module(lightning.LightningModule):
        def configure_model(self):
            self.weight, self.seen = torch.nn.Parameter(torch.zeros(1)), []

        def training_step(self, batch):
            self.seen.append(summary(batch))
            return self.weight.sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    strategy = ModelParallelStrategy(data_parallel_size=2, tensor_parallel_size=2)
    trainer = lightning.Trainer(accelerator="cpu", devices=4, strategy=strategy, max_epochs=1, **quiet)
    module, source = Module(), Noting()
    trainer.fit(module, weighted(source, workers=0))
    with (
        mock.patch("os.cpu_count", return_value=CORES),
        mock.patch("os.sched_getaffinity", return_value=cores(trainer)),
    ):
        next(iter(loader := Loader(fl.sequence(range(8)).batch(4), executor="thread")))
    from feedline._workers.machine import memory_per_rank

    report = {"seen": module.seen, "read": len(source.read_ids)}
    return {"lightning": report, "workers": loader.stats().workers, "memory": memory_per_rank()}


def cores(trainer):
    """One rank has 16 cores of its own, and the other three share 24."""
    return range(16) if trainer.global_rank == 0 else range(16, 40)


def under_accelerate():
    import torch.distributed as dist
    from accelerate import Accelerator, ParallelismConfig

    from feedline.accelerate import prepare

    os.environ["RANK"] = str(dist.get_rank())
    accelerator, source = Accelerator(cpu=True), Noting()
    # Accelerate takes this configuration as an argument only where it has GPUs.
    accelerator.state.parallelism_config = ParallelismConfig(dp_shard_size=2, tp_size=2)
    seen = [summary(batch) for batch in prepare(accelerator, weighted(source, workers=0))]
    loader = prepare(accelerator, stream())
    batches = iter(loader)
    for _ in range(3):
        next(batches)
    state = loader.state_dict()
    return {"accelerate": {"seen": seen, "read": len(source.read_ids)}, "state": state, "rest": len(list(batches))}


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parallel")
    done = run(sys.executable, "-m", __name__, str(folder))
    assert done.returncode == 0, done.stdout
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in range(4)]


@pytest.mark.parametrize("framework", ["lightning", "accelerate"])
def test_peers_get_their_replicas_batches_and_weights(ranks, framework):
    for rank, report in enumerate(ranks):
        alone = weighted(Noting(), shard=(rank // 2, 2), workers=0)
        assert report[framework]["seen"] == [summary(batch) for batch in alone]


@pytest.mark.parametrize("framework", ["lightning", "accelerate"])
def test_a_rank_reads_other_replicas_records_only_in_its_first_step(ranks, framework):
    assert [report[framework]["read"] for report in ranks] == [RECORDS // 2 + 2] * 4


def test_a_streams_gathered_state_holds_every_replicas_cursors(ranks):
    alone = stream()
    batches = iter(alone)
    for _ in range(3):
        next(batches)
    assert [report["state"] for report in ranks] == [json.loads(json.dumps(alone.state_dict()))] * 4
    assert [report["rest"] for report in ranks] == [len(list(batches))] * 4


def test_ranks_that_no_variable_counts_share_the_cores_and_the_memory(ranks):
    from feedline._workers.machine import memory_per_rank

    assert [report["workers"] for report in ranks] == [16, 8, 8, 8]
    assert [report["memory"] for report in ranks] == [memory_per_rank() // 4] * 4


if __name__ == "__main__":
    import torch.distributed

    with mock.patch("feedline._workers.machine._core_quotas", list):
        report = under_lightning() | under_accelerate()
    Path(sys.argv[1], f"{torch.distributed.get_rank()}.json").write_text(json.dumps(report))
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()
    psutil.wait_procs(psutil.Process().children(), timeout=60)  # Lightning's rank 0 does not wait for the others.
