"""Images as cameras, phones, scanners and editors save them."""

import io
import random
import struct
import sys
import zlib

import numpy as np
import pytest
from PIL import ExifTags, Image

from feedline import DataError
from feedline.vision import Decode
from tests.vision.images import chw, difference, encode, picture, png_chunk, run, tiff, with_segment

COLOUR, OTHER = picture(48, 32), picture(48, 32, seed=1)
GREY, SIDEWAYS = COLOUR.convert("L"), COLOUR.transpose(Image.Transpose.ROTATE_90)
WIDE = np.asarray(GREY).astype("<u2") * 257
FINE = {"quality": 95, "subsampling": 0}
JPEG, PNG = encode(COLOUR, **FINE), encode(COLOUR, "PNG")
VIDEO = b"\0\0\0\x18ftypmp42" + random.Random(0).randbytes(300_000).replace(b"\xff\xd9", b"\xff\xda")
SAMSUNG_TRAILER = b"\0\0\x01\x0a\x0e\0\0\0Image_UTC_Data1700000000000" + VIDEO + b"SEFH" + bytes(24) + b"SEFT"
HEIC_HEADER = b"\0\0\0\x18ftypheic\0\0\0\0mif1heic"


def quarter_turn():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    return exif.tobytes()


def exif_block(*entries):
    """Each entry is a tag, a type, a count, and a value or its offset."""
    directory = b"".join(struct.pack("<HHII", *entry) for entry in entries)
    return b"Exif\0\0II*\0" + struct.pack("<IH", 8, len(entries)) + directory + bytes(4)


def sideways(kind, **options):
    return encode(SIDEWAYS, kind, exif=quarter_turn(), **options)


def without_huffman_tables(jpeg):
    return jpeg[: jpeg.index(b"\xff\xc4")] + jpeg[jpeg.index(b"\xff\xda") :]


def with_chunk(chunk, at=33):
    return PNG[:at] + chunk + PNG[at:]


def raw_tiff(data, bits, photometric, **tags):
    layout = {"ImageWidth": 48, "ImageLength": 32, "StripOffsets": 8, "StripByteCounts": len(data)}
    return tiff(data, BitsPerSample=bits, PhotometricInterpretation=photometric, **layout, **tags)


def twelve_bits(values):
    return np.packbits(np.unpackbits(values.astype(">u2").view("u1").reshape(-1, 2), axis=1)[:, :12]).tobytes()


