"""Trains a small image classifier with DDP, and goes on from its checkpoint on any number of ranks.

torchrun --nproc-per-node 2 examples/train_images.py train.txt --checkpoint last.pt
"""

import argparse
import json
import os
import signal
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
import xxhash
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import feedline as fl
from feedline.torch import Loader
from feedline.vision import IMAGENET, Decode

CLASSES = 1000


def training_data(path: Path, batch_size: int) -> fl.Dataset:
    """Steps of `batch_size` images over all ranks, from a folder of class folders or a list of `name label` lines."""
    images = fl.image_folder(path) if path.is_dir() else fl.file_list(path)
    decode = Decode(224, crop="random", flip=True, normalize=IMAGENET)
    return images.shuffle(seed=0).map(decode).batch(batch_size, last="drop")


def train(args: argparse.Namespace, device: torch.device) -> None:
    loader = Loader(training_data(args.data, args.batch_size), device=device, steps=args.steps)
    model = network().to(device)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    parts = {"model": model, "optimizer": optimizer, "loader": loader}

    step = 0
    if args.checkpoint.exists():
        saved = torch.load(args.checkpoint, map_location="cpu")
        step = saved["step"]
        for name, part in parts.items():
            part.load_state_dict(saved[name])

    replica = DistributedDataParallel(model)
    while loader.epoch < args.epochs:
        for batch in loader:
            labels = batch["label"] % CLASSES  # Any labels will do for this toy network.
            loss = nn.functional.cross_entropy(replica(batch["image"]), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            step += 1

            # One rank's state of the loader is the whole job's.
            if step % args.save_every == 0 and dist.get_rank() == 0:
                save({"step": step} | {name: part.state_dict() for name, part in parts.items()}, args.checkpoint)
            if args.trace:
                trace(args.trace, step, batch, loss.item())
            if step == args.kill_after and dist.get_rank() == 0:
                os.kill(os.getpid(), signal.SIGKILL)


def network() -> nn.Module:
    torch.manual_seed(0)
    return nn.Sequential(
        nn.Conv2d(3, 16, kernel_size=8, stride=8),
        nn.ReLU(),
        nn.Conv2d(16, 32, kernel_size=3, stride=2),
        nn.ReLU(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(32, CLASSES),
    )


def save(checkpoint: dict[str, Any], path: Path) -> None:
    """A crash at any moment leaves the old checkpoint or the new one, never half of one."""
    partial = path.with_name(path.name + ".partial")
    with partial.open("wb") as file:
        torch.save(checkpoint, file)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


def trace(path: Path, step: int, batch: dict[str, Any], loss: float) -> None:
    """Appends a line with the step's loss, and each record's name, label and digest of pixels in the ranks' order."""
    digests = [xxhash.xxh3_64_hexdigest(image.tobytes()) for image in batch["image"].cpu().numpy()]
    mine = list(zip(batch["path"], batch["label"].tolist(), digests, strict=True))
    shards: list[Any] = [None] * dist.get_world_size()
    dist.all_gather_object(shards, (mine, loss * len(mine)))
    if dist.get_rank() == 0:
        records = [record for part, _ in shards for record in part]
        mean_loss = sum(total for _, total in shards) / len(records)
        with path.open("a") as file:
            print(json.dumps({"step": step, "loss": mean_loss, "records": records}), file=file)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a list of `name label` lines, or a folder of class folders")
    parser.add_argument("--checkpoint", type=Path, required=True, help="resumed from if it exists")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--batch-size", type=int, default=48, help="images in a step, over all ranks")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--steps", type=int, help="steps in an epoch; by default one pass over the data")
    parser.add_argument("--save-every", type=int, default=100, help="steps between checkpoints")
    parser.add_argument("--trace", type=Path, help="a JSON Lines file for what each step held")
    parser.add_argument("--kill-after", type=int, help="the step after which rank 0 gets SIGKILL, to try a crash")
    args = parser.parse_args()

    device = torch.device("cpu")
    if args.device == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if args.device == "cuda" else "gloo")
    train(args, device)
    dist.barrier()  # A rank that left early would cut off one that is still in its last collective.
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
