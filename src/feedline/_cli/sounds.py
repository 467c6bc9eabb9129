"""Which fields hold sound, whether it decodes, and how long it is."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from feedline._cli.output import counted, histogram
from feedline._cli.reading import encoded_fields
from feedline._log import warn
from feedline._sources.audio_folder import DURATION, SOUND_SUFFIXES
from feedline._sources.media_file import BadMedia
from feedline._storage import heartbeat

if TYPE_CHECKING:
    from collections.abc import Callable

    from feedline._sources.sound_file import SoundFile

_VALUES_AT_ONCE = 1 << 22
_SOUND_NAMES = (".audio", *SOUND_SUFFIXES)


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


def sound_fields(record: Any) -> dict[str, bytes]:
    """The fields that hold encoded sound, judged by their names and first bytes."""
    return encoded_fields(record, _SOUND_NAMES, lambda data: data[:4] == b"fLaC" or data[8:12] == b"WAVE")


def durations_of(record: Any) -> list[float]:
    """Its sounds' seconds by their headers; or for a manifest's record, which only names its sound, as it states."""
    if sounds := _readable(record):
        return [_using(data, lambda sound: sound.frames / sound.samplerate) for data in sounds]
    fields = record if isinstance(record, Mapping) else {}
    names_sound = any(isinstance(value, str) and value.lower().endswith(SOUND_SUFFIXES) for value in fields.values())
    seconds = fields.get(DURATION)
    return [float(seconds)] if names_sound and isinstance(seconds, int | float) and 0 < seconds < 1e12 else []


def decode_sounds(record: Any) -> int:
    """Decodes the record's sounds to their ends and counts them. Raises if one is damaged."""
    return len([_using(data, _decode_all) for data in _readable(record)])


def _readable(record: Any) -> list[bytes]:
    """Without the extra there are none, and the commands do the rest of their work."""
    if (sounds := list(sound_fields(record).values())) and find_spec("soundfile") is None:
        warn("The records hold sound, which is not looked at.\nInstall feedline with its `audio` extra.")
        return []
    return sounds


def _decode_all(sound: "SoundFile") -> None:
    """In parts, so that a recording of hours takes little memory."""
    for _ in sound.parts(_VALUES_AT_ONCE // sound.channels):
        heartbeat.beat()


def _using(data: bytes, use: "Callable[[SoundFile], Any]") -> Any:
    from feedline._sources.sound_file import with_sound

    try:
        return with_sound(data, use)
    except BadMedia as fault:
        raise fault.at("this record") from None
