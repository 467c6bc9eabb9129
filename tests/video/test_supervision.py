"""A decoder that crashes or spins takes only its worker with it."""

import os
import signal

import numpy as np
import pytest

import feedline as fl
from feedline._pipeline.pipeline import program_of
from feedline.video import Clip, _opening
from feedline.vision import Decode
from tests.video.faults import Faulty, crash, spin
from tests.video.videos import encoded, write_video_folder

CLIP = Clip(2, Decode(8), start="random")


def test_clips_ask_for_processes_from_inside_any_data(tmp_path):
    clips = fl.sequence([{"video": encoded(count=2)}] * 2).map(Clip(2, Decode(8)))
    other = fl.sequence([{"n": 1}] * 2)
    for data in clips, fl.concat([clips, clips]), fl.mix({"a": clips, "b": clips}, size=4), fl.zip(clips, other):
        reader = program_of(data.batch(2)).reader
        assert (reader.needs_process, reader.runs_user_code) == (True, False)
    assert not program_of(other.batch(2)).reader.needs_process


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:A worker was killed")
def test_a_worker_that_is_killed_changes_no_batch(tmp_path):
    import psutil

    data = fl.video_folder(write_video_folder(tmp_path)).map(CLIP).batch(1)
    before = set(psutil.Process().children(recursive=True))
    with fl.Loader(data, workers=1, prefetch=1) as loader:
        batches = iter(loader)
        found = [next(batches)]
        [worker] = [each for each in set(psutil.Process().children(recursive=True)) - before if not each.children()]
        os.kill(worker.pid, signal.SIGKILL)
        found += batches
        assert (loader.stats().executor, loader.stats().restarts) == ("process", 1)
    assert np.array_equal([b["video"] for b in found], [b["video"] for b in fl.Loader(data, workers=0)])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:A worker was killed")
@pytest.mark.parametrize(("fault", "how"), [(crash, "SIGSEGV"), (spin, "stuck in a loop")])
def test_a_video_that_kills_or_hangs_the_decoder_is_skipped(tmp_path, caplog, monkeypatch, fault, how):
    monkeypatch.setattr("feedline._workers.supervisor._DEATHS_ALONE", 1)
    videos = fl.video_folder(write_video_folder(tmp_path, each=2))
    clip = Faulty(2, Decode(8)).failing((tmp_path / "run/2.mp4").stat().st_size, fault)
    with fl.Loader(videos.map(clip).skip_errors().batch(4), workers=1, prefetch=1) as loader:
        paths = next(iter(loader))["path"]
    assert (paths[:2], paths[3], paths[2] != "run/2.mp4") == (["jump/0.mp4", "jump/1.mp4"], "run/3.mp4", True)
    assert [each for each in caplog.messages if "run/2.mp4" in each and how in each]


@pytest.mark.slow
def test_a_cache_of_clips_is_built_with_nothing_decoded_in_the_caller(tmp_path, monkeypatch):
    clips = fl.video_folder(write_video_folder(tmp_path, each=1)).map(Clip(2, Decode(8)))
    expected, opened = [record["video"] for record in clips], []
    monkeypatch.setattr(_opening.Video, "_open", opened.append)
    assert np.array_equal([record["video"] for record in clips.cache()], expected)
    assert opened == []
