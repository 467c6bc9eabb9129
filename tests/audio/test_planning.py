"""`audio_folder`, and batches by duration that decode nothing to plan."""

import json
import pickle
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

import feedline as fl
from feedline._sources.sound_file import SoundFile
from feedline.audio import Decode
from feedline.testing import check
from tests.audio.sounds import encoded, expected, put, write_clips
from tests.cli.data import write_tar

PAD = fl.Pad(key="audio")
SECONDS = [(n + 1) / 100 for n in range(24)]


@pytest.fixture
def calls(monkeypatch):
    """How often a file was opened, and how often one was decoded."""
    counts = Counter()

    def count(method, name):
        real = getattr(SoundFile, method)
        monkeypatch.setattr(SoundFile, method, lambda *given, **named: counts.update([name]) or real(*given, **named))

    count("__init__", "opened")
    count("read", "decoded")
    return counts


def by_length(data, decode=None, most=0.5):
    return data.shuffle().map(decode or Decode(8000)).batch_by_length(most, key="duration", collate=PAD)


def assert_is_an_epoch(data, seconds=SECONDS, most=0.5):
    batches = list(data)
    assert max(batch["audio"].size for batch in batches) <= most * 8000 + 10
    assert sorted(np.concatenate([batch["audio_length"] for batch in batches]) / 8000) == pytest.approx(seconds)


def test_class_folders_and_flat_folders(tmp_path):
    put(tmp_path / "yes/deep/a.WAV", encoded("wav", 0.3))
    put(tmp_path / "no/b.flac", encoded("flac", 0.2))
    put(tmp_path / "no/b.txt", b"no")
    data = fl.audio_folder(tmp_path)
    assert list(data.select("label", "duration", "path")) == [
        {"label": 0, "duration": 0.2, "path": "no/b.flac"},
        {"label": 1, "duration": 0.3, "path": "yes/deep/a.WAV"},
    ]
    assert data.source.classes == ["no", "yes"]
    assert fl.audio_folder(tmp_path, classes=["yes", "no"])[0]["label"] == 1
    assert list(fl.audio_folder(tmp_path / "no")) == [
        {"audio": encoded("flac", 0.2), "duration": 0.2, "path": "b.flac"}
    ]


def test_a_folders_headers_are_read_once_and_planning_opens_nothing(tmp_path, calls):
    fl.audio_folder(write_clips(tmp_path, 24))
    assert list(calls) == ["opened"]
    calls.clear()
    data = pickle.loads(pickle.dumps(by_length(fl.audio_folder(tmp_path), Decode(8000, 0.3, "random", pad=False))))
    assert len(data) > 6
    assert not calls
    assert_is_an_epoch(data)
    assert calls == {"opened": 24, "decoded": 24}


def test_a_replaced_file_gets_its_new_duration(tmp_path):
    assert fl.audio_folder(write_clips(tmp_path, 3))[0]["duration"] == 0.01
    put(tmp_path / "new", encoded("wav", 0.005, 16000)).rename(tmp_path / "000.wav")  # Of the same size.
    assert fl.audio_folder(tmp_path)[0]["duration"] == 0.005


@pytest.mark.filterwarnings("ignore:.*a full shuffle")
@pytest.mark.parametrize("kind", ["tar", "parquet", "files", "manifest"])
def test_records_with_no_duration_are_planned_from_headers(kind, tmp_path, calls):
    paths, decode = sorted(write_clips(tmp_path / "clips", 24, "flac").iterdir()), None
    if kind == "tar":
        write_tar(tmp_path / "0.tar", {path.name: path.read_bytes() for path in paths})
        source = fl.tar(tmp_path / "0.tar").rename(flac="audio")
    elif kind == "parquet":
        pq.write_table(pa.table({"audio": [{"bytes": path.read_bytes()} for path in paths]}), tmp_path / "0.parquet")
        source = fl.parquet(tmp_path / "0.parquet")
    elif kind == "files":
        source = fl.files(tmp_path / "clips").rename(data="audio")
    else:
        lines = "".join(json.dumps({"audio": path.name}) + "\n" for path in paths)
        source, decode = fl.jsonl(put(tmp_path / "0.jsonl", lines.encode())), Decode(8000, root=tmp_path / "clips")
    calls.clear()
    data = by_length(source, decode)
    assert len(data) > 6
    assert list(calls) == ["opened"]
    assert_is_an_epoch(data)


