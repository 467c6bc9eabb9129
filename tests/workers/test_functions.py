"""Users' own code in workers."""

import os
import random
import resource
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


@pytest.mark.slow
def test_users_functions_run_in_processes_that_last_across_epochs():
    with fl.Loader(numbered(64).map(lambda _: os.getpid()).batch(2), workers=2) as loader:
        seen = pids(loader) | pids(loader) | pids(loader)
    assert len(seen) == 2
    assert os.getpid() not in seen


def test_built_in_operations_run_on_threads():
    with fl.Loader(numbered(8).select("id").batch(2), workers=2) as loader:
        list(loader)
        assert loader.stats().executor == "thread"


@pytest.mark.slow
def test_prefetch_runs_over_the_end_of_an_epoch(tmp_path):
    def note(record, rng):
        (tmp_path / str(rng.integers(2**62))).touch()
        return record

    with fl.Loader(numbered(4).random_map(note).batch(2), workers=1, prefetch=2) as loader:
        assert len(list(loader)) == 2
        assert eventually(lambda: len(os.listdir(tmp_path)) == 8)


@pytest.mark.slow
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


def test_a_function_that_changes_its_record_is_called_once_however_late_it_draws():
    def double(record):
        record["x"] *= 2
        if record["x"] == 500:
            random.random()
        return record

    data = fl.sequence(range(300)).map(lambda n: {"x": n}).map(double).batch(10)
    assert [row["x"] for row in flat(run(data))] == list(range(0, 600, 2))


def test_a_function_that_draws_and_puts_the_state_back_still_differs_by_record():
    def draw(_):
        with torch.random.fork_rng(devices=[]):
            return torch.rand((), dtype=torch.float64).item()

    assert len(set(flat(run(fl.sequence(range(200)).map(draw).batch(10))))) == 200


def test_drawing_functions_imported_by_name_are_seeded_in_workers():
    cell = {"__name__": "__main__"}
    exec("from random import random, randint\nfrom numpy.random import rand", cell)
    data = fl.sequence(range(8)).map(eval("lambda _: random() + randint(0, 99) + rand()", cell)).batch(2)
    assert run(data, **IN_PROCESSES) == run(data)


@pytest.mark.slow
def test_a_function_that_imports_torch_itself_is_seeded_from_its_first_record():
    def add_draws(record):
        import torch

        record["x"] += torch.rand(()).item() + random.random() + np.random.rand()
        return record

    data = fl.sequence(range(4)).map(lambda n: {"x": n}).map(add_draws).batch(2)
    assert run(data, workers=1, executor="process") == run(data)


@pytest.mark.slow
def test_workers_start_in_a_program_with_thousands_of_open_files(tmp_path):
    if resource.getrlimit(resource.RLIMIT_NOFILE)[1] < 2048:
        pytest.skip("needs a higher limit on open files")
    code = """
        import os, resource, feedline as fl
        resource.setrlimit(resource.RLIMIT_NOFILE, (2048, 2048))
        for _ in range(1100):
            os.dup(1)
        print(*fl.Loader(fl.sequence(range(2)).map(abs).batch(2), workers=1))
    """
    assert output_of(tmp_path, code) == "[0 1]\n"


@pytest.mark.slow
def test_a_default_socket_timeout_does_not_reach_the_workers(tmp_path):
    code = """
        import socket, numpy as np, feedline as fl
        socket.setdefaulttimeout(5)
        data = fl.sequence(range(220)).map(lambda n: np.zeros(1 << 20, np.uint8)).batch(1)
        loader = fl.Loader(data, workers=1, timeout=10)
        print(len(list(loader)), loader.stats().restarts)  # So many held batches that the last come by the socket.
    """
    assert output_of(tmp_path, code) == "220 0\n"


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


@pytest.mark.slow
def test_a_collator_that_draws_is_reproducible():
    data = fl.sequence(range(8)).batch(2, collate=lambda records: np.random.rand(len(records)))
    assert run(data, **IN_PROCESSES) == run(data)
    assert len(set(flat(run(data, epochs=2)))) == 16


@pytest.mark.slow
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
    [
        pytest.param(lambda: ThreadPoolExecutor(2), id="threads"),
        pytest.param(lambda: ProcessPoolExecutor(2, get_context("spawn")), id="processes", marks=pytest.mark.slow),
    ],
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
