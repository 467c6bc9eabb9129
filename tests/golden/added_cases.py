"""Pipelines of the sources and operations that release 0.2.0 added, over the files of `fixtures/stored-3/data`.

They use public names only. No function of ours is in a key, since that would hold one Python's bytecode. Images and
videos are lossless, and sound is never resampled, so that no codec's version shows in a batch.
"""

from functools import partial

import feedline as fl
from feedline import audio, vision
from feedline.vision import ColorJitter, Decode, Erase, Mixup, OneOf, RandAugment, Views
from tests.test_stored_formats import DATA

PETS, WORDS, TOKENIZER = f"{DATA}/pets", f"{DATA}/words", f"{DATA}/tokenizer.json"
RATE = 1000
FOLLOWED = {"root": DATA, "masks": ["mask"], "boxes": "boxes", "per_box": ["classes", "polygons"]}
AUGMENTED = Decode(4, "random", augment=[OneOf([ColorJitter(0.4), RandAugment()]), Erase()])


def cached(data, version=""):
    return data.cache(version=version, workers=0)


def listed(data):
    return data.shuffle().batch(2, collate=list)


def captured(*values):
    """A cache whose function holds these values, so that its key holds their classes and attributes."""
    return listed(cached(ids().map(partial(dict, held=values)).select("id"), "1"))


def reviews():
    return fl.jsonl(f"{DATA}/reviews", split="train")


def ids():
    return reviews().select("id")


def tokenised(**options):
    return cached(reviews().map(fl.Tokenize(TOKENIZER, **options)))


def pairs():
    return cached(tokenised().map(fl.Tokenize(TOKENIZER, "answer", into="labels")))


def windows(data):
    return data.map(fl.Tokenize(TOKENIZER, max_length=4, stride=1))


def chat(**options):
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(TOKENIZER)
    tokenizer.chat_template = (
        "{{ strftime_now('w%d') }} {% for turn in messages %}{{ turn.content }} <eos> {% endfor %}"
    )
    return fl.Chat(tokenizer, date="2025-06-03", **options)


def noise(record, rng):
    return {**record, "noise": rng.random()}


def pets():
    return fl.image_folder(PETS, classes=["dog", "cat"], split="train")


def breeds(**options):
    return fl.file_list(f"{DATA}/breeds.csv", PETS, suffix=".png", **options)


def pictures():
    return fl.jsonl(f"{DATA}/pictures.jsonl")


def words():
    return fl.audio_folder(WORDS, split="train")


def speech(**options):
    return fl.jsonl(f"{DATA}/speech.jsonl").map(audio.Decode(RATE, root=WORDS, **options))


def moves():
    return fl.video_folder(f"{DATA}/moves", split="train")


def clip(*arguments, **options):
    from feedline.video import Clip  # Imports PyAV.

    return Clip(*arguments, **options)


def table(**options):
    return fl.parquet(f"{DATA}/table", **options)


def objects(**options):
    return fl.jsonl(f"{DATA}/objects", field="data", **options)


SOURCES = {
    "coco": lambda: listed(fl.coco(f"{DATA}/coco.json", PETS)),
    "coco with classes": lambda: listed(cached(fl.coco(f"{DATA}/coco-named.json", PETS, classes="sorted"))),
    "class folders": lambda: listed(cached(pets())),
    "list of sorted classes": lambda: listed(cached(breeds(classes="sorted", columns=["id", "breed"]))),
    "list of given classes": lambda: listed(breeds(classes=["dog", "cat"], columns=["id", "breed"])),
    "list without labels": lambda: listed(breeds(columns=["id"])),
    "files of a split": lambda: listed(cached(fl.files(PETS, split="test"))),
    "split by names": lambda: listed(cached(reviews())),
    "split by a card": lambda: listed(fl.lines(f"{DATA}/card", split="train")),
    "stream of a split": lambda: listed(reviews().stream(2)),
    "braces": lambda: listed(fl.jsonl(f"{DATA}/reviews/data/train-{{00000..00001}}-of-00002.jsonl")),
    "field in bzip2, xz and zip": lambda: listed(cached(objects())),
    "stream of a field": lambda: listed(objects().stream(2)),
    "published index of a field": lambda: objects(index=f"{DATA}/objects-index.json").batch(2),
    "doubted object": lambda: listed(fl.jsonl(f"{DATA}/object.json")),
    "doubted quotes": lambda: listed(fl.csv(f"{DATA}/quotes.tsv")),
    "partitions": lambda: listed(cached(table(partitions=True))),
    "parquet arrays": lambda: listed(cached(table(arrays=True))),
    "arrow arrays": lambda: listed(cached(fl.arrow(f"{DATA}/vectors.arrow", arrays=True))),
    "megatron": lambda: fl.megatron(f"{DATA}/pair").shuffle().pack(3).batch(2),
    "flat documents": lambda: listed(cached(fl.tokens(f"{DATA}/tokens", eos=1, split="train"))),
    "flat rows": lambda: listed(cached(fl.tokens(f"{DATA}/tokens", length=3, split="train"))),
}

