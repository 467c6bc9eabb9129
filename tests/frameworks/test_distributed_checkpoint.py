"""A loader that goes through `torch.distributed.checkpoint` goes on as one that loads `state_dict()` does."""

import json
import pickle
import traceback
import warnings
from itertools import chain, islice, repeat
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict

import feedline as fl
from feedline.torch import IterableDataset, Loader
from tests.golden.cases import CASES
from tests.golden.recording import DATA, STOP, digests, enter, runs
from tests.ranks.launch import launch

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore:torch.distributed is disabled", "ignore:A step of", "ignore:'set_vital'"),
    pytest.mark.filterwarnings("error:.*no cursor"),
]

FIXTURES = Path(__file__).parents[1] / "fixtures"
GOLDEN = json.loads((FIXTURES / "golden-1/golden.json").read_text())
FIRST_IDS = {"web": 0, "code": 1000, "v1.2": 2000}
BEFORE = {"web": 1, "code": 1}
CHANGES = {
    "same": BEFORE,
    "reweighed": {"web": 3, "code": 1},
    "lost": {"web": 1},
    "gained": {"web": 1, "code": 1, "v1.2": 2},
    "swapped": {"code": 1, "v1.2": 1},
}


def mix(weights, lanes=None, may_change=True):
    sources = {name: fl.sequence(range(FIRST_IDS[name], FIRST_IDS[name] + 600)).shuffle(1) for name in weights}
    sources = {name: source.stream(lanes) if lanes else source for name, source in sources.items()}
    return fl.mix(sources, weights, may_change=may_change).batch(12)


def loader_of(data, after=0, **options):
    loader = fl.Loader(data, steps=40, workers=0, **options)
    take(loader, after)
    return loader


def take(loader, count=3):
    return [batch.tolist() for batch in islice(chain.from_iterable(repeat(loader)), count)]


def resumed(data, state):
    (loader := loader_of(data)).load_state_dict(json.loads(json.dumps(state)))
    return loader


def saving_async(state, **options):
    dcp.async_save(state, **options).result(timeout=60)


class AppState:
    """Holds its loaders as a program might: several, and deep inside its own state."""

    def __init__(self, *loaders):
        self.loaders = loaders

    def state_dict(self):
        return {"data": [{"loader": loader.state_dict()} for loader in self.loaders], "scale": torch.ones(2)}

    def load_state_dict(self, state):
        for loader, saved in zip(self.loaders, state["data"], strict=True):
            loader.load_state_dict(saved["loader"])


@pytest.mark.parametrize("lanes", [None, 6])
@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize(("save", "stop", "used"), [(dcp.save, 5, 0), (saving_async, 40, 2), (dcp.save, 0, 2)])
def test_a_mix_goes_on_as_from_its_state(tmp_path, lanes, change, save, stop, used):
    first, data = loader_of(mix(BEFORE, lanes), stop), mix(CHANGES[change], lanes)
    save({"loader": first}, checkpoint_id=tmp_path)
    dcp.load({"loader": (second := loader_of(data, used))}, checkpoint_id=tmp_path)
    expected = resumed(data, first.state_dict())
    assert second.state_dict() == expected.state_dict()
    assert take(second) == take(expected)