LOST_MAKER = exif_block((ExifTags.Base.Make, 2, 20, 9999), (ExifTags.Base.Orientation, 3, 1, 6))
NO_RESOLUTION = exif_block((ExifTags.Base.XResolution, 2, 1, 0), (ExifTags.Base.ResolutionUnit, 3, 1, 2))
IN_COLOUR = {
    "jpeg with a broken entry before its orientation": encode(SIDEWAYS, exif=LOST_MAKER, **FINE),
    "png with a broken entry before its orientation": encode(SIDEWAYS, "PNG", exif=LOST_MAKER),
    "jpeg with an empty resolution": with_segment(JPEG, 0xE1, NO_RESOLUTION),
    "jpeg with stubs of segments": with_segment(with_segment(JPEG, 0xE0, b"JFIF\0"), 0xEE, b"Adobe"),
    "jpeg stored as rgb": encode(COLOUR, keep_rgb=True, **FINE),
    "png with a broken resolution": with_chunk(png_chunk(b"pHYs", b"\1")),
    "png with exif last": encode(SIDEWAYS, "PNG")[:-12] + png_chunk(b"eXIf", quarter_turn()[6:]) + PNG[-12:],
    "motion photo": JPEG + VIDEO,
    "samsung photo": JPEG + SAMSUNG_TRAILER,
    "samsung photo, saved progressive": encode(COLOUR, progressive=True, **FINE) + SAMSUNG_TRAILER,
    "samsung panorama": encode(COLOUR, restart_marker_rows=1, **FINE)[:-2] + SAMSUNG_TRAILER,
    "photo with a depth map": sideways("MPO", save_all=True, append_images=[OTHER], **FINE),
    "xmp before exif": with_segment(sideways("JPEG", **FINE), 0xE1, b"http://ns.adobe.com/xap/1.0/\0<x/>"),
    "webcam frame": without_huffman_tables(JPEG),
    "padding between segments": JPEG[:20] + b"\0\0\xff\xff" + JPEG[20:],
    "jpeg with a broken profile": with_segment(JPEG, 0xE2, b"ICC_PROFILE\0"),
    "cmyk with broken photoshop data": with_segment(
        encode(COLOUR.convert("CMYK"), **FINE), 0xED, b"Photoshop 3.0\x008BIM\3\xed"
    ),
    "png with a large profile": encode(COLOUR, "PNG", icc_profile=bytes(2 << 20)),
    "png with a long history": with_chunk(
        png_chunk(b"iTXt", b"XML:com.adobe.xmp\0\1\0\0\0" + zlib.compress(bytes(2 << 20)))
    ),
    "png with long text last": with_chunk(png_chunk(b"zTXt", b"Raw profile\0\0" + zlib.compress(bytes(2 << 20))), -12),
    "png with edited text": with_chunk(png_chunk(b"tEXt", b"Author\0me").replace(b"me", b"us")),
    "screenshot cropped in place": PNG + PNG[100:],
    "sideways tiff": sideways("TIFF"),
    "sideways lzw tiff": sideways("TIFF", compression="tiff_lzw"),
    "cmyk tiff": encode(COLOUR.convert("CMYK"), "TIFF"),
    "32-bit bmp": encode(COLOUR.convert("RGBA"), "BMP"),
    "icon": encode(COLOUR, "ICO", sizes=[COLOUR.size]),
    "animated png": encode(COLOUR, "PNG", save_all=True, append_images=[OTHER]),
    "animated webp": encode(COLOUR, "WEBP", save_all=True, append_images=[OTHER], lossless=True),
}
IN_GREY = {
    "palette png with alpha": encode(GREY.convert("P"), "PNG", transparency=bytes(range(256))),
    "animated gif": encode(GREY, "GIF", save_all=True, append_images=[OTHER.convert("L")]),
    "12-bit tiff": raw_tiff(twelve_bits(WIDE), 12, photometric=1),
    "16-bit tiff whose zero is white": raw_tiff((~WIDE).tobytes(), 16, photometric=0),
    "big-endian 16-bit tiff": encode(Image.fromarray(WIDE.astype(">u2")), "TIFF"),
    "10-bit pgm": b"P5 48 32 1023\n" + (WIDE >> 6).astype(">u2").tobytes(),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", [*IN_COLOUR, *IN_GREY])
def test_an_ordinary_file_gives_the_picture_that_was_saved(each_backend, name):
    data, saved = (IN_COLOUR[name], COLOUR) if name in IN_COLOUR else (IN_GREY[name], GREY)
    assert difference(Decode(32, None)(data), chw(saved)).mean() < 2


def test_broken_exif_turns_an_image_the_same_way_on_every_back_end(use_backend):
    rng, files = random.Random(0), []
    for _ in range(600):
        exif = Image.Exif()
        exif.endian = rng.choice("<>")
        exif.update({ExifTags.Base.Make: "camera", ExifTags.Base.Orientation: rng.randint(2, 8)})
        block = bytearray(exif.tobytes())
        block[rng.randrange(len(block))] = rng.choice([0, 1, 4, rng.randrange(256)])
        files.append(with_segment(JPEG, 0xE1, block[: rng.choice([None, rng.randrange(len(block))])]))
    use_backend("portable")
    native = run(Decode(16), files)
    use_backend("pillow")
    assert len({image.tobytes() for image in native}) == 8
    assert difference(native, run(Decode(16), files)).max() <= 2


def test_a_tiff_of_16_bit_planes_is_refused_rather_than_noise(each_backend):
    with pytest.raises(DataError, match="16-bit planes"):
        Decode(32)(raw_tiff(WIDE.tobytes() * 3, 16, photometric=2, SamplesPerPixel=3, PlanarConfiguration=2))


def test_a_panorama_that_is_cut_is_still_truncated(each_backend):
    with pytest.raises(DataError, match="truncated"):
        Decode(32)(IN_COLOUR["samsung panorama"][: len(JPEG) - 100])


def test_heic_is_read_upright_with_no_plugin_registered(each_backend):
    heif = pytest.importorskip("pillow_heif")
    file = io.BytesIO()
    heif.encode("RGB", SIDEWAYS.size, SIDEWAYS.tobytes(), file, exif=quarter_turn(), quality=-1, chroma=444)
    assert difference(Decode(32, None)(file.getvalue()), chw(COLOUR)).mean() < 2


def test_heic_without_its_library_says_what_to_install(each_backend, monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(DataError, match=r"(?s)HEIC.*Install pillow-heif"):
        Decode(32)(HEIC_HEADER + bytes(50))


def lossless_jpeg(grey):
    """Each sample is predicted by the one to its left, or in the first column above it. Every code has 4 bits."""
    steps = np.diff(grey.astype(int), axis=1, prepend=np.concatenate([[[128]], grey[:-1, :1]]))
    codes = {}
    for step in range(-255, 256):
        size = abs(step).bit_length()
        codes[step] = f"{size:04b}" + f"{(step - (step < 0)) & 255:08b}"[8 - size :]
    bits = "".join(map(codes.get, steps.ravel().tolist()))
    bits += "1" * (-len(bits) % 8)
    data = int(bits, 2).to_bytes(len(bits) // 8).replace(b"\xff", b"\xff\0")
    jpeg = with_segment(b"\xff\xd8" + data + b"\xff\xd9", 0xDA, bytes([1, 1, 0, 1, 0, 0]))
    jpeg = with_segment(jpeg, 0xC4, bytes([0, 0, 0, 0, 9, *[0] * 12, *range(9)]))
    return with_segment(jpeg, 0xC3, struct.pack(">BHHBBBB", 8, *grey.shape, 1, 1, 0x11, 0))


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
def test_a_lossless_jpeg_is_not_asked_for_a_dct_scale(each_backend, interpolation):
    grey = np.asarray(picture(512, 512).convert("L"))
    decode = Decode(224, interpolation=interpolation)
    assert difference(decode(lossless_jpeg(grey)), decode(grey)).max() <= 1
