"""`Decode.like` on real photos, for pretrained models that `make test-peers` has downloaded."""

import numpy as np
import timm
import torch
from PIL import Image
from transformers import AutoImageProcessor

import feedline as fl
from feedline.vision import Decode
from tests.vision.images import difference


def pairs(real_data, like, theirs):
    """Batches of our pixels and of theirs, which ignore EXIF."""
    folder = real_data / "photos"
    for batch in fl.file_list(folder / "list.txt").map(Decode.like(like, exif=False)).batch(32):
        yield batch["image"], np.stack([theirs(Image.open(folder / name).convert("RGB")) for name in batch["path"]])


@torch.no_grad()
def test_resnet_18_changes_at_most_two_predictions(real_data):
    model, changed = timm.create_model("resnet18.a1_in1k", pretrained=True).eval(), []
    config = timm.data.resolve_model_data_config(model)
    for pair in pairs(real_data, config, timm.data.create_transform(**config)):
        ours, theirs = (model(torch.from_numpy(images)).argmax(1) for images in pair)
        changed += (ours != theirs).tolist()
    print(f"{sum(changed)} of {len(changed)} changed.")
    assert len(changed) > 300
    assert sum(changed) <= 2


def test_vits_processor_is_matched_within_two_levels(real_data):
    processor = AutoImageProcessor.from_pretrained("google/vit-base-patch16-224")
    found = pairs(real_data, processor, lambda image: processor(image)["pixel_values"][0])
    worst = max(difference(*pair).max() for pair in found) * 127.5
    print(f"Off by at most {worst:.1f}.")
    assert worst < 2.01
