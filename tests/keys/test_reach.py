"""Whatever a function can read is in the key of its stored pass, or the user is told once that it is not."""

import importlib
import json
import sys
import warnings

import pytest

import feedline as fl
from tests.keys.kept import defined
from tests.tokens import word_tokenizer
from tests.workers.processes import output_of

pytestmark = pytest.mark.filterwarnings("error:The key of")

RARE = 47
PRELUDE = f"""
import argparse, collections, dataclasses, enum, functools, io, json, logging, os, pathlib, re, sys, types
import numpy as np
args = argparse.Namespace(n=X, out="run")
def f(r): return g() if r["id"] == {RARE} else 0
"""


@pytest.fixture
def rows(tmp_path, monkeypatch):
    """The key probes the even ones."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "rows.jsonl").write_text("".join(f'{{"id": {number}}}\n' for number in range(RARE + 1)))
    return fl.jsonl(tmp_path / "rows.jsonl")


@pytest.fixture
def build(rows, tmp_path):
    """Caches a script's `g()` as the last record, and gives that record and the number of caches so far."""

    def build(code, x=1, **options):
        function = defined((PRELUDE + code).replace("X", str(x))) if isinstance(code, str) else code
        rare = rows.map(function).cache(tmp_path / "caches", workers=0, **options)[RARE]
        return rare, len(list((tmp_path / "caches").iterdir()))

    return build


