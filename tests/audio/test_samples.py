"""Samples equal those of soundfile and soxr."""

import io
import json
import pickle
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile
from numpy.testing import assert_allclose, assert_array_equal

import feedline as fl
from feedline.audio import Decode
from tests.audio.sounds import FORMATS, encoded, expected, put, signal
from tests.cli.data import write_tar


@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.parametrize(("rate", "mono"), [(8000, True), (16000, False), (11025, True)])
def test_a_whole_file(suffix, rate, mono, tmp_path):
    data = encoded(suffix, 0.3, channels=2)
    for source in (data, put(tmp_path / "no suffix", data)):
        found = Decode(rate, mono=mono)({"audio": source})
        assert_array_equal(found["audio"], expected(data, rate, mono=mono), strict=True)
        assert (found["duration"], found["audio_length"]) == (0.3, len(found["audio"]))


def test_real_files(real_data):
    paths = list((real_data / "speech").rglob("*.*"))
    assert len(paths) > 100
    for path in paths:
        assert_array_equal(Decode(16000)(path), expected(path, 16000), strict=True)


@pytest.mark.parametrize("suffix", ["wav", "flac", "opus"])
def test_a_crop_is_cut_and_then_resampled(suffix):
    data = encoded(suffix, 1.5)
    assert_array_equal(Decode(16000, 0.5)(data), expected(data, 16000, 4000, 8000), strict=True)
    inside = slice(320, -320)  # 20 ms.
    whole = expected(data, 16000)[8000:16000]
    assert_allclose(Decode(16000, 0.5)(data)[inside], whole[inside], atol=1e-2 if suffix == "opus" else 2e-6)


def test_an_mp3_is_not_garbled_after_a_seek():
    fading = signal(88200) * np.geomspace(1, 1e-3, 88200, dtype=np.float32)[::-1, None]
    soundfile.write(file := io.BytesIO(), fading, 44100, format="MP3", bitrate_mode="VARIABLE", compression_level=0.9)
    data = file.getvalue()
    whole, starts = expected(data, 44100), range(1000, 80000, 9973)
    for start in starts:
        found = Decode(44100)({"audio": data, "offset": start / 44100, "duration": 0.1})["audio"]
        assert_allclose(found, whole[start : start + 4410], atol=1e-6)
    assert max(abs(expected(data, 44100, n, n + 4410) - whole[n : n + 4410]).max() for n in starts) > 1e-3


@pytest.mark.parametrize(("own", "rate"), [(44100, 16000), (8000, 22050), (22050, 48000), (8000, 8000)])
def test_a_crop_has_exactly_the_samples_asked_for(own, rate):
    for seconds in (0.0101, 0.033, 0.07777):
        found = Decode(rate, seconds, pad=False)({"audio": encoded("wav", 0.1, own)})
        assert (len(found["audio"]), found["duration"]) == (round(seconds * rate), seconds)


def test_random_crops_reach_both_ends_and_differ_by_epoch():
    data, whole = encoded("wav", 0.0105), expected(encoded("wav", 0.0105), 8000)
    places = {whole[start : start + 80].tobytes(): start for start in range(5)}
    crops = fl.sequence([data] * 40).map(Decode(8000, 0.01, "random")).repeat(2)
    starts = [places[crop.tobytes()] for crop in crops]
    assert set(starts) == set(range(5))
    assert starts[:40] != starts[40:]
    assert starts == [places[crop.tobytes()] for crop in crops]


def test_only_the_crop_is_read(tmp_path):
    def bytes_read():
        with open("/proc/thread-self/io") as file:
            return int(file.readline().split()[1])

    for suffix in ("wav", "flac"):
        path, decode = put(tmp_path / suffix, encoded(suffix, 60)), Decode(8000, 0.5)
        decode(path)
        before = bytes_read()
        decode(path)
        assert 4000 < bytes_read() - before < path.stat().st_size / 8


def test_short_clips_are_padded_unless_that_is_turned_off():
    clips, short = fl.sequence([{"audio": encoded("wav", n)} for n in (0.1, 0.3)]), expected(encoded(), 8000)
    batch = clips.map(Decode(8000, 0.2)).batch(2)[0]
    assert_array_equal(batch["audio"][0], np.pad(short, (0, 800)), strict=True)
    assert (batch["audio_length"].tolist(), batch["duration"].tolist()) == ([800, 1600], [0.2, 0.2])
    unpadded = clips.map(Decode(8000, 0.2, pad=False)).batch(2, collate=fl.Pad(key="audio"))[0]
    assert_array_equal(unpadded["audio"], batch["audio"], strict=True)
    assert (unpadded["attention_mask"].sum(axis=1).tolist(), unpadded["duration"].tolist()) == ([800, 1600], [0.1, 0.2])


