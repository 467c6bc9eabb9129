"""What every installation must do, with no extras: images on 2 shards with a resume, token batches and the command.

python main_job.py [--bundled]
"""

import json
import subprocess
import sys
import sysconfig
import tempfile
from importlib import import_module
from importlib.util import find_spec
from itertools import islice
from os import environ
from pathlib import Path
from unittest import mock

import numpy as np
from PIL import Image

import feedline as fl
from feedline.vision import Decode, backend

RECORDS, STEP = 48, 8


def colour(label):
    return 5 * label, 250 - 5 * label, 128


def steps(data, shards, state=None, stop=None):
    """The batches of all shards, joined step by step, and the first shard's state after them."""
    parts, states = [], []
    for index in range(shards):
        with fl.Loader(data, shard=fl.Shard(index, shards), workers=2) as loader:
            if state:
                loader.load_state_dict(json.loads(state))
            parts.append(list(islice(loader, stop)))
            states.append(json.dumps(loader.state_dict()))
    joined = [
        {key: np.concatenate([batch[key] for batch in step]) for key in ("image", "label")}
        for step in zip(*parts, strict=True)
    ]
    return joined, states[0]


def images(folder):
    noise = np.random.default_rng(0).integers(-4, 5, (90, 120, 1))
    for label in range(RECORDS):
        Image.fromarray((noise + colour(label)).clip(0, 255).astype(np.uint8)).save(folder / f"{label}.jpg", quality=95)
    (folder / "train.txt").write_text("".join(f"{label}.jpg {label}\n" for label in range(RECORDS)))
    data = fl.file_list(folder / "train.txt").shuffle(seed=0).map(Decode(32, crop="random", flip=True)).batch(STEP)

    assert backend() != "pillow"
    # With headers of one libjpeg and the library of another, the module loads and leaves every image to Pillow.
    with mock.patch.object(Image, "open", side_effect=AssertionError("Pillow was asked to decode a plain JPEG")):
        unbroken, _ = steps(data, shards=1)
        before, state = steps(data, shards=2, stop=2)
        after, _ = steps(data, shards=2, state=state)
    np.testing.assert_equal(before + after, unbroken)
    assert sorted(label for step in unbroken for label in step["label"]) == list(range(RECORDS))
    for step in unbroken:
        np.testing.assert_allclose(step["image"].mean((2, 3)), [colour(label) for label in step["label"]], atol=3)


def tokens(folder):
    texts = [f"{number}: " + "café " * (number % 9) for number in range(200)]
    (folder / "corpus.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    cached = fl.jsonl(folder / "corpus.jsonl").map(lambda record: {"input_ids": list(record["text"].encode())}).cache()
    data = cached.shuffle(seed=0).batch_by_tokens(256, collate=fl.Pad(0))

    import_module("feedline._records._rows")  # Without it the rest would pass, on NumPy.
    import_module("feedline._plan._feistel")
    import_module("feedline._plan._packing")
    found = []
    for index in range(2):
        with fl.Loader(data, shard=fl.Shard(index, 2), workers=2) as loader:
            for batch in loader:
                assert batch["input_ids"].size <= 256
                found += [bytes(row[row != 0].tolist()).decode() for row in batch["input_ids"]]
    assert sorted(found) == sorted(texts)


def command(folder):
    program = Path(sysconfig.get_path("scripts"), "feedline")
    assert "Usage" in subprocess.check_output([program, "--help"], text=True, timeout=60)
    found = json.loads(subprocess.check_output([program, "verify", folder / "train.txt", "--json"], timeout=120))
    assert (found["images"], found["bad"]) == (RECORDS, [])


def bundled_libjpeg():
    """After both have run, Pillow and feedline each have their own copy mapped, and the system's is not."""
    mapped = {Path(line.split(maxsplit=5)[-1]) for line in Path("/proc/self/maps").read_text().splitlines()}
    copies = sorted(path for path in mapped if path.name.startswith("libjpeg"))
    assert [path.parent.name for path in copies] == ["feedline.libs", "pillow.libs"], copies


if __name__ == "__main__":
    assert not find_spec("torch"), "The job is to show that feedline needs no torch."
    with tempfile.TemporaryDirectory() as scratch:
        environ["FEEDLINE_CACHE"] = f"{scratch}/cache"
        images(Path(scratch))
        tokens(Path(scratch))
        command(Path(scratch))
    if "--bundled" in sys.argv:
        bundled_libjpeg()
    print(f"feedline {fl.__version__} works, with the {backend()} decoder, from {Path(fl.__file__).parent}")
