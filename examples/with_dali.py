"""DALI decodes, on a GPU if there is one, and feedline decides which records come when.

python examples/with_dali.py
"""

import tempfile
from pathlib import Path

import torch
from demo_data import COLOURS, draw
from nvidia.dali import fn

import feedline as fl
from feedline.dali import Loader
from feedline.vision import IMAGENET, Decode


def thumbnails(image, device):
    """A graph of your own takes fields by name, and returns those to put in the batch."""
    return {"image": fn.resize(fn.decoders.image(image, device=device), size=[48, 64])}


with tempfile.TemporaryDirectory() as folder:
    images = fl.file_list(draw(Path(folder), 100))
    train = images.shuffle(seed=0).map(Decode(32, crop="random", flip=True, normalize=IMAGENET)).batch(16)

    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = torch.nn.Linear(3, len(COLOURS), device=device)
    optimizer = torch.optim.Adam(model.parameters(), 0.2)
    with Loader(train) as loader:
        for epoch in range(3):  # No reset(), and the last batch has the 4 records that are left.
            total = 0.0
            for batch in loader:
                loss = torch.nn.functional.cross_entropy(model(batch["image"].mean((2, 3))), batch["label"])
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                total += loss.item() * len(batch["label"])
            print(f"epoch {epoch}: loss {total / len(images):.3f}")

    with Loader(images.batch(16), pipeline=thumbnails) as loader:
        batch = next(iter(loader))
        print(f"from {batch['path'][0]} on, thumbnails shaped {tuple(batch['image'].shape)}")
