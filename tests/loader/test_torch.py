import itertools
import pickle

import numpy as np
import pytest
import torch

import feedline as fl
from feedline.torch import Loader
from feedline.torch._tensors import map_tensors
from feedline.vision import IMAGENET, Decode
from tests.contract.pipelines import listed


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    return listed(tmp_path_factory.mktemp("torch"), 12).shuffle()


def augment(dtype=None):
    return Decode(96, crop="random", flip=True, normalize=IMAGENET, dtype=dtype)


def test_tensors_hold_what_the_arrays_do(images):
    data = images.map(augment()).batch(5)
    for tensors, arrays in zip(Loader(data), fl.Loader(data), strict=True):
        assert (tensors["image"].dtype, tensors["label"].dtype) == (torch.float32, torch.int64)
        assert np.array_equal(tensors["image"].numpy(), arrays["image"])
        assert tensors["path"] == arrays["path"]


def test_a_torch_dataset_of_tensors_works():
    inputs, labels = torch.rand(6, 3, dtype=torch.bfloat16), torch.arange(6)
    (batch,) = Loader(fl.sequence(torch.utils.data.TensorDataset(inputs, labels)).batch(6), workers=0)
    assert torch.equal(batch[0], inputs)
    assert torch.equal(batch[1], labels)


def test_a_dataset_is_a_map_style_dataset():
    data = fl.sequence(range(10)).shuffle()
    assert torch.cat(list(torch.utils.data.DataLoader(data, batch_size=4))).tolist() == list(data)


def test_a_held_tensor_keeps_its_buffer():
    data = fl.sequence(np.arange(60, dtype=np.float32)[:, None].repeat(20_000, axis=1)).batch(2)
    views = [batch[1, :5] for batch in Loader(data, workers=2)]
    assert [view[0] for view in views] == list(range(1, 60, 2))


def test_it_is_a_plain_iterable_that_pickles():
    loader = Loader(fl.sequence(range(4)).batch(2))
    next(iter(loader))
    assert not isinstance(loader, torch.utils.data.DataLoader)
    assert [batch.tolist() for batch in pickle.loads(pickle.dumps(loader))] == [[0, 1], [2, 3]]


@pytest.fixture
def sent(monkeypatch):
    """The batches that go to the device "meta", which here leaves them on the host."""
    batches = []

    def transfer(self, position, result):
        batches.append(map_tensors(result.value))
        return result._replace(value=batches[-1])

    monkeypatch.setattr("feedline.torch._device.OnDevice.transfer", transfer)
    return batches


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_normalising_after_the_copy_gives_the_same_pixels(images, sent, dtype):
    data = images.map(augment(dtype)).rename(image="pixels").select("pixels").batch(5)
    torch.testing.assert_close(next(iter(Loader(data, device="meta")))["pixels"], next(iter(Loader(data)))["pixels"])
    assert sent[0]["pixels"].dtype == torch.uint8


def test_normalising_is_not_deferred_past_a_users_function(images, sent):
    next(iter(Loader(images.map(augment()).map(dict).batch(5), device="meta", workers=0)))
    assert sent[0]["image"].dtype == torch.float32


@pytest.mark.parametrize("workers", [0, 2])
def test_a_device_gets_every_batch_and_the_state_counts_deliveries(images, workers):
    data = images.map(augment("float16")).batch(5)
    with Loader(data, device="meta", workers=workers) as loader:
        (first,) = itertools.islice(loader, 1)
        loader.load_state_dict(loader.state_dict())
        batches = [first, *loader]
    assert [batch["path"] for batch in batches] == [batch["path"] for batch in data]
    assert {(batch["image"].device.type, batch["image"].dtype) for batch in batches} == {("meta", torch.float16)}
