"""What the ranks do under Trainer. A launch costs seconds, so each job reports on many things."""

import os
from functools import partial
from pathlib import Path

import torch
import transformers

import feedline as fl
from feedline.hf import Trainer, TrainerMixin
from feedline.torch import Loader
from tests.frameworks.regression import Regression, records, weights
from tests.tokens import WORDS, random_documents

CAUSAL = fl.Pad(0, labels="causal")
DOCUMENTS = fl.sequence([{"input_ids": [2, *tokens], "name": "x"} for tokens in random_documents(21, longest=20)])
RANKS = int(os.environ.get("WORLD_SIZE", 1))


def arguments(folder, kind=transformers.TrainingArguments, **options):
    plain = {"optim": "sgd", "learning_rate": 0.1, "lr_scheduler_type": "constant", "max_grad_norm": 0}
    quiet = {"use_cpu": True, "disable_tqdm": True, "num_train_epochs": 2, "save_steps": 3}
    return kind(str(folder), **plain | quiet | options)


def language_model(**options):
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=WORDS, **sizes, **options))


def runs():
    """A model, its data and its arguments, such that a step is the same on 1 and 2 ranks."""
    per_device, accumulate = "per_device_train_batch_size", "gradient_accumulation_steps"
    lengths = fl.sequence([list(range(2, 13)), list(range(2, 103))])
    endless = fl.mix({"a": records(5).shuffle(), "b": records(9)}, {"a": 1, "b": 2})
    return {
        "64 ids": (Regression, records(64), {per_device: 8 // RANKS}),
        "a record a rank": (Regression, records(21), {per_device: 2 // RANKS, accumulate: 2}),
        "uneven batches": (Regression, records(19).shuffle().batch(7), {accumulate: 2}),
        "a loader": (Regression, Loader(records(19).shuffle().batch(7), steps=4), {}),
        "endless": (Regression, endless, {per_device: 2 // RANKS, "max_steps": 8}),
        "tokens": (
            language_model,
            DOCUMENTS.shuffle().batch_by_tokens(40, 2, collate=CAUSAL),
            {accumulate: 2 // RANKS},
        ),
        "11 and 101 tokens": (language_model, lengths.batch(2, collate=CAUSAL), {"num_train_epochs": 4}),
    }


def trained(folder, name, resume=None, **more):
    build, data, options = runs()[name]
    trainer = Trainer(build(), arguments(folder / name, **options | more), train_dataset=data)
    metrics = trainer.train(resume and str(resume / name / "checkpoint-3")).metrics
    return {"weights": weights(trainer.model), "seen": getattr(trainer.model, "seen", None), "metrics": metrics}


def tagger():
    """It takes `num_items_in_batch`, and ignores it."""
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    exact = {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0, "num_labels": WORDS}
    return transformers.BertForTokenClassification(transformers.BertConfig(vocab_size=WORDS, **sizes, **exact))


class IgnoresCount(Trainer):
    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        outputs = model(**inputs)
        return (outputs.loss, outputs) if return_outputs else outputs.loss


class NeedsCount(Trainer):
    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        labels = inputs.pop("labels")
        outputs = model(**inputs)
        loss = summed_loss(outputs, labels, num_items_in_batch)
        return (loss, outputs) if return_outputs else loss


def summed_loss(outputs, labels, num_items_in_batch):
    logits = outputs.logits[:, :-1].transpose(1, 2)
    return torch.nn.functional.cross_entropy(logits, labels[:, 1:], reduction="sum") / num_items_in_batch


def by_loss(folder):
    """Steps of 10, 10 and 1 records, so the last has filler."""
    report = {}
    for name, (kind, build, collate, options) in {
        "tagger": (Trainer, tagger, CAUSAL, {}),
        "ignores the count": (IgnoresCount, language_model, CAUSAL, {}),
        "needs the count": (NeedsCount, language_model, CAUSAL, {}),
        "a function": (partial(Trainer, compute_loss_func=summed_loss), language_model, CAUSAL, {}),
        "ranks count alone": (Trainer, language_model, CAUSAL, {"average_tokens_across_devices": False}),
        "varlen": (Trainer, language_model, fl.Varlen(), {}),
    }.items():
        data, model = DOCUMENTS.select("input_ids").batch(10, collate=collate), build()
        args = arguments(folder, gradient_accumulation_steps=2, num_train_epochs=1, save_strategy="no", **options)
        trainer = kind(model, args, train_dataset=data)
        metrics = trainer.train().metrics | trainer.evaluate(data)
        report[name] = {"weights": weights(model), **metrics}
    return report


def collate_by_name(rows):
    return transformers.default_data_collator([{"image": row["image"], "label": row["label"]} for row in rows])


def evaluated(folder):
    def last(results):
        return {"last": float(results.label_ids[-1].max()), "count": len(results.predictions)}

    def summed(results, compute_result, sizes=[]):  # noqa: B006
        sizes.append(len(results.predictions))
        return {"count": sum(sizes)} if compute_result else {}

    cases = {
        "21 records": (Regression(), records(21), {"per_device_eval_batch_size": 4}),
        "label_ids": (Regression(), records(21).rename(label="label_ids"), {}),
        "1 record": (Regression(), records(1), {}),
        "padded": (Regression(), records(21).batch(8, last="pad"), {}),
        "documents": (language_model(), DOCUMENTS.batch(5, collate=CAUSAL), {}),
        "tokens": (language_model(), DOCUMENTS.batch_by_tokens(40, collate=CAUSAL), {}),
    }
    report = {}
    for name, (model, data, options) in cases.items():
        trainer = Trainer(model, arguments(folder, **options), eval_dataset={"a": data}, compute_metrics=last)
        output = trainer.predict(data)
        first = (output.predictions[:, 1, 0] if output.predictions.ndim == 3 else output.predictions).tolist()
        report[name] = {"first": first, **trainer.evaluate(), **output.metrics}
    trainer = Trainer(Regression(), arguments(folder, batch_eval_metrics=True), compute_metrics=summed)
    return report | {"by batch": trainer.evaluate(records(21))}


class OnPatches(torch.nn.Module):
    """Takes all images' patches end to end, as vision-language models do."""

    def __init__(self):
        super().__init__()
        self.scale = torch.nn.Parameter(torch.ones(()))

    def forward(self, patches, counts, labels):
        sums = torch.stack([part.sum() for part in patches.split(counts.tolist())]) * self.scale
        return {"loss": (sums - labels).square().mean(), "sums": sums, "patches": patches}


def join_patches(rows):
    patches = torch.cat([torch.tensor(row["patches"]) for row in rows])
    counts, labels = [len(row["patches"]) for row in rows], [row["label"] for row in rows]
    return {"patches": patches, "counts": torch.tensor(counts), "labels": torch.tensor(labels)}


PATCHES = [[1.0], [2.0, 3.0, 4.0], [5.0, 6.0], [7.0, 8.0], [9.0, 10.0, 11.0]]


def on_patches(folder):
    """On 2 ranks the last step has a filler, and one batch has as many patches as Trainer expects records.

    It predicts before it trains, which must not cost the model its DDP wrapper.
    """

    def counted(results):
        return {"losses": len(results.losses)}

    data = fl.sequence([{"patches": patches, "label": 1.0} for patches in PATCHES])
    options = {"per_device_eval_batch_size": 4, "include_for_metrics": ["loss"], "label_names": ["labels"]}
    args = arguments(folder, num_train_epochs=1, learning_rate=1e-3, **options)
    loader = Loader(data.batch(4, collate=join_patches), workers=0)
    trainer = Trainer(OnPatches(), args, train_dataset=loader, compute_metrics=counted)
    output = trainer.predict(loader)
    trainer.train()
    sums, patches = (part.tolist() for part in output.predictions)
    return {"sums": sums, "patches": patches, "scale": trainer.model.scale.item(), **output.metrics}


def generated(folder):
    class Seq2SeqTrainer(TrainerMixin, transformers.Seq2SeqTrainer):
        pass

    torch.manual_seed(0)
    sizes = {"d_model": 8, "d_ff": 8, "d_kv": 4, "num_layers": 1, "num_heads": 2, "decoder_start_token_id": 0}
    model = transformers.T5ForConditionalGeneration(transformers.T5Config(vocab_size=WORDS, **sizes))
    data = fl.sequence([{"input_ids": tokens, "labels": tokens[:3], "name": "x"} for tokens in random_documents(5)])
    options = {"predict_with_generate": True, "generation_max_length": 4, "per_device_eval_batch_size": 2}
    trainer = Seq2SeqTrainer(model, arguments(folder, transformers.Seq2SeqTrainingArguments, **options), fl.Pad(0))
    output = trainer.predict(data)
    return {"tokens": output.predictions.tolist(), "loss": output.metrics["test_loss"]}


def failure(call):
    try:
        call()
    except (ValueError, TypeError) as error:
        return f"{type(error).__name__}: {error}"
    return "no error"


def job(folder, saved):
    """`saved` holds the checkpoints of 2 ranks, which make them first."""
    folder, saved = Path(folder), Path(saved)
    report = {"unbroken": {name: trained(folder, name) for name in runs()}}
    torch.distributed.barrier() if RANKS > 1 else None
    report["resumed"] = {name: trained(folder / "resumed", name, saved) for name in runs()}
    report |= {"evaluated": evaluated(folder), "generated": generated(folder), "by loss": by_loss(folder)}
    report["patches"] = on_patches(folder)
    if RANKS > 1:
        shapes = fl.sequence([[2] * 6] * 2 + [[3] * 3] * 5).batch_by_tokens(15, collate=CAUSAL)
        report["shapes"] = Trainer(language_model(), arguments(folder), train_dataset=shapes).train().global_step
        stock = transformers.Trainer(
            Regression(), arguments(folder), train_dataset=records(64).rename(image="pixel_values")
        )
        stock.train()
        return report | {"stock": stock.model.seen}

    def train(data, **options):
        return lambda: Trainer(Regression(), arguments(folder, **options), train_dataset=data).train()

    collating = Trainer(Regression(), arguments(folder), collate_by_name, records(64))
    collating.train()
    return report | {
        "accumulated": trained(folder / "other", "11 and 101 tokens", gradient_accumulation_steps=2)["weights"],
        "collated": weights(collating.model),
        "errors": {
            "ignore_data_skip=True": failure(lambda: trained(folder, "64 ids", saved, per_device_train_batch_size=4)),
            "Set gradient_accumulation_steps to 2": failure(train(Loader(records(8).batch(4), accumulate=2))),
            "Leave shard= out": failure(train(Loader(records(8).batch(4), shard=(0, 2)))),
            "feedline.torch.Loader": failure(train(fl.Loader(records(8).batch(4)))),
            "takes none of the fields": failure(train(records(8).select("path"))),
            "List it first": failure(lambda: type("Wrong", (transformers.Trainer, TrainerMixin), {})),
        },
    }
