"""Sound files through libsndfile, with the checks that it leaves out. Importing this needs the `audio` extra."""

import io
import os
import re
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from typing import TypeVar

import numpy as np
import soundfile
from numpy.typing import NDArray

from feedline._sources.media_file import BadMedia, opened_file
from feedline._storage.data_file import open_without_blocking

T = TypeVar("T")
Samples = NDArray[np.float32]

RATES = range(1000, 768_001)
MOST_VALUES = 1 << 28
"""Samples times channels in one clip: 1 GiB."""

_UNKNOWN_FRAMES = 1 << 62
_MP3_LEAD = 0.5  # Seconds. A frame may keep its bits in earlier frames, and is garbled unless those are decoded too.
_LOUDEST = 2.0**32  # Some files hold the values of 32-bit integers as floats.
_READ_AGAIN_UP_TO = 1 << 28  # Bytes.
# libsndfile shortens these files in silence, and only its log tells.
_CUT_WAV_OR_AIFF = re.compile(r"^(?:data| SSND) : (\d+) \(should be (\d+)\)", re.MULTILINE)
_CUT_OGG = re.compile("Last page lacks an end-of-stream bit|Junk after the last page")
_PIPED_WAV = 0x7FFF0000  # A program that writes to a pipe cannot go back, and leaves a size beyond this one.


class SoundFile(soundfile.SoundFile):  # type: ignore[misc]
    """A file that is opened to read one run of samples."""

    # soundfile opens all files under one lock, so one stuck file would stop every thread. The lock guards only the
    # reason for a failed open, which is not used here.
    _sf_error_lock = nullcontext()

    source: str | bytes

    def seekable(self) -> bool:
        """Else `read` seeks again when it is done, which decodes more. `seek` does not ask."""
        return False

    def flush(self) -> None:
        """`close` calls this, and it would `fsync` a file that was only read."""

    def check_header(self) -> None:
        check_size(self.frames, self.samplerate)
        log = self.extra_info
        if _CUT_OGG.search(log):
            raise BadMedia("the file is cut short, or has other bytes after its end")
        if any(int(has) + 1 < int(said) < _PIPED_WAV for said, has in _CUT_WAV_OR_AIFF.findall(log)):
            raise BadMedia("the file is cut short")

    def samples(self, start: int, count: int) -> Samples:
        """Shaped (count, channels), or shorter where an MP3's length was only an estimate."""
        is_mp3 = self.format == "MP3"
        lead = min(start, round(_MP3_LEAD * self.samplerate)) if is_mp3 else 0
        if start or is_mp3:  # As `soundfile.read` does. In an MP3 even a seek to 0 changes the last bit of samples.
            self.seek(start - lead)
        found = self._next(start - lead, lead + count)[lead:]
        if not len(found):
            raise BadMedia(
                f"the MP3 ends before {start / self.samplerate:.6g} s, and has no header that gives its length",
                "Encode it again, to a file and not to a pipe",
            )
        return found

    def parts(self, count: int) -> Iterator[Samples]:
        """All of its samples, this many at a time."""
        for start in range(0, self.frames, count):
            yield self._next(start, min(count, self.frames - start))

    def _next(self, start: int, count: int) -> Samples:
        found: Samples
        if (self.format, self.subtype) == ("WAV", "PCM_16"):  # The same floats, four times as fast as libsndfile's.
            found = np.multiply(self.read(count, "int16", always_2d=True), 2**-15, dtype=np.float32)
        else:
            found = np.asarray(self.read(count, "float32", always_2d=True))
        if len(found) < count and (self.format != "MP3" or _states_its_length(self.source)):
            raise BadMedia(
                f"the sound is damaged or ends at {(start + len(found)) / self.samplerate:.6g} s or before, "
                f"and its header gives {self.frames / self.samplerate:.6g} s"
            )
        if self.subtype in ("FLOAT", "DOUBLE"):
            check_values(found)
        return found


class _Bytes(io.BytesIO):
    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        """Like `lseek`, stays put if it fails. libsndfile calls this, so an exception could only be printed."""
        try:
            return super().seek(offset, whence)
        except (ValueError, OverflowError):
            return self.tell()


def check_size(frames: int, rate: int) -> None:
    if rate not in RATES:
        raise BadMedia(f"its sample rate is {rate:,} Hz, outside the limits of {RATES[0]:,} to {RATES[-1]:,}")
    if frames <= 0:
        raise BadMedia("the sound is empty")
    if frames >= _UNKNOWN_FRAMES:
        raise BadMedia("its header gives no length", "Encode it again, to a file and not to a pipe")


def check_values(samples: Samples) -> None:
    if not np.abs(samples).max(initial=0) <= _LOUDEST:
        raise BadMedia("some samples are NaN, infinite or huge")


def with_sound(source: str | bytes, use: Callable[[SoundFile], T]) -> T:
    """Calls `use` on the open sound at a path or in bytes. Bad data raises `BadMedia`, and bad storage `OSError`."""
    if isinstance(source, bytes):
        return _using(_Bytes(source), source, use)
    with opened_file(source) as (descriptor, size):
        try:
            return _using(os.dup(descriptor), source, use)  # libsndfile closes its descriptor, even if it fails.
        except BadMedia:
            if size > _READ_AGAIN_UP_TO:
                raise
        # libsndfile reports a failed read as damage, and skipping for that would put ranks out of step.
        return with_sound(os.pread(descriptor, size, 0), use)


def _using(file: int | io.BytesIO, source: str | bytes, use: Callable[[SoundFile], T]) -> T:
    try:
        sound = SoundFile(file)
    except soundfile.LibsndfileError:
        if not (start := _bytes_at(source, 0, 16)):
            raise BadMedia("the file is empty") from None
        raise BadMedia(f"not sound in a known format, or its header is damaged (it starts with {start!r})") from None
    try:
        with sound:
            sound.source = source
            sound.check_header()
            return use(sound)
    except soundfile.LibsndfileError as error:
        raise BadMedia(f"the sound is damaged ({error.error_string.rstrip('.')})") from None


def _states_its_length(mp3: str | bytes) -> bool:
    """Whether its first frame is a Xing header. Without one, the length is estimated from the file's size."""
    head, start = _bytes_at(mp3, 0, 10), 0
    if head.startswith(b"ID3"):  # A tag, whose size has seven bits in each byte.
        start = 10 + sum(byte << 7 * place for place, byte in enumerate(reversed(head[6:])))
    return re.search(b"Xing|Info", _bytes_at(mp3, start, 42)) is not None


def _bytes_at(source: str | bytes, start: int, count: int) -> bytes:
    if isinstance(source, bytes):
        return source[start : start + count]
    with open(source, "rb", buffering=0, opener=open_without_blocking) as file:
        return os.pread(file.fileno(), count, start)
