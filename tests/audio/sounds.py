"""Small sound files, and what soundfile and soxr make of them."""

import io
from functools import cache

import numpy as np
import soundfile
import soxr

FORMATS = {"wav": {"format": "WAV"}, "flac": {"format": "FLAC"}, "mp3": {"format": "MP3"}}
FORMATS["opus"] = {"format": "OGG", "subtype": "OPUS", "compression_level": 0.9}


def signal(frames, channels=1, seed=0):
    """A rising tone under noise, so that no two stretches are alike."""
    time, rng = np.arange(frames)[:, None], np.random.default_rng(seed)
    return (0.4 * np.sin(time * (0.05 + time * 1e-6)) + rng.normal(0, 0.03, (frames, channels))).astype(np.float32)


@cache
def encoded(suffix="wav", seconds=0.1, rate=8000, channels=1, seed=0):
    soundfile.write(file := io.BytesIO(), signal(round(seconds * rate), channels, seed), rate, **FORMATS[suffix])
    return file.getvalue()


def put(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


def write_clips(folder, count, suffix="wav"):
    """Clip `n` is `(n + 1) / 100` seconds long."""
    for n in range(count):
        put(folder / f"{n:03}.{suffix}", encoded(suffix, (n + 1) / 100))
    return folder


def expected(source, rate, start=0, stop=None, mono=True):
    file = io.BytesIO(source) if isinstance(source, bytes) else source
    samples, own_rate = soundfile.read(file, start=start, stop=stop, dtype="float32", always_2d=True)
    samples = samples.mean(axis=1) if mono else samples
    return samples if own_rate == rate else soxr.resample(samples, own_rate, rate)
