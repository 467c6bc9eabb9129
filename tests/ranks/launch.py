"""Runs a function or a script on real gloo ranks under torchrun, on loopback and with a deadline."""

import contextlib
import gc
import importlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[2]
DEADLINE_SECONDS = 240  # Under pytest's own timeout, so that a hang is reported with the ranks' output.


def launch(function, ranks, *args, **options):
    """What `function(*args)` returns on each rank, in the ranks' order. Arguments and results travel as JSON.

    The function must be at the top level of a module. It starts the process group itself, or leaves that to a
    framework; the group is closed for it.
    """
    with tempfile.TemporaryDirectory() as folder:
        call = {"module": function.__module__, "function": function.__name__, "args": args}
        Path(folder, "call.json").write_text(json.dumps(call, default=os.fspath))
        done = torchrun(ranks, "--module", __name__, folder, **options)
        if done.returncode != 0:
            raise RuntimeError(f"{function.__name__} failed on {ranks} ranks:\n{done.stdout}")
        return [json.loads(Path(folder, f"{rank}.json").read_text()) for rank in range(ranks)]


def torchrun(ranks, *script, **options):
    """Runs a script with its arguments on `ranks` ranks, as `run` does."""
    with tempfile.TemporaryDirectory() as logs:
        flags = [f"--nproc-per-node={ranks}", f"--log-dir={logs}"]
        flags += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
        return run(sys.executable, "-m", "torch.distributed.run", *flags, *script, **options)


def run(*command, deadline=DEADLINE_SECONDS, gpu=False):
    """The finished command, with stderr in its stdout. Raises if it is late, or if it leaves a process running.

    Either way, everything that it started is killed. It sees no GPU unless `gpu` is set.
    """
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    environment = os.environ | {"GLOO_SOCKET_IFNAME": loopback, "NCCL_SOCKET_IFNAME": loopback, "OMP_NUM_THREADS": "1"}
    environment |= {} if gpu else {"CUDA_VISIBLE_DEVICES": ""}
    paths = [*filter(None, [os.environ.get("PYTHONPATH")]), str(ROOT / "tests/ranks/startup")]
    environment["PYTHONPATH"] = os.pathsep.join(paths)
    end = time.monotonic() + deadline
    with tempfile.TemporaryFile("w+", errors="replace") as file:
        parent = psutil.Popen(command, cwd=ROOT, env=environment, stdin=subprocess.DEVNULL, stdout=file, stderr=file)
        # torchrun gives each rank a session of its own, so no signal to a process group would reach them.
        started = set()
        try:
            while (status := parent.poll()) is None and time.monotonic() < end:
                started.update(parent.children(recursive=True))
                time.sleep(0.1)
            left = [] if status is None else _still_running(started)
        finally:
            _kill(parent, started)
        file.seek(0)
        output = file.read()
    if status is None:
        raise TimeoutError(f"{command} did not end within {deadline} seconds:\n{output}")
    if left:
        raise RuntimeError(f"{command} left {left} running:\n{output}")
    return subprocess.CompletedProcess(command, status, output)


def _still_running(processes):
    running = []
    for process in psutil.wait_procs(processes, timeout=2)[1]:
        with contextlib.suppress(psutil.NoSuchProcess):
            if process.status() != psutil.STATUS_ZOMBIE:
                running.append(process)
    return running


def _kill(parent, started):
    with contextlib.suppress(psutil.NoSuchProcess):
        parent.suspend()  # So that it starts nothing after the last look.
        started.update(parent.children(recursive=True))
    for process in (parent, *started):
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    psutil.wait_procs([parent, *started], timeout=5)


def _be_a_rank(folder):
    call = json.loads((folder / "call.json").read_text())
    result = getattr(importlib.import_module(call["module"]), call["function"])(*call["args"])
    (folder / f"{os.environ['RANK']}.json").write_text(json.dumps(result))
    distributed = sys.modules.get("torch.distributed")
    if distributed is not None and distributed.is_initialized():
        distributed.barrier()  # A rank that left early would cut off one that is still in its last collective.
        distributed.destroy_process_group()
        # After DDP, gloo's threads outlive the group. One that frees a tensor while Python exits aborts the rank.
        time.sleep(0.1)
    gc.freeze()  # It spares the seconds of collecting the frameworks at exit. Scripts and examples exit as users' do.


if __name__ == "__main__":
    _be_a_rank(Path(sys.argv[1]))
