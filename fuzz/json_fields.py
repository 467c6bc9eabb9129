"""The array under a key of one JSON object, against `json`."""

import json

from feedline._sources.formats.jsonl import MAX_DEPTH, Jsonl
from fuzz.harness import knobs, outcomes, plain_text, same

WORDS = [b'"data"', b'"data":[]', b'"d\\u0061ta":', b'\\"', b"\\\\", b"[", b"]", b"{", b"}", b":", b",", b"\n", b'"']
ROWS = [{"text": 'é " ] \\', "data": [1, None]}, [], "data", 7]


def seeds():
    objects = [{"data": ROWS}, {"a": {"data": [1]}, "b": "data", "data": ROWS, 'c":[': [[2]]}, {"data": {}}, {}]
    texts = [json.dumps(each, indent=indent) for each in objects for indent in (None, 1)]
    return [bytes([step]) + text.encode() for text in [*texts, '{"data":[1],"data":[2]}'] for step in (1, 5)]


def check(data, folder):
    step, content = knobs(data, 1)
    found = outcomes(Jsonl(field="data"), folder / "a.json", content, step)
    if (text := plain_text(content)) is None or text.count("[") + text.count("{") > MAX_DEPTH:
        return
    try:
        whole = json.loads(text.removeprefix("\ufeff"))
    except ValueError:
        return
    array = whole.get("data") if isinstance(whole, dict) else None
    assert same(found, array if isinstance(array, list) else None), "the array's items differ"