READ_N = "def h(c): return c.n\ng = lambda: h(C)\n"
REACHED = {
    "namespace": READ_N + "C = args",
    "simple namespace": READ_N + "C = types.SimpleNamespace(n=X)",
    "dataclass": READ_N + "C = dataclasses.make_dataclass('C', ['n'], namespace={'__module__': '__main__'})(X)",
    "inherited slot": "class A: __slots__ = ('n',)\nclass B(A): __slots__ = ()\nC = B()\nC.n = X\ng = lambda: C.n",
    "inherited class attribute": "class A: n = X\nclass B(A): pass\nC = B()\ng = lambda: C.n",
    "class as a config": READ_N + "class C: n = X",
    "class attribute of a new object": "class A:\n n = X\n def m(s): return s.n\ng = lambda: A().m()",
    "config in a dict": "C = {'a': [args]}\ndef h(c): return c['a'][0].n\ng = lambda: h(C)",
    "nested config": "C = types.SimpleNamespace(a=args)\ndef h(a): return a.n\ng = lambda: h(C.a)",
    "through two helpers, by keyword": "def i(k, *, c): return c.n\ndef h(c): return i(0, c=c)\ng = lambda: h(args)",
    "vars": "def h(n, out): return n\ng = lambda: h(**vars(args))",
    "__dict__": "def h(n, **_): return n\ng = lambda: h(**args.__dict__)",
    "asdict": "@dataclasses.dataclass\nclass A: n: int\nC = A(X)\ng = lambda: sum(dataclasses.asdict(C).values())",
    "computed getattr": "g = lambda: getattr(args, chr(110))",
    "format": "g = lambda: int('{0.n}'.format(args))",
    "star arguments": "def h(*a): return a[0].n\ng = lambda: h(args)",
    "returned": "def get(): return args\ng = lambda: get().n",
    "branch": "def h(c): return c.n\ng = lambda: h(None if not args else args)",
    "reassigned local": "def h(c): return c.n\ndef g():\n c = None\n c = args\n return h(c)",
    "closure of a helper": "def h(c): return (lambda: c.n)()\ng = lambda: h(args)",
    "constructor": "class E:\n def __init__(s, c): s.c = c\n def m(s): return s.c.n\ng = lambda: E(args).m()",
    "method's argument": (
        "class E:\n def m(s, c): return s.k(c)\n def k(s, c): return c.n\ne = E()\ng = lambda: e.m(args)"
    ),
    "super": (
        "class A:\n def m(s, c): return c.n\nclass B(A):\n def m(s, c): return super().m(c)\n"
        "b = B()\ng = lambda: b.m(args)"
    ),
    "property": READ_N + "class A:\n n = property(lambda s: read(s))\nread = lambda s: s.k\nC = A()\nC.k = X",
    "__getattr__": READ_N + "class A:\n def __getattr__(s, k): return getattr(args, k)\nC = A()",
    "method of a dict's subclass": "class A(dict):\n def n(s): return X\nC = A()\ng = lambda: C.n()",
    "attribute of a list's subclass": "class A(list): pass\nC = A()\nC.n = X\ng = lambda: C.n",
    "method of an enum": "class A(enum.Enum):\n ONE = 1\n def n(s): return X\nC = A.ONE\ng = lambda: C.n()",
    "default factory": "C = collections.defaultdict(lambda: X)\ng = lambda: C['a']",
    "partial": "def h(k, c): return c.n\np = functools.partial(h, 0)\ng = lambda: p(args)",
    "default argument": "def h(c): return c.n\ndef g(c=args): return h(c)",
    "memoised helper": "class C: n = X\nh = functools.cache(lambda c: c.n)\ng = lambda: h(C)",
    "singledispatch": "h = functools.singledispatch(lambda x: 0)\nh.register(int, lambda x: X)\ng = lambda: h(0)",
    "method under a library's decorator": (
        READ_N + "C, k = args, g\nclass A:\n @np.errstate(all='ignore')\n def __call__(s): return k()\ng = A()"
    ),
    "property under a library's decorator": (
        READ_N + "C, k = args, g\nclass A:\n @property\n @np.errstate(all='ignore')\n def p(s): return k()\n"
        "a = A()\ng = lambda: a.p"
    ),
    "partialmethod": "class A: m = functools.partialmethod(lambda s, k: k, X)\na = A()\ng = lambda: a.m()",
    "singledispatchmethod": (
        "class A:\n m = functools.singledispatchmethod(lambda s, k: 0)\n m.register(int, lambda s, k: X)\n"
        "a = A()\ng = lambda: a.m(0)"
    ),
    "config in an array": "C = np.array([args])\ndef h(c): return c.n\ng = lambda: h(C[0])",
    "mask of an array": "C = np.ma.array([1, 1], mask=[False, X == 1])\ng = lambda: int(C.sum())",
    "type of a field": "args.v = [0] if X == 1 else {0}\nh = lambda c: 1 + isinstance(c.v, set)\ng = lambda: h(args)",
    "type in a field": "args.v = list if X == 1 else set\nh = lambda c: 1 + isinstance({0}, c.v)\ng = lambda: h(args)",
    "field that a helper derives": "def h(c):\n c.m = c.n\n return c.m\ng = lambda: h(args)",
    "function's attribute": "def g(): return g.n\ng.n = X",
    "field beside one that is written": "args.seen = {}\ndef g():\n args.seen[len(args.out)] = 1\n return args.n",
    "item beside one that is written": "C = {'n': X}\ndef g():\n C['last'] = 1\n return C['n']",
    "option with a default": "def h(c):\n if c.n is None: c.n = 9\n return c.n\ng = lambda: h(args)",
    "twenty helpers down": "g = lambda: X\nfor _ in range(20): g = (lambda h: lambda: h())(g)",
    "environ": "os.environ['N'] = 'X'\ng = lambda: int(os.environ['N'])",
    "environ.get": "os.environ['N'] = 'X'\nNAME = 'N'\ng = lambda: int(os.environ.get(NAME, 0))",
    "in environ": "os.environ.pop('N', 0)\nif X == 2: os.environ['N'] = ''\ng = lambda: 1 + ('N' in os.environ)",
    "getenv": "from os import getenv\nos.environ['N'] = 'X'\ng = lambda: int(getenv('N'))",
    "os imported inside": "os.environ['N'] = 'X'\ndef g():\n import os\n return int(os.getenv('N'))",
    "argv": "sys.argv = ['train.py', 'X']\ng = lambda: int(sys.argv[1])",
}


@pytest.mark.parametrize("name", REACHED)
@pytest.mark.slow
def test_a_change_to_what_a_function_reads_rebuilds_and_the_same_value_does_not(build, monkeypatch, name):
    monkeypatch.setenv("N", "")
    monkeypatch.setattr(sys, "argv", [])
    assert [build(REACHED[name], x) for x in (1, 2, 1)] == [(1, 1), (2, 2), (1, 2)]