COMBINING = {
    "zip": lambda: listed(
        fl.zip(ids().random_map(noise), ids().rename(id="again").random_map(noise).rename(noise="n"))
    ),
    "cached zip": lambda: listed(cached(fl.zip(ids(), reviews().select("text")))),
    "concat": lambda: listed(fl.concat([ids(), ids().take([6, 3])]).random_map(noise)),
    "cached concat": lambda: listed(cached(fl.concat([ids().take([5, 1]), *objects().split(0.5)]))),
    "repeat_each": lambda: ids().shuffle().repeat_each(2).random_map(noise).batch(3),
    "windows of concat": lambda: fl.concat([ids(), objects()]).shuffle(window=1, lanes=2).batch(3),
    "mix of splits": lambda: fl.mix({"a": ids(), "b": objects().take([4, 0])}, tag="from").random_map(noise).batch(3),
    "sample": lambda: ids().sample(range(8), 20).random_map(noise).batch(3),
    "declared fields": lambda: listed(cached(ids().map(dict, writes=["id"])).random_map(noise, writes=["noise"])),
    "several fields of one name": lambda: listed(cached(ids().rename(id="name", path="name"))),
    "flat_map": lambda: listed(reviews().flat_map(sorted).map(dict.fromkeys).random_map(noise)),
    "flat_map of a stream": lambda: listed(reviews().stream(2).flat_map(sorted).map(dict.fromkeys).random_map(noise)),
    "stream by length": lambda: ids().stream(2).batch_by_length(9, "id", per_step=4),
    "captured datasets": lambda: captured(
        ids().take([1]), fl.concat(ids().split(0.5)), fl.zip(ids(), ids().rename(id="again")), table(partitions=True)
    ),
}

TEXT = {
    "pairs of sentences": lambda: listed(tokenised(key=("text", "answer"), max_length=8, offsets=True)),
    "pairs of fields": lambda: pairs().shuffle().batch_by_tokens(24, key=["input_ids", "labels"]),
    "truncated pairs": lambda: (
        pairs().stream(2).batch_by_tokens(6, 4, key=["input_ids", "labels"], too_long="truncate")
    ),
    "windows": lambda: listed(cached(windows(reviews())).random_map(noise)),
    "windows of a stream": lambda: listed(windows(reviews().stream(2)).random_map(noise)),
    "marks of split rows": lambda: tokenised().shuffle().pack(8).batch(2),
    "whole rows in parts": lambda: tokenised().shuffle().pack(12, "whole").batch(2),
    "lengths of concat": lambda: fl.concat([tokenised()[:3], fl.megatron(f"{DATA}/pair")]).shuffle().pack(8).batch(2),
    "kept fields": lambda: listed(cached(tokenised().pack(12, "whole", keep=["id"]))),
    "kept fields of a stream": lambda: listed(tokenised().stream(2).pack(12, "whole", keep=["id"])),
    "Chat": lambda: listed(cached(fl.jsonl(f"{DATA}/chats.jsonl").map(chat()))),
    "Chat's options": lambda: listed(cached(fl.jsonl(f"{DATA}/chats.jsonl").map(chat(train_on="last", into="a_ids")))),
    "captured text": lambda: captured(chat(), fl.Tokenize(TOKENIZER, into="a"), fl.Pad(fields={"tags": -1})),
}

IMAGES = {
    "Decode's options": lambda: listed(cached(pets().map(Decode(4, interpolation="bicubic", floor_center=True)))),
    # Each picture has one box, so these would be stacked if the cache forgot that they are boxes.
    "letterbox": lambda: cached(pictures().map(Decode(6, "pad", mask_padding=9, **FOLLOWED)), "1").batch(2),
    "followed crop": lambda: listed(pictures().map(Decode(6, "random", flip=True, **FOLLOWED))),
    "buckets": lambda: pets().shuffle().map(Decode([(2, 4), (4, 2), (3, 3)], "random")).batch(2, group_by="bucket"),
    "cached views": lambda: listed(cached(pets().map(Views(Decode(4), Decode(2, "stretch"))))),
    "random views": lambda: listed(pets().map(Views(AUGMENTED, Decode(2, "random")))),
    "Mixup": lambda: pets().shuffle().repeat_each(2).map(AUGMENTED).map(Mixup(2)).batch(3),
    "captured images": lambda: captured(
        Views(AUGMENTED, Decode(2)),
        Decode([(2, 4)], **FOLLOWED),
        Mixup(2),
        [vision.GaussianBlur(), vision.Grayscale(), vision.Solarize(), vision.TrivialAugment()],
    ),
}

SOUND = {
    "durations": lambda: words().shuffle().map(audio.Decode(RATE)).batch_by_length(0.2, "duration", collate=list),
    "flat folder": lambda: listed(fl.audio_folder(f"{WORDS}/train/yes")),
    "cached sound": lambda: listed(cached(words().map(audio.Decode(RATE, 0.05, mono=False)))),
    "random crop": lambda: words().shuffle().map(audio.Decode(RATE, 0.02, "random")).batch(2),
    "manifest by duration": lambda: speech().shuffle().batch_by_length(0.11, "duration", collate=list, version="1"),
    "cached manifest": lambda: listed(cached(speech(seconds=0.05, pad=False), "1")),
    "captured sound": lambda: captured(audio.Decode(RATE, root=WORDS), words()),
}

VIDEO = {
    "cached clips": lambda: listed(cached(moves().map(clip(2, Decode(4), stride=2)))),
    "random start": lambda: moves().shuffle().map(clip(2, Decode(4), start="random")).batch(2),
    "random crop of clips": lambda: moves().shuffle().map(clip(2, AUGMENTED)).batch(2),
    "captured video": lambda: captured(clip(2, Decode(4), root=DATA), moves()),
}

GROUPS = {"sources": SOURCES, "combining": COMBINING, "text": TEXT, "images": IMAGES, "sound": SOUND, "video": VIDEO}