def test_a_manifests_segments(tmp_path):
    data = put(tmp_path / "a/long.flac", encoded("flac", 1.5)).read_bytes()
    cases = [
        ({"offset": 0.5, "duration": 0.25}, 4000, 6000),
        ({"offset": 1, "duration": None}, 8000, None),
        ({"offset": 1, "duration": 0}, 8000, None),
        ({"duration": 0.5}, 0, 4000),
        ({"offset": 1.25, "duration": 0.3}, 10000, None),  # Rounded up.
        ({}, 0, None),
    ]
    lines = "".join(json.dumps({"audio_filepath": "a/long.flac", **case}) + "\n" for case, _, _ in cases)
    manifest = fl.jsonl(put(tmp_path / "train.jsonl", lines.encode()))
    decode = Decode(16000, key="audio_filepath", root=tmp_path)
    for record, (_, start, stop) in zip(manifest.map(pickle.loads(pickle.dumps(decode))), cases, strict=True):
        assert_array_equal(record["audio_filepath"], expected(data, 16000, start, stop))
    cropped = manifest.map(replace(decode, seconds=0.125))[0]["audio_filepath"]
    assert_array_equal(cropped, expected(data, 16000, 4500, 5500))
    renamed = Decode(8000, offset="start", duration="span")({"audio": data, "start": 1, "span": 0.1, "duration": "x"})
    assert_array_equal(renamed["audio"], expected(data, 8000, 8000, 8800))


def test_tar_parquet_and_hugging_face_dicts(tmp_path):
    data, samples = encoded("flac", channels=2), expected(encoded("flac", channels=2), 16000)
    write_tar(tmp_path / "0.tar", {"a.flac": data, "a.txt": b"a"})
    cells = [{"bytes": data, "path": "gone.flac"}, {"bytes": None, "path": str(put(tmp_path / "a.flac", data))}]
    pq.write_table(pa.table({"audio": cells}), tmp_path / "0.parquet")
    array = {"path": "gone.flac", "array": soundfile.read(io.BytesIO(data))[0].T, "sampling_rate": 8000}
    for source in (
        fl.tar(tmp_path / "0.tar").rename(flac="audio"),
        fl.parquet(tmp_path / "0.parquet"),
        fl.sequence([{"audio": array}, {"audio": memoryview(data)}]),
    ):
        for record in source.map(Decode(16000)).select("audio"):
            assert_array_equal(record["audio"], samples, strict=True)


def test_an_mp3_whose_length_is_an_estimate():
    options = {"format": "MP3", "bitrate_mode": "CONSTANT", "compression_level": 0.9}
    soundfile.write(file := io.BytesIO(), signal(8000), 16000, **options)
    data = b"ID3\3\0\0\0\0\x40\0" + bytes(8192) + file.getvalue().replace(b"Info", b"none")
    assert soundfile.info(io.BytesIO(data)).duration > 1
    assert_array_equal(Decode(16000)(data), expected(data, 16000))
    with pytest.raises(fl.DataError, match="no header that gives its length"):
        Decode(16000)({"audio": data, "offset": 0.9})


def test_a_wav_that_was_written_to_a_pipe():
    data = encoded()
    assert_array_equal(Decode(8000)(data[:40] + b"\xff" * 4 + data[44:]), expected(data, 8000))


def test_two_sounds_in_a_record_need_two_durations():
    first = fl.sequence([{"audio": encoded(), "reply": encoded("wav", 0.3)}]).map(Decode(8000))
    with pytest.raises(ValueError, match="reply_duration"):
        first.map(Decode(8000, key="reply"))
    assert first.map(Decode(8000, key="reply", duration="reply_duration"))[0]["reply_length"] == 2400


@pytest.mark.parametrize(
    "options",
    [
        {"rate": 16},
        {"rate": 16e3},
        {"seconds": 0},
        {"seconds": float("nan")},
        {"seconds": 16000},
        {"crop": "random"},
        {"crop": "left"},
        {"mono": "no"},
        {"key": "duration"},
        {"storage_options": {"a": 1}},
        {"root": "/no/such/folder"},
    ],
)
def test_wrong_options_are_refused_by_name(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        Decode(**{"rate": 16000} | options)
