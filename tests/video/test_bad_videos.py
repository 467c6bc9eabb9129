"""A bad file is an error that names it, and no file makes FFmpeg open another."""

import ctypes
import io
import os
import struct
from contextlib import contextmanager, suppress
from http.server import SimpleHTTPRequestHandler

import av
import numpy as np
import pytest
from PIL import Image

import feedline as fl
from feedline.video import Clip, _opening
from feedline.vision import Decode
from tests.video.videos import SIDE, all_frames, encoded, picture, remuxed, serving

CLIP = Clip(34, Decode(SIDE))


def sound_alone():
    with av.open(file := io.BytesIO(), "w", "matroska") as container:
        stream = container.add_stream("pcm_s16le", 8000, layout="mono")
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 80), np.int16), layout="mono")
        frame.rate = 8000
        container.mux(stream.encode(frame))
    return file.getvalue()


def with_a_hole():
    with av.open(io.BytesIO(video := encoded())) as container:
        key = [packet for packet in container.demux() if packet.is_keyframe][1]
    start, stop = key.pos + key.size // 2, key.pos + key.size
    return video[:start] + b"\xff" * (stop - start) + video[stop:]


def index_first(folder):
    remuxed(encoded(), "mp4", options={"movflags": "faststart"}, file=str(folder / "whole.mp4"))
    return (folder / "whole.mp4").read_bytes()


