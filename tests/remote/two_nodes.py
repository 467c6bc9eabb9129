"""A torchrun job on two nodes of two ranks, whose steps must equal one process's. It is not part of the suite.

    sudo python -m tests.remote.two_nodes

Each node is a network namespace with its own cache. One veth pair joins them, and neither has any other route. The S3
server runs on the first. It needs Linux and iproute2, and removes the namespaces when it ends.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import feedline as fl
from tests.ranks.launch import run
from tests.remote.servers import Proxy, s3_server

ADDRESSES, LINK, RANKS_A_NODE = ("10.200.0.1", "10.200.0.2"), "feedline0", 2
FILES, ROWS, LANES, STEP = 128, 50, 8, 32
MYSELF = [sys.executable, "-m", "tests.remote.two_nodes"]


def pipelines(where, **options):
    data = fl.jsonl(where, **options).shuffle(0, window=2, lanes=LANES)
    packed = data.stream().filter(lambda row: row["input_ids"][0] % 5).pack(64)
    return {"dataset": data.batch(STEP, collate=fl.Pad(0)), "stream": packed.batch(STEP)}


def rows_of(batch):
    """Less padding, which differs with the cut, and less a stream's filler."""
    valid = batch["valid"].tolist() if "valid" in batch else [True] * len(batch["input_ids"])
    rows = zip(batch["input_ids"].tolist(), valid, strict=True)
    return [[token for token in row if token] for row, is_valid in rows if is_valid]


def be_a_rank(folder, url, options):
    import torch.distributed as dist

    from feedline.torch import Loader

    dist.init_process_group("gloo")
    found = {}
    for name, data in pipelines(url, index=f"{url}.index", storage_options=json.loads(options)).items():
        with Loader(data, workers=1) as loader:
            found[name] = [rows_of(batch) for batch in loader]
    Path(folder, f"{dist.get_rank()}.json").write_text(json.dumps(found))
    dist.barrier()
    dist.destroy_process_group()


class LinkProxy(Proxy):
    """Listens on the first node's end of the link."""

    def __init__(self, upstream):
        super().__init__(upstream)
        self.endpoint = f"http://{ADDRESSES[0]}:{self.server_port}"

    def server_bind(self):
        self.server_address = ADDRESSES[0], 0
        self.socket.bind(self.server_address)
        self.server_port = self.socket.getsockname()[1]


def write_corpus(folder):
    draw = random.Random(0)
    folder.mkdir()
    for file in range(FILES):
        rows = ({"input_ids": draw.choices(range(1, 50_000), k=draw.randint(1, 60))} for _ in range(ROWS))
        (folder / f"{file:03}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return sum(path.stat().st_size for path in folder.iterdir())


def conduct(*namespaces):
    """Runs in the first namespace."""
    with ExitStack() as stack:
        folder, s3 = Path(stack.enter_context(tempfile.TemporaryDirectory())), stack.enter_context(s3_server())
        os.environ["FEEDLINE_CACHE"] = str(folder / "cache")
        size, url = write_corpus(folder / "corpus"), s3.upload(folder / "corpus")
        fl.write_index(fl.jsonl(url, storage_options=s3.options()), f"{url}.index")
        proxies = [stack.enter_context(LinkProxy(s3.endpoint)) for _ in namespaces]

        def be_a_node(node):
            command = ["ip", "netns", "exec", namespaces[node], "env", f"GLOO_SOCKET_IFNAME={LINK}"]
            command += [f"FEEDLINE_CACHE={folder}/cache-{node}", sys.executable, "-m", "torch.distributed.run"]
            command += ["--nnodes=2", f"--node-rank={node}", f"--nproc-per-node={RANKS_A_NODE}"]
            command += [f"--master-addr={ADDRESSES[0]}", f"--local-addr={ADDRESSES[node]}", f"--log-dir={folder}/logs"]
            return run(*command, *MYSELF[1:], "rank", str(folder), url, json.dumps(s3.options(proxies[node])))

        for done in list(stack.enter_context(ThreadPoolExecutor(2)).map(be_a_node, range(2))):
            assert done.returncode == 0, done.stdout
        ranks = [json.loads((folder / f"{rank}.json").read_text()) for rank in range(2 * RANKS_A_NODE)]
        for name, data in pipelines(folder / "corpus").items():
            steps = [[row for part in step for row in part] for step in zip(*(r[name] for r in ranks), strict=True)]
            assert steps == [rows_of(batch) for batch in fl.Loader(data, workers=0)], f"The {name}'s steps differ."
            print(f"The {name}'s {len(steps)} steps equal those of one process on the local copy.")
        for node, proxy in enumerate(proxies):
            print(f"Node {node} fetched {proxy.bytes:,} bytes of {size:,}, in {proxy.requests} requests.")


def ip(*arguments):
    subprocess.run(["ip", *arguments], check=True, timeout=30)


def main():
    first, second = namespaces = [f"feedline-{os.getpid()}-{node}" for node in range(2)]
    with ExitStack() as stack:
        for namespace in namespaces:
            ip("netns", "add", namespace)
            stack.callback(ip, "netns", "delete", namespace)
        ip("link", "add", LINK, "netns", first, "type", "veth", "peer", "name", LINK, "netns", second)
        for namespace, address in zip(namespaces, ADDRESSES, strict=True):
            ip("-n", namespace, "address", "add", f"{address}/30", "dev", LINK)
            for link in ("lo", LINK):
                ip("-n", namespace, "link", "set", link, "up")
        done = run("ip", "netns", "exec", first, *MYSELF, "conduct", *namespaces, deadline=400)
    print(done.stdout, end="")
    return done.returncode


if __name__ == "__main__":
    role, *arguments = sys.argv[1:] or ["main"]
    sys.exit({"main": main, "conduct": conduct, "rank": be_a_rank}[role](*arguments))
