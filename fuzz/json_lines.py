"""Lines, JSONL and JSON arrays, against `str.split` and `json`."""

import gzip
import json
import re

import zstandard

from feedline._sources.formats.jsonl import MAX_DEPTH, Jsonl
from feedline._sources.formats.lines import Lines
from fuzz.harness import BAD, knobs, outcomes, pick, plain_text, same

WORDS = [b'{"a": 1}', b"\r\n", b"\xef\xbb\xbf", b"\xff\xfe", b'\\"', b"\\\\", b"\\ud83d", b"NaN", b"1e999", b"null"]
WORDS += [b"[\n", b"\n]", b",\n", b'{\n "', b"\x1a", b"true", b"[]", b"{}", b"\n\n"]
ROWS = [{"text": 'é " ] \\', "n": [1, 2.5, None]}, {}, {"a": {"b": [[]]}}]


def seeds():
    plain = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)
    texts = [plain, plain.replace("\n", "\r\n\r\n"), plain.replace("\n", "\r"), "\ufeff" + plain, "[1]\n[2]\n", "[1,2]"]
    texts += [json.dumps(ROWS), json.dumps(ROWS, indent=1), "\n".join(json.dumps(row, indent=1) for row in ROWS)]
    files = [text.encode() for text in texts] + [plain.encode("utf-16"), plain.encode("utf-32")]
    files += [gzip.compress(plain.encode(), mtime=0), zstandard.compress(plain.encode())]
    return [bytes([knob, 5]) + file for file in files for knob in range(3)]


def check(data, folder):
    knob, step, content = knobs(data, 2)
    name = pick(["a.txt", "a.jsonl", "a.json"], knob)
    found = outcomes(Lines() if name == "a.txt" else Jsonl(), folder / name, content, step)
    if (text := plain_text(content)) is None:
        return
    text = text.removeprefix("\ufeff")
    lines = text.removesuffix("\n").split("\n") if text else []
    if name == "a.txt":
        expected = [{"text": line.removeprefix("\ufeff").removesuffix("\r")} for line in lines]
        assert found == expected, "the lines differ"
    elif text.count("[") + text.count("{") <= MAX_DEPTH:
        _compare_with_json(found, text, [_loads(line) for line in lines if line.strip(" \t\r")], name)


def _compare_with_json(found, text, by_line, name):
    if isinstance(whole := _loads(text), list):
        is_one_record = name == "a.jsonl" and len(by_line) == 1 and not (whole and isinstance(whole[0], dict))
        assert same(found, [whole] if is_one_record else whole), "an array's items differ"
    elif BAD not in by_line:
        assert same(found, by_line), "the lines' values differ"
    elif objects := _objects(text):
        assert found is None or BAD in found or same(found, objects), "a row of objects is misread"
    elif found and BAD not in found and re.match(r"\s*[^\s\[{]", text) and not re.search("[\ufeff\x1a]", text):
        raise AssertionError("a line that is not JSON has vanished")


def _loads(text):
    try:
        return json.loads(text)
    except ValueError:
        return BAD


def _objects(text):
    objects = []
    while text := text.lstrip(" \t\r\n"):
        try:
            value, end = json.JSONDecoder().raw_decode(text)
        except ValueError:
            return None
        objects.append(value)
        text = text[end:]
    return objects if all(isinstance(value, dict) for value in objects) else None
