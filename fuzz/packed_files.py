"""bzip2, xz and zip. Each has checksums, so a changed file gives the bytes that were packed, or is refused."""

import bz2
import io
import lzma
import zipfile
from contextlib import suppress

import feedline as fl
from feedline._storage.compression import compression_of, unpack
from feedline._storage.data_file import DataFile

WORDS = [b"\0\0\0\0", b"\xff\xff\xff\xff", b"PK\x01\x02", b"PK\x05\x06", b"PK\x06\x07", b"BZh9", b"\xfd7zXZ\0", b"/"]
TEXT = b"one\ntwo\n" * 9
METHODS = zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA


def seeds():
    files = [pack(TEXT) * count for pack in (bz2.compress, lzma.compress) for count in (1, 2)]
    for method in METHODS:
        with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
            for name in ("a.txt", "__MACOSX/._a.txt"):
                archive.writestr(zipfile.ZipInfo(name), TEXT, method)
        files.append(file.getvalue())
    return files


def check(data, folder):
    (folder / "a").write_bytes(data)
    file = DataFile.at(str(folder / "a"))
    with suppress(fl.DataError):
        if compression_of(file) in ("bzip2", "xz", "zip"):
            found = b"".join(unpack(file))
            assert found == TEXT * (len(found) // len(TEXT)), "damage has passed unseen"
