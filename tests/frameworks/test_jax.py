"""Two real processes of `jax.distributed`."""

import json
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import pytest

import feedline as fl
from tests.manual.running import run as run_page
from tests.ranks.launch import run

pytestmark = pytest.mark.slow

STREAM = fl.sequence([{"id": n} for n in range(23)]).shuffle().stream(lanes=4).batch(4)


def job(port, index, count):
    import jax

    early = fl.Loader(fl.sequence(range(8)).batch(8), workers=0)
    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(address, count, index, local_device_ids=[0], coordinator_bind_address=address)
    stream = fl.Loader(STREAM, workers=0)
    batches = iter(stream)
    first = [batch["id"].tolist() for batch in islice(batches, 2)]
    report = {"ids": next(iter(early)).tolist(), "state": stream.gather_state()}
    jax.distributed.initialize = lambda: None  # The page's call would look for a cluster.
    run_page("jax", names := {})
    return report | {
        "stream": first + [batch["id"].tolist() for batch in batches],
        "weights": names["weights"].tolist(),
    }


def launch(count):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with ThreadPoolExecutor(count) as threads:
        command = (sys.executable, "-m", __name__, str(port))
        finished = list(threads.map(lambda index: run(*command, str(index), str(count)), range(count)))
    assert [done.returncode for done in finished] == [0] * count, [done.stdout for done in finished]
    return [json.loads(done.stdout.partition("report ")[2].splitlines()[0]) for done in finished]


@pytest.fixture(scope="module")
def two():
    return launch(2)


def test_each_process_finds_its_own_shard(two):
    assert [report["ids"] for report in two] == [[0, 1, 2, 3], [4, 5, 6, 7]]


def test_a_stream_ends_together_and_its_state_holds_all_cursors(two):
    alone = fl.Loader(STREAM, workers=0)
    batches = iter(alone)
    steps = [batch["id"].tolist() for batch in islice(batches, 2)]
    assert [report["state"] for report in two] == [json.loads(json.dumps(alone.state_dict()))] * 2
    steps += [batch["id"].tolist() for batch in batches]
    assert [left + right for left, right in zip(*(report["stream"] for report in two), strict=True)] == steps


def test_the_manuals_program_trains_as_on_one_process(two):
    [alone] = launch(1)
    assert alone["weights"] == pytest.approx([1, 2, 3], abs=0.5)
    assert [report["weights"] for report in two] == [pytest.approx(alone["weights"], abs=1e-5)] * 2


if __name__ == "__main__":
    print("report", json.dumps(job(*map(int, sys.argv[1:]))), flush=True)
