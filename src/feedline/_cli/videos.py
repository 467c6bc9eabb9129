"""Which fields hold video, whether it decodes, how long it is, and what it looks like."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from feedline._cli.reading import encoded_fields
from feedline._errors import THIS_RECORD
from feedline._log import warn
from feedline._sources.media_file import BadMedia, File
from feedline._sources.video_folder import VIDEO_SUFFIXES
from feedline._storage import heartbeat
from feedline.vision import Decode

if TYPE_CHECKING:
    from feedline.video._opening import Video

_VIDEO_NAMES = (".video", *VIDEO_SUFFIXES)


def video_fields(record: Any) -> dict[str, File]:
    """The fields that hold encoded video, judged by their names: the same containers also hold sound and images.

    Without the extra there are none, and the commands do the rest of their work.
    """
    if (fields := encoded_fields(record, _VIDEO_NAMES, lambda data: False)) and find_spec("av") is None:
        warn("The records hold video, which is not looked at.\nInstall feedline with its `video` extra.")
        return {}
    return fields


def video_durations(record: Any) -> list[float]:
    """The seconds of those of its videos whose headers tell."""
    found = []
    for data in video_fields(record).values():
        with _opened(data) as video:
            found.append(video.seconds)
    return [seconds for seconds in found if seconds > 0]


def decode_videos(record: Any) -> int:
    """Decodes every frame of the record's videos, and counts the videos. Raises if one is damaged."""
    for data in (fields := video_fields(record)).values():
        from feedline.video._seeking import decode_chosen

        with _opened(data) as video:
            decode_chosen(video, range, lambda index, frame: None)
    return len(fields)


def spread_frames(data: File, count: int, decode: Decode, rng: np.random.Generator) -> NDArray[np.uint8]:
    """Frames from all over the video, cropped alike."""
    from feedline.video import Clip

    with _opened(data) as video:
        frames = round(video.seconds * (video.stream.average_rate or 0))
    return np.asarray(Clip(count, decode, max(1, frames // count))(data, rng))


@contextmanager
def _opened(data: File) -> Iterator["Video"]:
    from feedline.video._opening import MAX_PIXELS, Video

    try:
        with Video.opened(data, MAX_PIXELS, heartbeat.beat) as video:
            yield video
    except BadMedia as fault:
        raise fault.at(THIS_RECORD, data) from None
