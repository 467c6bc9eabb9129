"""Small files that would take gigabytes or minutes, decoded in a process that has neither."""

import json
import os
import re
import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest

from feedline import DataError
from feedline.vision import Decode, backend
from tests.vision.images import claiming, encode, for_dali, picture, png_chunk, run, tiff, with_segment

PROGRAM = """
import json, pathlib, resource, sys, time
if sys.argv[1] == "pillow":
    sys.modules["feedline.vision._native"] = None
from feedline.vision import Decode, _pillow, backend
assert (backend() == "pillow") == (sys.argv[1] == "pillow")

mapped = int(pathlib.Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (mapped + (128 << 20),) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (int(time.process_time()) + 15,) * 2)
verdicts = {}
for path in pathlib.Path(sys.argv[2]).iterdir():
    print(path.name, file=sys.stderr)
    try:
        verdicts[path.name] = f"decoded {Decode(8)({'image': path, 'path': path})['image'].shape}"
    except Exception as error:
        verdicts[path.name] = f"{type(error).__name__}: {error}".replace(str(path), "the file")
print(json.dumps(verdicts))
"""

SMALL = picture(16, 16)
JPEG, PROGRESSIVE, CMYK = (
    encode(SMALL),
    encode(SMALL, progressive=True),
    encode(SMALL.convert("CMYK"), progressive=True),
)
OVER = r"^DataError: the file: .*pixels.* limit"
SCANS = r"^DataError: the file: the JPEG has over 100 scans"
BYTES = r"^DataError: the file: 1,600,000,001 bytes is over the limit of 1,600,000,000"
DECODED = r"^decoded \(3, 8, 8\)"


def zeros(mebibytes):
    """A zlib stream, with no end, made without compressing that much."""
    packer = zlib.compressobj()
    first, other = (packer.compress(bytes(1 << 20)) + packer.flush(zlib.Z_FULL_FLUSH) for _ in range(2))
    return first + other * (mebibytes - 1)


def png(side, *chunks):
    header = png_chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 0, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + b"".join(chunks) + png_chunk(b"IDAT", zeros(900)) + png_chunk(b"IEND", b"")


def animated_png(side):
    clears_its_frame = struct.pack(">5I2H2B", 0, side, side, 0, 0, 1, 1, 1, 0)
    return png(side, png_chunk(b"acTL", struct.pack(">II", 2, 0)), png_chunk(b"fcTL", clears_its_frame))


def gif(screen, frame):
    clears_its_frame = b"!\xf9\x04\x08\0\0\0\0"
    image = b"," + struct.pack("<4HB", 0, 0, frame, frame, 0) + b"\x02\x02\x44\x01\0;"
    return b"GIF89a" + struct.pack("<HHBBB", screen, screen, 0x80, 0, 0) + bytes(6) + clears_its_frame + image


def patched(data, at, new):
    return data[:at] + new + data[at + len(new) :]


def grey_tiff(side, **layout):
    tags = {"BitsPerSample": 8, "Compression": 8, "PhotometricInterpretation": 1}
    return tiff(zeros(900), ImageWidth=side, ImageLength=side, **tags, **layout)


def with_scans(jpeg, count):
    last = jpeg[jpeg.rindex(b"\xff\xda") : -2]
    return jpeg[:-2] + last * (count - jpeg.count(b"\xff\xda")) + jpeg[-2:]


def icon(image):
    return struct.pack("<3H4B2H2I", 0, 1, 1, 16, 16, 0, 0, 1, 32, len(image), 22) + image


