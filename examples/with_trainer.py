"""Hugging Face Trainer on token batches: the import changes, and nothing is patched.

python examples/with_trainer.py
torchrun --standalone --nproc-per-node 2 examples/with_trainer.py
"""

import tempfile
from pathlib import Path

import torch
from tiny import END, byte_tokenizer, language_model, write_sums
from transformers import TrainingArguments

import feedline as fl
from feedline.hf import Trainer

with tempfile.TemporaryDirectory() as folder:
    corpus = write_sums(Path(folder, "sums.jsonl"), 600)
    tokens = fl.jsonl(corpus).map(fl.Tokenize(byte_tokenizer(), eos=True)).cache()
    pad = fl.Pad(END, labels="causal")
    trainer = Trainer(
        language_model(),
        TrainingArguments(folder, learning_rate=1e-2, num_train_epochs=1, use_cpu=not torch.cuda.is_available()),
        train_dataset=tokens[:500].shuffle(seed=0).batch_by_tokens(512, collate=pad),
        eval_dataset=tokens[500:].batch_by_tokens(512, collate=pad),
    )
    before = trainer.evaluate()["eval_loss"]
    trainer.train()
    print(f"loss {before:.3f} before, and loss {trainer.evaluate()['eval_loss']:.3f} after")
