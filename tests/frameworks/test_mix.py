"""A mix's tags, statistics and schedules under torch and Trainer."""

from itertools import islice

import pytest
import torch.distributed.checkpoint as dcp

import feedline as fl
from feedline.torch import Loader

pytestmark = pytest.mark.slow

SOURCES = {"a": fl.sequence([{"input_ids": [2, 3]}] * 5), "b": fl.sequence([{"input_ids": [4, 5, 6]}] * 5)}


def test_the_torch_loader_hands_on_tags_and_counts_sources():
    loader = Loader(fl.mix(SOURCES, size=4, tag="source").batch(4, collate=fl.Pad(0)), workers=0)
    [batch] = loader
    assert batch["source"] == ["a" if first == 2 else "b" for first in batch["input_ids"][:, 0]]
    assert loader.stats().tokens_by_source == {"a": 4, "b": 6}


def test_trainer_drops_a_tag_that_the_model_does_not_take(tmp_path):
    from tests.frameworks import trainer_jobs as jobs

    def loss(tag):
        data = fl.mix({name: each.pack(4) for name, each in SOURCES.items()}, size=4, tag=tag)
        arguments = jobs.arguments(tmp_path, num_train_epochs=1, save_strategy="no")
        return jobs.Trainer(jobs.language_model(), arguments, None, data).train().training_loss

    assert loss("source") == loss(None)


@pytest.mark.filterwarnings("ignore:torch.distributed is")
@pytest.mark.parametrize("lanes", [None, 2])
def test_a_distributed_checkpoint_takes_a_schedule_that_is_added_and_then_changed(tmp_path, lanes):
    def loader(*start):
        sources = {"a": fl.sequence(range(99)), "b": fl.sequence(range(100, 199))}
        data = fl.mix(sources, {0: {"a": 1, "b": 1}, **dict.fromkeys(start, {"a": 1, "b": 3})})  # noqa: RUF024
        return fl.Loader((data.stream(lanes) if lanes else data).batch(4), workers=0)

    steps = []
    for number, each in enumerate([loader(), loader(40), loader(18)]):
        if number:
            dcp.load({"loader": each}, checkpoint_id=tmp_path / str(number - 1))
        steps += [batch.tolist() for batch in islice(each, 2)]
        dcp.save({"loader": each}, checkpoint_id=tmp_path / str(number))
    assert steps == [batch.tolist() for batch in islice(loader(18), 6)]
