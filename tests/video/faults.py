"""Decoders that fail. Each new worker imports this, so it is kept light."""

import ctypes
from itertools import count

from feedline.video import Clip, _clip, _opening


def crash():
    ctypes.string_at(0)


def spin():
    sum(count())  # It never returns to Python, so no handler of a signal could stop it.


class Faulty(Clip):
    """In a worker, its decoder fails on the one video of this size, as FFmpeg might."""

    def failing(self, size, fault):
        vars(self).update(fault=(size, fault))
        return self

    def __setstate__(self, state):
        vars(self).update(state)
        decode, (size, fault) = _opening.Video.decode, state["fault"]
        _opening.Video.decode = lambda video, packet: fault() if video.size == size else decode(video, packet)
        _clip.STUCK_SECONDS = 0.1