def test_the_settings_of_the_users_other_modules_are_followed(build, tmp_path, monkeypatch):
    (tmp_path / "settings.py").write_text("N = 0")
    (tmp_path / "cleaning.py").write_text("def read(module): return module.N")
    code = "import settings, cleaning\nsettings.N = X\ng = lambda: cleaning.read(settings)"
    try:
        assert [build(code, x) for x in (1, 2, 1)] == [(1, 1), (2, 2), (1, 2)]
    finally:
        del sys.modules["settings"], sys.modules["cleaning"]


def test_a_librarys_config_and_closure_are_read_through(build, tmp_path, monkeypatch):
    (library := tmp_path / "site-packages").mkdir()
    (library / "configs.py").write_text(
        "class Config:\n def __init__(s, **k): s._content = k\n"
        " def __getattr__(s, k):\n  if k[0] == '_': raise AttributeError(k)\n  return s._content[k]\n"
        "def constant(n): return lambda: n\n"
    )
    monkeypatch.syspath_prepend(library)
    importlib.import_module("configs")
    try:
        assert [build(f"import configs\n{READ_N}C = configs.Config(n=X)", x) for x in (1, 2)] == [(1, 1), (2, 2)]
        assert [build("import configs\ng = configs.constant(X)", x) for x in (1, 2)] == [(1, 3), (2, 4)]
    finally:
        del sys.modules["configs"]


@pytest.mark.slow
def test_filters_lengths_and_shared_records_are_made_again_too(rows):
    for x in (1, 2):
        function = defined((PRELUDE + READ_N + "C = args").replace("X", str(x)))
        assert len(rows.filter(lambda r, function=function: function(r) == 2)) == x - 1
        assert rows.map(lambda r, function=function: {"input_ids": [0] * function(r)}).count_tokens() == x
        assert fl.shared(lambda function=function: [function({"id": RARE})], "reached")[0] == x


IGNORED = {
    "a field that no helper reads": "args.n, args.out = 1, 'run-X'\n" + READ_N + "C = args",
    "local_rank, unpacked": "args.n, args.local_rank = 1, X - 1\ndef h(n, **_): return n\ng = lambda: h(**vars(args))",
    "local_rank in a dict": "C = dict(n=1, local_rank=X - 1)\ng = lambda: C['n']",
    "local_rank in a partial": "args.n, args.local_rank = 1, X - 1\nf = functools.partial(lambda r, a: a.n, a=args)",
    "rank in a dict": "os.environ['RANK'] = str(X - 1)\nC = dict(n=1, rank=X - 1)\ng = lambda: C['n']",
    "device": "args.device = f'cuda:{X - 1}'\ndef h(c): return c.device.count(':')\ng = lambda: h(args)",
    "another variable": "os.environ['OTHER'] = 'X'\ng = lambda: int(os.getenv('N', 1))",
    "password in a URL": "os.environ['OTHER'] = 'db://me:X@host'\ng = lambda: os.environ['OTHER'].count('@')",
}


@pytest.mark.parametrize("name", IGNORED)
def test_what_differs_between_ranks_and_runs_without_need_leaves_the_key_alone(build, monkeypatch, name):
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("OTHER", "")
    assert [build(IGNORED[name], x) for x in (1, 2)] == [(1, 1), (1, 1)]


@pytest.mark.parametrize("field", ["local_rank", "rank"])
def test_a_rank_that_the_function_names_is_in_the_key(build, monkeypatch, field):
    monkeypatch.setenv("RANK", "0")
    code = f"os.environ['RANK'] = str(X - 1)\nC = dict({field}=X - 1)\ng = lambda: C['{field}']"
    assert [build(code, x) for x in (1, 2)] == [(0, 1), (1, 2)]


MEMOS = {
    "filled by a helper": "memo = {}\ndef put(m, k): m[k] = 1\ndef g():\n put(memo, args.n)\n return memo[args.n]",
    "of an object": "class A:\n def __call__(s): return s.memo.setdefault(args.n, 1)\ng = A()\ng.memo = {}",
    "of a config": "args.memo = {}\ndef h(c): return c.memo.setdefault(c.n, 1)\ng = lambda: h(args)",
    "counter of a config": "args.calls = 0\ndef h(c):\n c.calls += 1\n return c.n\ng = lambda: h(args)",
    "loaded at first use": (
        "args.words = None\ndef h(c):\n if c.words is None: c.words = {1: 1}\n return c.words[1]\ng = lambda: h(args)"
    ),
}


