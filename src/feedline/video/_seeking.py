"""Decoding chosen frames, and little else, so that they equal those of decoding the whole file in order.

Frames are counted, never worked out from a frame rate. The packets from one key frame to the next are a group. A
frame's number is the count of frames in earlier groups, plus the rank of its timestamp in its own.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, chain, islice, pairwise
from typing import Any, NamedTuple

import av
from av.video.frame import VideoFrame

from feedline._sources.media_file import BadMedia
from feedline.video._opening import Video, check_length

_REORDERED = 32  # Twice the most packets by which any codec sends a frame late.

Choose = Callable[[int], range]
"""From a video's number of frames to those that are wanted."""


class _Irregular(Exception):
    """The packets do not tell which frame is which."""


class _Entry(NamedTuple):
    """A packet, without its data."""

    place: tuple[int | None, int]
    """Its offset and size."""
    time: int | None
    """What to seek to."""
    is_key: bool
    is_shown: bool
    """False if an edit list hides it."""


def decode_chosen(video: Video, choose: Choose, take: Callable[[int, VideoFrame], None]) -> None:
    """Calls `take` with each index into the chosen numbers, and its frame. It may start again from index 0."""
    try:
        timeline = _Timeline(video)
        wanted = choose(timeline.count)
        _hand_over(timeline.frames(wanted), wanted, take)
    except (_Irregular, av.FFmpegError):  # If the file is damaged, this fails too.
        if not (count := sum(1 for _ in video.frames())):
            raise BadMedia("the video has no frames") from None
        _hand_over(enumerate(video.frames()), choose(count), take)


def _hand_over(
    frames: Iterator[tuple[int, VideoFrame]], wanted: range, take: Callable[[int, VideoFrame], None]
) -> None:
    index = 0
    for number, frame in frames:
        if number == wanted[index]:
            take(index, frame)
            if (index := index + 1) == len(wanted):
                return
    raise BadMedia("the video changed while it was read")


class _Timeline:
    """A video's packets in the order of decoding. An MP4's index lists them, and other files are read through."""

    def __init__(self, video: Video) -> None:
        self._video, packets = video, video.packets()
        first = list(islice(packets, 8))
        if any(packet.has_sidedata("palette") for packet in first):  # It is not sent again after a seek.
            raise _Irregular
        self._starts_in_order = _is_in_order(_times(first))
        self._entries = _indexed(video, first) or _scanned(video, chain(first, packets))
        self._keys = [at for at, entry in enumerate(self._entries) if entry.is_key]
        self._before = [0, *accumulate(entry.is_shown for entry in self._entries)]
        """The number of frames before each packet."""
        self.count = self._before[-1]
        # In a file that was cut carelessly, only the decoder knows how many of the first frames it drops.
        if not self.count or self._keys[:1] != [0] or self._numbers(0, first)[0] not in (0, None):
            raise _Irregular

    def frames(self, wanted: range) -> Iterator[tuple[int, VideoFrame]]:
        """These frames with their numbers. It seeks once for each group that has some."""
        while wanted:
            packets, numbers = self._run(wanted)
            ours = {number for number in numbers if number is not None and number in wanted}
            yield from self._decoded(packets, numbers, ours)
            wanted = wanted[len(ours) :]

    def _run(self, wanted: range) -> tuple[list[av.Packet[Any]], list[int | None]]:
        """The packets from the key frame that the first of these needs, and the numbers of the frames that it serves.

        In an open group, the frames that are shown before the key frame need the group before, and so go with that.
        """
        found = bisect_right(self._keys, wanted[0], key=self._before.__getitem__) - 1
        enough = bisect_right(self._before, wanted[-1]) + _REORDERED
        for group in range(found, max(found - 2, -1), -1):
            key, following, beyond = [*self._keys[group : group + 3], *[len(self._entries)] * 2][:3]
            packets = self._read(key, min(following + _REORDERED, beyond, enough))
            numbers, times, split = self._numbers(key, packets), _times(packets), following - key
            for at, time in enumerate(times):
                if time < times[0] if at < split else time >= times[split]:
                    numbers[at] = None
            if wanted[0] in numbers:
                return packets, numbers
        raise _Irregular

    def _read(self, key: int, stop: int) -> list[av.Packet[Any]]:
        """A seek may land early or late, so each packet is checked against its entry."""
        video, entry = self._video, self._entries[key]
        places = [each.place for each in self._entries[key:stop]]
        video.container.seek(entry.time or 0, stream=video.stream)
        found = (packet for packet in video.packets() if _is_at_or_after(packet, entry))
        if list(map(_place, packets := list(islice(found, len(places))))) != places:
            video.rewind()
            if list(map(_place, packets := list(islice(video.packets(), key, stop)))) != places:
                raise _Irregular
        return packets

    def _numbers(self, key: int, packets: Sequence[av.Packet[Any]]) -> list[int | None]:
        """For packets from a key frame on. A hidden one has None."""
        entries, times = self._entries[key : key + len(packets)], _times(packets)
        order = list(zip(accumulate(entry.is_key for entry in entries), times, strict=True))
        if len(set(order)) < len(order):
            raise _Irregular
        numbers: list[int | None] = [None] * len(order)
        shown = sorted((at for at, entry in enumerate(entries) if entry.is_shown), key=order.__getitem__)
        for number, at in enumerate(shown, self._before[key]):
            numbers[at] = number
        return numbers

    def _decoded(
        self, packets: Sequence[av.Packet[Any]], numbers: Sequence[int | None], wanted: set[int]
    ) -> Iterator[tuple[int, VideoFrame]]:
        """Stops at the last packet that is wanted, and checks that the frames come out as they were numbered."""
        decoder, last = self._video.stream.codec_context, max(at for at, each in enumerate(numbers) if each in wanted)
        # Only H.264 promises that nothing depends on a frame which is not marked as a reference.
        may_skip = decoder.name == "h264"
        # A bare stream or an AVI that was copied into an MP4 has times that were made up, as if none were reordered.
        is_untimed = self._starts_in_order and _is_in_order(_times(packets))
        due = sorted(wanted, reverse=True)
        for at, packet in enumerate([*packets[: last + 1], None]):
            if packet is not None:
                packet.pts = at  # The decoder passes it on to the frame.
                decoder.skip_frame = "NONREF" if may_skip and numbers[at] not in wanted else "DEFAULT"
            for frame in self._video.decode(packet):
                if frame.pts is None or not 0 <= frame.pts <= last:
                    raise _Irregular
                if (number := numbers[frame.pts]) in wanted:
                    if not due or number != due.pop() or (is_untimed and decoder.has_b_frames):
                        raise _Irregular
                    yield number, frame
        if due:
            raise _Irregular


