"""Batches on the device, compared with those that the same pipeline gives on the host."""

import itertools
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from torch.nn.utils.rnn import pack_sequence

import feedline as fl
from feedline.torch import Loader, _runner
from feedline.vision import IMAGENET, Decode
from tests.gpu import DEVICE, GPUS, needs, needs_gpu

pytestmark = pytest.mark.slow

BUSY_CYCLES = 20_000_000  # About 10 ms, in which the loader makes several batches.


def keep_busy():
    """Queues a long kernel, so that what follows on this stream runs well after the host has gone on."""
    if GPUS:
        torch.cuda._sleep(BUSY_CYCLES)


def while_busy(loader):
    """Copies of the batches, each made behind a long kernel, and so after the batch itself has been dropped."""
    copies = []
    for batch in loader:
        keep_busy()
        copies.append({key: value.clone() if torch.is_tensor(value) else value for key, value in batch.items()})
    return copies


def crop(dtype=None):
    return Decode(96, crop="random", flip=True, normalize=IMAGENET, dtype=dtype)


def documents():
    return fl.sequence([{"input_ids": list(range(n, n + 3 + n % 11))} for n in range(200)])


def assert_same(there, here):
    assert len(there) == len(here) > 1
    for ours, theirs in zip(there, here, strict=True):
        assert ours.keys() == theirs.keys()
        for key, value in theirs.items():
            if isinstance(value, torch.Tensor):
                assert ours[key].device.type == DEVICE, key
                assert torch.equal(ours[key].cpu(), value), key
            else:
                assert ours[key] == value


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("options", [{"workers": 0}, {"workers": 2}, {"workers": 2, "executor": "process"}], ids=str)
def test_images_normalised_on_the_gpu_equal_the_hosts_to_the_bit(images, options, dtype):
    data = images.map(crop(dtype)).repeat(8).batch(5)
    assert_same(while_busy(Loader(data, device=DEVICE, **options)), list(Loader(data)))


@pytest.mark.parametrize("workers", [0, None])
@pytest.mark.parametrize(
    "make",
    [
        lambda: documents().cache(version="1").shuffle().batch(8, collate=fl.Pad(0, labels="causal")),
        lambda: documents().shuffle().pack(32).batch(4, collate=fl.Varlen()),
        lambda: documents().shuffle().stream(lanes=2).pack(32).batch(4),
    ],
    ids=["cached", "packed", "stream"],
)
def test_tokens_and_their_loss_weights_reach_the_gpu(make, workers):
    there = while_busy(Loader(make(), device=DEVICE, workers=workers, accumulate=2, loss_weight="labels"))
    assert_same(there, list(Loader(make(), workers=0, accumulate=2, loss_weight="labels")))


def test_the_weight_by_records_lies_on_the_gpu():
    data = fl.sequence([{"x": n} for n in range(10)]).batch(4)
    assert_same(list(Loader(data, device=DEVICE, loss_weight="records")), list(Loader(data, loss_weight="records")))


@pytest.mark.parametrize("on_side_stream", [False, pytest.param(True, marks=needs_gpu)])
def test_a_dropped_batch_is_not_overwritten_while_a_kernel_waits_to_read_it(on_side_stream):
    data = fl.sequence(np.arange(200, dtype=np.float32)[:, None].repeat(100_000, axis=1)).batch(2)
    sums = []
    with torch.cuda.stream(torch.cuda.Stream()) if on_side_stream else nullcontext():
        for batch in Loader(data, device=DEVICE, workers=2):
            keep_busy()
            sums.append(torch.stack([batch.amin(1), batch.amax(1)]))
        assert torch.cat(sums, 1).tolist() == [list(range(200))] * 2


def test_pinned_buffers_are_reused_and_no_kept_batch_changes(images, monkeypatch):
    buffers, pool_for = [], _runner.pinned_buffers

    def noting(device):
        pool = pool_for(device)
        allocate = pool._allocate
        pool._allocate = lambda size: buffers.append(allocate(size)) or buffers[-1]
        return pool

    data = images.map(crop()).repeat(100).batch(12)
    expected = list(Loader(data, workers=0))
    monkeypatch.setattr(_runner, "pinned_buffers", noting)
    assert_same(while_busy(Loader(data, device=DEVICE, workers=2)), expected)
    assert 0 < len(buffers) < len(expected) / 4
    assert {torch.from_numpy(buffer).is_pinned() for buffer in buffers} == {bool(GPUS)}


def pack(records):
    return pack_sequence([torch.full((2,), record) for record in records])


def test_a_packed_sequence_moves_itself():
    batches = list(Loader(fl.sequence(range(4)).batch(2, collate=pack), device=DEVICE, executor="thread"))
    assert [batch.data.tolist() for batch in batches] == [[0, 1, 0, 1], [2, 3, 2, 3]]
    assert {(batch.data.device.type, batch.batch_sizes.device.type) for batch in batches} == {(DEVICE, "cpu")}


@needs("nvidia.dali")
def test_dali_decodes_on_the_device_what_feedline_does_on_the_host(images):
    from feedline import dali

    data = images.map(Decode(96, crop="random", flip=True)).repeat(8).batch(5)
    for there, here in zip(while_busy(dali.Loader(data)), Loader(data), strict=True):
        assert (there["image"].device.type, there["label"].device.type) == (DEVICE, DEVICE)
        assert there["label"].tolist() == here["label"].tolist()
        assert (there["image"].cpu().float() - here["image"]).abs().mean() < 3


@pytest.mark.parametrize("is_stream", [False, True])
def test_a_state_counts_delivered_batches_and_not_uploaded_ones(is_stream):
    records = documents().shuffle()
    data = (records.stream(lanes=2) if is_stream else records).batch(8, collate=fl.Pad(0))
    with Loader(data, device=DEVICE) as loader:
        first = list(itertools.islice(loader, 3))
        state = loader.state_dict()
    resumed = Loader(data, device=DEVICE)
    resumed.load_state_dict(state)
    assert_same([*first, *resumed], list(Loader(data, workers=0)))


@needs_gpu
@pytest.mark.parametrize("closes", [False, True])
def test_gpu_memory_does_not_grow_with_the_epochs(images, closes):
    torch.cuda.empty_cache()  # What earlier tests left would hide any growth.
    loader, reserved = Loader(images.map(crop()).repeat(40).batch(12), device=DEVICE), []
    for _ in range(12):
        for _ in loader:
            torch.cuda.synchronize()
        if closes:  # As Trainer does after each evaluation.
            loader.close()
        reserved.append(torch.cuda.memory_reserved())
    assert reserved[-1] <= reserved[1] + (4 << 20)


@needs_gpu
def test_a_cuda_graph_can_be_captured_while_the_loader_uploads():
    data = fl.sequence(np.arange(64, dtype=np.float32)[:, None].repeat(4_000_000, axis=1)).batch(2)
    fixed, found = torch.zeros(2, 4_000_000, device=DEVICE), []
    for batch in Loader(data, device=DEVICE, workers=2):
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, capture_error_mode="thread_local"):
            largest = fixed.amax(1)
        fixed.copy_(batch)
        graph.replay()
        found += largest.tolist()
    assert found == list(range(64))
