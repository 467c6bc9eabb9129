"""`feedline verify`: every record read, and every image, sound and video decoded."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from feedline._cli.heard import heard
from feedline._cli.layouts import warn_of_nameless, warn_of_unopened
from feedline._cli.named_files import NamedFiles
from feedline._cli.opening import Opened
from feedline._cli.output import FOUND_FAULTS, Report, counted, warning_lines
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
_EXAMPLES = 8


@dataclass(frozen=True)
class Verified(Report):
    format: str
    records: int
    """All that were found, bad ones included. Those of a file that cannot be parsed are not counted."""
    images: int
    bad: list[Fault]
    sounds: int
    videos: int
    unopened: int
    """How many files the records name that were not opened."""
    warnings: list[str]

    @property
    def status(self) -> int:
        return FOUND_FAULTS if self.bad else 0

    def lines(self) -> Iterator[str]:
        yield from map(str, self.bad)
        decoded = f" and decoded {counted(self.images, 'image')}" if self.images else ""
        decoded += f" and decoded {counted(self.sounds, 'sound')}" if self.sounds else ""
        decoded += f" and decoded {counted(self.videos, 'video')}" if self.videos else ""
        verdict = f"{len(self.bad) or 'none'} bad"
        verdict += f", but did not open {counted(self.unopened, 'file')} that they name" if self.unopened else ""
        verdict += f". See {counted(len(self.warnings), 'warning')} below" if self.warnings else ""
        yield f"Read {counted(self.records, 'record')} as {self.format}{decoded}: {verdict}."
        yield from dict.fromkeys(fault.remedy for fault in self.bad if fault.remedy)
        yield from warning_lines(self.warnings)


def verify(opened: Opened, workers: int | None) -> Verified:
    source, named = opened.data.source, opened.named
    # One block of a manifest may name all the files, so it is shared out by its index.
    checks = _Checks(source.unindexed() if isinstance(source, BlockSource) and not named.root else source, named)
    counts, bad, said, unopened = Counter[str](), list[Fault](), dict[str, None](), list[str]()
    # A loader, for its workers: they keep the order, and one that a file crashes or stalls is replaced.
    loader = Loader(Dataset(checks).batch(1, collate=list), shard=Shard(0, 1), workers=workers, executor="process")
    with loader, Progress("verifying", len(checks)) as progress:
        for done, [part] in enumerate(loader if len(checks) else (), 1):
            counts.update(part.counts)
            bad += part.bad
            said |= dict.fromkeys(part.warnings)
            unopened = unopened or part.unopened
            progress.update(done)
    if unopened:
        warn_of_unopened(source, unopened, has_root=named.root is not None)
    warn_of_nameless(counts["nameless"], named)
    bad = list(dict.fromkeys(bad))  # A bad file fails in each of its blocks.
    totals = {name: counts[name] for name in ("records", "images", "sounds", "videos", "unopened")}
    return Verified(format=opened.kind, bad=bad, warnings=list(said), **totals)


class _Checked(NamedTuple):
    counts: Counter[str]
    bad: list[Fault]
    warnings: list[str]
    unopened: list[str]
    """The first few names."""


class _Checks(Source):
    """A source whose records are the results of checking another's blocks, unindexed so that no bad file hides one."""

    def __init__(self, source: Source, named: NamedFiles) -> None:
        self._source, self._named = source, named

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
        counts, unopened = Counter[str](), list[str]()

        def decode(record: Any) -> None:
            if names := self._named.names(record):
                counts["unopened"] += len(left := self._named.unopened(names))
                unopened.extend(left[: _EXAMPLES - len(unopened)])
                record = self._named.with_files(record, names)
            counts["nameless"] += not names
            counts["images"] += decode_images(record)
            counts["sounds"] += decode_sounds(record)
            counts["videos"] += decode_videos(record)

        with heard() as said:
            try:
                counts["records"] = len(ids := self._ids(part))
            except Exception as error:
                return _Checked(counts, [Fault.of(error, self.locate(part))], said, unopened)
            bad = [found for found in read_past_faults(self._source, ids, decode) if isinstance(found, Fault)]
        return _Checked(counts, bad, list(dict.fromkeys(said)), unopened)