BAD = {
    "empty": (lambda folder: b"", "the file is empty"),
    "text": (lambda folder: b"Not Found", "is no MP4"),
    "sound": (lambda folder: sound_alone(), "no video stream"),
    "no index": (lambda folder: encoded().partition(b"moov")[0], "damaged"),
    "short MP4": (lambda folder: index_first(folder)[:-50], "truncated"),
    "short MKV": (lambda folder: encoded("matroska")[:-400], "truncated"),
    "short AVI": (lambda folder: encoded("avi", "mpeg4")[:-900], "truncated"),
    "a hole": (lambda folder: with_a_hole(), "damaged"),
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_file_is_named_and_can_be_skipped(tmp_path, name):
    make, cause = BAD[name]
    (folder := tmp_path / "videos" / "a").mkdir(parents=True)
    (folder / "bad.mp4").write_bytes(make(tmp_path))
    (folder / "good.mp4").write_bytes(encoded(count=2))
    data = fl.video_folder(tmp_path / "videos", classes=["a"]).map(CLIP)
    with pytest.raises(fl.DataError, match=rf"a/bad\.mp4: .*{cause}.*\n.*skip_errors"):
        data[0]
    [batch] = fl.Loader(data.skip_errors().batch(2), workers=0)
    assert batch["path"] == ["a/good.mp4"] * 2


def test_what_is_no_file_is_named(tmp_path):
    os.mkfifo(tmp_path / "pipe.mp4")
    causes = {"gone.mp4": "gone.mp4: cannot open", "pipe.mp4": "not a regular", "a\0": "null", None: "not NoneType"}
    for value, cause in causes.items():
        with pytest.raises(fl.DataError, match=cause):
            Clip(1, Decode(8), root=tmp_path)({"video": value})
    with pytest.raises(fl.DataError, match=r"no 'video', only \['mp4'\]"):
        CLIP({"mp4": b""})


def test_the_limits(tmp_path, monkeypatch):
    with open(tmp_path / "sparse.mp4", "wb") as file:
        file.truncate(_opening.MAX_BYTES + 1)
    with pytest.raises(fl.DataError, match="bytes is over the limit of 4,294,967,296"):
        CLIP(tmp_path / "sparse.mp4")
    grows = encoded("mpegts", count=12) + encoded("mpegts", count=3, size=(48, 64))
    with pytest.raises(fl.DataError, match="64 x 48 pixels is over the limit of 2,000"):
        Clip(15, Decode(8, max_pixels=2000))(grows)
    monkeypatch.setattr(_opening, "MAX_FRAMES", 33)
    for video in encoded(), encoded("matroska"):
        with pytest.raises(fl.DataError, match="over the limit of 33 frames"):
            Clip(1, Decode(8))(video)


def test_a_failing_disk_is_not_the_records_fault(tmp_path, monkeypatch):
    def read_at(descriptor, start, stop):
        if stop > 128:
            raise OSError(5, "Input/output error")
        return os.pread(descriptor, stop - start, start)

    (tmp_path / "a.mp4").write_bytes(encoded())
    monkeypatch.setattr(_opening, "read_at", read_at)
    with pytest.raises(OSError, match="Input/output error"):
        CLIP(tmp_path / "a.mp4")


@contextmanager
def watching(folder):
    """A function that tells whether any file in the folder has been opened since it was last called."""
    libc = ctypes.CDLL(None)
    descriptor = libc.inotify_init1(os.O_NONBLOCK)
    assert libc.inotify_add_watch(descriptor, os.fsencode(folder), 0x20) >= 0  # IN_OPEN

    def was_opened():
        with suppress(BlockingIOError):
            return bool(os.read(descriptor, 1 << 16))
        return False

    try:
        yield was_opened
    finally:
        os.close(descriptor)


def referring_mov(name):
    """A MOV whose samples lie in the file `name`, by an alias in the place of its own data reference."""
    path = f"{name.replace('/', ':')}".encode()
    path += b"\0" * (len(path) % 2)
    alias = bytes(10) + bytes(28) + bytes(12) + bytes(64) + bytes(16) + struct.pack(">hh", 1, 2) + bytes(16)
    alias += struct.pack(">hh", 2, len(path) + 2) + b"::" + path + struct.pack(">hh", -1, 0)
    entry, video = struct.pack(">I4sI", 12 + len(alias), b"alis", 0) + alias, bytearray(encoded("mov"))
    at = video.index(b"dref") + 12
    video[at : at + 12] = entry
    for box in (b"moov", b"trak", b"mdia", b"minf", b"dinf", b"dref"):
        size = video.rindex(box, 0, at) - 4
        struct.pack_into(">I", video, size, struct.unpack_from(">I", video, size)[0] + len(entry) - 12)
    return bytes(video)


def hls(target):
    return f"#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\n{target}\n#EXT-X-ENDLIST\n".encode()


def dash(target):
    return (
        '<MPD xmlns="urn:mpeg:dash:schema:mpd:2011" profiles="urn:mpeg:dash:profile:isoff-on-demand:2011" type="static"'
        ' mediaPresentationDuration="PT2S"><Period><AdaptationSet mimeType="video/mp4"><Representation id="1"'
        f' bandwidth="1"><BaseURL>{target}</BaseURL></Representation></AdaptationSet></Period></MPD>'
    ).encode()


@pytest.mark.slow
def test_no_file_makes_ffmpeg_open_another_or_a_url(tmp_path, monkeypatch):
    (other := tmp_path / "other").mkdir()
    for name, format in {"a.ts": "mpegts", "a.mov": "mov", "a.mp4": "mp4"}.items():
        (other / name).write_bytes(encoded(format))
    Image.fromarray(picture(0)).save(other / "1.png")
    monkeypatch.chdir(tmp_path)
    requests = []

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *message):
            requests.append(self.path)

    with serving(Handler) as url, watching(other) as was_opened:
        files = {
            "local.m3u8": hls(other / "a.ts"),
            "remote.m3u8": hls(f"{url}/other/a.ts"),
            "list.ffconcat": b"ffconcat version 1.0\nfile other/a.ts\n",
            "reference.mov": referring_mov("other/a.mov"),
            "local.mpd": dash(other / "a.mp4"),
            "remote.mpd": dash(f"{url}/other/a.mp4"),
        }
        for name, content in files.items():
            (tmp_path / name).write_bytes(content)
        names = ["other/%d.png", "concat:other/a.ts", "file:other/a.ts", f"{url}/other/a.ts"]

        # These do reach out when FFmpeg is left to itself. PyAV's own build has no DASH, and another may.
        for name in [*list(files)[:4], *names]:
            options = {"protocol_whitelist": "file,concat,http,tcp", "enable_drefs": "1"}
            with av.open(str(tmp_path / name) if name in files else name, container_options=options) as container:
                next(container.decode(video=0))
            assert was_opened(), name
        requests.clear()

        for video in [*(tmp_path / name for name in files), *files.values(), *names]:
            with pytest.raises(fl.DataError):
                CLIP(video)
        assert not was_opened()
        assert requests == []
        assert np.array_equal(CLIP(other / "a.mov"), all_frames(encoded("mov")))
