"""The photos that every loader reads, the sets derived from them, and the check of a loader's pixels."""

import io
import itertools
import tarfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from feedline.vision import IMAGENET

from . import CORES

SIDE = 224
MEAN, STD = (255 * np.array(part, np.float32)[:, None, None] for part in IMAGENET)
MOST = 2000


@dataclass(frozen=True)
class Photos:
    """A photo's label is its place in `paths`, so a batch says which photos it should show."""

    paths: tuple[Path, ...]
    listing: Path
    batch: int = 64
    shards: tuple[Path, ...] = ()

    def __str__(self) -> str:
        size = np.mean([path.stat().st_size for path in self.paths]) / 1000
        return f"{len(self.paths):,} photos of {size:,.0f} kB on average, in batches of {self.batch}"


def _listed(paths: list[Path], folder: Path, batch: int = 64) -> Photos:
    """Links give every loader the same plain names, whatever the photos are called."""
    folder.mkdir(exist_ok=True)
    links = tuple(folder / f"{label}.jpg" for label in range(len(paths)))
    for link, path in zip(links, paths, strict=True):
        if link != path:
            link.symlink_to(path.absolute())
    (folder / "list.txt").write_text("".join(f"{link.name} {label}\n" for label, link in enumerate(links)))
    return Photos(links, folder / "list.txt", batch)


def _suits_all(path: Path) -> bool:
    """Loaders differ on CMYK and on EXIF turns, so they would not be doing the same work."""
    try:
        with Image.open(path) as image:
            return image.format == "JPEG" and image.mode != "CMYK" and image.getexif().get(0x112, 1) == 1
    except OSError:
        return False


def given(place: Path, folder: Path) -> Photos:
    """Up to `MOST` photos from a list of `name label` lines, a folder that holds list.txt, or a tree of JPEGs."""
    listing = place / "list.txt" if place.is_dir() else place
    if listing.is_file():
        lines = listing.read_text(errors="replace").splitlines()
        paths = [listing.parent / line.rsplit(maxsplit=1)[0] for line in lines if line.strip()]
    else:
        paths = sorted(path for path in place.rglob("*") if path.suffix.lower() in (".jpg", ".jpeg"))
    np.random.default_rng(0).shuffle(paths)
    if not (paths := list(itertools.islice(filter(_suits_all, paths), MOST))):
        raise SystemExit(f"{place} names no upright grey or colour JPEG.\nGive a folder, or `name label` lines.")
    return _listed(paths, folder)


def drawn(folder: Path, count: int = 256) -> Photos:
    """Noise at every scale, which compresses about as a photo does."""
    folder.mkdir()
    random, paths = np.random.default_rng(0), [folder / f"{label}.jpg" for label in range(count)]
    for path in paths:
        pixels = np.zeros((375, 500, 3)) + random.uniform(60, 190, 3)
        for side, colours in ((4, 3), (16, 3), (64, 1), (256, 1)):
            noise = Image.fromarray(random.integers(0, 80, (side, side, colours), np.uint8).squeeze())
            pixels += np.atleast_3d(noise.resize((500, 375), Image.BILINEAR)) - 40.0
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(path, quality=95, subsampling=0)
    return _listed(paths, folder)


def _rewritten(photos: Photos, folder: Path, count: int, size: tuple[int, int] | None, batch: int) -> Photos:
    def write(path: Path) -> Path:
        image = Image.open(path).convert("RGB")
        if size:  # Enlarging leaves no fine detail, which is most of a camera's file. Grain stands in for it.
            image = Image.fromarray(np.asarray(image.resize(size, Image.BILINEAR)).clip(0, 243) + grain)
        image.save(folder / path.name, quality=90, subsampling="4:2:0")
        return folder / path.name

    folder.mkdir()
    grain = np.random.default_rng(0).integers(0, 13, (*size[::-1], 1), np.uint8) if size else None
    with ThreadPoolExecutor(CORES) as pool:
        return _listed(list(pool.map(write, photos.paths[:count], timeout=600)), folder, batch)


def large(photos: Photos, folder: Path) -> Photos:
    return _rewritten(photos, folder, 16, (4000, 3000), batch=4)


def subsampled(photos: Photos, folder: Path) -> Photos:
    return _rewritten(photos, folder, MOST, None, photos.batch)


def in_shards(photos: Photos, folder: Path) -> Photos:
    folder.mkdir()
    shards = tuple(folder / f"{number}.tar" for number in range(min(4, len(photos.paths))))
    for number, shard in enumerate(shards):
        with tarfile.open(shard, "w", format=tarfile.USTAR_FORMAT) as tar:
            for label in range(number, len(photos.paths), len(shards)):
                for kind, content in (("jpg", photos.paths[label].read_bytes()), ("cls", b"%08d" % label)):
                    member = tarfile.TarInfo(f"{label}.{kind}")
                    member.size = len(content)
                    tar.addfile(member, io.BytesIO(content))
    return Photos(photos.paths, photos.listing, photos.batch, shards)


@cache
def _centre(path: Path) -> np.ndarray:
    image = Image.open(path).convert("RGB")
    (width, height), side = image.size, min(image.size)
    box = ((width - side) / 2, (height - side) / 2, (width + side) / 2, (height + side) / 2)
    return np.asarray(image.resize((SIDE, SIDE), Image.BILINEAR, box)).transpose(2, 0, 1)


@cache
def mean_colour(path: Path) -> np.ndarray:
    image = Image.open(path)
    image.draft("RGB", (32, 32))
    return np.asarray(image.convert("RGB")).mean((0, 1))


def check(photos: Photos, crop: str, batches: Iterator[Any]) -> str:
    """Centre crops must match Pillow's. No loader reveals its random crops, so they must have their photos' colours."""
    differences, seen = [], set()
    for images, labels in itertools.islice(batches, max(2, 64 // photos.batch)):
        images = np.asarray(images)
        if (images.shape, images.dtype, len(labels)) != ((photos.batch, 3, SIDE, SIDE), np.float32, photos.batch):
            raise ValueError(f"it gave {images.dtype} {images.shape} with {len(labels)} labels")
        if not images.flags.c_contiguous:
            raise ValueError("its pixels are not laid out as CHW")
        for image, label in zip(images, map(int, labels), strict=True):
            pixels, path = image * STD + MEAN, photos.paths[label]
            wrong = pixels - _centre(path) if crop == "center" else pixels.mean((1, 2)) - mean_colour(path)
            differences.append(np.abs(wrong).mean())
            seen.add(label)
    what, most = ("pixels", 8) if crop == "center" else ("mean colour", 28)
    if (difference := np.mean(differences)) > most:
        raise ValueError(f"its {what} differed from Pillow's by {difference:.1f} of 255, and {most} is allowed")
    if len(seen) < min(len(differences), len(photos.paths)) / 2:
        raise ValueError(f"only {len(seen)} of its {len(differences)} images were of different photos")
    return f"{what} off by {difference:.1f}"