def _times(packets: Sequence[av.Packet[Any]]) -> list[int]:
    """When each is shown."""
    if len(times := [packet.pts for packet in packets if packet.pts is not None]) < len(packets):
        raise _Irregular
    return times


def _is_in_order(times: Sequence[int]) -> bool:
    return all(a <= b for a, b in pairwise(times))


def _place(packet: av.Packet[Any]) -> tuple[int | None, int]:
    return packet.pos, packet.size


def _is_at_or_after(packet: av.Packet[Any], entry: _Entry) -> bool:
    return packet.pos is None or packet.pos >= (entry.place[0] or 0)


def _indexed(video: Video, first: Sequence[av.Packet[Any]]) -> list[_Entry] | None:
    """None unless the file has an index of every packet. That of a fragmented MP4 may stop early."""
    stream, index = video.stream, video.stream.index_entries
    if not (video.container.format.name.startswith("mov") and stream.frames and first and len(index) > 1):
        return None
    check_length(len(index))
    start, end = index[0].timestamp, index[len(index) - 1].timestamp
    if (end - start) * (len(index) + 3) < (stream.duration or 0) * (len(index) - 1):
        return None
    delay = (first[0].pts or 0) - start  # The index has times of decoding, and a seek takes one of showing.
    entries = [_Entry((e.pos, e.size), e.timestamp + delay, e.is_keyframe, not e.is_discard) for e in index if e.size]
    if any((pos or 0) + size > video.size for (pos, size), *_ in entries):
        raise BadMedia("the video is truncated")
    if len({entry.place for entry in entries}) < len(entries):  # An edit list plays a part twice.
        raise _Irregular
    return entries if len(entries) >= len(first) else None


def _scanned(video: Video, packets: Iterator[av.Packet[Any]]) -> list[_Entry]:
    codec, entries, times = video.stream.codec_context.name, [], []
    for packet in packets:
        if packet.pts is None or _may_give_no_frame(codec, packet):
            raise _Irregular
        time = packet.pts if packet.dts is None else packet.dts
        entries.append(_Entry(_place(packet), time, packet.is_keyframe, not packet.is_discard))
        times.append(packet.pts)
    # AVI stores no times of showing, and for H.264 FFmpeg makes them up as if no frame were reordered.
    if video.stream.codec_context.has_b_frames and _is_in_order(times):
        raise _Irregular
    return entries


def _may_give_no_frame(codec: str, packet: av.Packet[Any]) -> bool:
    """MPEG-4 has tiny packets that stand for a repeated or a packed frame, and VP8 has frames that it never shows."""
    return (codec == "mpeg4" and packet.size <= 8) or (codec == "vp8" and not memoryview(packet)[0] & 0x10)
