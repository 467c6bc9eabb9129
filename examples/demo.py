"""Trains on 2 ranks, is killed mid-epoch, resumes on 3, and compares every step with an unbroken run."""

import argparse
import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import demo_data
import psutil
import torch
import train_images

import feedline as fl
from feedline import vision

EPOCHS, STEPS_AN_EPOCH, BATCH_SIZE = 3, 10, 48
SAVE_EVERY, KILL_AFTER = 4, 18
MOST_RANKS = 3
DEADLINE_SECONDS = 240

STEPS = EPOCHS * STEPS_AN_EPOCH
LAST_SAVED = KILL_AFTER - KILL_AFTER % SAVE_EVERY

Step = dict[str, Any]


class DemoError(Exception):
    """Ends the demo with a message."""


def demo(path: Path | None, scratch: Path) -> None:
    if path is None:
        count, origin = STEPS_AN_EPOCH * BATCH_SIZE, "drawn for this demo (DATA=path takes yours)"
        data = demo_data.draw(scratch, count)
    else:
        data, count, origin = demo_data.find(path, scratch)
    if count < MOST_RANKS:
        raise DemoError(f"{path}: the demo needs an image for each of {MOST_RANKS} ranks, and found {count}.")
    batch_size = min(BATCH_SIZE, count)
    say("Data", f"{count:,} images {origin}")
    decoder = vision.backend()
    say("Decoder", "Pillow, not the native one" if decoder == "pillow" else f"native (libjpeg-turbo, {decoder})")
    say("Loader", f"{loader_speed(data, batch_size):,.0f} images a second (random crop to 224, flip, normalised)")

    # One kind of device for all three runs, since a GPU may round the normalised pixels otherwise than a CPU.
    device, backend = ("cuda", "GPUs with NCCL") if torch.cuda.device_count() >= MOST_RANKS else ("cpu", "the CPU")
    say("Training", f"{EPOCHS} epochs of {STEPS_AN_EPOCH} steps of {batch_size} images, DDP on {backend}\n")
    job = [str(data.absolute()), f"--device={device}", f"--batch-size={batch_size}", f"--epochs={EPOCHS}"]
    job += [f"--steps={STEPS_AN_EPOCH}", f"--save-every={SAVE_EVERY}"]

    unbroken = train(1, [*job, f"--checkpoint={scratch / 'unbroken.pt'}"], scratch)
    say("1 rank", f"{summary(unbroken)}   unbroken")
    job.append(f"--checkpoint={scratch / 'broken.pt'}")
    killed = train(2, job, scratch, kill_after=KILL_AFTER)
    say("2 ranks", f"{summary(killed)}   killed by SIGKILL, mid-epoch")
    resumed = train(3, job, scratch)
    say("3 ranks", f"{summary(resumed)}   resumed from rank 0's checkpoint of step {LAST_SAVED}\n")

    if problems := differences(unbroken, killed, resumed):
        raise DemoError("\n".join(["The runs differ:", *problems]))
    say("Result", f"all {STEPS} steps held the same records and pixels as the unbroken run, in the same order")


def loader_speed(data: Path, batch_size: int) -> float:
    """Reads what the ranks will read, so a bad image is reported here, before any of them starts."""
    with fl.Loader(train_images.training_data(data, batch_size), shard=fl.Shard(0, 1), steps=STEPS) as loader:
        start = time.perf_counter()
        images = sum(len(batch["image"]) for batch in loader)
        return images / (time.perf_counter() - start)


def train(ranks: int, job: list[str], scratch: Path, kill_after: int | None = None) -> list[Step]:
    """Runs the training script, and returns what each of its steps held."""
    trace, output = scratch / f"steps-{ranks}.jsonl", scratch / f"output-{ranks}.txt"
    crash = [f"--kill-after={kill_after}"] if kill_after else []
    status = torchrun(ranks, [train_images.__file__, *job, f"--trace={trace}", *crash], output)
    said = output.read_text(errors="replace")
    if not trace.exists() or not ("Signal 9 (SIGKILL)" in said if kill_after else status == 0):
        raise DemoError(f"{said}\nThe {ranks}-rank run did not go as planned: torchrun's status is {status}.")
    return [json.loads(line) for line in trace.read_text().splitlines()]


def torchrun(ranks: int, script: list[str], output: Path) -> int:
    """Runs a script on the loopback interface, and leaves no process behind however it ends."""
    command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}", "--rdzv-backend=c10d"]
    command += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1", f"--log-dir={output.parent}", *script]
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    environment = os.environ | {"GLOO_SOCKET_IFNAME": loopback, "NCCL_SOCKET_IFNAME": loopback, "OMP_NUM_THREADS": "1"}
    deadline = time.monotonic() + DEADLINE_SECONDS
    with output.open("wb") as file:
        agent = psutil.Popen(command, env=environment, stdin=subprocess.DEVNULL, stdout=file, stderr=file)
    # torchrun gives each rank a session of its own, so no signal to a process group would reach them.
    started = {agent}
    try:
        while (status := agent.poll()) is None:
            if time.monotonic() > deadline:
                said = output.read_text(errors="replace")
                raise DemoError(f"{said}\nThe {ranks}-rank run did not end within {DEADLINE_SECONDS} seconds.")
            started.update(agent.children(recursive=True))
            time.sleep(0.1)
        return status
    finally:
        with contextlib.suppress(psutil.NoSuchProcess):
            agent.suspend()  # So that it starts no rank after the last look.
            started.update(agent.children(recursive=True))
        for process in started:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        psutil.wait_procs(started, timeout=5)


def differences(unbroken: list[Step], killed: list[Step], resumed: list[Step]) -> list[str]:
    """A line for each run that took the wrong steps, and for each step that differs from the unbroken run's."""
    expected = {step["step"]: step["records"] for step in unbroken}
    problems = []
    for name, run, first, last in (
        ("unbroken", unbroken, 1, STEPS),
        ("killed", killed, 1, KILL_AFTER),
        ("resumed", resumed, LAST_SAVED + 1, STEPS),
    ):
        if (taken := [step["step"] for step in run]) != list(range(first, last + 1)):
            problems.append(f"The {name} run should have taken steps {first} to {last}, and took {taken}.")
        problems += [
            f"Step {step['step']} of the {name} run held other records or pixels."
            for step in run
            if step["records"] != expected.get(step["step"])
        ]
    return problems


def summary(run: list[Step]) -> str:
    first, last = run[0], run[-1]
    taken = {step["step"] for step in run}
    bar = "".join("#" if step in taken else "." for step in range(1, STEPS + 1))
    return f"{bar}   steps {first['step']:2} to {last['step']}   loss {first['loss']:.2f} to {last['loss']:.2f}"


def say(topic: str, text: str) -> None:
    print(f"{topic:<10}{text}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path, help="a list of `name label` lines, or a folder of images")
    path = parser.parse_args().data
    for number in (signal.SIGTERM, signal.SIGHUP):  # These then clean up, as Ctrl-C does.
        signal.signal(number, signal.default_int_handler)
    try:
        with tempfile.TemporaryDirectory(prefix="feedline-demo-") as scratch:
            # The listing of a temporary folder would otherwise stay in the user's cache for ever.
            os.environ.setdefault("FEEDLINE_CACHE", os.path.join(scratch, "cache"))
            demo(path and path.expanduser(), Path(scratch))
    except (DemoError, fl.DataError, OSError) as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
