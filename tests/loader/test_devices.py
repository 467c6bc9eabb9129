"""Which device gets the batches and the collectives. The device "meta", and a mock of torch.cuda, stand in for GPUs."""

from collections import UserDict
from dataclasses import dataclass

import pytest
import torch
import torch.distributed as dist
from torch.nn.utils.rnn import PackedSequence, pack_sequence

import feedline as fl
from feedline._loader.loader import runner_of
from feedline.torch import Loader
from feedline.torch._device import _side_stream

DATA = fl.sequence([{"x": n} for n in range(8)]).batch(4)


@pytest.fixture
def gpus(monkeypatch):
    def install(current=0, local_rank=3, used=()):
        for name, value in {"is_available": True, "device_count": 4, "current_device": current}.items():
            monkeypatch.setattr(torch.cuda, name, lambda value=value: value)
        monkeypatch.setattr(torch.cuda, "memory_reserved", lambda index: 512 * (index in used))
        monkeypatch.setenv("LOCAL_RANK", str(local_rank))

    return install


@pytest.fixture
def rank_0_of_2():
    from torch.testing._internal.distributed.fake_pg import FakeStore

    dist.init_process_group("fake", rank=0, world_size=2, store=FakeStore())
    yield
    dist.destroy_process_group()


@pytest.mark.parametrize(
    ("situation", "expected"),
    [
        pytest.param({}, 3, id="no set_device"),
        pytest.param({"current": 2}, 2, id="set_device"),
        pytest.param({"local_rank": 5}, 1, id="more ranks than GPUs"),
        pytest.param({"used": [0]}, 0, id="the model is on GPU 0"),
        pytest.param({"used": [0, 3]}, 3, id="a stray tensor is on GPU 0"),
    ],
)
def test_each_rank_chooses_its_own_gpu(gpus, situation, expected):
    gpus(**situation)
    assert runner_of(Loader(DATA, device="cuda")).device == torch.device("cuda", expected)
    assert runner_of(Loader(DATA, device="cuda:1")).device == torch.device("cuda", 1)


def test_a_rank_that_no_variable_numbers_takes_the_gpu_of_its_model(gpus, request):
    gpus(local_rank="", used=[2])
    assert runner_of(Loader(DATA, device="cuda")).device == torch.device("cuda", 0)  # No rank: as torch does.
    request.getfixturevalue("rank_0_of_2")
    assert runner_of(Loader(DATA, device="cuda")).device == torch.device("cuda", 2)


@pytest.mark.parametrize("loader", [fl.Loader, Loader])
def test_a_group_needs_no_working_store(rank_0_of_2, loader):
    """The store of the fake back end, like that of MPI, is a placeholder whose methods all raise."""
    assert [batch["x"].tolist() for batch in loader(DATA)] == [[0, 1], [4, 5]]


def test_a_plain_cuda_is_the_frameworks_gpu(gpus):
    gpus()
    runner = runner_of(Loader(DATA, device="cuda"))
    runner.bind(device=torch.device("cuda", 1))
    assert runner.device == torch.device("cuda", 1)


def test_the_gpu_that_the_process_group_is_bound_to_comes_first(gpus, rank_0_of_2, monkeypatch):
    gpus(current=2)
    monkeypatch.setattr(dist.ProcessGroup, "bound_device_id", torch.device("cuda", 1))
    assert runner_of(Loader(DATA, device="cuda")).device == torch.device("cuda", 1)


@pytest.mark.parametrize(
    ("back_ends", "device", "expected"),
    [
        ("cuda:nccl", "cuda:1", "cuda:1"),
        ("cuda:nccl", None, "cuda:3"),
        ("cpu:gloo,cuda:nccl", "cuda:1", "cpu"),
        ("cpu:mpi,cuda:mpi", None, "cpu"),
        ("xpu:xccl", "xpu:2", "xpu:2"),
    ],
)
def test_a_sum_goes_to_the_loaders_device_where_the_back_end_needs_one(
    gpus, rank_0_of_2, monkeypatch, back_ends, device, expected
):
    gpus()
    moves = []
    monkeypatch.setattr(dist, "get_backend_config", lambda _: back_ends)
    monkeypatch.setattr(torch.Tensor, "to", lambda tensor, device: moves.append(str(device)) or tensor)
    runner_of(Loader(DATA, device=device)).ranks.sum(1)
    assert moves == [expected]


def test_all_loops_on_a_gpu_share_one_side_stream(gpus, monkeypatch):
    gpus(local_rank=0)
    made = []
    _side_stream.cache_clear()
    monkeypatch.setattr(torch.cuda, "Stream", made.append)  # Its None makes the loader copy with no stream.
    monkeypatch.setattr(torch.Tensor, "to", lambda tensor, _: tensor)
    for index in (1, 1, 2, 1):
        assert len(list(Loader(DATA, device=f"cuda:{index}", workers=0))) == 2
    _side_stream.cache_clear()
    assert [device.index for device in made] == [1, 2]


def test_a_chosen_cpu_stays_under_a_framework():
    chosen, free = Loader(DATA, device="cpu"), Loader(DATA)
    for loader in (chosen, free):
        runner_of(loader).bind(device=torch.device("meta"))
    assert [next(iter(loader))["x"].device.type for loader in (chosen, free)] == ["cpu", "meta"]


def test_the_weight_by_records_is_on_the_device():
    assert next(iter(Loader(DATA, device="meta", loss_weight="records")))["loss_weight"].is_meta


@dataclass
class Graph:
    nodes: torch.Tensor

    def to(self, device):
        return Graph(self.nodes.to(device))


class KeepsLengths(UserDict):
    def to(self, device):
        self["values"] = self["values"].to(device)


def collate(records):
    values = torch.ones(len(records))
    return {
        "packed": pack_sequence([values, values[:1]]),
        "graphs": [Graph(values)],
        "mapping": KeepsLengths(values=values, lengths=values),
    }


@pytest.mark.parametrize("workers", [0, 1])
def test_objects_with_a_to_method_move_themselves(workers):
    data = fl.sequence(range(4)).batch(2, collate=collate)
    for batch in Loader(data, device="meta", workers=workers, executor="thread"):
        assert isinstance(batch["packed"], PackedSequence)
        assert (batch["packed"].data.is_meta, batch["packed"].batch_sizes.tolist()) == (True, [2, 1])
        assert batch["graphs"][0].nodes.is_meta
        assert (batch["mapping"]["values"].is_meta, batch["mapping"]["lengths"].is_cpu) == (True, True)
