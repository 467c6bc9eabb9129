"""What each page's code takes for given. A page with no function here takes nothing."""

import json
import os
from pathlib import Path

import feedline as fl
from examples.tiny import byte_tokenizer, language_model


def for_page(page):
    return globals()[page]() if page in globals() else {}


def _tokens():
    return fl.jsonl("corpus/0.jsonl")[:24].map(fl.Tokenize(byte_tokenizer()))


def _training():
    import torch

    model, pad = language_model(), fl.Pad(0, labels="causal")
    train, val = _tokens().shuffle().batch(8, collate=pad), _tokens().batch(8, collate=pad)
    return {"model": model, "optimizer": torch.optim.AdamW(model.parameters()), "train": train, "val": val, "epochs": 2}


def sound():
    from tests.manual.recipe_sound import prepare

    prepare(Path.cwd())
    return {}


def sources():
    return {"fl": fl, "Path": Path}


def text():
    return _training() | {"tokenizer": byte_tokenizer(), "pad_id": 0}


def tokenize():
    return {"tokenizer": byte_tokenizer(), "pad_id": 0}


def caching():
    return {"tokenizer": byte_tokenizer(), "find_all_annotations": lambda: ["a", "b"], "parse": lambda path: [[1, 2]]}


def streams():
    given = {"is_clean": lambda record: len(record["input_ids"]) > 12, "paths": range(99), "parse": range}
    return given | {"tokenizer": byte_tokenizer()}


def cloud():
    return {"tokenizer": byte_tokenizer(), "minio_url": os.environ["AWS_ENDPOINT_URL"]}


def dataloader():
    return {"train": fl.sequence(range(999))}


def migrating():
    import torch

    dataset = torch.utils.data.TensorDataset(torch.rand(99, 3, 8, 8), torch.arange(99))
    return {"dataset": dataset, "tokenizer": byte_tokenizer()}


def dali():
    from nvidia.dali import fn, pipeline_def

    @pipeline_def(batch_size=8, num_threads=1, device_id=None)
    def read():
        data, label = fn.readers.file(file_list="train.txt", name="reader", pad_last_batch=True)
        return fn.decoders.image(data), label

    return {"pipeline": read()}


def trainer():
    from transformers import TrainingArguments

    return _training() | {"tokens": _tokens(), "args": TrainingArguments("out", use_cpu=True)}


def trl():
    from tests.frameworks.trl_jobs import model, records, tokenizer

    for part in (model(), tokenizer()):
        part.save_pretrained("Qwen/Qwen3-0.6B")  # A folder of that name is taken before the Hub is asked.
    for name, kind in {"chats/0": "messages", "chats-val": "messages", "pairs": "chat pairs"}.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(f"{name}.jsonl").write_text("\n".join(map(json.dumps, records(kind))))
    return {}


def accelerate():
    from accelerate import Accelerator

    return _training() | {"accelerator": Accelerator(cpu=True, gradient_accumulation_steps=2)}


def lightning():
    import lightning as L

    from tests.manual.my_models import LanguageModel

    given = _training() | {"model": LanguageModel(), "MyModule": LanguageModel}
    trainer, fabric = L.Trainer(accelerator="cpu", max_epochs=2, logger=False), L.Fabric(accelerator="cpu")
    return given | {
        "test": given["val"],
        "trainer": trainer,
        "fabric": fabric,
        "resuming": Path("fabric.ckpt").exists(),
    }


def deepspeed():
    import torch

    zero = {"zero_optimization": {"stage": 2}}
    Path("zero.json").write_text(json.dumps(zero | {"train_micro_batch_size_per_gpu": "auto"}))
    return _training() | {
        "torch": torch,
        "make_model": language_model,
        "other_arguments": {"use_cpu": True, "ddp_backend": "gloo"},
        "config": zero | {"train_batch_size": 8, "gradient_accumulation_steps": 2},
        "rows": _tokens().pack(16),
    }
