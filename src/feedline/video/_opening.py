"""Opening a video so that FFmpeg can read nothing else, and what can be wrong with one."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, Self

import av
from av.container import InputContainer
from av.logging import Capture
from av.stream import Discard, Disposition
from av.video.frame import VideoFrame

from feedline._sources.media_file import BadMedia, File, opened_file
from feedline._storage.data_file import read_at

MAX_BYTES = 4 << 30
MAX_FRAMES = 1_000_000
MAX_PIXELS = 8192 * 4352

# None of these formats is a list of other files. MOV can refer to some, but no protocol is allowed to open them.
_CONFINED = {"format_whitelist": "mov,matroska,avi,mpegts,mpeg,flv,asf,ogg,gif", "protocol_whitelist": "none"}
# FFmpeg decodes the first frames of every stream to learn about it, which takes a tenth of a clip's time.
# An MP4's header tells all that a seek needs.
_UNPROBED = {**_CONFINED, "codec_whitelist": "none"}
_FORMATS = "MP4, MOV, MKV, WebM, AVI, MPEG-TS, MPEG-PS, FLV, WMV, Ogg or GIF"


def check_length(frames: int) -> None:
    if frames > MAX_FRAMES:
        raise BadMedia(f"the video is over the limit of {MAX_FRAMES:,} frames", "Cut it into parts")


class Video:
    """The main video stream of a file. `progress` is called for each packet, to show that FFmpeg is not stuck."""

    def __init__(self, size: int, read: Callable[[int, int], bytes], max_pixels: int, progress: Callable[[], None]):
        if not size:
            raise BadMedia("the file is empty")
        if size > MAX_BYTES:
            raise BadMedia(f"{size:,} bytes is over the limit of {MAX_BYTES:,}", "Cut the video into parts")
        if size < _declared_size(head := read(0, 128)):
            raise BadMedia("the video is truncated")
        self.size, self.progress = size, progress
        self._read, self._max_pixels = read, min(max_pixels, MAX_PIXELS)
        self._open(_UNPROBED if head[4:8] == b"ftyp" else _CONFINED)

    @classmethod
    @contextmanager
    def opened(cls, video: File, max_pixels: int, progress: Callable[[], None]) -> Iterator[Self]:
        """Whatever FFmpeg raises inside becomes a `BadMedia`. An `OSError` is the storage's fault."""
        with ExitStack() as stack:
            try:
                progress()
                self = cls(*_contents(video, stack), max_pixels, progress)
                stack.callback(lambda: self.container.close())  # `rewind` replaces it.
                yield self
            except av.FFmpegError as error:
                raise BadMedia(f"the video is damaged ({error.strerror})") from None

    @property
    def seconds(self) -> float:
        """By the file's header, which may say 0."""
        if self.stream.duration and self.stream.time_base:
            return float(self.stream.duration * self.stream.time_base)
        return (self.container.duration or 0) / av.time_base

    def rewind(self) -> None:
        """Goes back to the first packet, which a seek does not do in every format."""
        self.container.close()
        self._open(_CONFINED)

    def packets(self) -> Iterator[av.Packet[Any]]:
        """From the current place on, in the order of decoding."""
        for count, packet in enumerate(self.container.demux(self.stream), 1):
            self.progress()
            if packet.size:
                check_length(count)
                yield packet

    def decode(self, packet: av.Packet[Any] | None) -> list[VideoFrame]:
        """The frames that are ready after this packet. None stands for the end."""
        self.progress()
        frames = self.stream.codec_context.decode(packet)
        for frame in frames:
            self._check_size(frame.width, frame.height)
            if frame.is_corrupt:  # What the decoder paints over the gap would depend on where it had started.
                raise BadMedia("the video is damaged (a frame is incomplete)")
        return frames

    def frames(self) -> Iterator[VideoFrame]:
        """Every frame in order."""
        self.rewind()
        for packet in self.packets():
            yield from self.decode(packet)
        yield from self.decode(None)

    def _open(self, options: dict[str, str]) -> None:
        # The size is checked below, with a better message. This stops a decoder before it allocates far more.
        limit = {"max_pixels": str(2 * MAX_PIXELS), "threads": "1"}
        try:
            with Capture():  # FFmpeg logs an error for each decoder that it may not use.
                self.container: InputContainer = av.open(
                    _Nameless(self.size, self._read),
                    "r",
                    options=limit,
                    container_options=options,
                    metadata_errors="replace",
                )
        except av.FFmpegError:
            raise BadMedia(f"the file is damaged, or is no {_FORMATS}") from None
        streams = [each for each in self.container.streams.video if not each.disposition & Disposition.attached_pic]
        if not streams:
            raise BadMedia("the file has no video stream")
        self.stream = streams[0]
        for other in self.container.streams:
            if other is not self.stream:
                other.discard = Discard.all
        if (decoder := self.stream.codec_context) is None:
            raise BadMedia("FFmpeg has no decoder for the video", "Encode it as H.264")
        self._check_size(decoder.width, decoder.height)
        decoder.options = limit
        decoder.thread_count = 1  # The loader's workers already fill the cores.

    def _check_size(self, width: int, height: int) -> None:
        if width * height > self._max_pixels:
            raise BadMedia(f"{width} x {height} pixels is over the limit of {self._max_pixels:,}", "Shrink the video")


def _contents(video: File, stack: ExitStack) -> tuple[int, Callable[[int, int], bytes]]:
    """Its size, and the function that reads from a start to a stop."""
    if not isinstance(video, str):
        return len(video), lambda start, stop: video[start:stop]
    descriptor, size = stack.enter_context(opened_file(video))
    return size, partial(read_at, descriptor)


def _declared_size(head: bytes) -> int:
    """By an AVI's or an MKV's first bytes, or else 0. FFmpeg takes a part of such a file for a shorter video."""
    if head.startswith(b"RIFF") and head[4:8] != b"\xff" * 4:
        return int.from_bytes(head[4:8], "little")
    # A Matroska segment, whose size has eight bytes if it was filled in afterwards, and is all ones if it was not.
    before, _, after = head.partition(b"\x18\x53\x80\x67\x01")
    if before.startswith(b"\x1a\x45\xdf\xa3") and after[:7] != b"\xff" * 7:
        return int.from_bytes(after[:7], "big")
    return 0


class _Nameless:
    """What FFmpeg reads from. It has no name to take for a URL or a pattern, and a wild seek raises nothing."""

    def __init__(self, size: int, read: Callable[[int, int], bytes]) -> None:
        self._size, self._read, self._at = size, read, 0

    def read(self, count: int) -> bytes:
        data = self._read(self._at, min(self._at + count, self._size))
        self._at += len(data)
        return data

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if (place := (0, self._at, self._size)[whence] + offset) < 0:
            return -1
        self._at = place
        return place

    def tell(self) -> int:
        return self._at