def test_a_manifests_durations_are_planned_without_its_files(tmp_path):
    lines = "".join(json.dumps({"audio": "gone.wav", "offset": 1, "duration": 0.25}) + "\n" for _ in range(8))
    assert len(by_length(fl.jsonl(put(tmp_path / "0.jsonl", lines.encode())), Decode(8000, root=tmp_path))) == 4


@pytest.mark.parametrize("pad", [False, True])
def test_batches_are_planned_by_the_cropped_length(pad, tmp_path):
    data = by_length(fl.audio_folder(write_clips(tmp_path, 24)), Decode(8000, 0.05, pad=pad), most=0.21)
    assert len(data) <= 7
    assert_is_an_epoch(data, np.minimum(SECONDS, 0.05), most=0.21)


def test_a_bad_header_stops_the_plan_or_is_left_out_of_it(tmp_path):
    put(write_clips(tmp_path, 24) / "bad.wav", b"<html>")
    data = fl.audio_folder(tmp_path).shuffle().map(Decode(8000))
    with pytest.raises(fl.DataError, match=r"bad\.wav: not sound"):
        len(data.batch_by_length(0.5, key="duration"))
    assert_is_an_epoch(data.skip_errors().batch_by_length(0.5, key="duration", collate=PAD))


def decoded_and_padded(records):
    return PAD([record | {"audio": np.asarray(record["audio"])} for record in records])


def test_a_lazy_stream_holds_no_samples_and_gives_the_same_batches(tmp_path):
    put(write_clips(tmp_path, 24, "flac") / "cut.flac", encoded("flac", 0.15)[:-50])
    stream = fl.audio_folder(tmp_path).stream(lanes=2)
    eager, lazy = (
        stream.map(Decode(8000, 0.2, "random", pad=False, lazy=each)).skip_errors() for each in (False, True)
    )
    assert max(len(pickle.dumps(record)) for record in lazy) < 1000
    batches = eager.batch_by_length(0.5, key="duration", collate=PAD)
    assert_is_an_epoch(batches, np.minimum(SECONDS, 0.2))
    for one, other in zip(batches, lazy.batch_by_length(0.5, key="duration", collate=decoded_and_padded), strict=True):
        assert_array_equal(one["audio"], other["audio"], strict=True)


@pytest.mark.slow
def test_the_promises_hold(tmp_path):
    clips = fl.audio_folder(write_clips(tmp_path, 24)).shuffle().map(Decode(16000, 0.1, "random", pad=False))
    check(clips.batch_by_length(0.3, key="duration", per_step=6, collate=PAD))


@pytest.mark.slow
def test_a_buckets_headers_are_fetched_once(tmp_path, monkeypatch):
    from feedline._storage.background import background
    from tests.remote.servers import Proxy, s3_server

    with s3_server() as s3, Proxy(s3.endpoint) as proxy:
        url, options = s3.upload(write_clips(tmp_path / "clips", 24)), s3.options(proxy)
        try:
            fl.audio_folder(url, storage_options=options)
            with monkeypatch.context() as patch:
                patch.delattr(SoundFile, "check_header")
                data = by_length(fl.audio_folder(url, storage_options=options))
                assert len(data) > 6
            assert_is_an_epoch(data)
            record = Decode(8000, root=url, storage_options=options)({"audio": "023.wav", "offset": 0.1})
            assert_array_equal(record["audio"], expected(tmp_path / "clips/023.wav", 8000, 800))
        finally:
            background.stop()


def test_files_beside_class_folders_are_not_lost_in_silence(tmp_path):
    for name in ("loose.wav", "a/0.wav", "b/0.wav"):
        put(tmp_path / "clips" / name, encoded())
    with pytest.raises(fl.DataError, match=r"loose\.wav: .*no class"):
        fl.audio_folder(tmp_path / "clips")
    assert len(fl.audio_folder(tmp_path / "clips", classes=["a", "b"])) == 2
