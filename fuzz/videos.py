"""Damaged videos: `Clip` gives frames of the right shape, the same each time, or raises a `DataError`."""

import numpy as np

import feedline as fl
from feedline.video import Clip
from feedline.vision import Decode
from fuzz.harness import knobs
from tests.video.videos import encoded

WORDS = [b"\0\0\0\0", b"\xff\xff\xff\xff", b"\x7f\xff\xff\xff", b"\0\0\1", b"elst", b"ctts", b"stss", b"idx1"]
KINDS = [("mp4", "h264 open"), ("matroska", "h264"), ("avi", "mpeg4 b"), ("mpegts", "mpeg2")]


def seeds():
    return [b"\2\1" + encoded(*kind, count=14) for kind in KINDS] + [b"\2\1" + encoded(count=24, first=-3)]


def check(data, folder):
    frames, stride, content = knobs(data, 2)
    clip = Clip(1 + frames % 8, Decode(8), 1 + stride % 8)
    (path := folder / "a.mp4").write_bytes(content)
    found, again = _outcome(clip, content), _outcome(clip, path)
    assert found is None or found.shape == (clip.frames, 3, 8, 8)
    assert np.array_equal(found, again), "bytes and a path give other frames"


def _outcome(clip, video):
    try:
        return clip(video)
    except fl.DataError:
        return None