@pytest.mark.parametrize("name", MEMOS)
def test_a_memo_that_fills_while_running_leaves_the_key_alone(build, name):
    function = defined((PRELUDE + MEMOS[name]).replace("X", "1"))
    assert [build(function), build(function)] == [(1, 1), (1, 1)]


UNKEYED = {
    "file in g() is a _io.TextIOWrapper": "file = open('rows.jsonl')\ng = lambda: file.seek(0)",
    "args.db in g() is a sqlite3.Connection": (
        "import sqlite3\nargs.db = sqlite3.connect(':memory:')\ng = lambda: args.db.execute('select 1').fetchone()"
    ),
    "table in g() is a mmap.mmap": "import mmap\ntable = mmap.mmap(-1, 4)\ng = lambda: table[0]",
    "open(...) in g() reads a file": "def g():\n with open('rows.jsonl') as file: return file.read()",
    "P.read_text(...) in g() reads a file": "P = pathlib.Path('rows.jsonl')\ng = lambda: P.read_text()",
    "open(...) in g() reads a file or": "pathlib.Path('a').touch()\ng = lambda: io.StringIO(open('a').read()).read()",
    "P.read_bytes(...) in g()": "P = pathlib.Path('rows.jsonl')\ng = lambda: io.BytesIO(P.read_bytes()).read()",
    "s.path.open(...) in __call__()": (
        "class A:\n path = pathlib.Path('rows.jsonl')\n def __call__(s): return s.path.open().read()\ng = A()"
    ),
    "args.words in g() is changed by the code itself": (
        "args.words = ['the']\ndef h(c):\n if not c.words: c.words = ['a']\n return c.words\ng = lambda: h(args)"
    ),
    "np.fromfile(...) in g() reads a file": "g = functools.cache(lambda: np.fromfile('rows.jsonl', 'u1'))",
    "os.environ in g() is read by a name that is computed": "g = lambda: os.environ.get(args.out.upper())",
    "$HF_TOKEN in g() looks like a credential": "g = lambda: os.getenv('HF_TOKEN') and 1",
    "$LOCAL_RANK in g() differs between ranks": "g = lambda: os.getenv('LOCAL_RANK') and 1",
    "labels in g() is changed by the code itself": "labels = {'a': 5}\ng = lambda: labels.setdefault('a', 0)",
    "globals(...) in g() may read any variable": "g = lambda: globals()['args'].n",
    "args.big in g() goes past the limit of 1 GiB": (
        "args.big = np.broadcast_to(1, 1 << 30)\nh = lambda c: c.big[0]\ng = lambda: h(args)"
    ),
}


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("words", UNKEYED)
@pytest.mark.slow
def test_what_no_key_can_hold_is_named_once_unless_there_is_a_version(build, words):
    code = (PRELUDE + UNKEYED[words]).replace("X", "1")
    build(defined(code), version="1")
    with warnings.catch_warnings(record=True, action="always") as caught:
        function = defined(code)
        assert build(function)[1] == build(function)[1]
    [message] = [str(each.message).replace("<lambda>", "g") for each in caught if each.category is UserWarning]
    assert words in message
    assert 'version="1"' in message


def test_objects_past_the_limit_are_named(build, monkeypatch):
    monkeypatch.setattr("feedline._cache.findings.MOST_OBJECTS", 50)
    with pytest.warns(UserWarning, match="args.parts in .* goes past the limit of 50 objects"):
        build(
            "args.parts = [types.SimpleNamespace() for _ in range(60)]\nh = lambda c: len(c.parts)\ng = lambda: h(args)"
        )


@pytest.mark.slow
def test_a_filter_and_lengths_name_their_own_remedies_and_those_work(rows, tmp_path):
    code = f"import pathlib\nf = lambda r: int(pathlib.Path({str(tmp_path / 'n')!r}).read_text()) * (r['id'] == {RARE})"

    def tokens():
        return rows.map(defined(code)).map(lambda n: {"input_ids": [0] * n})

    (tmp_path / "n").write_text("1")
    with pytest.warns(UserWarning, match=r'(?s)key of filter\(\).*read_text.*Pass it version="1"'):
        assert len(rows.filter(defined(code))) == 1
    with pytest.warns(UserWarning, match=r'(?s)key of count_tokens.*read_text.*Put cache\(version="1"\) before it'):
        assert tokens().count_tokens() == 1
    (tmp_path / "n").write_text("0")
    assert len(rows.filter(defined(code), version="2")) == tokens().cache(version="2", workers=0).count_tokens() == 0


