"""The pipelines that the contract holds for. A new source or operation is covered by adding a line."""

from functools import cache, partial

import numpy as np
from PIL import Image

import feedline as fl
from feedline.vision import IMAGENET, Decode
from tests.contract.file_pipelines import FILE_PIPELINES
from tests.contract.labelled import WITH_BOXES, coco, words
from tests.tokens import as_text, word_tokenizer


class Squares(fl.Source):
    def __init__(self, size):
        self.size = size

    def __len__(self):
        return self.size

    def read(self, ids):
        return [{"id": number, "square": number**2} for number in ids.tolist()]


class Items:
    def __init__(self, size):
        self.size = size

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return {"id": index}


def numbered(size):
    return fl.sequence([{"id": number} for number in range(size)])


def add_noise(record, rng):
    return {**record, "noise": rng.random()}


def photos(folder, size):
    """An image folder with one image a class, and a list of the same images."""
    root = folder / f"photos-{size}"
    if not root.exists():
        for number in range(size):
            (root / f"{number:03}").mkdir(parents=True)
            pixels = np.random.default_rng(number).integers(0, 256, (24, 20 + number % 9, 3), np.uint8)
            Image.fromarray(pixels).save(root / f"{number:03}" / ("a.png" if number % 5 == 4 else "a.jpg"))
        names = sorted(path.relative_to(root) for path in root.glob("*/*"))
        (folder / f"list-{size}.txt").write_text("".join(f"{name} {number}\n" for number, name in enumerate(names)))
    return root


def listed(folder, size):
    return fl.file_list(folder / f"list-{size}.txt", root=photos(folder, size))


def id_from_path(record):
    return {"id": int(record["path"][:3]), "data": record["data"]}


def one_token_each(size):
    """The token of record `n` is `n + 2`."""
    return fl.sequence([f"w{number + 2}" for number in range(size)]).map(fl.Tokenize(word_tokenizer()))


def one_reply_each(size):
    """The assistant's reply in record `n` is token `n + 2`."""
    tokenizer = word_tokenizer()
    tokenizer.chat_template = "{% for turn in messages %}{{ turn.content }} {% endfor %}"
    records = [{"prompt": "w2", "completion": f"w{number + 2}"} for number in range(size)]
    return fl.sequence(records).map(fl.Chat(tokenizer))


def id_from_label(record):
    return {"id": int(record["labels"][1]) - 2}


def id_from_token(record):
    return {"id": int(record["input_ids"][0]) - 2}


def windows(size):
    texts = [as_text(range(first + 2, min(first + 3, size) + 2)) for first in range(0, size, 3)]
    return fl.sequence(texts).map(fl.Tokenize(word_tokenizer(), max_length=1, stride=0))


def some_ids(size, first):
    return [{"id": number} for number in range(first, min(first + 3, size))]


def kept_in_rows(size):
    return fl.sequence([{"id": number, "input_ids": [2]} for number in range(size)])


def id_from_kept(row):
    [number] = row["id"]
    return {"id": number}


@cache  # Counting starts workers.
def flattened(size):
    return fl.sequence(range(0, size + 6, 3)).flat_map(partial(some_ids, size))


def numbered_draws(size):
    """Draws repeat records, so each gets its id from data that is zipped with them."""
    return fl.zip(numbered(size).shuffle(), numbered(9).rename(id="drawn").sample(range(9), size).random_map(add_noise))


def halves(size):
    return {"even": numbered(size)[::2].shuffle(), "odd": numbered(size)[1::2].shuffle()}


def annealed(size):
    """All of one half, and then all of the other."""
    weights = {n * size + start: each for n in range(9) for start, each in ((0, (1, 0)), (-(-size // 2), (0, 1)))}
    return fl.mix(halves(size), {start: {"even": a, "odd": b} for start, (a, b) in weights.items()}, size, tag="half")


AUGMENT = Decode(8, crop="random", flip=True, normalize=IMAGENET)

# Each gives the records with "id" 0 to size - 1, once an epoch.
PIPELINES = {
    "list": lambda folder, size: numbered(size),
    "shuffle": lambda folder, size: numbered(size).shuffle(seed=3),
    "array": lambda folder, size: fl.sequence(np.arange(size)).map(lambda number: {"id": number}).shuffle(),
    "map-style": lambda folder, size: fl.sequence(Items(size)).shuffle(),
    "own source": lambda folder, size: fl.Dataset(Squares(size)).shuffle().select("id"),
    "random_map": lambda folder, size: numbered(size).random_map(add_noise).shuffle(seed=1),
    "skip_errors": lambda folder, size: numbered(size).shuffle().random_map(add_noise).skip_errors(),
    "slice": lambda folder, size: numbered(size + 9)[:size].shuffle()[::-1].random_map(add_noise),
    "files": lambda folder, size: fl.files(photos(folder, size)).shuffle().map(id_from_path),
    "image_folder": lambda folder, size: fl.image_folder(photos(folder, size)).map(AUGMENT).rename(label="id"),
    "file_list": lambda folder, size: listed(folder, size).shuffle(seed=2).map(AUGMENT).rename(label="id"),
    "list of words": lambda folder, size: words(folder, size).shuffle().select("label").rename(label="id", cls="id"),
    "coco": lambda folder, size: coco(photos(folder, size)).shuffle().map(WITH_BOXES).rename(image_id="id"),
    "list of sizes": lambda folder, size: listed(folder, size).map(Decode([(2, 16), (8, 8)])).rename(label="id"),
    "repeat_each": lambda folder, size: numbered(size).shuffle().repeat_each(2).random_map(add_noise)[::2],
    "window": lambda folder, size: numbered(size).shuffle(1, window=2, lanes=16).random_map(add_noise),
    "batched map": lambda folder, size: numbered(size).shuffle().map(list, batched=True),
    "filter": lambda folder, size: numbered(size + 9).shuffle().filter(lambda record: record["id"] < size),
    "cache": lambda folder, size: numbered(size).cache(version="contract").shuffle().random_map(add_noise),
    "shared": lambda folder, size: fl.shared(lambda: Items(size), "contract").shuffle(),
    "Tokenize": lambda folder, size: one_token_each(size).shuffle().map(id_from_token),
    "Chat": lambda folder, size: one_reply_each(size).shuffle().map(id_from_label),
    "pack": lambda folder, size: one_token_each(size).shuffle().pack(1).map(id_from_token),
    "pack whole": lambda folder, size: one_token_each(size).shuffle().pack(1, "whole").map(id_from_token),
    "Tokenize with a stride": lambda folder, size: windows(size).shuffle().map(id_from_token),
    "flat_map": lambda folder, size: flattened(size).shuffle(),
    "zip": lambda folder, size: fl.zip(numbered(size).random_map(add_noise), one_token_each(size)).shuffle(),
    "pack keep": lambda folder, size: kept_in_rows(size).shuffle().pack(1, "whole", keep=["id"]).map(id_from_kept),
    "mix": lambda folder, size: fl.mix(halves(size), size=size).random_map(add_noise),
    "take": lambda folder, size: numbered(size + 9).take(np.arange(size)[::-1]).shuffle().random_map(add_noise),
    "split and concat": lambda folder, size: fl.concat(numbered(size).shuffle().split(0.3, 1, "id")),
    "balance": lambda folder, size: listed(folder, size).map(AUGMENT).balance().rename(label="id"),
    "sample": lambda folder, size: numbered_draws(size),
    "mix schedule": lambda folder, size: annealed(size),
    **FILE_PIPELINES,
}
