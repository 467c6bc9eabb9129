"""Tar files against `tarfile`, and the files that feedline writes itself: arrays, chunks and published indexes."""

import io
import json
import re
import tarfile
from itertools import groupby

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import feedline as fl
from feedline._cache import chunk_file
from feedline._cache.pass_work import Read
from feedline._sources.formats.tar import Tar
from feedline._storage import array_file
from feedline._storage.array_file import ArrayFile, ArrayWriter
from feedline._storage.checksum import Verdict
from feedline._storage.walk import is_junk
from fuzz.harness import BAD, indexed, knobs, outcomes, pick, same

WORDS = [b"._", b".jpg", b"__a__/", b"77777777777", b"\x80\0\0\0", b"\xff" * 12, b"12 size=512\n", b"11 size=-1\n"]
WORDS += [b"22 GNU.sparse.major=1\n", b"21 hdrcharset=BINARY\n", b"12 path=a.b\n", b"9" * 19, b"1e999", b"null", b"[]"]
_TAR, _SUMMED_TAR, _ARRAYS, _INDEX = range(4)


def seeds():
    names = [["d/a.jpg", "d/._a.cls", "d/a.cls", "b.JPG"], ["é" * 60 + ".txt", "a.b.c"], ["a.x", "a.x"], []]
    names += [["v1.2\\a.jpg", "v1.2\\._a.cls", "v1.2\\b.jpg"]]
    formats = [tarfile.PAX_FORMAT, tarfile.GNU_FORMAT]
    archives = [
        bytes([kind, 9]) + _archive(each, format)
        for kind in (_TAR, _SUMMED_TAR)
        for each in names
        for format in formats
    ]
    return archives + [bytes([kind, n, 0, 3 * n, 1]) + b"0" for kind in (_ARRAYS, _INDEX) for n in range(24)]


def check(data, folder):
    knob, step, content = knobs(data, 2)
    if knob % 4 == _ARRAYS:
        _check_arrays(content, folder / "a.arrays")
        _check_chunk(content, folder / "a.arrow")
    elif knob % 4 == _INDEX:
        _check_index(content, step, folder)
    else:
        content = _with_checksums(content) if knob % 4 == _SUMMED_TAR else content
        _check_tar(content, step, folder / "a.tar")


def _archive(names, format=tarfile.PAX_FORMAT):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w", format=format) as archive:
        for name in names:
            member = tarfile.TarInfo(name)
            member.size = len(data := name.encode())
            archive.addfile(member, io.BytesIO(data))
        return file.getvalue() + bytes(512)


def _with_checksums(content):
    """Or nearly every change would end at a header's checksum."""
    blocks = [bytearray(content[start : start + 512].ljust(512, b"\0")) for start in range(0, len(content), 512)]
    for block in blocks:
        if b"ustar" in block[200:320]:
            block[148:156] = b"%06o\0 " % (sum(block) - sum(block[148:156]) + 8 * ord(" "))
    return b"".join(blocks) + bytes(512)


def _check_tar(content, step, path):
    if (found := outcomes(Tar(), path, content, 512 + step)) is None:
        return
    with tarfile.TarFile(fileobj=io.BytesIO(content), ignore_zeros=True, encoding="utf-8") as archive:
        named = [
            (re.fullmatch(r"(.*[/\\]|)([^./\\]+)\.([^/\\]*)", member.name, re.DOTALL), member) for member in archive
        ]
        kept = [(name, member) for name, member in named if name and _is_data(name, member)]
        groups = [list(group) for _, group in groupby(kept, lambda each: each[0][1] + each[0][2])]
        assert len(found) == len(groups), "the number of records differs"
        for record, group in zip(found, groups, strict=True):
            if record is BAD:
                is_unique = len({"__key__", *(name[3].lower() for name, _ in group)}) > len(group)
                is_plain = not any(member.issparse() or member.islnk() for _, member in group)
                assert not (is_unique and is_plain), "a good record is refused"
            else:
                fields = {name[3].lower(): archive.extractfile(member).read() for name, member in group}
                assert record == {"__key__": group[0][0][1] + group[0][0][2], **fields}, "a record differs"


def _is_data(name, member):
    is_litter = re.match(r"__[^/]*__($|/)", name[0]) or is_junk(name[0].removeprefix(name[1]))
    return (member.isreg() or member.islnk()) and not is_litter


def _spliced(whole, edit):
    """`edit` is a place counted from the end, the number of bytes to take out there, and those to put in."""
    high, low, length, new = knobs(edit, 3)
    start = len(whole) - (high << 8 | low) % (len(whole) + 1)
    return whole[:start] + new + whole[start + length % 32 :]


def _check_arrays(edit, path):
    """Opening reads no checksum. So a damaged one must pass for missing, or give what its index says."""
    with ArrayWriter(path) as writer:
        writer.append("numbers", np.array([1, 2, 3]))
        writer.append("more", np.array([4.5]))
        writer.publish({"stamp": [1, 2]})
    whole = path.read_bytes()
    start, end = whole.index(b'{"arrays"'), whole.rindex(b"}") + 1
    path.write_bytes(whole[: len(edit) % len(whole)])
    assert ArrayFile.open(path) is None, "a file that is cut short has passed"
    _check_verdict(array_file.verify, whole, edit, path)
    ArrayFile.open(path)
    index = _spliced(whole[start:end], edit)
    path.write_bytes(whole := whole[:start] + index + len(index).to_bytes(8, "little") + whole[end + 8 :])
    if file := ArrayFile.open(path):
        stated = json.loads(index)
        assert same(file.metadata, stated["metadata"]), "the metadata differs"
        for name, place in stated["arrays"].items():
            assert whole.startswith(file.arrays[name].tobytes(), place.get("offset", 0)), "an array differs"


def _check_chunk(edit, path):
    whole = chunk_file.encode([Read([{"ids": [1, 2], "text": "a"}], np.arange(1), range(1), str)]).tobytes()
    _check_verdict(chunk_file.verify, whole, edit, path)


def _check_verdict(verify, whole, edit, path):
    path.write_bytes(edited := _spliced(whole, edit))
    assert (verify(path) is Verdict.INTACT) == (edited == whole), "the checksum's verdict is wrong"


def _parquet():
    pq.write_table(pa.table({"n": [1, 2, 3]}), file := io.BytesIO(), row_group_size=2)
    return file.getvalue()


_INDEXED = [(fl.jsonl, b"1\n2\n\n3\n"), (fl.tar, _archive(["a.x", "b.x"])), (fl.parquet, _parquet())]


def _check_index(edit, knob, folder):
    source, content = pick(_INDEXED, knob)
    (data := folder / "data").write_bytes(content)
    fl.write_index(source(data), index := folder / "index")
    index.write_bytes(_spliced(index.read_bytes(), edit))
    assert indexed(source(data, index=index)) in (None, list(source(data))), "a damaged index gives other records"