@pytest.mark.parametrize(
    "code",
    [
        "os.environ['HF_TOKEN'] = 'hunterX'\ng = lambda: bool(os.environ['HF_TOKEN'])",
        "args.n, args.api_key = 1, 'hunterX'\ng = lambda: len(vars(args))",
        "args.n, args.db = 1, {'password': 'hunterX'}\nh = lambda c: len(c.db)\ng = lambda: h(args)",
    ],
)
def test_a_credential_is_in_no_key_file_or_warning(build, tmp_path, monkeypatch, code):
    monkeypatch.setenv("HF_TOKEN", "")
    with pytest.warns(UserWarning, match="looks like a credential") as caught:
        assert [build(code, x)[1] for x in (1, 2)] == [1, 1]
    assert not any("hunter" in str(each.message) for each in caught)
    assert not any(b"hunter" in path.read_bytes() for path in tmp_path.glob("caches/*/*"))


def test_ordinary_values_in_a_config_give_no_warning(build):
    function = defined(
        PRELUDE.replace("X", "1") + "import threading, random\nfrom PIL import Image\n"
        "args.all = [re.compile('a'), logging.getLogger(), np.ones(3), np.sqrt, threading.Lock(), sys.stderr]\n"
        "args.more = [pathlib.Path('a'), json.JSONEncoder(), str.lower, ' '.join, np.int32, Image.NEAREST]\n"
        "args.eos_token, args.text_key = '</s>', 'text'\n"
        "decode = lambda data: [Image.open(io.BytesIO(each)) for each in data]\n"
        "g = lambda: len(vars(args)) or decode(b'')"
    )
    function.__globals__["args"].tokenizer = word_tokenizer()
    assert build(function) == (7, 1)


@pytest.mark.slow
def test_ranks_with_other_hash_seeds_and_addresses_share_one_cache(rows, tmp_path, monkeypatch):
    code = f"""
        import argparse, collections, enum, os, re, feedline as fl
        class Mode(enum.Enum):
            A, B, C = "abc"
        class Rule:
            def __init__(self, word): self.word = word
        words = set("the quick brown fox jumps".split())
        args = argparse.Namespace(
            local_rank=int(os.environ["LOCAL_RANK"]), words=words, modes=set(Mode), rules={{w: Rule(w) for w in words}},
            ids={{w: len(w) for w in words}}, patterns={{re.compile(w) for w in words}}, marker=object(),
        )
        def count(words, **others): return len(words)
        print(fl.jsonl("{tmp_path}/rows.jsonl").map(lambda r: count(**vars(args))).cache("{tmp_path}/c", workers=0)[0])
    """
    for rank in "012":
        for name in ("LOCAL_RANK", "RANK", "PYTHONHASHSEED"):
            monkeypatch.setenv(name, rank)
        assert json.loads(output_of(tmp_path, code)) == 5
    assert len(list((tmp_path / "c").iterdir())) == 1


LIMIT = 0


def is_over_the_limit(record):
    return record["id"] >= LIMIT


@pytest.mark.slow
def test_a_setting_that_workers_would_miss_is_not_stored_under_its_key_without_its_effect(rows, monkeypatch):
    monkeypatch.setitem(globals(), "LIMIT", RARE)
    with pytest.warns(RuntimeWarning, match="runs in this process alone"):
        assert sum(rows.map(is_over_the_limit).cache(workers=1)) == 1


@pytest.mark.slow
def test_a_program_with_a_million_ways_through_it_is_keyed(build):
    """Each of two helpers on a level calls both of the next, and names an attribute of its own."""
    levels = "".join(
        f"def {name}{n}(): return a{n + 1}() if args else b{n + 1}().{name}{n}_name\n"
        for n in range(20)
        for name in "ab"
    )
    assert [build(f"{levels}a20 = b20 = lambda: X\ng = a0", x) for x in (1, 2)] == [(1, 1), (2, 2)]
