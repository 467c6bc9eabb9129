"""Functions whose keys were recorded from a release. To record another, run this with that release installed:

python -m tests.keys.kept tests/fixtures/keys-N.json

A function's bytecode is part of its key, so an edit to a case fails it. None uses a library, whose version would count.
"""

import json
import sys
import tempfile
import textwrap
import warnings
from pathlib import Path

import pytest

import feedline as fl
from tests.test_stored_formats import DATA, pretend_nothing_has_moved

PRELUDE = f"""
import argparse, collections, dataclasses, enum, functools, io, logging, pathlib, re, string, sys, threading, types
import feedline as fl
args = argparse.Namespace(n=3, text="unused", out="run-1", local_rank=0)
rows = fl.jsonl("{DATA}/rows.jsonl")
def same(record): return record
def counting(): yield from range(4)
def used(data): return next(iter(data)) and data
"""

FUNCTIONS = {
    "attribute": "f = lambda r: args.n",
    "attribute handed to a helper": "def g(r, n): return r.get('text', n)\nf = lambda r: g(r, args.n)",
    "config whose fields the caller names too": "def g(a): return a.n\nf = lambda r: g(args) + args.n",
    "config in a partial": "def g(r, args): return args.n\nf = functools.partial(g, args=args)",
    "config as a default": "def f(r, a=args): return a.n",
    "dict handed to a helper": "C = dict(n=1, local_rank=0)\ndef g(c): return c['n']\nf = lambda r: g(C)",
    "dict unpacked": "C = dict(n=1, m=[2])\ndef g(n, m): return n\nf = lambda r: g(**C)",
    "getattr": "f = lambda r: getattr(args, 'n', 0) + getattr(args, 'unset', 1)",
    "alias": "def f(r):\n a = args\n return [a.n for _ in range(2)]",
    "logged config": "log = logging.getLogger('x')\ndef f(r):\n log.debug('%s', args)\n return args.n if args else 0",
    "closure": "f = (lambda n, words: lambda r: n + len(words))(1, {'a', 'b'})",
    "helper's global": "N = 2\ndef g(): return N\nf = lambda r: g()",
    "decorated": (
        "def logged(g):\n @functools.wraps(g)\n def h(*a, **k): return g(*a, **k)\n return h\n"
        "@logged\ndef f(r): return args.n"
    ),
    "callable object": (
        "class F:\n scale = 2\n def __init__(s, a): s.a = a\n @property\n def n(s): return s.a.n\n"
        " def __call__(s, r): return s.n * s.scale\nf = F(args)"
    ),
    "method": "class F:\n def __init__(s): s.n = 1\n def g(s, r): return s.h()\n def h(s): return s.n\nf = F().g",
    "objects in a list": (
        "class Add:\n def __init__(s, n): s.n = n\n def __call__(s, x): return x + s.n\n"
        "STEPS = [Add(1), Add(2), abs]\nf = lambda r: [step(0) for step in STEPS]"
    ),
    "dataclass": "@dataclasses.dataclass\nclass C:\n n: int = 1\n m: int = 2\nc = C(3)\nf = lambda r: c.n",
    "dataclass made for each record": (
        "@dataclasses.dataclass\nclass C:\n n: int\n m: int = 2\nf = lambda r: C(r['id']).n"
    ),
    "named tuple": "c = collections.namedtuple('C', 'n m')(1, 2)\nf = lambda r: c.n",
    "enum": "class Mode(enum.Enum):\n A = 1\n B = 2\nmode = Mode.B\nf = lambda r: mode is Mode.A",
    "regex": "P = re.compile('a+')\nf = lambda r: P.sub('', 'baa') + re.sub('b', '', string.digits)",
    "library object": "T = string.Template('$id')\nf = lambda r: T.substitute(r)",
    "path": "ROOT = pathlib.PurePosixPath('/data')\nf = lambda r: str(ROOT / 'a')",
    "counters and memos": (
        "calls, memo, n = [], {}, 0\ndef f(r):\n global n\n n += 1\n calls.append(1)\n"
        " if r['id'] not in memo: memo[r['id']] = args.n\n return memo[r['id']]"
    ),
    "memo of an object": (
        "class F:\n def __init__(s): s.memo = {}\n def __call__(s, r): return s.memo.setdefault(r['id'], 1)\nf = F()"
    ),
    "loaded at first use": "T = None\ndef f(r):\n global T\n if T is None: T = re.compile('a')\n return T.pattern",
    "memoised": "g = functools.cache(lambda n: n + args.n)\nf = lambda r: g(1)",
    "lock and output": (
        "lock = threading.Lock()\ndef f(r):\n with lock, open('log', 'a') as log: print(r, file=log)\n return 1"
    ),
    "import inside": "def f(r):\n import json\n return json.load(io.StringIO('1'))",
}

