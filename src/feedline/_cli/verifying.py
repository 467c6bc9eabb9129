"""`feedline verify`: every record read, and every image, sound and video decoded."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from feedline._cli.opening import Opened
from feedline._cli.output import FOUND_FAULTS, Report, counted
from feedline._cli.reading import Fault, decode_images, read_past_faults
from feedline._cli.sounds import decode_sounds
from feedline._cli.videos import decode_videos
from feedline._loader.loader import Loader
from feedline._loader.shard import Shard
from feedline._pipeline.dataset import Dataset
from feedline._plan.keys import Ids
from feedline._sources.source import ROW_BITS, BlockSource, Source, Unindexed
from feedline._storage.progress import Progress

_FILES_IN_A_PART = 64


@dataclass(frozen=True)
class Verified(Report):
    format: str
    records: int
    """All that were found, bad ones included. Those of a file that cannot be parsed are not counted."""
    images: int
    bad: list[Fault]
    sounds: int
    videos: int

    @property
    def status(self) -> int:
        return FOUND_FAULTS if self.bad else 0

    def lines(self) -> Iterator[str]:
        yield from map(str, self.bad)
        decoded = f" and decoded {counted(self.images, 'image')}" if self.images else ""
        decoded += f" and decoded {counted(self.sounds, 'sound')}" if self.sounds else ""
        decoded += f" and decoded {counted(self.videos, 'video')}" if self.videos else ""
        yield f"Read {counted(self.records, 'record')} as {self.format}{decoded}: {len(self.bad) or 'none'} bad."
        yield from dict.fromkeys(fault.remedy for fault in self.bad if fault.remedy)


def verify(opened: Opened, workers: int | None) -> Verified:
    source = opened.data.source
    checks = _Checks(source.unindexed() if isinstance(source, BlockSource) else source)
    records, images, sounds, videos, bad = 0, 0, 0, 0, list[Fault]()
    # A loader, for its workers: they keep the order, and one that a file crashes or stalls is replaced.
    loader = Loader(Dataset(checks).batch(1, collate=list), shard=Shard(0, 1), workers=workers, executor="process")
    with loader, Progress("verifying", len(checks)) as progress:
        for done, [part] in enumerate(loader if len(checks) else (), 1):
            records, images = records + part.records, images + part.images
            sounds, videos = sounds + part.sounds, videos + part.videos
            bad += part.bad
            progress.update(done)
    bad = list(dict.fromkeys(bad))  # A bad file fails in each of its blocks.
    return Verified(opened.kind, records, images, bad, sounds, videos)


class _Checked(NamedTuple):
    records: int
    images: int
    bad: list[Fault]
    sounds: int = 0
    videos: int = 0


class _Checks(Source):
    """A source whose records are the results of checking another's blocks, unindexed so that no bad file hides one."""

    def __init__(self, source: Source) -> None:
        self._source = source

    def __len__(self) -> int:
        source = self._source
        return len(source.sizes) if isinstance(source, Unindexed) else -(-len(source) // _FILES_IN_A_PART)

    def read(self, ids: Ids) -> list[_Checked]:
        return [self._check(part) for part in ids.tolist()]

    def locate(self, index: int) -> str:
        if isinstance(self._source, Unindexed):
            return self._source.name(index)
        return f"{self._source.locate(index * _FILES_IN_A_PART)} or one of the {_FILES_IN_A_PART - 1} files after it"

    def _ids(self, part: int) -> Ids:
        if isinstance(self._source, Unindexed):
            return (part << ROW_BITS) + np.arange(self._source.count(part))
        return np.arange(part * _FILES_IN_A_PART, min((part + 1) * _FILES_IN_A_PART, len(self._source)))

    def _check(self, part: int) -> _Checked:
        images = sounds = videos = 0

        def decode(record: Any) -> None:
            nonlocal images, sounds, videos
            images += decode_images(record)
            sounds += decode_sounds(record)
            videos += decode_videos(record)

        try:
            ids = self._ids(part)
        except Exception as error:
            return _Checked(0, 0, [Fault.of(error, self.locate(part))])
        bad = [found for found in read_past_faults(self._source, ids, decode) if isinstance(found, Fault)]
        return _Checked(len(ids), images, bad, sounds, videos)
