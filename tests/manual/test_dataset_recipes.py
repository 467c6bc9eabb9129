"""The recipes for sound, video, COCO, Kaggle and the Hub train on two ranks, and resume on three."""

import itertools
import os
from unittest.mock import patch

import pytest

from tests.manual import recipe_labels, recipe_layouts, recipe_sound, recipe_video
from tests.manual.pages import blocks_of
from tests.manual.running import run
from tests.ranks.launch import launch

RECIPES = {  # Each one's page, a word of its code, and the model's main input.
    "speech": ("sound", "whisper", "input_features"),
    "video": ("video", "videomae", "pixel_values"),
    "COCO": ("image-recipes", "fl.coco", "pixel_values"),
    "Kaggle": ("image-recipes", "dogs", "pixel_values"),
    "Hub": ("layouts", "distilbert", "input_ids"),
}


def block_of(name):
    page, word, _ = RECIPES[name]
    [block] = [block for block in blocks_of(page) if word in block.code]
    return block


def train(name, steps, resume):
    """Runs a recipe up to this step. Returns each step's sum for each record that the model got."""
    import torch

    from feedline.hf import Trainer
    from tests.frameworks.trl_jobs import no_workers, quickly

    page, _, field = RECIPES[name]
    seen, learned, as_written = [], [], Trainer.train

    def briefly(trainer):
        def note(model, args, inputs):
            if model.training:
                seen.append(inputs[field].flatten(1).double().sum(1).round(decimals=3).tolist())

        trainer.model.register_forward_pre_hook(note, with_kwargs=True)
        trainer.args.max_steps, trainer.args.output_dir = steps, f"{name}-{trainer.args.world_size > 1}"
        before = torch.nn.utils.parameters_to_vector(trainer.model.parameters())
        as_written(trainer, resume)
        learned.append(not torch.nn.utils.parameters_to_vector(trainer.model.parameters()).equal(before))

    with patch.object(Trainer, "train", briefly), no_workers(), quickly():
        run(page, {}, [block_of(name)._replace(code=block_of(name).code.replace('"out"', '"out", use_cpu=True'))])
    assert learned == [True]
    return seen


def on_a_rank(folder, steps, resume):
    os.chdir(folder)
    return {name: train(name, steps, resume) for name in RECIPES}


@pytest.mark.parametrize("name", RECIPES)
def test_a_recipe_is_short(name):
    assert len(list(filter(None, block_of(name).code.splitlines()))) < 15


@pytest.mark.slow
def test_the_recipes_stopped_on_two_ranks_and_resumed_on_three_get_the_steps_of_one(tmp_path, monkeypatch):
    for recipe in (recipe_labels, recipe_layouts, recipe_sound, recipe_video):
        recipe.prepare(tmp_path)
    monkeypatch.chdir(tmp_path)
    unbroken = on_a_rank(tmp_path, 2, None)
    runs = launch(on_a_rank, 2, tmp_path, 1, None), launch(on_a_rank, 3, tmp_path, 2, True)
    for name in RECIPES:
        steps = [zip(*(rank[name] for rank in ranks), strict=True) for ranks in runs]
        assert [[*itertools.chain(*parts)] for parts in itertools.chain(*steps)] == unbroken[name], name
        assert len(unbroken[name]) == 2