DATASETS = {
    "files": "rows.map(same).shuffle()",
    "filtered": "rows.filter(same)",
    "filtered, read": "used(rows.filter(same))",
    "batched": "rows.select('id').batch(2)",
    "batched by a collator": "rows.batch(2, collate=same)",
    "mix": "fl.mix({'a': rows, 'b': rows.shuffle().map(same)}, {'a': 1, 'b': 2}, 10)",
    "endless mix, read": "used(fl.mix({'a': rows, 'b': rows}))",
    "whole rows, read": "used(rows.pack(4, 'whole'))",
    "split rows of a list, read": "used(fl.sequence([{'input_ids': [1, 2]}] * 4).pack(4))",
    "stream": "rows.stream(2).map(same).filter(same).shuffle(1, 5).skip_errors()",
    "stream of a list": "fl.sequence([1, 2]).shuffle().stream(2).repeat(2)",
    "stream of a generator": "fl.stream(counting, 2)",
    "stream of split rows, read": "used(rows.stream(2).pack(4))",
    "stream of whole rows": "rows.shuffle(window=2, lanes=2).stream().pack(4, 'whole')",
    "stream of token batches": "rows.stream(2).batch_by_tokens(8)",
    "mix of streams": "fl.mix({'a': fl.stream(counting, 2), 'b': fl.stream(counting, 2)}, {'a': 1, 'b': 1})",
}

# In these the files lie deeper than release 0.1.0 looked.
DEEP_DATASETS = {
    "sliced and repeated": "rows.map(same).shuffle()[:3].repeat(2)",
    "split rows": "rows.shuffle().pack(4)",
    "whole rows": "rows.pack(4, 'whole')",
    "token batches": "rows.batch_by_tokens(8, too_long='truncate')",
    "mix of streams of files": "fl.mix({'a': rows.stream(2), 'b': rows}, {'a': 1, 'b': 1})",
}


def capturing(datasets):
    function = "f = lambda r: next(iter(data)) if r['id'] < 0 else 0"
    return {f"captured {name}": f"data = {code}\n{function}" for name, code in datasets.items()}


KEPT = FUNCTIONS | capturing(DATASETS)
MISSED = capturing(DEEP_DATASETS) | {
    "config handed to a helper": "def g(r, a): return r['id'] * a.n\nf = lambda r: g(r, args)",
    "field that is not set": "def g(a): return getattr(a, 'unset', 1)\nf = lambda r: g(args)",
    "variable that is not set": "import os\nf = lambda r: os.getenv('NEVER_SET', '')",
    "file": "f = lambda r: pathlib.Path('data/rows.jsonl').read_text()",
}


def defined(code):
    """The `f` of a script."""
    names = {"__name__": "__main__"}
    exec(textwrap.dedent(code), names)
    return names["f"]


def enter(folder, monkeypatch):
    pretend_nothing_has_moved(folder, monkeypatch)
    (folder / "data").mkdir()
    records = [{"id": number, "input_ids": [1, 2, 3][: 1 + number % 3]} for number in range(6)]
    (folder / "data/rows.jsonl").write_text("".join(f"{json.dumps(record)}\n" for record in records))
    monkeypatch.setenv("FEEDLINE_CACHE", "/proc/self/cwd/cache")  # A captured dataset may hold paths in it.
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1] / "golden/in_workers"), prepend=":")


def cached(name, folder, before=""):
    function = defined(PRELUDE + before + (KEPT | MISSED)[name])
    return fl.jsonl(f"{DATA}/rows.jsonl").map(function).cache(folder, workers=0)


def key_of(name, before=""):
    with tempfile.TemporaryDirectory() as folder:
        len(cached(name, folder, before))
        [cache] = Path(folder).iterdir()
    return cache.name


def loader():
    """Over a cache that has to be built again."""
    return fl.Loader(cached("config handed to a helper", "resumed").shuffle(1).batch(2, collate=list), workers=0)


def record():
    batches = iter(stopped := loader())
    next(batches)
    return {
        "state": stopped.state_dict(),
        "rest": list(batches),
        "keys": {name: key_of(name) for name in KEPT | MISSED},
    }


if __name__ == "__main__":
    fixture = Path(sys.argv[1]).absolute()
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        enter(Path(folder), patch)
        fixture.write_text(json.dumps(record(), indent=1) + "\n")
