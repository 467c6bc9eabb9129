"""A clip's frames are those of decoding the whole file in order."""

import io

import av
import numpy as np
import pytest
from PIL import Image

from feedline.video import Clip
from feedline.video._opening import MAX_PIXELS, Video
from feedline.video._seeking import decode_chosen
from feedline.vision import Decode
from tests.video.videos import SIDE, all_frames, encoded, remuxed

WHOLE = Decode(SIDE)


def chosen(video, first, frames, stride):
    """The count of frames that it went by, the frames, and how many packets were decoded."""
    counts, found, decoded = [], {}, []

    def choose(count):
        counts.append(count)
        return range(first, first + frames * stride, stride)

    def take(index, frame):
        found[index] = frame.to_ndarray(format="rgb24", threads=1).transpose(2, 0, 1)

    with Video.opened(video, MAX_PIXELS, lambda: None) as opened:
        decode = opened.decode
        opened.decode = lambda packet: decoded.append(packet is not None) or decode(packet)
        decode_chosen(opened, choose, take)
    return counts[-1], list(found.values()), sum(decoded)


def assert_every_clip_is_right(video, most_packets=None, step=1, frames=3, stride=2):
    expected = all_frames(video)
    for first in range(0, len(expected) - (frames - 1) * stride, step):
        count, found, packets = chosen(video, first, frames, stride)
        assert count == len(expected)
        assert len(found) == frames
        assert all(map(np.array_equal, found, expected[first::stride])), first
        assert packets <= (most_packets or packets), first


def with_repeats():
    """As DivX writes a frame that did not change: a header alone, from which the decoder makes no picture."""
    file = io.BytesIO()
    with av.open(io.BytesIO(encoded("avi", "mpeg4"))) as source, av.open(file, "w", "avi") as container:
        stream = container.add_stream_from_template(source.streams.video[0])
        for number, packet in enumerate(each for each in source.demux() if each.size):
            if number in (9, 19):
                time, packet = packet.pts, av.Packet(b"\0\0\x01\xb6\x54\xcf")
                packet.pts, packet.dts, packet.time_base = time, time, source.streams.video[0].time_base
            packet.stream = stream
            container.mux(packet)
    assert len(all_frames(file.getvalue())) == 32
    return file.getvalue()


SEEKING = {
    "B-frames": lambda: encoded(),
    "open GOPs": lambda: encoded("mp4", "h264 open"),
    "HEVC, open GOPs": lambda: encoded("mp4", "hevc open"),
    "an edit list": lambda: encoded(first=-13),
    "an edit list, open GOPs": lambda: encoded("mp4", "h264 open", first=-3),
    "a late start": lambda: encoded(first=500),
    "a variable rate": lambda: encoded(uneven=True),
    "fragments": lambda: encoded(flags="frag_keyframe"),
    "MOV, Motion JPEG": lambda: encoded("mov", "mjpeg"),
    "MP4, MPEG-4": lambda: encoded("mp4", "mpeg4 b"),
    "MP4, VP9": lambda: encoded("mp4", "vp9"),
    "MKV": lambda: encoded("matroska", "h264 open", uneven=True),
    "WebM": lambda: encoded("webm", "vp9"),
    "AVI": lambda: encoded("avi", "mpeg4 b"),
    "MPEG-TS": lambda: encoded("mpegts", "h264 open", first=500),
    "MPEG-TS, MPEG-2": lambda: encoded("mpegts", "mpeg2"),
    "FLV": lambda: encoded("flv"),
}
IRREGULAR = {
    "AVI with H.264 B-frames": lambda: encoded("avi", "h264 open"),
    "MP4 with no times of showing": lambda: remuxed(encoded(), "mp4", delay=0),
    "MP4 with no times of showing, HEVC": lambda: remuxed(encoded("mp4", "hevc open"), "mp4", delay=0),
    "AVI with empty frames": with_repeats,
    "cut inside a GOP": lambda: remuxed(encoded("mpegts"), "mpegts", skip=3),
    "cut at an open GOP": lambda: remuxed(encoded("mpegts", "mpeg2"), "matroska", skip=10),
    "intra refresh": lambda: encoded("mp4", "h264 refresh"),
    "two files joined": lambda: encoded("mpegts", count=14) + encoded("mpegts", count=14, size=(48, 64)),
    "MPEG-PS": lambda: encoded("mpeg", "mpeg2"),
    "WMV": lambda: encoded("asf", "wmv"),
    "MOV with a palette": lambda: encoded("mov", "palette", 12),
    "GIF": lambda: encoded("gif", "gif", 12),
}


