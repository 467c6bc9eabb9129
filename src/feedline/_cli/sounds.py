"""Which fields hold sound, whether it decodes, and how long it is."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from feedline._cli.output import counted, histogram
from feedline._cli.reading import Named, encoded_fields
from feedline._errors import THIS_RECORD, shortened
from feedline._log import warn
from feedline._sources.audio_folder import DURATION, MOST_SECONDS, SOUND_SUFFIXES
from feedline._sources.media_file import BadMedia, File
from feedline._storage import heartbeat

if TYPE_CHECKING:
    from collections.abc import Callable

    from feedline._sources.sound_file import SoundFile

_VALUES_AT_ONCE = 1 << 22
SOUND_NAMES = (*SOUND_SUFFIXES, ".m4a", ".aac")
"""With those that are not read, so that a manifest's are reported."""


@dataclass(frozen=True)
class Bin:
    low: float
    high: float
    """Its records are shorter than this."""
    records: int


@dataclass(frozen=True)
class Durations:
    """In seconds."""

    sampled: int
    mean: float
    median: float
    longest: float
    histogram: list[Bin]

    @classmethod
    def of(cls, seconds: list[float]) -> Self:
        """The bins double in width, so that one long recording does not hide the others' spread."""
        counts = Counter(math.frexp(each)[1] for each in seconds)
        bins = [Bin(2.0 ** (n - 1), 2.0**n, counts[n]) for n in range(min(counts), max(counts) + 1)]
        return cls(len(seconds), float(np.mean(seconds)), float(np.median(seconds)), max(seconds), bins)

    def lines(self) -> Iterator[str]:
        yield (
            f"Seconds in {counted(self.sampled, 'sampled clip')}: "
            f"mean {self.mean:,.2f}, median {self.median:,.2f}, longest {self.longest:,.2f}"
        )
        yield from histogram([(f"{bin.low:g}", f"{bin.high:g}", bin.records) for bin in self.histogram])


def sound_fields(record: Any) -> dict[str, File]:
    """The fields that hold encoded sound, judged by their names and first bytes."""
    names = (".audio", *SOUND_SUFFIXES)
    return encoded_fields(record, names, lambda data: data[:4] == b"fLaC" or data[8:12] == b"WAVE", SOUND_NAMES)


def durations_of(record: Any) -> list[float]:
    """Its sounds' seconds by their headers; or where it only names its sound, as it states."""
    if sounds := _readable(record):
        return [_using(file, lambda sound: len(_part(record, sound)) / sound.samplerate) for file in sounds]
    fields = record if isinstance(record, Mapping) else {}
    if any(isinstance(value, str) and value.lower().endswith(SOUND_SUFFIXES) for value in fields.values()):
        with suppress(BadMedia):
            return [seconds] if (seconds := _seconds(record, DURATION)) else []
    return []


def decode_sounds(record: Any) -> int:
    """Decodes the record's sounds and counts them. Raises if one is damaged."""
    return len([_using(file, lambda sound: _decode(sound, _part(record, sound))) for file in _readable(record)])


def _readable(record: Any) -> list[File]:
    """Without the extra there are none, and the commands do the rest of their work."""
    if (sounds := list(sound_fields(record).values())) and not (find_spec("soundfile") and find_spec("soxr")):
        warn("The records hold sound, which is not looked at.\nInstall feedline with its `audio` extra.")
        return []
    return sounds


def _part(record: Mapping[str, Any], sound: "SoundFile") -> range:
    """The frames that `Decode` would read of a manifest's one sound, by its offset and duration. Of any other, all."""
    from feedline.audio._clips import Segment

    [name, *others] = sound_fields(record)
    if others or not isinstance(record[name], Named):
        return range(sound.frames)
    return Segment(_seconds(record, "offset"), _seconds(record, DURATION)).frames(sound)


def _seconds(record: Mapping[str, Any], name: str) -> float:
    """0 where the record states none. A CSV's cells are text."""
    with suppress(TypeError, ValueError, OverflowError):
        if 0 <= (seconds := float(record.get(name) or 0)) < MOST_SECONDS:
            return seconds
    raise BadMedia(f"{name!r} is {shortened(repr(record[name]))}, and must be seconds, from 0 up", "Correct it")


def _decode(sound: "SoundFile", frames: range) -> None:
    """A little at a time, so that a recording of hours takes little memory."""
    count = _VALUES_AT_ONCE // sound.channels
    some = (sound.samples(start, min(count, frames.stop - start)) for start in frames[::count])
    for _ in sound.parts(count) if len(frames) == sound.frames else some:
        heartbeat.beat()


def _using(file: File, use: "Callable[[SoundFile], Any]") -> Any:
    from feedline._sources.sound_file import with_sound

    try:
        return with_sound(file, use)
    except BadMedia as fault:
        raise fault.at(THIS_RECORD, file) from None
