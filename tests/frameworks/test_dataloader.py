"""`IterableDataset` under torch's `DataLoader` and torchdata's `StatefulDataLoader`."""

import copy
import os
from itertools import islice
from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist
from torch.utils.data import DataLoader

import feedline as fl
from feedline.torch import IterableDataset
from tests.frameworks.regression import Regression, plain_weights, records, weights
from tests.ranks.launch import launch

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*(worker processes|set_vital)")]

NUMBERS = fl.sequence(range(22)).shuffle()
TRAIN = records(19).shuffle().batch(7)


def planned(data, epochs, shard=(0, 1)):
    loader = fl.Loader(data, shard=shard, workers=0)
    return [listed(loader) for _ in range(epochs)]


def listed(batches):
    return [batch.tolist() for batch in batches]


def stock(dataset, workers, kind=DataLoader, batch_size=None, start="fork", **options):
    options |= {"timeout": 120, "multiprocessing_context": start} if workers else {}
    return kind(dataset, batch_size=batch_size, num_workers=workers, **options)


def stateful(dataset, workers, **options):
    from torchdata.stateful_dataloader import StatefulDataLoader

    return stock(dataset, workers, StatefulDataLoader, **options)


@pytest.mark.parametrize(("workers", "persistent"), [(0, False), (1, False), (3, False), (3, True), (7, False)])
def test_epochs_follow_the_plan_also_for_a_caller_who_stops_at_len(workers, persistent):
    loader = stock(IterableDataset(NUMBERS.batch(4), shard=(1, 2)), workers, persistent_workers=persistent)
    expected = planned(NUMBERS.batch(4), 3, (1, 2))
    assert [listed(loader), listed(islice(loader, len(loader))), listed(loader)] == expected
    loader.dataset.set_epoch(1)
    assert listed(loader) == expected[1]


@pytest.mark.parametrize("workers", [0, 3])
def test_the_data_loader_may_batch_records_itself(workers):
    loader = stock(IterableDataset(NUMBERS), workers, batch_size=4)
    assert len(loader) == 6
    assert [listed(loader), listed(loader)] == planned(NUMBERS.batch(4), 2)


def test_a_peek_changes_nothing_and_a_copy_has_its_own_epoch():
    dataset = IterableDataset(NUMBERS.batch(1))
    twin, loader = copy.deepcopy(dataset), stock(dataset, 2)
    next(iter(loader))
    assert [listed(loader)] == planned(NUMBERS.batch(1), 1)
    assert (dataset.epoch, twin.epoch) == (1, 0)


def test_each_record_is_read_by_one_worker(tmp_path):
    def note(number):
        (tmp_path / f"{number}-{os.getpid()}").touch()
        return number

    list(stock(IterableDataset(NUMBERS.map(note).batch(4)), 3))
    assert sorted(int(path.name.split("-")[0]) for path in tmp_path.iterdir()) == list(range(22))


def test_endless_data_goes_on():
    data = NUMBERS.repeat().batch(4)
    assert listed(islice(stock(IterableDataset(data), 2), 9)) == listed(islice(fl.Loader(data), 9))


@pytest.mark.parametrize(
    ("workers", "persistent", "batch_size"), [(0, False, None), (2, False, None), (2, True, None), (2, False, 8)]
)
def test_a_stateful_loader_resumes_after_any_batch(workers, persistent, batch_size):
    def new():
        dataset = IterableDataset(NUMBERS if batch_size else NUMBERS.batch(8))
        return stateful(dataset, workers, persistent_workers=persistent, batch_size=batch_size)

    _, second, third = planned(NUMBERS.batch(8), 3)
    loader = new()
    list(loader)
    batches = iter(loader)
    states = [copy.deepcopy(loader.state_dict())] + [copy.deepcopy(loader.state_dict()) for _ in batches]
    for done, state in enumerate(states):
        resumed = new()
        resumed.load_state_dict(state)
        assert [listed(resumed), listed(resumed)] == [second[done:], third]
    resumed = new()
    resumed.load_state_dict(loader.state_dict())
    assert listed(resumed) == third


