"""Each image recipe with a loop of its own trains on two ranks, with a tiny model in a folder of its model's name."""

import math
import os

import pytest

from examples.tiny import byte_tokenizer
from tests.manual.pages import blocks_of
from tests.manual.running import run
from tests.ranks.launch import launch

pytestmark = pytest.mark.slow

TINY = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}


def write_models(folder):
    import transformers as hf

    hf.ViTConfig(**TINY, patch_size=32, num_labels=1000).save_pretrained(folder / "facebook/deit-small-patch16-224")
    clip = folder / "openai/clip-vit-base-patch32"
    hf.CLIPModel(hf.CLIPConfig(text_config=TINY, vision_config=TINY)).save_pretrained(clip)
    hf.CLIPImageProcessor().save_pretrained(clip)
    hf.PreTrainedTokenizerFast(tokenizer_object=byte_tokenizer()).save_pretrained(clip)
    stage = {"depths": [1], "sr_ratios": [1], "hidden_sizes": [4], "patch_sizes": [32], "strides": [32]}
    segformer = hf.SegformerConfig(num_encoder_blocks=1, **stage, num_attention_heads=[1], decoder_hidden_size=4)
    hf.SegformerForSemanticSegmentation(segformer).save_pretrained(folder / "nvidia/segformer-b0-finetuned-ade-512-512")


def on_a_rank(folder):
    os.chdir(folder)
    results = []
    for block in [block for block in blocks_of("image-recipes") if "Accelerator" in block.code]:
        run("image-recipes", names := {}, [block])
        moved = sum(float(state["exp_avg"].abs().sum()) for state in names["optimizer"].state.values())
        results.append((names["loader"].shard.count, names["loader"].epoch, names["loss"].item(), moved))
    return results


def test_the_recipes_train_on_two_ranks(folder):
    write_models(folder)
    first, second = launch(on_a_rank, 2, folder)
    assert len(first) == 4
    for (shards, epoch, loss, moved), (*_, other_loss, other_moved) in zip(first, second, strict=True):
        assert (shards, epoch) == (2, 1)
        assert math.isfinite(loss)
        assert loss != other_loss
        assert moved == other_moved > 0
