"""What every target shares: a scratch folder, a deadline, and reading a file in each way that feedline can."""

import gzip
import itertools
import os
import shutil
import signal
import warnings
import zlib
from contextlib import ExitStack
from unittest.mock import patch

import zstandard

import feedline as fl
from feedline._sources.formats import lines
from feedline._sources.formats.format import MalformedError
from feedline._sources.indexed import IndexedSource
from feedline._storage import ranges, stamp
from feedline._storage.data_file import DataFile

BAD = "a record that is refused"
DEADLINE_SECONDS = 5

_SLOW_SHARE = 8  # Indexes and streams cost ten times what parsing does, so only one input in this many gets them.
_numbers = itertools.count()


def trial(target, data, scratch):
    """Checks one input in a new folder, since feedline remembers files by their names and times."""
    folder = scratch / str(next(_numbers))
    folder.mkdir()
    previous = signal.signal(signal.SIGPROF, _give_up)
    signal.setitimer(signal.ITIMER_PROF, DEADLINE_SECONDS)
    cache, os.environ["FEEDLINE_CACHE"] = os.environ.get("FEEDLINE_CACHE", ""), str(folder / "cache")
    try:
        with patch.object(stamp, "_FINE_TICK", 0), warnings.catch_warnings(action="ignore", category=UserWarning):
            target.check(data, folder)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, previous)
        os.environ["FEEDLINE_CACHE"] = cache
        shutil.rmtree(folder)


def _give_up(*_):
    raise AssertionError(f"no end after {DEADLINE_SECONDS} s of CPU time")


def knobs(data, count):
    """An input's first bytes choose options, and the rest is the file."""
    return *data[:count].ljust(count, b"\0"), data[count:]


def pick(choices, knob):
    return choices[knob % len(choices)]


def outcomes(format, path, content, step):
    """Each record or `BAD`, or None if the file is refused. All ways of reading it must agree.

    `step` is the size of the chunks and blocks in a second reading, so that their edges fall everywhere.
    """
    path.write_bytes(content)
    found = _scanned(format, path)
    with ExitStack() as stack:
        for module, name in [(ranges, "CHUNK_BYTES"), (lines, "CHUNK_BYTES"), (lines, "_OVERRUN")]:
            stack.enter_context(patch.object(module, name, max(step, len(content) // 8, 1)))
        # The first block must reach past a byte-order mark.
        stack.enter_context(patch.object(lines, "BLOCK_BYTES", max(2 * step, len(content) // 4, 4)))
        assert same(_scanned(format, path), found), "the edges of chunks change the records"
    if zlib.crc32(content) % _SLOW_SHARE == 0 and len(found or ()) < 100:
        assert same(indexed(fl.Dataset(IndexedSource(format, path))), found), "the index gives other records"
        good = [record for record in found or () if record is not BAD] or None  # An empty stream is refused.
        assert same(_streamed(fl.Dataset(IndexedSource(format, path))), good), "a stream gives other records"
        if found is not None and not content.startswith((b"\x1f\x8b", b"\x28\xb5")):
            path = path.with_name(f"packed-{path.name}")
            path.write_bytes(pick([gzip.compress, zstandard.compress], step)(content))
            assert same(_scanned(format, path), found), "packing changes the records"
    return found


def same(one, other):
    """By `repr`, so that NaN equals itself and 1 is not 1.0."""
    return repr(one) == repr(other)


def indexed(data):
    try:
        return [_record(data, number) for number in range(len(data))]
    except fl.DataError:
        return None


def _record(data, number):
    try:
        return data[number]
    except fl.DataError:
        return BAD


def _streamed(data):
    try:
        return list(data.stream(lanes=1).skip_errors(limit=1000))
    except fl.DataError:
        return None


def _scanned(format, path):
    try:
        blocks = format.blocks(DataFile.at(str(path)))
        spans = [(block, span) for block in blocks for found in format.scan(block) for span in found.spans.tolist()]
        return [_read(format, block, span) for block, span in spans]
    except fl.DataError:
        return None


def _read(format, block, span):
    try:
        [record] = format.read(block, [0], [span])
    except MalformedError:
        format.locate(block.file, 0, span)
        return BAD
    return record


def plain_text(content):
    """The text of a file that is UTF-8 beyond doubt, with its line ends as line feeds or CRLF. Else None."""
    try:
        text = content.decode()
    except UnicodeDecodeError:
        return None
    if "\0" in text or text.startswith(("PAR1", "PK", "BZh", "version https", "\x04")) or text[1:3] == "*M":
        return None
    return text if "\n" in text else text.replace("\r", "\n")