def test_wrong_set_ups_say_what_to_change():
    for workers in (0, 1):
        with pytest.raises(ValueError, match="Pass batch_size=None"):
            list(stock(IterableDataset(NUMBERS.batch(4)), workers, batch_size=1))
    with pytest.raises(ValueError, match="22 records do not divide among 3 ranks"):
        list(IterableDataset(NUMBERS, shard=(0, 3)))
    saved, other = (iter(IterableDataset(NUMBERS.shuffle(seed).batch(4))) for seed in (1, 2))
    with pytest.raises(fl.StateError):
        other.load_state_dict(saved.state_dict())


def test_turns_that_depend_on_the_ranks_resume_only_on_as_many(monkeypatch):
    monkeypatch.setattr(torch.utils.data, "get_worker_info", lambda: SimpleNamespace(id=0, num_workers=2, seed=0))
    saved, other = (iter(IterableDataset(NUMBERS.batch(per_shard=1), shard=(0, ranks))) for ranks in (2, 1))
    next(saved)
    with pytest.raises(fl.StateError, match="saved on 2 ranks"):
        other.load_state_dict(saved.state_dict())


def test_a_plain_dataset_is_still_map_style():
    assert listed(DataLoader(NUMBERS, batch_size=4)) == planned(NUMBERS.batch(4), 1)[0]


def trained(checkpoint, resume):
    """Gradients are summed by hand, so that uneven cuts weigh as in one batch."""
    model, loader = Regression(), stateful(IterableDataset(TRAIN), 2)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    if resume:
        for part, state in zip((model, loader), torch.load(checkpoint), strict=True):
            part.load_state_dict(state)
    for step, batch in enumerate(batch for _ in range(2) for batch in loader):
        optimizer.zero_grad()
        count = torch.tensor(len(batch["label"]))
        (model(batch["image"], batch["label"])["loss"] * count.item()).backward()
        for total in (count, *(parameter.grad for parameter in model.parameters())) if dist.is_initialized() else ():
            dist.all_reduce(total)
        for parameter in model.parameters():
            parameter.grad /= count
        optimizer.step()
        if step == 0 and not resume and dist.get_rank() == 0:
            torch.save((model.state_dict(), loader.state_dict()), checkpoint)
    return weights(model)


def job(checkpoint):
    from accelerate import Accelerator, DataLoaderConfiguration

    dataset = IterableDataset(NUMBERS.batch(4))
    dist.init_process_group("gloo")
    with pytest.MonkeyPatch.context() as patch:  # As after `torch.multiprocessing.spawn`: only the group knows.
        for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK"):
            patch.delenv(name)
        loader = stock(dataset, 2, start="spawn" if dist.get_rank() else "fork", persistent_workers=True)
        report = {"spawned": [listed(loader), listed(loader)], "epoch": dataset.epoch}
    report["weights"] = [trained(checkpoint, resume) for resume in (False, True)]
    for dispatch in (True, False):
        accelerator = Accelerator(cpu=True, dataloader_config=DataLoaderConfiguration(dispatch_batches=dispatch))
        with pytest.raises(ValueError, match=r"Use feedline\.accelerate\.prepare"):
            list(accelerator.prepare(DataLoader(IterableDataset(NUMBERS), batch_size=2)))
    return report


def test_2_ranks_get_their_shards_and_resume_on_2_or_1(tmp_path):
    plain = pytest.approx(plain_weights(TRAIN, 2), abs=1e-6)
    for rank, report in enumerate(launch(job, 2, tmp_path / "checkpoint")):
        assert report == {"spawned": planned(NUMBERS.batch(4), 2, (rank, 2)), "epoch": 2, "weights": [plain, plain]}
    assert trained(tmp_path / "checkpoint", resume=True) == plain
