"""WAV, FLAC, MP3 and Opus: a clip is refused, or is the same from a file and from bytes, and fits its duration."""

import re
import struct
import zlib

import numpy as np

import feedline as fl
from feedline.audio import Decode
from fuzz.harness import knobs, pick
from tests.audio.sounds import FORMATS, encoded

WORDS = [struct.pack(order + "I", number) for order in "<>" for number in (0, 1, 1 << 16, 1 << 31, (1 << 32) - 1)]
WORDS += [
    b"RIFF",
    b"RF64",
    b"data",
    b"fmt ",
    b"LIST",
    b"fLaC",
    b"OggS",
    b"ID3\4\0\0",
    b"Xing",
    b"\xff\xfb",
    b"\xff\xf8",
]
DECODES = [
    Decode(8000, max_seconds=20),
    Decode(16000, mono=False, max_seconds=20),
    Decode(16000, 0.05),
    Decode(8000, 0.2, pad=False),
]

_REVERSED = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


def seeds():
    files = [encoded(suffix, *shape) for suffix in FORMATS for shape in [(0.15, 8000, 1), (0.03, 48000, 2)]]
    return [bytes([n, 0]) + file for file in files for n in range(len(DECODES))]


def check(data, folder):
    decode, offset, content = knobs(data, 2)
    decode, content = pick(DECODES, decode), _with_ogg_checksums(content)
    (folder / "sound").write_bytes(content)
    one, other = (_clip(decode, {"audio": each, "offset": offset / 1000}) for each in (content, folder / "sound"))
    assert (one is None) == (other is None), "only one of a file and its bytes is refused"
    if one is not None:
        assert np.array_equal(one["audio"], other["audio"]), "a file and its bytes differ, or a sample is NaN"
        assert 0 < one["audio_length"] <= len(one["audio"]) <= one["duration"] * decode.rate + 1, "the length is wrong"


def _clip(decode, record):
    try:
        return decode(record)
    except fl.DataError:
        return None


def _with_ogg_checksums(content):
    """Else a changed page is dropped, and never reaches the decoder. Ogg's CRC is zlib's with the bits reversed."""
    pages = re.split(b"(?=OggS)", content)
    for n, page in enumerate(pages):
        if page.startswith(b"OggS") and len(page) > 26:
            mirrored = (page[:22] + bytes(4) + page[26:]).translate(_REVERSED)
            checksum = (zlib.crc32(mirrored, 0xFFFFFFFF) ^ 0xFFFFFFFF).to_bytes(4).translate(_REVERSED)
            pages[n] = page[:22] + checksum + page[26:]
    return b"".join(pages)
