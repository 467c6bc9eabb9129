"""Who races whom on what, and the targets. The first contender of a race is the one that ratios are for."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from . import (
    CORES,
    corpus,
    image_loaders,
    limits,
    megatron_loaders,
    overheads,
    photos,
    recipe_loaders,
    text_loaders,
    tokenising,
)
from .corpus import Corpus
from .photos import Photos
from .recipe_loaders import DEIT, DINO, SIMCLR, Recipe
from .rounds import Contender, Job, Result, race, race_once_through

DALI, POOL, STORED = "DALI on the CPU", "simplejpeg and OpenCV threads", "feedline, stored decoded"
TORCHVISION = "DataLoader, torchvision"
PEERS = {
    DALI: image_loaders.dali,
    POOL: image_loaders.thread_pool,
    TORCHVISION: image_loaders.torch_torchvision,
    "DataLoader, Pillow": image_loaders.torch_pillow,
    "SPDL": image_loaders.spdl,
}


@dataclass(frozen=True)
class Target:
    """`ours` must be `least` times as fast as the fastest of `theirs`."""

    ours: str
    theirs: tuple[str, ...]
    least: float
    clock: str = "wall"  # Or "CPU".


@dataclass(frozen=True)
class Race:
    title: str
    data: str
    unit: str
    contenders: list[Contender] | list[Job]
    targets: tuple[Target, ...] = ()

    def run(self, rounds: int, seconds: float) -> dict[str, Result]:
        if isinstance(self.contenders[0], Job):
            return race_once_through(self.contenders, rounds)
        return race(self.contenders, rounds, seconds)


def _images(name: str, loader, data: Photos, work: str | Recipe, check=photos.check, **options) -> Contender:
    batches = partial(loader, data, work, **options)
    return Contender(name, batches, partial(check, data, work), lambda batch: len(batch[1]))


_recipe = partial(_images, check=recipe_loaders.check)


def _crops(title: str, data: Photos, crop: str = "random", peers: tuple[str, ...] = (DALI, POOL)) -> Race:
    loaders = {"feedline": image_loaders.feedline} | {name: PEERS[name] for name in peers}
    targets = (Target("feedline", (DALI,), 2), Target("feedline", peers[1:], 1.8))
    return Race(title, str(data), "images", [_images(*each, data, crop) for each in loaders.items()], targets)


def random(data: Photos, _: Path) -> Race:
    race = _crops("Random crops", data, peers=tuple(PEERS))
    stored = _images(STORED, image_loaders.feedline, data, "random", stored=True)
    contenders = [*race.contenders, stored, limits.bare_decode(data), limits.image_copy()]
    return Race(race.title, race.data, race.unit, contenders, (*race.targets, Target(STORED, (DALI,), 6)))


def center(data: Photos, _: Path) -> Race:
    return _crops("Centre crops", data, "center", tuple(PEERS))


def large(data: Photos, folder: Path) -> Race:
    return _crops("Random crops of 12-megapixel photos", photos.large(data, folder))


def subsampled(data: Photos, folder: Path) -> Race:
    return _crops("Random crops of 4:2:0 photos", photos.subsampled(data, folder))


def tar(data: Photos, folder: Path) -> Race:
    return _crops("Random crops from tar shards", photos.in_shards(data, folder))


def _views(data: Photos, recipe: Recipe, least: float) -> Race:
    data = replace(data, batch=32)
    loaders = {"feedline": recipe_loaders.feedline, DALI: recipe_loaders.dali, TORCHVISION: recipe_loaders.torchvision}
    contenders = [_recipe(*each, data, recipe) for each in loaders.items()]
    return Race(recipe.title, str(data), "images", contenders, (Target("feedline", (DALI,), least, "CPU"),))


def deit(data: Photos, _: Path) -> Race:
    mixed, repeated = "feedline with Mixup", "feedline with repeat_each(3)"
    contenders = [
        _recipe("feedline", recipe_loaders.feedline, data, DEIT),
        _recipe(mixed, recipe_loaders.feedline, data, DEIT, mixup=True),
        _recipe(repeated, recipe_loaders.feedline, data, DEIT, copies=3),
        _recipe(DALI, recipe_loaders.dali, data, DEIT),
        _recipe("DataLoader, timm", recipe_loaders.timm, data, DEIT),
    ]
    targets = Target("feedline", (DALI,), 4, "CPU"), Target(mixed, ("feedline",), round(1 / 1.15, 2), "CPU")
    return Race(DEIT.title, str(data), "images", contenders, targets)


def simclr(data: Photos, _: Path) -> Race:
    return _views(data, SIMCLR, 5)


def dino(data: Photos, _: Path) -> Race:
    return _views(data, DINO, 6)


def workers(data: Photos, _: Path) -> Race:
    counts = {"feedline, 2 workers": 2, "feedline, 1 worker": 1}
    contenders = [_images(name, image_loaders.feedline, data, "random", workers=n) for name, n in counts.items()]
    two, one = counts
    return Race("2 workers against 1", str(data), "images", contenders, (Target(two, (one,), 1.8),))


def thread(data: Photos, _: Path) -> Race:
    ours, theirs = contenders = overheads.training_threads(data)
    about = f"Steps of {1000 * overheads.BUSY:.0f} ms beside {CORES} busy threads, whose CPU time is counted"
    target = Target(ours.name, (theirs.name,), 0.95)
    return Race("A training thread busy in Python", about, "turns", contenders, (target,))


def text(data: Corpus) -> Race:
    def with_and_without_workers(name: str, loader) -> dict:
        return {name: partial(loader, workers=0), f"{name}, {CORES} workers": partial(loader, workers=CORES)}

    hand = with_and_without_workers("Hand-written DataLoader", text_loaders.hand_written)
    hub = with_and_without_workers("Hugging Face datasets", text_loaders.hugging_face)
    lit = with_and_without_workers("LitData", text_loaders.litdata)
    others = {"Grain": text_loaders.grain, "infinibatch": text_loaders.infinibatch, "Zephon": text_loaders.zephon}
    contenders = [
        Contender(name, partial(loader, data), partial(corpus.check, data), lambda _: corpus.BATCH)
        for name, loader in ({"feedline": text_loaders.feedline} | hand | hub | lit | others).items()
    ]
    contenders += [limits.bare_tokenizer(data), limits.token_copy(data)]
    targets = (Target("feedline", tuple(hand), 3), Target("feedline", tuple(hub), 10))
    return Race("Cached tokens to padded batches", str(data), "records", contenders, targets)


def tokenise(data: tokenising.Texts) -> Race:
    """Workers last for one run, so the rows that have them include their start-up."""
    cache, stream, bare = "feedline, to a cache", "feedline, to packed batches", "Bare tokenizers"
    jobs = [
        tokenising.job(cache, tokenising.feedline_cache, data),
        tokenising.job(stream, tokenising.feedline_stream, data),
        tokenising.job(f"{cache}, default workers", partial(tokenising.feedline_cache, workers=None), data),
        tokenising.job(f"{stream}, default workers", partial(tokenising.feedline_stream, workers=None), data),
        tokenising.job("Hugging Face datasets, map to a cache", tokenising.hugging_face, data),
        tokenising.job("Zephon, to packed batches", tokenising.zephon, data, may_lose=tokenising.ROW),
        tokenising.job(bare, tokenising.bare_tokenizers, data),
        tokenising.job("Limit: bare fastokens", tokenising.bare_fastokens, data),
    ]
    targets = (Target(cache, (bare,), 30, "CPU"), Target(stream, (bare,), 25, "CPU"))
    return Race("JSONL to tokens", str(data), "tokens", jobs, targets)


def megatron(data: Corpus) -> Race:
    ours, cache, theirs = megatron_loaders.OURS, megatron_loaders.CACHE, tuple(megatron_loaders.MEGATRONS)
    about = f"{len(data.rows):,} documents, in batches of {megatron_loaders.ROWS} rows of {megatron_loaders.LENGTH:,}"
    targets = Target(ours, (cache,), 1, "CPU"), Target(ours, theirs, 1, "CPU")
    return Race("Megatron's files to packed rows", about, "rows", megatron_loaders.contenders(data), targets)


ON_TEXT = {part.__name__: part for part in (text, megatron)}
ON_PHOTOS = {
    part.__name__: part for part in (random, center, large, subsampled, tar, deit, simclr, dino, workers, thread)
}
NAMES = (*ON_PHOTOS, *ON_TEXT, "tokenise", "import")
