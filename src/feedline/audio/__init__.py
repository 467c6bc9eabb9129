"""Sound: from files, bytes or arrays to cropped, resampled `float32` samples."""

from feedline._extras import require as _require

_require("soundfile", "audio")
_require("soxr", "audio")

from feedline.audio._decode import Decode

__all__ = ["Decode"]
