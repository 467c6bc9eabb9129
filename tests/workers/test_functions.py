"""Users' own code in workers."""

import os
import random
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import numpy as np
import pytest
import torch

import feedline as fl
from feedline.vision import Decode
from tests.contract.pipelines import add_noise, numbered, photos
from tests.jobs import flat, run
from tests.workers.processes import eventually, output_of

IN_PROCESSES = {"workers": 2, "executor": "process"}


def pids(loader):
    return {pid for batch in loader for pid in batch.tolist()}


def test_users_functions_run_in_processes_that_last_across_epochs():
    with fl.Loader(numbered(64).map(lambda _: os.getpid()).batch(2), workers=2) as loader:
        seen = pids(loader) | pids(loader) | pids(loader)
    assert len(seen) == 2
    assert os.getpid() not in seen


def test_built_in_operations_run_on_threads():
    with fl.Loader(numbered(8).select("id").batch(2), workers=2) as loader:
        list(loader)
        assert loader.stats().executor == "thread"


def test_prefetch_runs_over_the_end_of_an_epoch(tmp_path):
    def note(record, rng):
        (tmp_path / str(rng.integers(2**62))).touch()
        return record

    with fl.Loader(numbered(4).random_map(note).batch(2), workers=1, prefetch=2) as loader:
        assert len(list(loader)) == 2
        assert eventually(lambda: len(os.listdir(tmp_path)) == 8)


def test_a_script_with_no_guard_runs_once_and_keeps_its_classes(tmp_path):
    code = """
        import dataclasses, feedline as fl
        print("started")

        @dataclasses.dataclass
        class Box:
            value: int

        class Oops(Exception):
            def __init__(self, a, b):
                super().__init__(f"{a} and {b}")

        def adder(n):
            return lambda x: Box(x + n)

        def fail(x):
            raise Oops(x, 2)

        print([b == [Box(10), Box(11)] for b in fl.Loader(fl.sequence(range(2)).map(adder(10)).batch(2), workers=1)])
        try:
            list(fl.Loader(fl.sequence(range(2)).map(fail).batch(2), workers=1))
        except Oops as error:
            print(str(error).splitlines())
    """
    assert output_of(tmp_path, code).splitlines() == ["started", "[True]", "['0 and 2', 'Raised on record 0.']"]


def test_a_function_with_no_source_file_works():
    cell = {"__name__": "__main__"}
    exec("offset = 5\ndef shift(x):\n    return x + offset", cell)
    assert run(fl.sequence(range(3)).map(cell["shift"]).batch(3), **IN_PROCESSES) == [[5, 6, 7]]


def test_a_function_that_cannot_be_sent_runs_in_the_caller_with_a_warning():
    lock = threading.Lock()
    data = fl.sequence(range(3)).map(lambda x: x + lock.locked()).batch(3)
    with pytest.warns(RuntimeWarning, match="cannot be sent to worker processes"):
        assert run(data, workers=2, executor=None) == [[0, 1, 2]]
    with pytest.raises(TypeError, match='executor="thread"'):
        run(data, **IN_PROCESSES)


class Augmented(torch.utils.data.Dataset):
    def __len__(self):
        return 100

    def __getitem__(self, index):
        return {
            "id": index,
            "draws": torch.tensor([random.random(), np.random.rand(), torch.rand(()).item()]),
            "threads": torch.get_num_threads(),
        }


@pytest.mark.slow
def test_global_generators_differ_by_record_and_epoch_and_not_by_workers_or_resume(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "4")
    data = fl.sequence(Augmented()).shuffle(seed=1).batch(10)
    draws = data.select("id", "draws")
    expected = run(draws, epochs=2)
    numbers = [number for row in flat(expected) for number in row["draws"]]
    assert len(set(numbers)) == len(numbers) == 600

    found = run(data, epochs=2, **IN_PROCESSES)
    assert {row.pop("threads") for row in flat(found)} == {1}
    assert found == expected

    loader = fl.Loader(draws, workers=0)
    batches = iter(loader)
    for _ in range(3):
        next(batches)
    assert run(draws, epochs=2, shards=2, state=loader.state_dict(), workers=1, executor="process") == expected[3:]


def test_a_function_that_draws_only_late_is_reproducible_too():
    data = fl.sequence(range(300)).map(lambda x: random.random() if x in (250, 290) else 0.0)
    first = flat(run(data.batch(10)))
    assert first[250] != first[290]
    assert flat(run(fl.sequence(range(300)).map(data._reader.chain.operations[0].function).batch(300))) == first


def test_the_callers_generators_are_left_as_they_were():
    def draws():
        return random.random(), np.random.rand(), torch.rand(()).item()

    def seed():
        random.seed(1), np.random.seed(1), torch.manual_seed(1)

    seed()
    expected = draws()
    seed()
    run(fl.sequence(range(4)).map(lambda _: draws()[0]).batch(2))
    assert draws() == expected


def test_a_collator_that_draws_is_reproducible():
    data = fl.sequence(range(8)).batch(2, collate=lambda records: np.random.rand(len(records)))
    assert run(data, **IN_PROCESSES) == run(data)
    assert len(set(flat(run(data, epochs=2)))) == 16


def test_functions_work_before_and_after_decode(tmp_path):
    decode = Decode(8, crop="random", flip=True)
    images = fl.image_folder(photos(tmp_path, 9)).shuffle()
    around = images.map(lambda r: {**r, "label": -r["label"]}).map(decode).map(lambda r: {**r, "image": ~r["image"]})
    found, plain = flat(run(around.batch(4), **IN_PROCESSES)), flat(run(images.map(decode).batch(4)))
    assert [(-row["label"], (255 - np.array(row["image"])).tolist()) for row in found] == [
        (row["label"], row["image"]) for row in plain
    ]


@pytest.mark.parametrize(
    "make",
    [lambda: ThreadPoolExecutor(2), lambda: ProcessPoolExecutor(2, get_context("spawn"))],
    ids=["threads", "processes"],
)
def test_any_executor_gives_the_same_batches_and_stays_open(make):
    data = numbered(20).shuffle().random_map(lambda record, rng: {**record, "noise": rng.random()}).batch(4)
    with make() as executor:
        assert run(data, workers=None, executor=executor) == run(numbered(20).shuffle().random_map(add_noise).batch(4))
        with pytest.raises(ZeroDivisionError, match="record 3"):
            run(fl.sequence(range(5)).map(lambda x: 1 / (x - 3)).batch(2), workers=None, executor=executor)
        assert executor.submit(abs, -1).result(30) == 1


@pytest.mark.parametrize("option", [{"executor": "fork"}, {"timeout": 0}, {"max_bytes": 0}])
def test_a_wrong_option_is_named(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        fl.Loader(numbered(2).batch(1), **option)
