"""Tiny models and records for TRL's trainers, plain loops to compare them with, and what ranks run."""

import copy
import functools
import gc
import importlib.metadata
import random
from contextlib import contextmanager
from unittest import mock

import datasets
import peft
import torch
import transformers
import trl
from tokenizers import processors

import feedline as fl
import feedline.trl
from tests.tokens import EOS, WORDS, as_text, word_tokenizer

RATE, BETA = 0.5, 0.1
BOS, USER, ASSISTANT = 2, 3, 4
TEMPLATE = (
    "{% for tool in tools or [] %}{{ tool.name }} {% endfor %}{{ extra }} {% for turn in messages %}"
    "{% set text = turn.content if turn.content is string else turn.content[0].text %}"
    "{% if turn.role == 'assistant' %}w4 {% generation %}{{ text }} <eos> {% endgeneration %}"
    "{% else %}w3 {{ text }} {% endif %}{% endfor %}{% if add_generation_prompt %}w4 {% endif %}"
)


def tokenizer():
    words = word_tokenizer()
    words.post_processor = processors.TemplateProcessing("w2 $A", special_tokens=[("w2", BOS)])
    return transformers.PreTrainedTokenizerFast(tokenizer_object=words, eos_token="<eos>", chat_template=TEMPLATE)


def model(moe=False):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "initializer_range": 0.3}
    sizes |= {"vocab_size": WORDS, "num_attention_heads": 2, "num_key_value_heads": 2}
    if moe:
        return transformers.MixtralForCausalLM(transformers.MixtralConfig(router_aux_loss_coef=1.0, **sizes))
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes))


def lora():
    return peft.LoraConfig(r=2, target_modules=["q_proj", "v_proj"], task_type="CAUSAL_LM")


def records(kind, count=8):
    dice = random.Random(kind)

    def tokens():
        return [dice.randrange(5, WORDS) for _ in range(dice.randint(1, 7))]

    def text():
        return f"{as_text(tokens())} "

    def turns(*roles):
        return [{"role": role, "content": text()} for role in roles]

    def masked(name):
        prompt, answer = tokens(), tokens()
        mask = [-100] * len(prompt) + answer if name == "labels" else [0] * len(prompt) + [1] * len(answer)
        return {"input_ids": prompt + answer, name: mask}

    def with_start(start, more):
        return {"chosen": start + more(), "rejected": start + more()}

    make = {
        "text": lambda: {"text": text() + dice.choice(["", "<eos>"])},
        "body": lambda: {"body": text()},
        "messages": lambda: {"messages": turns("user", "assistant", "user", "assistant")},
        "tools": lambda: make["messages"]() | {"tools": '[{"name": "w9"}]', "chat_template_kwargs": {"extra": "w8"}},
        "sharegpt": lambda: {"conversations": [{"from": role, "value": text()} for role in ("user", "assistant")]},
        "text of conversations": lambda: {"conversations": turns("user", "assistant"), "text": text()},
        "text of JSON": lambda: {"messages": '[{"role": "user", "content": "w5"}]', "text": text()},
        "completion": lambda: {"prompt": text(), "completion": text()},
        "merging": lambda: {"prompt": text() + "w1", "completion": "7 " + text()},
        "chat completion": lambda: {"prompt": turns("user", "assistant", "user"), "completion": turns("assistant")},
        "tokens": lambda: {"input_ids": [BOS, *tokens()]},
        "labels": lambda: masked("labels"),
        "completion_mask": lambda: masked("completion_mask"),
        "assistant_masks": lambda: masked("assistant_masks"),
        "pairs": lambda: {"prompt": text(), "chosen": text(), "rejected": text()},
        "chat pairs": lambda: {"prompt": turns("user"), "chosen": turns("assistant"), "rejected": turns("assistant")},
        "bare pairs": lambda: with_start(text(), lambda: dice.choice(["", text(), text()])),
        "bare chat pairs": lambda: with_start(turns("user"), lambda: turns("assistant")),
    }
    return [make[kind]() for _ in range(count)]


def trainer(method, folder, train, evaluate=None, stock=False, options=(), shuffles=False, **config):
    """feedline's or TRL's, with plain SGD and the data in its order. A list becomes its kind of dataset."""
    defaults = {"use_cpu": True, "bf16": False, "gradient_checkpointing": False, "disable_tqdm": True, "report_to": []}
    defaults |= {"optim": "sgd", "learning_rate": RATE, "lr_scheduler_type": "constant", "max_grad_norm": 0}
    defaults |= {"num_train_epochs": 1, "save_strategy": "no"}
    defaults |= {"per_device_train_batch_size": 4, "per_device_eval_batch_size": 4, "logging_steps": 1}
    options = {"model": model(), "processing_class": tokenizer()} | dict(options)
    if method == "DPO" and "peft_config" not in options:
        options["ref_model"] = copy.deepcopy(options["model"])
    wrap = datasets.Dataset.from_list if stock else fl.sequence
    train, evaluate = (wrap(data) if isinstance(data, list) else data for data in (train, evaluate))
    args = getattr(trl, f"{method}Config")(str(folder), **defaults | config)
    cls = getattr(trl if stock else feedline.trl, f"{method}Trainer")
    made = cls(args=args, train_dataset=train, eval_dataset=evaluate, **options)
    if not shuffles:  # Older releases of transformers have no such option.
        made.args.train_sampling_strategy, made._get_train_sampler = "sequential", torch.utils.data.SequentialSampler
    return made


