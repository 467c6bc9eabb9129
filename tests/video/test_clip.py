"""`Clip` in pipelines: its draws, its inputs and its options."""

import functools
from http.server import SimpleHTTPRequestHandler

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedline as fl
from feedline._pipeline.pipeline import program_of
from feedline.video import Clip
from feedline.vision import IMAGENET, ColorJitter, Decode, Erase, RandAugment
from tests.cli.data import write_tar
from tests.video.videos import SIDE, all_frames, encoded, serving, write_video_folder

WHOLE = Decode(SIDE)


def clips_of(data, key="video"):
    return np.concatenate([batch[key] for batch in fl.Loader(data.batch(4), workers=0)])


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_every_frame_gets_the_same_crop_and_augmentations_as_an_image_would(each_backend, dtype):
    augment = [RandAugment(), ColorJitter(0.4, 0.4), Erase(p=1)]
    decode = Decode((12, 16), "random", flip=True, augment=augment, normalize=IMAGENET, dtype=dtype)
    video = encoded(count=3, size=(SIDE, 48))
    for seed in range(4):
        expected = [decode(frame, np.random.default_rng(seed)) for frame in all_frames(video)]
        found = Clip(3, decode)(video, np.random.default_rng(seed))
        assert (found.dtype.name, found.tobytes()) == (dtype, np.array(expected).tobytes())


def test_a_random_start_is_any_place_where_the_clip_fits():
    frames = np.array(all_frames(video := encoded(count=8)))
    fitting = [frames[first : first + 5 : 2].tobytes() for first in range(4)]
    data = fl.sequence([{"video": video}] * 24).map(Clip(3, WHOLE, 2, "random"))
    assert {fitting.index(clip.tobytes()) for clip in clips_of(data)} == {0, 1, 2, 3}
    with pytest.raises(ValueError, match="Clip, which draws random numbers"):
        data.cache()[0]


def test_a_folder_gives_labels_and_clips(tmp_path):
    (write_video_folder(tmp_path, each=1, count=4) / "run" / "notes.txt").write_text("")
    data = fl.video_folder(tmp_path, classes=["run", "jump"]).map(Clip(4, WHOLE))
    assert [(record["path"], record["label"]) for record in data] == [("jump/0.mp4", 1), ("run/1.mp4", 0)]
    assert np.array_equal(clips_of(data), [all_frames(tmp_path / record["path"])[:4] for record in data])


def test_labels_are_balanced_with_no_video_opened(tmp_path):
    for name in ("a/1.mp4", "a/2.mp4", "b/1.mp4"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(b"no video")
    assert len(fl.video_folder(tmp_path).map(Clip(2, WHOLE)).balance("label")) == 3


def test_paths_bytes_and_dicts_give_the_same_clip(tmp_path):
    (path := tmp_path / "a.mp4").write_bytes(video := encoded(count=4))
    write_tar(tmp_path / "a.tar", {"0.mp4": video})
    pq.write_table(pa.table({"video": [{"bytes": video, "path": "gone.mp4"}]}), tmp_path / "a.parquet")
    values = [path, str(path), "a.mp4", video, bytearray(video), {"bytes": None, "path": "a.mp4"}]
    sources = [
        (fl.sequence([{"video": value} for value in values]), "video"),
        (fl.tar(tmp_path / "a.tar"), "mp4"),
        (fl.parquet(tmp_path / "a.parquet").stream(lanes=1), "video"),
        (fl.files(path), "data"),
    ]
    for source, key in sources:
        for clip in clips_of(source.map(Clip(4, WHOLE, key=key, root=tmp_path)), key):
            assert np.array_equal(clip, all_frames(video))


@pytest.mark.slow
def test_a_root_on_a_web_server(tmp_path):
    (tmp_path / "a.mp4").write_bytes(video := encoded(count=4))
    with serving(functools.partial(SimpleHTTPRequestHandler, directory=tmp_path)) as url:
        clip = Clip(4, WHOLE, root=url)
        assert np.array_equal(clip("a.mp4"), all_frames(video))
        with pytest.raises(fl.DataError, match=r"there is no .*/b\.mp4"):
            clip("b.mp4")


@pytest.mark.slow
def test_workers_can_leave_normalising_to_the_device():
    import torch

    from feedline.torch._normalize import normalizer

    data = fl.sequence([{"video": encoded(count=4)}]).map(Clip(4, Decode(8, normalize=IMAGENET))).batch(1)
    split = program_of(data).reader.chain.split("tensors")
    [host] = split.host.operations
    pixels = clips_of(fl.sequence([{"video": encoded(count=4)}]).map(host))
    assert pixels.dtype == np.uint8
    finished = normalizer(split.device, "video")({"video": torch.from_numpy(pixels)})
    assert np.array_equal(finished["video"], next(iter(fl.Loader(data, workers=0)))["video"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"frames": 0}, "frames must be at least 1"),
        ({"stride": 1.5}, "stride must be a whole number"),
        ({"start": "first"}, '"center" or "random"'),
        ({"decode": 224}, "takes a feedline.vision.Decode"),
        ({"decode": Decode([(8, 8), (4, 16)])}, "list of sizes"),
        ({"decode": Decode(8, boxes="boxes")}, "masks or boxes"),
        ({"decode": Decode(8, key="mp4")}, "Give key= and root= to Clip"),
        ({"root": "/no/such/folder"}, "no such folder"),
        ({"storage_options": {"region": "x"}}, "a root that is a URL"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Clip(**{"frames": 2, "decode": WHOLE} | arguments)
