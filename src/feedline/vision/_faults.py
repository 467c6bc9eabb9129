"""What can be wrong with one image, in the same words from every back end."""

import os

from feedline._sources.file_bytes import NO_SUCH_FILE
from feedline._sources.media_file import BadMedia, remedy_for_missing
from feedline._storage.urls import without_credentials

SHRINK = "Shrink the image, raise Decode's max_pixels"


class BadImage(BadMedia):
    def __init__(self, cause: str, remedy: str = "Replace or remove the image") -> None:
        super().__init__(cause, remedy)


def truncated() -> BadImage:
    return BadImage("the image is truncated")


def oversized(width: int, height: int, limit: int) -> BadImage:
    return BadImage(f"{width} x {height} pixels is over the limit of {limit:,}", SHRINK)


def unreadable(code: int, path: str) -> BadImage | OSError:
    """The error for a file that does not open. Only a missing file may be skipped: other failures can be transient."""
    path = without_credentials(path)
    if code in NO_SUCH_FILE:
        remedy = remedy_for_missing(path)
        if "." not in os.path.basename(path):
            remedy += ", add its extension (file_list has suffix=)"
        return BadImage(f"cannot open {path} ({os.strerror(code)})", remedy)
    return OSError(code, os.strerror(code), path)
