"""Bad files, and decoders that hang or crash."""

import ctypes
import errno
import io
import os
import re
import struct

import numpy as np
import pytest
import soundfile

import feedline as fl
from feedline._sources import media_file, sound_file
from feedline.audio import Decode
from tests.audio.sounds import FORMATS, encoded, put


def flac_that_claims(frames):
    data = encoded("flac")
    return data[:18] + (int.from_bytes(data[18:26]) >> 36 << 36 | frames).to_bytes(8) + data[26:]


def wav(samples, rate=8000):
    soundfile.write(file := io.BytesIO(), np.array(samples, np.float32), rate, "FLOAT", format="WAV")
    return file.getvalue()


def aiff():
    soundfile.write(file := io.BytesIO(), np.zeros(800), 8000, format="AIFF")
    return file.getvalue()


def with_a_hole(data):
    return data[: len(data) // 2] + bytes(50) + data[len(data) // 2 + 50 :]


BAD = {
    "no bytes": (lambda: b"", "file is empty"),
    "no samples": (lambda: wav([]), "sound is empty"),
    "a web page": (lambda: b"<html>" * 9, "not sound"),
    "NaN": (lambda: wav([0, np.nan]), "NaN"),
    "a rate of 1": (lambda: wav([0], 1), "rate is 1 Hz"),
    "a huge rate": (lambda: encoded()[:24] + struct.pack("<I", 1 << 30) + encoded()[28:], "outside the limits"),
    "claims a minute": (lambda: flac_that_claims(480_000), "header gives 60 s"),
    "claims months": (lambda: flac_that_claims(1 << 35), "over the limit of 3600 s"),
    "claims nothing": (lambda: flac_that_claims(0), "gives no length"),
    "a hole in a FLAC": (lambda: with_a_hole(encoded("flac", 1.5)), "damaged"),
    "a hole in an Opus": (lambda: with_a_hole(encoded("opus", 3)), "damaged"),
    "a cut AIFF": (lambda: aiff()[:-500], "cut short"),
    **{f"a cut {name}": (lambda name=name: encoded(name, 3)[:-500], "cut short|damaged") for name in FORMATS},
}


@pytest.mark.parametrize("case", BAD)
def test_a_bad_file_is_named_and_can_be_skipped(case, tmp_path):
    make, problem = BAD[case]
    path, descriptors = put(tmp_path / "bad.wav", make()), len(os.listdir("/proc/self/fd"))
    for source, named in [(path, r"record 0: .*bad\.wav"), (make(), "record 0")]:
        data = fl.sequence([{"audio": source}, {"audio": encoded()}]).map(Decode(8000))
        with pytest.raises(fl.DataError, match=f"{named}: .*({problem})"):
            data[0]
        assert data.skip_errors()[0]["audio_length"] == 800
    assert len(os.listdir("/proc/self/fd")) <= descriptors


@pytest.mark.parametrize(
    ("record", "problem"),
    [
        ({"sound": b""}, "has no 'audio'"),
        ({"audio": None}, "not NoneType"),
        ({"audio": np.zeros(9)}, "not ndarray"),
        ({"audio": {"bytes": None, "path": None}}, "expected sound"),
        ({"audio": {"array": [0.0]}}, "sampling_rate"),
        ({"audio": {"array": [[0.0], []], "sampling_rate": 8000}}, "must hold floats"),
        ({"audio": {"array": np.zeros((800, 2)), "sampling_rate": 8000}}, "Transpose"),
        ({"audio": "/no/such.wav"}, "such.wav: cannot open the file"),
        ({"audio": "a\0"}, "null character"),
        ({"audio": encoded(), "duration": 100}, "in seconds"),
        ({"audio": encoded(), "offset": 0.1}, "ends at 0.1 s"),
        ({"audio": encoded(), "offset": -1}, "from 0 up"),
        ({"audio": encoded(), "duration": "0.1"}, "types="),
        ({"audio": encoded(), "duration": float("nan")}, "is nan"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_record(record, problem):
    with pytest.raises(fl.DataError, match=problem):
        Decode(8000)(record)


def test_the_limits_are_on_the_part_that_is_read():
    with pytest.raises(fl.DataError, match="max_seconds"):
        Decode(8000, max_seconds=0.05)(encoded())
    assert len(Decode(8000, 0.05, max_seconds=0.05)(encoded())) == 400
    with pytest.raises(fl.DataError, match="268,435,456 samples"):
        Decode(8000, max_seconds=1e7)(flac_that_claims(1 << 35))


def test_a_named_pipe_is_refused_at_once(tmp_path):
    os.mkfifo(tmp_path / "pipe.wav")
    with pytest.raises(fl.DataError, match=r"pipe\.wav: not a regular file"):
        Decode(8000)(tmp_path / "pipe.wav")


def test_a_failing_disk_is_not_taken_for_a_bad_file(tmp_path, monkeypatch):
    """Every read of a descriptor that is open only for writing fails."""
    path = put(tmp_path / "a.wav", encoded())
    monkeypatch.setattr(media_file, "open_without_blocking", lambda path, *_: os.open(path, os.O_WRONLY))
    with pytest.raises(OSError, match=os.strerror(errno.EBADF)):
        Decode(8000)(path)


@pytest.fixture
def stuck(tmp_path, monkeypatch):
    """Makes libsndfile wait inside its `open` for a named pipe, as often as the list has items."""
    os.mkfifo(tmp_path / "pipe")
    pipe, real, times = os.open(tmp_path / "pipe", os.O_RDWR), sound_file._using, []

    def using(file, source, use):
        if str(source).endswith("stuck.wav") and times and times.pop():
            os.close(file)
            file = os.open(tmp_path / "pipe", os.O_RDONLY)
        return real(file, source, use)

    monkeypatch.setattr(sound_file, "_using", using)
    paths = [put(tmp_path / f"{name}.wav", encoded()) for name in ("a", "stuck", "b", "c")]
    yield fl.sequence(paths).map(Decode(8000)).skip_errors().batch(2), times
    os.close(pipe)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:A worker")
def test_a_thread_that_hangs_is_replaced_and_a_file_that_always_hangs_is_named(stuck):
    data, times = stuck
    times.append(True)
    options = {"workers": 2, "executor": "thread", "timeout": 0.5}
    with fl.Loader(data, **options) as loader:
        assert [batch.shape for batch in loader] == [(2, 800)] * 2
        assert (loader.stats().executor, loader.stats().restarts) == ("thread", 1)
    times += [True] * 9
    with fl.Loader(data, **options) as loader, pytest.raises(TimeoutError, match="record 1: "):
        list(loader)


class Fatal(os.PathLike):
    """A path that does real harm inside `Decode`."""

    def __fspath__(self):
        return ctypes.string_at(0)


def with_a_fatal_record():
    return fl.sequence([encoded(), Fatal(), encoded(), encoded()]).map(Decode(8000))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:A worker")
def test_by_default_a_crash_is_named_and_skipped(caplog):
    with fl.Loader(with_a_fatal_record().skip_errors().batch(2), workers=1) as loader:
        assert [batch.shape for batch in loader] == [(2, 800)] * 2
    assert re.search(r"Skipped record 1: .*SIGSEGV", caplog.text)