@pytest.mark.parametrize("name", [pytest.param(n, marks=[pytest.mark.slow] * ("B-" not in n)) for n in SEEKING])
def test_a_clip_is_decoded_from_its_key_frame_to_its_end(name):
    assert_every_clip_is_right(SEEKING[name](), most_packets=18)  # Of 34, in groups of 10.


@pytest.mark.slow
@pytest.mark.parametrize("name", IRREGULAR)
def test_frames_are_right_where_packets_do_not_tell_which_is_which(name):
    assert_every_clip_is_right(IRREGULAR[name](), step=2)


def test_an_index_of_fragments_is_not_taken_for_one_of_frames(tmp_path):
    remuxed(encoded(), "mp4", options={"movflags": "dash+global_sidx"}, file=str(path := tmp_path / "a.mp4"))
    assert_every_clip_is_right(path.read_bytes(), step=9)


def test_times_of_showing_that_were_made_up_are_not_believed():
    """As `ffmpeg -fflags +genpts -i a.avi -c copy a.mp4` writes them."""
    assert_every_clip_is_right(remuxed(encoded(count=6), "mp4", delay=2), frames=1)


def test_groups_between_sparse_frames_are_not_decoded():
    _, found, packets = chosen(video := encoded(), first=0, frames=2, stride=30)
    assert np.array_equal(found, all_frames(video)[::30])
    assert packets == 2


@pytest.mark.slow
@pytest.mark.parametrize("name", ["bikes.mp4", "big_buck_bunny_small.mp4"])
def test_real_videos(real_data, name):
    assert_every_clip_is_right((real_data / "video" / name).read_bytes(), step=23, frames=8, stride=4)


@pytest.mark.parametrize(
    ("count", "frames", "stride", "numbers"),
    [(34, 4, 3, [12, 15, 18, 21]), (34, 1, 9, [16]), (5, 4, 3, [0, 3, 3, 3]), (1, 3, 1, [0, 0, 0])],
)
def test_the_centre_is_taken_and_a_short_video_repeats_its_last_frame(each_backend, count, frames, stride, numbers):
    video = encoded(count=count)
    assert np.array_equal(Clip(frames, WHOLE, stride)(video), np.array(all_frames(video))[numbers])


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_frames_are_turned_upright(each_backend, degrees, mirrored):
    video = encoded(count=2, size=(SIDE, 48), turn=(degrees, mirrored))
    stored = np.array(all_frames(video))
    upright = np.rot90(stored, degrees // 90, axes=(2, 3))
    assert np.array_equal(Clip(2, Decode(SIDE, crop=None))(video), upright[..., ::-1] if mirrored else upright)
    assert np.array_equal(Clip(2, Decode(SIDE, crop=None, exif=False))(video), stored)


@pytest.mark.parametrize("crop", ["stretch", None])
def test_frames_after_a_change_of_size_are_resized_like_the_first(each_backend, crop):
    video = encoded("mpegts", count=3) + encoded("mpegts", count=3, size=(48, 64))
    pictures = [Image.fromarray(frame.transpose(1, 2, 0)) for frame in all_frames(video)]
    assert {picture.size for picture in pictures} == {(SIDE, SIDE), (64, 48)}
    expected = np.array([picture.resize((16, 16), Image.Resampling.BILINEAR) for picture in pictures], int)
    assert np.abs(Clip(6, Decode(16, crop))(video) - expected.transpose(0, 3, 1, 2)).max() <= 2
