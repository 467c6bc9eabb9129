"""One record's sound: which samples of its file it is, and those samples at the wanted rate."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import reduce
from numbers import Integral
from typing import Any, NamedTuple, TypeVar

import numpy as np
import soxr

from feedline._sources.media_file import BadMedia, File, as_file
from feedline._sources.sound_file import MOST_VALUES, Samples, SoundFile, check_size, check_values, with_sound

T = TypeVar("T")

_SLACK = 0.5  # Seconds by which a record may reach past its file's end, since manifests round their durations.
_GIVE = "Give Decode encoded bytes, a path or a Hugging Face audio dict"


class Waveform:
    """Sound that is decoded already, with those members of a `SoundFile` that are used here."""

    def __init__(self, array: Any, rate: object) -> None:
        try:
            values = np.asarray(array)
        except ValueError:  # Rows of different lengths.
            values = np.array(None)
        if values.dtype.kind != "f" or values.ndim not in (1, 2) or not isinstance(rate, Integral):
            raise BadMedia('"array" must hold floats, and "sampling_rate" a whole number', _GIVE)
        self.values = np.atleast_2d(values).T  # Hugging Face puts channels first.
        (self.frames, self.channels), self.samplerate = self.values.shape, int(rate)
        check_size(self.values.size, self.samplerate)
        if self.channels > self.frames:
            raise BadMedia(f'"array" is shaped {values.shape}, and must be (channels, time)', "Transpose it")

    def samples(self, start: int, count: int) -> Samples:
        check_values(found := self.values[start : start + count])
        return found.astype(np.float32, order="C")


Input = File | Waveform
Sound = SoundFile | Waveform


def as_input(value: object) -> Input:
    if isinstance(value, Mapping) and value.get("array") is not None:
        return Waveform(value["array"], value.get("sampling_rate"))
    return as_file(value, "sound")


def using(source: Input, use: Callable[[Sound], T]) -> T:
    return use(source) if isinstance(source, Waveform) else with_sound(source, use)


class Segment(NamedTuple):
    """A record's part of its file, in seconds. A duration of 0 is all the rest, as in NeMo."""

    offset: float
    duration: float

    def frames(self, sound: Sound) -> range:
        rate, frames = sound.samplerate, sound.frames
        start = round(self.offset * rate)
        if start >= frames or self.offset + self.duration > frames / rate + _SLACK:
            raise BadMedia(
                f"the record takes {f'{self.duration:g} s' if self.duration else 'the rest'} from {self.offset:g} s "
                f"on, and the sound ends at {frames / rate:g} s",
                "Correct its offset and duration, which are in seconds",
            )
        return range(start, min(frames, start + max(1, round(self.duration * rate))) if self.duration else frames)

    def seconds(self, sound: Sound) -> float:
        return self.duration or float(len(self.frames(sound)) / sound.samplerate)


class Clip(NamedTuple):
    samples: Samples
    length: int
    """Without padding."""
    duration: float


class Settings(NamedTuple):
    rate: int
    seconds: float | None
    mono: bool
    pad: bool
    max_seconds: float

    def duration(self, uncropped: float) -> float:
        """The seconds that a clip takes in a batch."""
        if self.seconds is not None:
            return self.seconds if self.pad else min(self.seconds, uncropped)
        if uncropped > self.max_seconds:
            raise BadMedia(
                f"the sound is {uncropped:g} s long, over the limit of {self.max_seconds:g} s",
                "Crop it with seconds=, raise max_seconds=",
            )
        return uncropped

    def clip(self, segment: Segment, place: float | None, sound: Sound) -> Clip:
        """`place` is where the crop lies among those that are possible, from 0 up to 1. None is the centre."""
        frames, duration = segment.frames(sound), self.duration(segment.seconds(sound))
        size = None if self.seconds is None else round(self.seconds * self.rate)
        count = len(frames) if size is None else min(len(frames), -(-size * sound.samplerate // self.rate))
        if max(count, duration * self.rate) * sound.channels > MOST_VALUES:
            raise BadMedia(
                f"{duration:g} s in {sound.channels} channels is over the limit of {MOST_VALUES:,} samples",
                "Crop it with seconds=",
            )
        spare = len(frames) - count
        samples = sound.samples(frames[spare // 2 if place is None else int(place * (spare + 1))], count)
        if self.mono:
            samples = samples[:, 0] if sound.channels == 1 else reduce(np.add, samples.T) / np.float32(sound.channels)
        if sound.samplerate != self.rate:
            samples = soxr.resample(samples, sound.samplerate, self.rate)[:size]
        if not (length := len(samples)):
            raise BadMedia(f"the sound is shorter than one sample at {self.rate} Hz")
        if self.pad and size is not None and length < size:
            samples = np.concatenate([samples, np.zeros((size - length, *samples.shape[1:]), np.float32)])
        return Clip(samples, length, duration)


@dataclass(frozen=True)
class Encoded:
    """A clip that `np.asarray` decodes. It has been decoded once, so only a file that changes can fail."""

    source: Input
    read: Callable[[Sound], Clip]

    @property
    def nbytes(self) -> int:
        """What it holds, for a stream's budget."""
        return 1000 + (self.source.values.nbytes if isinstance(self.source, Waveform) else len(self.source))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        try:
            return np.asarray(using(self.source, self.read).samples, dtype)
        except BadMedia as fault:
            raise fault.at("a lazy clip", self.source) from None