def weights_of(module):
    return torch.cat([weight.detach().flatten() for weight in module.parameters()]).tolist()


def trained(trainer, **options):
    trainer.train(**options)
    return weights_of(trainer.model)


def figures(logs):
    return {name: value for name, value in logs.items() if not name.endswith(("runtime", "second", "flos"))}


@contextmanager
def quickly():
    """Spares each trainer Accelerate's full garbage collection and look-ups of packages, and torch's idle threads."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    gc.freeze()
    try:
        with mock.patch("importlib.metadata.metadata", functools.cache(importlib.metadata.metadata)):
            yield
    finally:
        gc.unfreeze()
        torch.set_num_threads(threads)


def no_workers():
    """Each worker process would take a second to import transformers."""
    return mock.patch("feedline._engine.workers.worker_count", return_value=0)


def ids(text):
    return [int(word[1:]) for word in text.split()]


def log_probs(module, prompt, answer):
    """Of each token of the answer, from one document alone."""
    tokens = torch.tensor(prompt + answer)
    return module(tokens[None]).logits[0, :-1].log_softmax(-1)[range(len(tokens) - 1), tokens[1:]][len(prompt) - 1 :]


def plain_loop(method, steps, with_lora=False):
    """The weights after SGD on steps of "completion" or "pairs" records, with no TRL, padding or feedline."""
    policy, reference = model(), model()
    if with_lora:
        transformers.set_seed(42)
        policy = peft.get_peft_model(policy, lora())
    optimizer = torch.optim.SGD(policy.parameters(), RATE)

    def scores(module, record, name):
        return log_probs(module, [BOS, *ids(record["prompt"])], [*ids(record[name]), EOS])

    def reward(record, name):
        return BETA * (scores(policy, record, name).sum() - scores(reference, record, name).sum().detach())

    for step in steps:
        if method == "SFT":
            losses = -torch.cat([scores(policy, record, "completion") for record in step])
        else:
            margins = torch.stack([reward(pair, "chosen") - reward(pair, "rejected") for pair in step])
            losses = -torch.nn.functional.logsigmoid(margins)
        losses.mean().backward()
        optimizer.step()
        optimizer.zero_grad()
    return weights_of(policy)


UNEVEN = {
    "3 pairs, shared 2 and 1": ("DPO", "pairs", 3, 4),
    "3 pairs, and a filler": ("DPO", "pairs", 3, 2),
    "5 completions, and a filler": ("SFT", "completion", 5, 4),
}


def uneven(folder, name, ranks, accumulate=1):
    """The weights, logs and evaluation of a run whose last step cannot be shared evenly."""
    method, kind, count, step = UNEVEN[name]
    sizes = {"per_device_train_batch_size": step // ranks // accumulate, "per_device_eval_batch_size": 1}
    data = records(kind, count)
    made = trainer(method, folder, data, data, gradient_accumulation_steps=accumulate, **sizes)
    weights, logs = trained(made), list(map(figures, made.state.log_history))
    return {"weights": weights, "logs": [*logs, figures(made.evaluate())]}


def experts(folder, ranks, stock=False):
    sizes = {"per_device_train_batch_size": 1, "gradient_accumulation_steps": 4 // ranks}
    return trained(trainer("SFT", folder, records("completion", 5), None, stock, {"model": model(moe=True)}, **sizes))


RESUMED = {
    "packed": ("SFT", lambda: fl.sequence(records("completion", 40)), {"packing": True, "max_length": 24}),
    "stream": (
        "SFT",
        lambda: fl.sequence(records("completion", 40)).stream(4).repeat(),
        {"packing": True, "max_length": 24},
    ),
    "pairs": ("DPO", lambda: fl.sequence(records("pairs", 11)), {}),
}


def with_lora(folder, name, ranks, steps, **options):
    """Shuffled steps of four records or rows, with a checkpoint after the second."""
    method, data, config = RESUMED[name]
    config = config | {"per_device_train_batch_size": 4 // ranks, "shuffles": True}
    config |= {"max_steps": steps, "save_strategy": "steps", "save_steps": 2, "gradient_checkpointing": True}
    return trained(trainer(method, f"{folder}/{name}", data(), options={"peft_config": lora()}, **config), **options)


def on_two_ranks(folder):
    with quickly(), no_workers():
        for name in RESUMED:
            with_lora(folder, name, 2, steps=2)
        return {name: uneven(folder, name, 2) for name in UNEVEN} | {"experts": experts(folder, 2)}
