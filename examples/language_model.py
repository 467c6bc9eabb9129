"""Trains a small causal language model from JSONL: tokenised once for all ranks, and batched by tokens.

    python examples/language_model.py [corpus.jsonl]
    torchrun --standalone --nproc-per-node 2 examples/language_model.py corpus.jsonl

Each line needs a "text". The losses are the same on 1, 2 or 4 ranks.
"""

import contextlib
import os
import sys
import tempfile
from pathlib import Path

import torch
import torch.distributed as dist
from tiny import END, byte_tokenizer, language_model, write_sums

import feedline as fl
from feedline.torch import Loader


def train(corpus: Path) -> None:
    tokens = fl.jsonl(corpus).select("text").map(fl.Tokenize(byte_tokenizer(), max_length=256, eos=True)).cache()
    batches = tokens.shuffle(seed=0).batch_by_tokens(512, per_step=4, collate=fl.Pad(END, labels="causal"))
    loader = Loader(batches, steps=20, loss_weight="labels")

    torch.manual_seed(0)
    model = language_model()
    if dist.is_initialized():
        model = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)

    step_loss = torch.zeros(())
    for number, batch in enumerate(loader, 1):
        weight = batch.pop("loss_weight")
        loss = model(**batch).loss * weight
        loss.backward()
        step_loss += loss.detach() / loader.shard.count
        if number % loader.accumulate == 0:
            optimizer.step()
            optimizer.zero_grad()
            if dist.is_initialized():
                dist.all_reduce(step_loss)
            if loader.shard.index == 0:
                print(f"step {number // loader.accumulate}: loss {step_loss:.3f}")
            step_loss.zero_()


if __name__ == "__main__":
    with contextlib.ExitStack() as stack:
        if "RANK" in os.environ:
            dist.init_process_group("gloo")
            stack.callback(dist.destroy_process_group)
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        train(Path(sys.argv[1]) if sys.argv[1:] else write_sums(folder / "sums.jsonl", 2000))
