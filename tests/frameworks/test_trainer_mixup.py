"""Trainer takes cross-entropy on Mixup's labels, where transformers' classifiers would take another loss."""

import numpy as np
import pytest
import torch
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

import feedline as fl
from feedline.vision import IMAGENET, Decode, Mixup

pytestmark = pytest.mark.slow

PIXELS = np.random.default_rng(0).integers(0, 256, (7, 8, 8, 3), np.uint8)
PLAIN = fl.sequence([{"image": image, "label": n % 5} for n, image in enumerate(PIXELS)]).map(
    Decode(8, normalize=IMAGENET)
)
MIXED = PLAIN.shuffle().map(Mixup(5))


def classifier(**config):
    from transformers import ViTConfig, ViTForImageClassification

    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    return ViTForImageClassification(ViTConfig(image_size=8, patch_size=4, num_labels=5, **sizes, **config))


def summed(outputs, labels, num_items_in_batch):
    return cross_entropy(outputs.logits, labels, reduction="sum") / num_items_in_batch


@pytest.mark.parametrize("accumulate", [1, 2])
@pytest.mark.parametrize(
    ("data", "config", "function", "expected_loss"),
    [
        (MIXED, {}, None, cross_entropy),
        (fl.mix({"only": MIXED}), {"problem_type": "single_label_classification"}, None, cross_entropy),
        (MIXED, {}, summed, cross_entropy),
        (MIXED, {"problem_type": "multi_label_classification"}, None, binary_cross_entropy_with_logits),
    ],
    ids=["default", "in a mix", "own function", "multi-label"],
)
def test_a_step_is_that_of_a_plain_loop(tmp_path, accumulate, data, config, function, expected_loss):
    from transformers import TrainingArguments

    from feedline.hf import Trainer

    options = {"optim": "sgd", "learning_rate": 1, "max_grad_norm": 0, "max_steps": 1, "save_strategy": "no"}
    args = TrainingArguments(tmp_path, use_cpu=True, gradient_accumulation_steps=accumulate, report_to=[], **options)
    trainer = Trainer(classifier(**config), args, train_dataset=data.batch(7), compute_loss_func=function)
    trainer.train()

    model, batch = classifier(), data.batch(7)[0]
    expected_loss(model(torch.tensor(batch["image"])).logits, torch.tensor(batch["label"])).backward()
    torch.optim.SGD(model.parameters(), 1).step()
    torch.testing.assert_close(trainer.model.state_dict(), model.state_dict())
    if expected_loss is cross_entropy:
        batch = PLAIN.batch(7)[0]
        loss = cross_entropy(model(torch.tensor(batch["image"])).logits, torch.tensor(batch["label"]))
        assert trainer.evaluate(PLAIN)["eval_loss"] == pytest.approx(loss.item(), rel=1e-4)
