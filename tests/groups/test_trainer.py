"""Trainer over aspect buckets."""

import numpy as np
import pytest

import feedline as fl
from feedline.vision import IMAGENET, Decode
from tests.vision.images import picture

pytestmark = pytest.mark.slow


def test_trainer_trains_on_groups_and_predicts_in_the_datasets_order(tmp_path):
    import torch
    from transformers import TrainingArguments

    from feedline.hf import Trainer

    class Pooling(torch.nn.Linear):
        def forward(self, pixel_values, labels):
            logits = super().forward(pixel_values.mean((2, 3)))
            return {"loss": torch.nn.functional.cross_entropy(logits, labels), "logits": logits}

    records = [{"image": picture(20 if n % 3 else 50, 30, n), "label": n} for n in range(14)]
    data = fl.sequence(records).map(Decode([(4, 8), (8, 4)], normalize=IMAGENET))
    options = {"gradient_accumulation_steps": 2, "num_train_epochs": 1, "save_strategy": "no", "report_to": []}
    train = data.shuffle().batch(4, group_by="bucket")
    trainer = Trainer(Pooling(3, 14), TrainingArguments(tmp_path, use_cpu=True, **options), train_dataset=train)
    assert trainer.train().global_step == 2 + 3

    result = trainer.predict(data.batch(4, group_by="bucket"))
    assert result.label_ids.tolist() == list(range(14))
    alone = [trainer.model(torch.tensor(each["image"][None]), torch.tensor([0]))["logits"].detach() for each in data]
    np.testing.assert_allclose(result.predictions, torch.cat(alone), atol=1e-5)
