"""Each recipe is a whole program of under 15 lines, and does on two ranks what it says."""

import os
import re
import sys
from pathlib import Path

import pytest

from tests.manual.files import PHOTOS
from tests.manual.pages import blocks_of
from tests.manual.running import run
from tests.ranks.launch import launch

RECIPES = dict(zip(["dali", "lightning", "list", "mix", "corpus"], blocks_of("recipes"), strict=True))


def on_a_rank(recipe, folder, result):
    """What the recipe printed, and the value of the expression `result` after it."""
    os.chdir(folder)
    sys.path.append(str(Path(__file__).parent))
    if recipe == "dali":
        import deepspeed

        deepspeed.ops.__compatible_ops__ = {}
    return run("recipes", names := {}, [RECIPES[recipe]]), eval(result, names)


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_recipe_is_short(recipe):
    assert len(RECIPES[recipe].code.splitlines()) < 15


@pytest.mark.slow
def test_dali_with_deepspeed_under_trainer(folder):
    from transformers import ResNetConfig, ResNetForImageClassification

    tiny = ResNetConfig(embedding_size=4, hidden_sizes=[4], depths=[1], layer_type="basic")
    ResNetForImageClassification(tiny).save_pretrained(folder / "microsoft/resnet-18")
    found = launch(on_a_rank, 2, "dali", folder, "[trainer.state.global_step, trainer.is_deepspeed_enabled]")
    assert [result for _, result in found] == [[3, True]] * 2


@pytest.mark.slow
def test_lightning_on_part_of_an_epoch(folder):
    (_, first), (_, second) = launch(on_a_rank, 2, "lightning", folder, "trainer.lightning_module.seen")
    assert len(first) == len(second) == PHOTOS  # Six steps are two passes.
    assert len({*first[: PHOTOS // 2], *second[: PHOTOS // 2]}) == PHOTOS


@pytest.mark.slow
def test_a_list_with_names_in_the_batch(folder):
    printed = "".join(text for text, _ in launch(on_a_rank, 2, "list", folder, "None"))
    assert sorted(re.findall(r"photos/\S+jpg", printed)) == sorted((folder / "train.txt").read_text().split()[::2])


@pytest.mark.slow
@pytest.mark.usefixtures("bucket")
def test_token_batches_over_a_mix_in_a_bucket(folder):
    for printed, _ in launch(on_a_rank, 2, "mix", folder, "None"):
        sizes = [int(rows) * int(width) for rows, width in re.findall(r"\[(\d+), (\d+)\]", printed)]
        assert [0 < size <= 512 for size in sizes] == [True] * 3


@pytest.mark.slow
def test_a_corpus_is_tokenised_once(folder, monkeypatch):
    monkeypatch.setenv("FEEDLINE_CACHE", str(folder / "cache"))
    first, second = launch(on_a_rank, 2, "corpus", folder, "len(loader)")
    assert first[1] == second[1] == first[0].count("2048]") > 0
    assert len(list(folder.glob("cache/caches/*/summary.arrays"))) == 1
