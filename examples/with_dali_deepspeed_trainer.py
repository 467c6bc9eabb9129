"""DALI decodes, DeepSpeed shards the model under ZeRO 3, and Hugging Face Trainer runs the loop.

torchrun --standalone --nproc-per-node 2 examples/with_dali_deepspeed_trainer.py
"""

import tempfile
from pathlib import Path

import deepspeed
import torch
from demo_data import COLOURS, draw
from transformers import TrainingArguments, ViTConfig, ViTForImageClassification

import feedline as fl
from feedline.dali import Loader
from feedline.hf import Trainer
from feedline.vision import IMAGENET, Decode

ON_CPU = {} if torch.cuda.is_available() else {"use_cpu": True, "ddp_backend": "gloo"}
if ON_CPU:
    deepspeed.ops.__compatible_ops__ = {}  # Saves compiling CPU kernels that training does not use.

ZERO_3 = {
    "train_micro_batch_size_per_gpu": "auto",
    "gradient_accumulation_steps": "auto",
    "zero_optimization": {"stage": 3, "reduce_bucket_size": "auto"},
}
SIZES = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
torch.manual_seed(0)
model = ViTForImageClassification(ViTConfig(image_size=32, patch_size=8, num_labels=len(COLOURS), **SIZES))


def count_right(results):
    return {"right": (results.predictions.argmax(1) == results.label_ids).sum(), "count": len(results.predictions)}


with tempfile.TemporaryDirectory() as folder:
    images = fl.file_list(draw(Path(folder), 117))
    train = images[:96].shuffle(seed=0).map(Decode(32, crop="random", flip=True, normalize=IMAGENET)).batch(16)
    val = images[96:].map(Decode(32, normalize=IMAGENET)).batch(16)
    args = TrainingArguments(folder, deepspeed=ZERO_3, learning_rate=1e-2, save_strategy="no", **ON_CPU)
    trainer = Trainer(model, args, train_dataset=Loader(train), eval_dataset=Loader(val), compute_metrics=count_right)
    trainer.train()
    metrics = trainer.evaluate()
    trainer.accelerator.print(f"{metrics['eval_right']} of {metrics['eval_count']} right")
    trainer.accelerator.end_training()
