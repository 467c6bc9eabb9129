"""Small videos in which every frame differs, and the oracle: PyAV, decoding a whole file in order."""

import io
import threading
from contextlib import contextmanager
from fractions import Fraction
from functools import cache
from http.server import ThreadingHTTPServer

import av
import numpy as np

SIDE = 32
_X264 = "keyint=10:min-keyint=10:scenecut=0:bframes=3:b-adapt=0"
_X265 = "keyint=10:min-keyint=10:scenecut=0:bframes=3:b-adapt=0:log-level=none:pools=none:frame-threads=1"
CODECS = {
    "h264": ("libx264", {"x264-params": _X264}),
    "h264 open": ("libx264", {"x264-params": f"{_X264}:open-gop=1"}),
    "h264 plain": ("libx264", {"x264-params": f"{_X264}:bframes=0"}),
    "h264 refresh": ("libx264", {"x264-params": f"{_X264}:bframes=0:intra-refresh=1:ref=1"}),
    "hevc open": ("libx265", {"x265-params": _X265, "preset": "ultrafast"}),
    "vp9": ("libvpx-vp9", {"g": "10", "cpu-used": "8"}),
    "mpeg4": ("mpeg4", {"g": "10"}),
    "mpeg4 b": ("mpeg4", {"g": "10", "bf": "2"}),
    "mpeg2": ("mpeg2video", {"g": "10", "bf": "2"}),
    "mjpeg": ("mjpeg", {"strict": "-2"}),
    "wmv": ("wmv2", {"g": "10"}),
    "gif": ("gif", {}),
    "palette": ("qtrle", {"g": "10"}),
}
_PIXELS = {"gif": "rgb8", "palette": "gray"}


def picture(number, height=SIDE, width=SIDE):
    rows, columns = np.mgrid[:height, :width]
    waves = [np.sin((columns + 2 * number) / 5), np.sin((rows - number) / 4), np.sin((rows + columns) / 9 + number / 7)]
    return (127 + 100 * np.stack(waves, axis=-1)).astype(np.uint8)


@cache
def encoded(format="mp4", codec="h264", count=34, *, size=(SIDE, SIDE), first=0, uneven=False, turn=None, flags=None):
    """`first` is the first frame's time, in frames. `turn` is degrees anticlockwise, and whether to mirror after."""
    file, (name, options) = io.BytesIO(), CODECS[codec]
    with av.open(file, "w", format, container_options={"movflags": flags} if flags else {}) as container:
        stream = container.add_stream(name, 25, options)
        stream.height, stream.width = size
        stream.pix_fmt, stream.thread_count = _PIXELS.get(codec, "yuv420p"), 1
        if turn:
            stream.set_display_rotation(turn[0], hflip=turn[1])
        for number in range(count):
            frame = av.VideoFrame.from_ndarray(picture(number, *size))
            frame.pts, frame.time_base = first + number + uneven * (number**2 // 9), Fraction(1, 25)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return file.getvalue()


def remuxed(data, format, skip=0, options=None, file=None, delay=None):
    """The same packets, less the first `skip`, in another container. Returns its bytes unless `file` names one.

    With `delay` each is said to be shown that many frames after it is decoded, as in a copy of a bare H.264 stream.
    """
    file = file or io.BytesIO()
    with av.open(io.BytesIO(data)) as source, av.open(file, "w", format, container_options=options or {}) as container:
        stream = container.add_stream_from_template(source.streams.video[0])
        for number, packet in enumerate([each for each in source.demux(video=0) if each.size][skip:]):
            packet.stream = stream
            if delay is not None:
                packet.pts, packet.dts = number * packet.duration, (number - delay) * packet.duration
            container.mux(packet)
    return None if isinstance(file, str) else file.getvalue()


def all_frames(video):
    """Each frame as (3, height, width)."""
    with av.open(io.BytesIO(video) if isinstance(video, bytes) else str(video)) as container:
        container.streams.video[0].thread_count = 1
        return [frame.to_ndarray(format="rgb24", threads=1).transpose(2, 0, 1) for frame in container.decode(video=0)]


def write_video_folder(root, each=3, count=20):
    """Two classes, whose videos all differ in length."""
    for number in range(2 * each):
        path = root / ("jump", "run")[number // each] / f"{number}.mp4"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(encoded(count=count + number))
    return root


@contextmanager
def serving(handler):
    """The URL of a web server on loopback."""
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def write_numbered_videos(root, count):
    """A class for each video, in the format that is quickest to open."""
    for number in range(count):
        (root / f"{number:03}").mkdir(parents=True)
        (root / f"{number:03}/a.avi").write_bytes(encoded("avi", "mpeg4", 4, size=(16, 16)))
    return root
