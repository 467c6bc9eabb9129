"""Numbers that one pass works out: the records that a filter keeps, or each record's length."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline._cache.identity import identity_of
from feedline._cache.pass_work import Encode, Read
from feedline._cache.passes import Pass
from feedline._cache.summary import CHUNKS_CHECKSUM, open_summary, reopen_summary, write_summary
from feedline._plan.keys import Ids
from feedline._storage.array_file import ArrayFile, Metadata
from feedline._storage.cache_errors import with_retries
from feedline._storage.cache_folder import cache_folder

DROPPED = -1
"""The measure of a record that `skip_errors` skipped."""

_VERSION = 1


class Measure(ABC):
    """What a pass works out for each record. It is sent to workers, so it holds only its options."""

    @property
    @abstractmethod
    def tag(self) -> str:
        """Names the measure and its options in the stored pass's key, so it must never change."""

    @abstractmethod
    def of(self, read: Read) -> Ids:
        """A whole number from 0 up for each record."""

    def kept(self, measures: Ids, first: int) -> NDArray[Any]:
        """What to store of the measures at the positions from `first` on."""
        return measures


@dataclass(frozen=True)
class IsTrue(Measure):
    tag = "IsTrue()"

    def of(self, read: Read) -> Ids:
        return np.array(read.records, np.int64)

    def kept(self, measures: Ids, first: int) -> Ids:
        return first + np.flatnonzero(measures > 0)


class Measured:
    """A measure's values, worked out at first use: once for all ranks if the data has a stamp, else by each rank."""

    _folder: Path | None = None

    def __init__(self, over: Pass, measure: Measure) -> None:
        self._pass = over
        self._measure = measure

    @property
    def values(self) -> Ids:
        return self._file.arrays["values"]

    @property
    def digest(self) -> str:
        return str(self._file.metadata["digest"])

    def __getstate__(self) -> dict[str, Any]:
        """A pickled copy maps the stored values again, so it does not need the user's function."""
        if "_file" not in vars(self):
            return vars(self)
        return {"_file": self._file} if self._folder is None else {"_folder": self._folder}

    @cached_property
    def _file(self) -> ArrayFile:
        if self._folder is not None:
            return reopen_summary(self._folder)
        encode = partial(_encode, self._measure)
        if self._pass.can_be_stored:
            folder = cache_folder() / "passes" / identity_of(_VERSION, self._pass.key, self._measure.tag)
            task = f"storing the pass for {self._pass.verb}"
            file = with_retries(folder, task, lambda: open_summary(folder) or self._build(folder, encode))
            stored: Path | None = folder
        else:
            stored, parts = None, list[Ids]()
            metadata = self._gather(self._pass.in_memory(encode), parts.append)
            file = ArrayFile({"values": np.concatenate(parts)}, metadata)
        self._pass.check_dropped(file.metadata["dropped"], stored)
        self._folder = stored
        return file

    def _build(self, folder: Path, encode: Encode) -> ArrayFile:
        about = f"reading {self._pass.description} for {self._pass.verb}"
        chunks = self._pass.build(folder, ".int32", encode, about)
        measures = (np.fromfile(chunk, "<i4") for chunk in chunks)
        return write_summary(folder, chunks, about, lambda out: self._gather(measures, partial(out.append, "values")))

    def _gather(self, chunks: Iterable[NDArray[Any]], append: Callable[[Ids], object]) -> Metadata:
        from xxhash import xxh3_64

        digest, checksum, first, dropped = xxh3_64(), xxh3_64(), 0, 0
        for measures in itertools.chain([np.empty(0, "<i4")], chunks):
            append(kept := self._measure.kept(measures, first))
            digest.update(kept.tobytes())
            checksum.update(measures.data)
            first, dropped = first + len(measures), dropped + int((measures == DROPPED).sum())
        return {"digest": digest.hexdigest(), "dropped": dropped, CHUNKS_CHECKSUM: checksum.hexdigest()}


def _encode(measure: Measure, reads: Iterator[Read]) -> NDArray[Any]:
    parts = []
    for read in reads:
        parts.append(np.full(len(read.span), DROPPED, "<i4"))
        parts[-1][read.positions - read.span.start] = measure.of(read)
    return np.concatenate(parts)
