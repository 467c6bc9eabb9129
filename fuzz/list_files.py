"""Lists of names and labels, against a line-by-line reading and the `csv` module's writer."""

import csv
import io
import re
import zlib
from itertools import pairwise
from unittest.mock import patch

import numpy as np

import feedline as fl
from feedline._sources.list_parser import parse_list, sorted_classes
from feedline._storage import text as storage_text
from feedline._storage.data_file import DataFile
from fuzz.harness import knobs, pick, plain_text

WORDS = [b".jpg", b"path", b"label", b"\r\n", b'""', b"\xef\xbb\xbf", b"sep=;", b"# ", b".0", b"C:\\", b"\x1a", b" 1\n"]
WORDS += [b"9" * 18, b",2\n", b"\t-3\n", b"id,", b"~", b'"+4"']


def seeds():
    texts = ["a/b.jpg 0\ncafé au lait.png 999\n", '\ufeffpath,label\r\n"a, ""b"".jpg","-1"\r\nc\\d.jpg,2.0,,\r\n']
    texts += ["# note\nsep=;\nid;label;file\n0;1;a.jpg\n1;+2;b.jpg\n\x1a", "\tpath\tlabel\r7\ta.jpg\t3\r", 'a~b c~"~1,']
    texts += ['path,label\na1,pug\n"b,2","boston, ""bull"""\nc 3,pug\n']
    files = [text.encode() for text in texts] + [texts[0].encode("utf-16"), texts[0].encode("utf-16-le")]
    return [bytes([knob, 7]) + file for file in files for knob in range(4)]


def check(data, folder):
    knob, step, content = knobs(data, 2)
    path = folder / "list.txt"
    if knob % 4 == 3:
        _check_written(content.decode(errors="ignore"), pick(",;\t| ", step), path)
        return
    path.write_bytes(content)
    encoding = pick([None, None, "cp1252"], knob % 4)
    found = _parsed(path, encoding)
    with patch.object(storage_text, "_CHUNK_CHARACTERS", max(step, len(content) // 3, 1)):
        assert _parsed(path, encoding) == found, "the edges of chunks change the records"
    if zlib.crc32(content) % 4 == 1:
        _check_words(path, encoding, pick([None, ["path", "label"], ["id"]], step))
    if zlib.crc32(content) % 8 == 0:
        assert _listed(path, encoding) == found, "the listing holds other records"
    if not encoding and (text := plain_text(content)) is not None:
        _compare_with_lines(found, [line.removeprefix("\ufeff") for line in re.split("\r\n?|\n", text)])


def _compare_with_lines(found, lines):
    if all(plain := [re.fullmatch(r"([a-z/]+\.jpg)[ ,\t]([0-9]{1,18})", line) for line in lines if line]) and plain:
        assert found == [(match[1], int(match[2])) for match in plain], "a plain list is misread"
    if found is None or any("\ufeff" in line for line in lines):
        return
    lines = [line.rstrip(" \t,;|\x1a").lstrip(" \t") for line in lines]
    lines = [line for line in lines if line and not re.match(r"#+([ \t]|$)|sep=.?$", line)]
    assert len(lines) - len(found) in (0, 1), "lines have vanished"
    for line, (name, label) in zip(reversed(lines), reversed(found), strict=False):
        line = line.replace("\\", "/")
        assert name, "a name is empty"
        assert name in line or name.replace('"', '""') in line, "a name is not on its line"
        assert label in map(int, re.findall(r"(?<![0-9])[-+]?[0-9]+", line)), "a label is not on its line"


def _check_written(text, delimiter, path):
    names = re.sub("[\0\r\n\\\\:]", "", text[:2000]).split("~")
    rows = [(name, number - 2) for number, name in enumerate(filter(None, names))]
    csv.writer(file := io.StringIO(), delimiter=delimiter, quoting=csv.QUOTE_NONNUMERIC).writerows(rows)
    path.write_bytes(file.getvalue().encode())
    assert _parsed(path, None) == (rows or None), "quoted names are misread"


def _check_words(path, encoding, columns):
    try:
        classes = sorted_classes(DataFile.at(str(path)), encoding, columns)
    except fl.DataError:
        return
    found = _parsed(path, encoding, columns, classes, ".x") or []
    assert all(name.endswith(".x") and name != ".x" for name, _ in found), "a name is empty, or lacks the suffix"
    assert {label for _, label in found} in (set(), set(range(len(classes)))), "labels and classes differ"


def _parsed(path, encoding, *options):
    try:
        return [
            (chunk.names[start:stop].tobytes().decode(), label)
            for chunk in parse_list(DataFile.at(str(path)), encoding, *options)
            for (start, stop), label in zip(pairwise([0, *chunk.name_ends]), chunk.labels.tolist(), strict=True)
        ]
    except fl.DataError:
        return None


def _listed(path, encoding):
    try:
        source = fl.file_list(path, encoding=encoding).source
    except fl.DataError:
        return None
    columns = source.read(np.arange(len(source))).columns
    return list(zip(columns["path"], columns["label"].tolist(), strict=True))
