"""Video: from files or bytes to cropped, augmented, normalised clips."""

from feedline._extras import require as _require

_require("av", "video")

from feedline.video._clip import Clip

__all__ = ["Clip"]
