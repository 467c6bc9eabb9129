"""Loaders that outlive their process group, or run in a rank's forked children, under `torch.multiprocessing`."""

import json
import multiprocessing
import socket
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest

import feedline as fl
from tests.ranks.launch import run

pytestmark = pytest.mark.slow

RECORDS = fl.sequence([{"id": n} for n in range(8)])


def ids(loader):
    return [batch["id"].tolist() for batch in loader]


def in_a_child(_):
    return [ids(fl.Loader(RECORDS.batch(8), shard=(0, 1))) for _ in range(20)]


def job(rank, folder, ports):
    import torch.distributed as dist

    from feedline.torch import Loader

    def start(port):
        dist.init_process_group("gloo", f"tcp://127.0.0.1:{port}", rank=rank, world_size=2)

    start(ports[0])
    of_group, stream = Loader(RECORDS.batch(4), shard=dist.group.WORLD), Loader(RECORDS.stream(1).batch(2))
    report = {"first": [ids(of_group), ids(stream)]}
    of_group.close()
    with ProcessPoolExecutor(3, multiprocessing.get_context("fork")) as children:
        report["children"] = list(children.map(in_a_child, range(3)))
    dist.barrier()
    dist.destroy_process_group()
    report["destroyed"] = [of_group.gather_state() == of_group.state_dict(), ids(of_group)]
    start(ports[1])
    report["again"] = [ids(of_group), ids(stream)]
    dist.barrier()
    Path(folder, f"{rank}.json").write_text(json.dumps(report))


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lifetimes")
    done = run(sys.executable, "-m", __name__, str(folder), deadline=90)
    assert done.returncode == 0, done.stdout
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in range(2)]


def test_a_ranks_forked_children_run_loaders_of_their_own(ranks):
    assert [report["children"] for report in ranks] == [[[[list(range(8))]] * 20] * 3] * 2


def test_loaders_go_on_after_their_group_is_destroyed_and_started_again(ranks):
    for rank, report in enumerate(ranks):
        dataset = [[start + 2 * rank, start + 2 * rank + 1] for start in (0, 4)]
        assert report["first"] == report["again"] == [dataset, [[n] for n in range(rank, 8, 2)]]
        assert report["destroyed"] == [True, dataset]


if __name__ == "__main__":
    import torch

    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        free = [server.getsockname()[1] for server in (first, second)]
    torch.multiprocessing.start_processes(job, (sys.argv[1], free), 2, start_method="fork")
