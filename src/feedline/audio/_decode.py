"""`Decode`: its options, and their checks."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from numbers import Real
from typing import Any, Literal

from feedline._arguments import one_of, whole_number
from feedline._ops.record_map import RecordMap
from feedline._ops.root import Root, checked_root
from feedline._sources.sound_file import RATES
from feedline._storage.paths import PathLike
from feedline.audio._clips import Settings
from feedline.audio._operation import DecodeSound, Fields

Crop = Literal["center", "random"]


@dataclass(frozen=True)
class Decode(RecordMap):
    """Decodes bytes, a path or a Hugging Face audio dict to `float32` samples. It reads only the part that it keeps.

    It also sets "duration" to the clip's seconds, and "audio_length" (after `key`) to its samples without any padding.

    Args:
        rate: Samples a second in the result.
        seconds: Longer sound is cropped to this length. None keeps it all.
        crop: Where that crop lies. A random one differs in each epoch.
        mono: Whether channels are averaged. If not, samples are shaped (time, channels), even for one channel.
        key: The field that holds the sound, and then its samples.
        root: The folder or URL that relative names start from.
        pad: Whether sound shorter than `seconds` gets zeros at its end, so that all clips stack.
        offset: The field that holds the second at which a record's sound starts in its file, if it has one.
        duration: The field that holds how many seconds of the file are the record's, if it has one.
        max_seconds: A longer clip is refused. A file may be longer, if only a part is read.
        lazy: Leaves the checked clip encoded, for `np.asarray` to decode. It spares memory in a stream's buffers.
        storage_options: For a `root` that is a URL.
    """

    rate: int
    seconds: float | None = None
    crop: Crop = "center"
    mono: bool = True
    key: str = "audio"
    root: PathLike | None = None
    _: KW_ONLY
    pad: bool = True
    offset: str = "offset"
    duration: str = "duration"
    max_seconds: float = 3600.0
    lazy: bool = False
    storage_options: Mapping[str, Any] | None = field(default=None, repr=False, compare=False)

    def __post_init__(self) -> None:
        settle = partial(object.__setattr__, self)
        settle("rate", whole_number("rate", self.rate))
        if self.rate not in RATES:
            raise ValueError(f"rate is in samples a second, from {RATES[0]:,} to {RATES[-1]:,}, not {self.rate}.")
        settle("max_seconds", self._checked_seconds("max_seconds", 1e9))
        one_of("crop", self.crop, Crop)
        if self.seconds is not None:
            settle("seconds", self._checked_seconds("seconds", self.max_seconds))
        elif self.crop == "random":
            raise ValueError('crop="random" needs the length of the crop.\nPass seconds=, or leave crop out.')
        for name in ("mono", "pad", "lazy"):
            if not isinstance(getattr(self, name), bool):
                raise TypeError(f"{name} must be True or False, not {getattr(self, name)!r}.")
        names = [self.key, self.offset, self.duration]
        if not all(isinstance(name, str) for name in names) or len(set(names)) < 3:
            raise ValueError(f"key, offset and duration must name three fields, not {names}.")
        settle("root", checked_root(self.root, self.storage_options))
        settle("storage_options", None)  # The root has them, and keeps them out of messages and keys.

    def _checked_seconds(self, name: str, most: float) -> float:
        value = getattr(self, name)
        if isinstance(value, bool) or not isinstance(value, Real) or not 1 / self.rate <= float(value) <= most:
            raise ValueError(f"{name} must be a number of seconds, from one sample to {most:g}, not {value!r}.")
        return float(value)

    def _operation(self) -> DecodeSound:
        assert isinstance(self.root, Root | None)
        settings = Settings(self.rate, self.seconds, self.mono, self.pad, self.max_seconds)
        names = Fields(self.key, self.offset, self.duration)
        return DecodeSound(self, names, settings, self.root, self.crop == "random", self.lazy)