PACKED = len(zeros(900))
CASES = {
    "jpeg": (claiming(JPEG, 65_500, 65_500), OVER),
    "progressive jpeg": (claiming(PROGRESSIVE, 65_500, 65_500), OVER),
    "cmyk jpeg": (claiming(CMYK, 65_500, 65_500), OVER),
    "png": (png(30_000), OVER),
    "animated png": (animated_png(30_000), OVER),
    "gif screen": (gif(65_535, 1), OVER),
    "gif frame": (gif(1, 65_535), OVER),
    "webp": (patched(encode(SMALL, "WEBP", lossless=True), 21, struct.pack("<I", 2**28 - 1)), r"^DataError"),
    "tiff": (grey_tiff(30_000, StripOffsets=8, StripByteCounts=PACKED), OVER),
    "tiff tile": (grey_tiff(16, TileWidth=30_000, TileLength=30_000, TileOffsets=8, TileByteCounts=PACKED), OVER),
    "bmp": (patched(encode(SMALL, "BMP"), 18, struct.pack("<II", 60_000, 60_000)), OVER),
    "png in an icon": (icon(png(30_000)), OVER),
    "scans": (with_scans(claiming(PROGRESSIVE, 3000, 3000), 20_000), SCANS),
    "cmyk scans": (with_scans(claiming(CMYK, 3000, 3000), 20_000), SCANS),
    "jpeg 2000": (patched(encode(SMALL, "JPEG2000", no_jp2=True), 8, struct.pack(">II", 60_000, 60_000)), OVER),
    "ppm": (b"P6 60000 60000 255\n", OVER),
    "long jpeg": (JPEG, BYTES),
    "long png": (encode(SMALL, "PNG"), BYTES),
    "long webp": (encode(SMALL, "WEBP"), BYTES),
    "empty segments": (with_segment(JPEG, 0xE1, b"", 150_000), DECODED),
    "png with more data than pixels": (png(16), DECODED),
    "png text": (png(16, png_chunk(b"zTXt", b"note\0\0" + zeros(900))), DECODED),
    "tiff with more data than pixels": (
        grey_tiff(16, RowsPerStrip=2**30, StripOffsets=8, StripByteCounts=PACKED),
        DECODED,
    ),
    # Within the limits, so the machine is at fault, and `skip_errors` must not pass over the image.
    "no memory for a jpeg": (claiming(PROGRESSIVE, 14_000, 14_000), "^MemoryError: the file: no memory"),
    "no memory for a png": (png(14_000), "^MemoryError: the file: no memory"),
}


@pytest.fixture(scope="module", params=["native", "pillow"])
def verdicts(request, tmp_path_factory):
    if sys.platform != "linux" or (request.param == "native" and backend() == "pillow"):
        pytest.skip("needs Linux's limits on a process, and this back end")
    if "SANITISED_MODULES" in os.environ:
        pytest.skip("a sanitizer needs more memory than the cap allows")
    folder = tmp_path_factory.mktemp("bombs")
    for name, (data, expected) in CASES.items():
        (folder / name).write_bytes(data)
        if expected == BYTES:
            os.truncate(folder / name, 1_600_000_001)  # A hole, which takes no disk.
    command = [sys.executable, "-c", PROGRAM, request.param, folder]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.slow
def test_a_small_file_cannot_take_much_memory_or_time(verdicts, name, request):
    if request.node.callspec.params == {"verdicts": "pillow", "name": "no memory for a jpeg"}:
        pytest.skip("Pillow reports libjpeg's lack of memory as damage")
    data, expected = CASES[name]
    assert len(data) < 2 << 20
    assert re.search(expected, verdicts[name]), verdicts[name]


@pytest.mark.parametrize("jpeg", [PROGRESSIVE, CMYK], ids=["colour", "cmyk"])
def test_the_limit_on_scans_is_exact_and_counts_only_the_images_own(each_backend, jpeg):
    lookalikes = b"\xff\xda\0\2" * 200
    assert Decode(8)(with_segment(with_scans(jpeg, 100), 0xFE, lookalikes) + lookalikes).shape == (3, 8, 8)
    with pytest.raises(DataError, match="over 100 scans"):
        Decode(8)(with_scans(jpeg, 101))


@pytest.mark.parametrize("kind", [Decode, for_dali], ids=["alone", "under dali"])
def test_the_limit_on_bytes_is_the_same_in_memory_and_never_under_a_gibibyte(each_backend, kind, tmp_path):
    path = tmp_path / "long.jpg"
    path.write_bytes(JPEG)
    os.truncate(path, 2**30 + 1)
    for image in path, np.memmap(path, mode="r"):
        with pytest.raises(DataError, match="bytes is over the limit of 1,073,741,824"):
            run(kind(8, max_pixels=1000), [image])