@pytest.mark.parametrize("lanes", [None, 6])
def test_a_source_that_leaves_and_comes_back_skips_and_repeats_nothing(tmp_path, lanes):
    seen = []
    for number, change in enumerate(["same", "lost", "swapped", "gained"]):
        loader = loader_of(mix(CHANGES[change], lanes))
        if number:
            dcp.load({"loader": loader}, checkpoint_id=tmp_path / str(number - 1))
        seen += chain.from_iterable(take(loader, 4))
        dcp.save({"loader": loader}, checkpoint_id=tmp_path / str(number))
    for name, first in FIRST_IDS.items():
        its = [number for number in seen if first <= number < first + 1000]
        assert sorted(its) == sorted(chain.from_iterable(take(loader_of(mix({name: 1}, lanes)), len(its) // 12)))


@pytest.mark.parametrize("lanes", [None, 6])
@pytest.mark.parametrize("change", [change for change in CHANGES if change != "same"])
def test_a_mix_that_may_not_change_says_so(tmp_path, lanes, change):
    dcp.save({"loader": loader_of(mix(BEFORE, lanes), 2)}, checkpoint_id=tmp_path)
    with pytest.raises(fl.StateError, match="may_change=True"):
        dcp.load({"loader": loader_of(mix(CHANGES[change], lanes, may_change=False))}, checkpoint_id=tmp_path)


def test_a_checkpoint_of_other_data_says_so(tmp_path):
    dcp.save({"loader": loader_of(fl.sequence(range(99)).batch(12), 2)}, checkpoint_id=tmp_path)
    with pytest.raises(fl.StateError, match="saved over a dataset, and this loader has a mix"):
        dcp.load({"loader": loader_of(mix(BEFORE))}, checkpoint_id=tmp_path)


def test_several_loaders_inside_a_programs_own_state(tmp_path):
    plain = fl.sequence(range(99)).shuffle().batch(12)
    firsts = [loader_of(plain, 11), loader_of(mix(BEFORE), 3), loader_of(mix(CHANGES["gained"], 6), 4)]
    changed = [plain, mix(CHANGES["swapped"]), mix(CHANGES["lost"], 6)]
    dcp.save({"app": AppState(*firsts)}, checkpoint_id=tmp_path)
    dcp.load({"app": (app := AppState(*map(loader_of, changed)))}, checkpoint_id=tmp_path)
    expected = [take(resumed(data, first.state_dict())) for data, first in zip(changed, firsts, strict=True)]
    assert list(map(take, app.loaders)) == expected


@pytest.mark.parametrize("change", CHANGES)
def test_a_state_that_was_taken_before_the_call_is_filled_rightly_or_not_at_all(tmp_path, change):
    first, second = loader_of(mix(BEFORE), 5), loader_of(data := mix(CHANGES[change]))
    dcp.save({"loader": first.state_dict()}, checkpoint_id=tmp_path)
    state = {"loader": second.state_dict()}
    if is_partial := "v1.2" in CHANGES[change]:
        with pytest.raises(dcp.CheckpointException, match="Missing key"):
            dcp.load(state, checkpoint_id=tmp_path)
    dcp.load(state, checkpoint_id=tmp_path, planner=dcp.DefaultLoadPlanner(allow_partial_load=is_partial))
    second.load_state_dict(state["loader"])
    assert take(second) == take(resumed(data, first.state_dict()))


def through_a_stateful_dataloader(folder, workers, change):
    from torchdata.stateful_dataloader import StatefulDataLoader

    first, second = (
        StatefulDataLoader(IterableDataset(mix(weights), steps=9), batch_size=None, num_workers=workers)
        for weights in (BEFORE, CHANGES[change])
    )
    take(first, 3)
    dcp.save({"loader": first}, checkpoint_id=folder)
    dcp.load({"loader": second}, checkpoint_id=folder)
    return take(second, 9)


@pytest.mark.parametrize(("workers", "change"), [(2, "same"), *((0, change) for change in CHANGES)])
def test_a_stateful_dataloader_goes_on_into_the_next_epoch(tmp_path, workers, change):
    expected = resumed(mix(CHANGES[change]), loader_of(mix(BEFORE), 3).state_dict())
    assert through_a_stateful_dataloader(tmp_path, workers, change) == take(expected, 9)


@pytest.mark.parametrize(("workers", "change"), [(2, "lost"), (1, "reweighed")])
def test_a_dataloaders_workers_refuse_a_changed_mix(tmp_path, workers, change):
    with pytest.raises(fl.StateError, match="num_workers=0") as caught:
        through_a_stateful_dataloader(tmp_path, workers, change)
    traceback.clear_frames(caught.tb)  # Left to the garbage collector, each worker would take 5 seconds to stop.


@pytest.mark.parametrize("lanes", [None, 6])
def test_a_state_stays_plain(tmp_path, lanes):
    class Noting(AppState):
        def state_dict(self):
            states.append(self.loaders[0].state_dict())
            return {"text": json.dumps(states[-1])}

    states = [(loader := loader_of(mix(BEFORE, lanes), 2)).state_dict()]
    dcp.save({"app": Noting(loader)}, checkpoint_id=tmp_path / "dcp")
    torch.save(states, tmp_path / "states")
    assert torch.load(tmp_path / "states", weights_only=True) == json.loads(json.dumps(states)) == states
    assert b"feedline" not in pickle.dumps(states)
    assert take(resumed(mix(BEFORE, lanes), states[1])) == take(resumed(mix(BEFORE, lanes), states[0]))


@pytest.mark.parametrize("name", [name for name in GOLDEN if "mix" in name or name.endswith(("packed", "file_list"))])
@pytest.mark.filterwarnings("ignore:.*no cursor")
def test_a_checkpoint_of_the_first_release_loads(tmp_path, monkeypatch, name):
    """That release gave DCP its plain states, so saving those again makes the same checkpoints."""
    (tmp_path / "data").symlink_to(FIXTURES / "golden-1/data")
    enter(tmp_path, monkeypatch)
    golden = GOLDEN[name]
    for run, options in runs(name).items():
        dcp.save({"loader": golden[run]["state"]}, checkpoint_id=tmp_path / run)
        loader = fl.Loader(CASES[name](Path(DATA)), workers=0, **options)
        dcp.load({"loader": loader}, checkpoint_id=tmp_path / run)
        assert digests(loader, STOP) == golden[run]["resumed"]


@pytest.mark.parametrize("change", CHANGES)
def test_a_checkpoint_of_the_first_release_takes_a_changed_mix(tmp_path, change):
    state = loader_of(mix(BEFORE), 5).state_dict() | {"version": 1, "lanes": None}
    dcp.save({"loader": state}, checkpoint_id=tmp_path)
    dcp.load({"loader": (loader := loader_of(data := mix(CHANGES[change])))}, checkpoint_id=tmp_path)
    assert take(loader) == take(resumed(data, state))


@pytest.mark.parametrize("kind", ["dataset", "stream"])
def test_a_state_of_version_2_loads(kind):
    saved = json.loads((FIXTURES / "state-2.json").read_text())[kind]
    assert take(resumed(mix(BEFORE, 6 if kind == "stream" else None), saved["state"])) == saved["next batches"]


def features(number):
    return torch.tensor([number % 7, number % 11, number % 13, 1.0]).numpy() / 13


def training_data(kind):
    sources = {name: fl.sequence(range(first, first + 50)).shuffle(1) for name, first in FIRST_IDS.items()}
    data = fl.mix(sources, CHANGES["gained"])
    return (data.stream(6).shuffle(2, buffer=30) if kind == "stream" else data).map(features).batch(12)


class Training:
    """An FSDP2 model, its optimiser and its loader, on the ranks of `group`."""

    def __init__(self, kind, group):
        from torch.distributed.device_mesh import DeviceMesh
        from torch.distributed.fsdp import fully_shard

        torch.manual_seed(0)
        self.model = torch.nn.Sequential(torch.nn.Linear(4, 6), torch.nn.Tanh(), torch.nn.Linear(6, 6))
        mesh = DeviceMesh.from_group(group, "cpu")
        for module in (self.model[0], self.model[2], self.model):
            fully_shard(module, mesh=mesh)
        self.optimizer = torch.optim.Adam(self.model.parameters(), 0.05)
        self.loader = Loader(training_data(kind), shard=group, steps=4, workers=0, device="cpu")
        self.batches = chain.from_iterable(repeat(self.loader))

    def state_dict(self):
        model, optimizer = get_state_dict(self.model, self.optimizer)
        return {"model": model, "optimizer": optimizer, "loader": self.loader.state_dict()}

    def load_state_dict(self, state):
        set_state_dict(self.model, self.optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"])
        self.loader.load_state_dict(state["loader"])

    def train(self, steps):
        for batch in islice(self.batches, steps):
            self.optimizer.zero_grad()
            (self.model(batch) - batch[:, :1]).square().mean().backward()
            self.optimizer.step()
        return torch.cat([parameter.full_tensor().flatten() for parameter in self.model.parameters()]).tolist()


def job(folder):
    """Goes from 2 ranks to 3 and back. A lane that had to be read again would raise."""
    warnings.filterwarnings("error", ".*no cursor")
    dist.init_process_group("gloo")
    rank, report = dist.get_rank(), {}
    groups = {2: dist.new_subgroups_by_enumeration([[0, 1], [2]])[0], 3: dist.group.WORLD}
    for kind in ("dataset", "stream"):
        unbroken = Training(kind, groups[3]).train(10)
        for leg, ranks in enumerate([2, 2, 3, 2, 3]):
            state, group = {"app": (training := Training(kind, groups[ranks]))}, groups[ranks]
            if rank < ranks:
                if leg:
                    dcp.load(state, checkpoint_id=f"{folder}/{kind}-{leg - 1}", process_group=group)
                weights = training.train(2)
                save = saving_async if leg % 2 else dcp.save
                save(state, checkpoint_id=f"{folder}/{kind}-{leg}", process_group=group)
            dist.barrier()
        report[kind] = [unbroken, weights]

    loader = loader_of(mix(BEFORE, 6), 5, shard=(rank, 3))
    gathered = type("Gathered", (AppState,), {"state_dict": lambda self: loader.gather_state()})
    dcp.save({"loader": loader, "gathered": gathered(), "spliced": loader.state_dict()}, checkpoint_id=f"{folder}/mix")
    return report


@pytest.fixture(scope="module")
def on_ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkpoints")
    return folder, launch(job, 3, folder)


@pytest.mark.parametrize("kind", ["dataset", "stream"])
def test_fsdp2_on_changing_ranks_trains_as_an_unbroken_run(on_ranks, kind):
    for report in on_ranks[1]:
        unbroken, broken = report[kind]
        assert broken == pytest.approx(unbroken, abs=1e-5)


@pytest.mark.parametrize("key", ["loader", "gathered"])
@pytest.mark.parametrize("change", CHANGES)
def test_every_ranks_cursors_are_saved(on_ranks, key, change):
    dcp.load({key: (loader := loader_of(data := mix(CHANGES[change], 6)))}, checkpoint_id=on_ranks[0] / "mix")
    assert take(loader) == take(resumed(data, loader_of(mix(BEFORE, 6), 5).state_dict()))


def test_cursors_that_were_spliced_as_the_first_releases_are_found_again_by_reading(on_ranks):
    dcp.load({"spliced": (loader := loader_of(mix(BEFORE, 6)))}, checkpoint_id=on_ranks[0] / "mix")
    with pytest.warns(UserWarning, match="no cursor"):
        assert take(loader) == take(loader_of(mix(BEFORE, 6)), 8)[5:]
    dcp.load({"spliced": (loader := loader_of(mix(CHANGES["lost"], 6)))}, checkpoint_id=on_ranks[0] / "mix")
    with pytest.raises(fl.StateError, match="no cursor for 6 of this shard's lanes"):
        take(loader)
