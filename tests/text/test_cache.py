import datetime
import decimal
import os
import random
import resource
import signal
import subprocess
import sys
from collections import Counter

import ml_dtypes
import numpy as np
import pyarrow as pa
import pytest

import feedline as fl
from feedline.testing import _leaves
from tests.jobs import flat, run
from tests.keys.kept import defined
from tests.tokens import random_documents, word_tokenizer, write_corpus
from tests.workers.processes import eventually, script

pytestmark = pytest.mark.usefixtures("small_chunks")

DOCUMENTS = random_documents(200)


@pytest.fixture
def corpus(tmp_path):
    return write_corpus(tmp_path / "a.jsonl", DOCUMENTS)


def tokens_of(corpus, tokenizer=None):
    return fl.jsonl(corpus).map(fl.Tokenize(tokenizer or word_tokenizer()))


def ids(data):
    return [record["input_ids"] for record in data]


def builds(folder, *datasets):
    for data in datasets:
        len(data.cache(folder))
    return len(list(folder.iterdir()))


RECORDS = {
    "numbers": [1, 2, -(2**63)],
    "large numbers": [2**80, 1],
    "mixed": [1, 1.0, True, None, "a", b"b", [1, True], (1, [2]), {3}],
    "text": [{"a": "é\0"}, {"a": "\ud83d"}],
    "uneven": [{"a": 1}, {"b": {"c": [float("nan")]}}, {}, {1: 2, (3, 4): 5}],
    "tokens": [{"t": [1, -100, 2**40]}, {"t": []}],
    "arrays": [{"a": np.arange(3, dtype=np.int32), "b": np.ones((2, 0, 3), np.float16), "c": np.float32(1.5)}] * 2,
    "bfloat16": [np.ones(3, ml_dtypes.bfloat16)],
    "table cells": [{"when": datetime.datetime(2020, 1, 2, tzinfo=datetime.UTC), "price": decimal.Decimal("1.10")}],
    "a field that changes its type": [{"a": [n] if n < 20 else str(n)} for n in range(40)],
    "a field that comes late": [{"a": [n]} | ({"b": n} if n >= 32 else {}) for n in range(40)],
    "none": [],
}


@pytest.mark.parametrize("name", RECORDS)
def test_records_come_back_as_they_went_in(name):
    records = RECORDS[name]
    for stored in (fl.sequence(records).cache(version=name), fl.shared(lambda: records, name)):
        assert list(_leaves(list(stored), "")) == list(_leaves(records, ""))
        assert list(map(type, stored)) == list(map(type, records))


def test_tensors_come_back_as_tensors():
    import torch

    tensors = [torch.arange(3), torch.ones(2, dtype=torch.bfloat16)]
    torch.testing.assert_close(list(fl.sequence(tensors).cache(version="tensors")), tensors)


def test_a_value_that_cannot_be_stored_is_named():
    with pytest.raises(fl.DataError, match=r"record 1: field 'a' holds a complex"):
        len(fl.sequence([{"a": 1}, {"a": 1j}]).cache(version="complex"))


def test_tokens_are_stored_in_the_narrowest_type_and_counted(corpus, tmp_path):
    data = tokens_of(corpus).cache(tmp_path / "cache")
    assert ids(data) == DOCUMENTS
    assert data.count_tokens() == tokens_of(corpus).count_tokens() == sum(map(len, DOCUMENTS))
    piece = pa.ipc.open_file(min(tmp_path.glob("cache/*/*.arrow"))).read_all()
    assert piece["input_ids"].type.value_type == pa.uint16()


def test_a_shuffle_before_the_cache_is_still_new_each_epoch(corpus):
    plain = tokens_of(corpus).shuffle(3)[:150].select("id")
    assert run(plain.cache().batch(50), epochs=2) == run(plain.batch(50), epochs=2)
    plain = tokens_of(corpus).shuffle(3).repeat(2).select("id")
    assert run(plain.cache().batch(50), epochs=2) == run(plain.batch(50), epochs=2)


def test_padding_state_and_workers_leave_the_key_alone(corpus, tmp_path):
    padded = word_tokenizer()
    padded.enable_padding()
    assert builds(tmp_path / "cache", tokens_of(corpus), tokens_of(corpus, padded)) == 1


def test_one_rare_word_rebuilds(corpus, tmp_path):
    assert builds(tmp_path / "cache", tokens_of(corpus), tokens_of(corpus, word_tokenizer(w299="other"))) == 2


def test_a_file_edited_to_the_same_size_and_time_rebuilds(corpus):
    before, status = ids(tokens_of(corpus).cache()), corpus.stat()
    corpus.write_text(corpus.read_text().replace("w298", "w297"))
    os.utime(corpus, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert before != ids(tokens_of(corpus).cache()) == [[297 if t == 298 else t for t in d] for d in DOCUMENTS]


# Each changes record 101 alone, which is not among the probes.
EDITS = {
    "code": "f = lambda r: X if r['id'] == 101 else 0",
    "global": "V = X\nf = lambda r: V if r['id'] == 101 else 0",
    "closure": "f = (lambda v: lambda r: v if r['id'] == 101 else 0)(X)",
    "default": "f = lambda r, v=X: v if r['id'] == 101 else 0",
    "helper": "g = lambda: X\nf = lambda r: g() if r['id'] == 101 else 0",
    "dict": "V = {101: X}\nf = lambda r: V.get(r['id'], 0)",
    "set": "V = {X, 'a'}\nf = lambda r: min(V - {'a'}) if r['id'] == 101 else 0",
    "array": "import numpy\nV = numpy.zeros(5000, int)\nV[101] = X\nf = lambda r: int(V[r['id']])",
    "namespace": "import argparse\nA = argparse.Namespace(v=X)\nf = lambda r: A.v if r['id'] == 101 else 0",
    "partial": "import functools\nf = functools.partial(lambda r, v: v if r['id'] == 101 else 0, v=X)",
    "object": "class F:\n def __call__(s, r): return s.v if r['id'] == 101 else 0\nf = F()\nf.v = X",
    "class": "class F:\n v = X\n def g(s, r): return s.v if r['id'] == 101 else 0\nf = F().g",
    "memoised": "import functools\ng = functools.cache(lambda: X)\nf = lambda r: g() if r['id'] == 101 else 0",
    "cached property": (
        "import functools\nclass F:\n @functools.cached_property\n def v(s): return X\n"
        "f = lambda r: F().v if r['id'] == 101 else 0"
    ),
    "memoised method": (
        "import functools\nclass F:\n @functools.cache\n def v(s): return X\n"
        "f = lambda r: F().v() if r['id'] == 101 else 0"
    ),
    "library object": (
        "import string\nT = string.Template('X')\nf = lambda r: int(T.substitute()) if r['id'] == 101 else 0"
    ),
    "deque": "import collections\nV = collections.deque([X])\nf = lambda r: V[0] if r['id'] == 101 else 0",
    "arrow": "import pyarrow\nV = pyarrow.table({'a': [X]})\nf = lambda r: V['a'][0].as_py() if r['id'] == 101 else 0",
    "step used twice": "S = [lambda: 1, lambda: 2]\nS.append(S[X - 1])\nf = lambda r: S[2]() if r['id'] == 101 else 0",
    "order of rules": (
        "V = {str(n): 'a' for n in (X, 3 - X)}\nf = lambda r: int(next(iter(V))) if r['id'] == 101 else 0"
    ),
    "method named add": (
        "class F:\n def add(s, n): return n + X\nV = F()\nf = lambda r: V.add(0) if r['id'] == 101 else 0"
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", EDITS)
def test_an_edited_function_rebuilds_and_the_same_one_does_not(corpus, tmp_path, kind):
    for value in (1, 2, 1):
        assert fl.jsonl(corpus).map(defined(EDITS[kind].replace("X", str(value)))).cache(tmp_path / "c")[101] == value
    assert len(list((tmp_path / "c").iterdir())) == 2


@pytest.mark.slow
def test_one_edited_cell_of_a_data_frame_rebuilds(corpus, tmp_path):
    code = """
        import pandas
        frame = pandas.DataFrame({"label": ["0"] * 101 + ["X"] * 99, "weight": 1.0}).iloc[:102]
        f = lambda r: frame.loc[101 if r["id"] == 101 else 0, "label"]
    """
    for value in "121":
        assert fl.jsonl(corpus).map(defined(code.replace("X", value))).cache(tmp_path / "c")[101] == value
    assert len(list((tmp_path / "c").iterdir())) == 2


@pytest.mark.slow
def test_a_module_imported_inside_the_function_is_followed(corpus, tmp_path, monkeypatch):
    code = "def f(r):\n from cleaning_rules import V\n return V if r['id'] == 101 else 0"
    monkeypatch.syspath_prepend(tmp_path)
    for value in (1, 22):
        (tmp_path / "cleaning_rules.py").write_text(f"V = {value}")
        assert fl.jsonl(corpus).map(defined(code)).cache()[101] == value
        del sys.modules["cleaning_rules"]


@pytest.mark.slow
def test_a_captured_dataset_rebuilds_when_its_file_changes_and_not_when_it_is_read(corpus, tmp_path):
    for value in ("a", "bb"):
        (tmp_path / "targets.txt").write_text("x\n" * 101 + f"{value}\n" + "x\n" * 98)
        targets = fl.lines(tmp_path / "targets.txt")
        data = fl.jsonl(corpus).map(lambda record, targets=targets: targets[record["id"]]["text"])
        assert data.cache(tmp_path / "c")[101] == value
        assert builds(tmp_path / "c", data) == len(value)


@pytest.mark.slow
def test_the_truncation_of_a_captured_tokenizer_rebuilds(corpus):
    tokenizer = word_tokenizer()
    for length in (50, 60):
        tokenizer.enable_truncation(length)
        data = fl.jsonl(corpus).map(lambda record: tokenizer.encode("w2 " * 99 * (record["id"] == 101)).ids)
        assert len(data.cache()[101]) == length


@pytest.mark.slow
def test_counters_memos_and_unused_arguments_leave_the_key_alone(corpus, tmp_path):
    code = """
        import argparse
        args, calls, memo = argparse.Namespace(scale=2, rank=RANK), [], {}
        def f(record):
            calls.append(record)
            memo[record["id"]] = record["id"] * args.scale
            return memo[record["id"]]
    """
    first, second = (fl.jsonl(corpus).map(defined(code.replace("RANK", rank))) for rank in "01")
    assert builds(tmp_path / "cache", first, first, second) == 1


@pytest.mark.slow
def test_what_the_code_does_not_show_the_probes_do(corpus, monkeypatch):
    for value in "ab":
        monkeypatch.setenv("PREFIX", value)
        assert fl.jsonl(corpus).map(lambda record: os.path.expandvars("$PREFIX")).cache()[0] == value


def test_data_in_memory_needs_a_version():
    with pytest.raises(ValueError, match="version="):
        fl.sequence([1]).cache()


@pytest.mark.slow
@pytest.mark.parametrize(
    "randomise",
    [
        lambda data: data.random_map(lambda record, rng: record),
        lambda data: data.map(lambda record: random.random()),
        lambda data: data.map(lambda record: np.random.rand() if record["id"] == 101 else 0.0),
        lambda data: data.map(lambda record: np.random.default_rng().random()),
    ],
)
def test_caching_after_a_random_operation_is_refused(corpus, randomise):
    with pytest.raises(ValueError, match=r"cache\(\) cannot come after"):
        len(randomise(fl.jsonl(corpus)).cache())


def test_bad_lines_are_left_out_up_to_the_limit_and_others_keep_their_place(tmp_path):
    (tmp_path / "a.jsonl").write_text("".join("{oops\n" if n % 20 == 3 else f'{{"id": {n}}}\n' for n in range(60)))
    with pytest.raises(fl.DataError, match=r"a\.jsonl, line 4"):
        len(fl.jsonl(tmp_path / "a.jsonl").cache())
    data = fl.jsonl(tmp_path / "a.jsonl").skip_errors(3).cache()
    assert [record["id"] for record in data] == [n for n in range(60) if n % 20 != 3]
    assert data.source.locate(3).endswith("line 5")
    with pytest.raises(fl.DataError, match="3 bad records"):
        len(fl.jsonl(tmp_path / "a.jsonl").skip_errors(2).cache())


def test_a_damaged_piece_alone_is_built_again(corpus, tmp_path):
    len(tokens_of(corpus).cache(tmp_path / "cache"))
    cut, gone, *others = sorted(tmp_path.glob("cache/*/*.arrow"))
    os.truncate(cut, 100)
    gone.unlink()
    before = [piece.stat().st_ino for piece in others]
    assert ids(tokens_of(corpus).cache(tmp_path / "cache")) == DOCUMENTS
    assert [piece.stat().st_ino for piece in others] == before


def test_a_state_survives_a_rebuild(corpus):
    def batches(version):
        return tokens_of(corpus).cache(version=version).select("id").shuffle().batch(50)

    loader = fl.Loader(batches("a"))
    next(iter(loader))
    assert run(batches("b"), state=loader.state_dict()) == run(batches("a"))[1:]


BUILDER = """
    import os, time, feedline as fl
    def note(record):
        with open({log!r}, "a") as log:
            log.write(f"{{record['id']}}\\n")
        time.sleep(0.005 if record["id"] != 101 or not os.path.exists({brake!r}) else 600)
        return record["id"]
    print(list(fl.jsonl({corpus!r}).map(note).cache({cache!r}, workers=WORKERS)) == list(range(200)))
"""


def builder(corpus, workers):
    names = {name: str(corpus.parent / name) for name in ("log", "brake", "cache")}
    return script(corpus.parent, BUILDER.format(corpus=str(corpus), **names).replace("WORKERS", str(workers)))


def calls_besides_probes(corpus):
    counts = Counter(map(int, (corpus.parent / "log").read_text().split()))
    return {number: count for number, count in counts.items() if number % 8 and number % 50}


@pytest.mark.slow
def test_ranks_share_a_cold_build_and_a_later_run_does_none(corpus):
    with builder(corpus, 1) as first, builder(corpus, 2) as second:
        assert all(process.communicate(timeout=120)[0].endswith("True\n") for process in (first, second))
    with builder(corpus, 3) as later:
        assert later.communicate(timeout=120)[0] == "True\n"
    assert set(calls_besides_probes(corpus).values()) == {1}


@pytest.mark.slow
def test_a_killed_builder_loses_only_its_open_piece(corpus):
    (corpus.parent / "brake").touch()
    with builder(corpus, 0) as process:
        eventually(lambda: (corpus.parent / "log").exists() and 101 in calls_besides_probes(corpus))
        process.send_signal(signal.SIGKILL)
    (corpus.parent / "brake").unlink()
    with builder(corpus, 1) as process:
        assert process.communicate(timeout=120)[0].endswith("True\n")
    assert {number for number, count in calls_besides_probes(corpus).items() if count > 1} <= set(range(96, 102))
    assert not list(corpus.parent.glob("cache/*/0*.lock"))


@pytest.mark.slow
def test_a_full_disk_keeps_the_finished_pieces(tmp_path):
    data = "fl.sequence(range(64)).map(lambda n: bytes(n * 100)).cache(sys.argv[1], '1')"
    command = [sys.executable, "-c", f"import sys, feedline as fl; print(sum(map(len, {data})))", tmp_path]

    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    full = subprocess.run(command, preexec_fn=small_disk, capture_output=True, text=True, timeout=60)
    assert "no room left" in full.stderr
    assert len(list(tmp_path.glob("*/*.arrow"))) == 2
    assert int(subprocess.check_output(command, timeout=60)) == 100 * sum(range(64))


@pytest.mark.slow
def test_a_record_that_kills_its_worker_can_be_left_out():
    data = fl.sequence(range(200)).map(lambda n: os._exit(1) if n == 101 else n).skip_errors()
    with pytest.warns(RuntimeWarning, match="A worker"):
        assert list(data.cache(version="fatal", workers=1)) == [n for n in range(200) if n != 101]


@pytest.mark.slow
def test_shared_is_built_by_one_process_and_read_in_workers(tmp_path):
    code = f"""
        import time, feedline as fl
        def build():
            with open({str(tmp_path / "log")!r}, "a") as log:
                log.write("built")
            time.sleep(0.5)
            record = {{}}
            for number in range(100):
                record["id"] = number
                yield record
        data = fl.shared(build, {tmp_path.name!r}).map(dict).batch(10)
        print(sum(batch["id"].sum() for batch in fl.Loader(data, workers=1)))
    """
    with script(tmp_path, code) as first, script(tmp_path, code) as second:
        assert [process.communicate(timeout=120)[0] for process in (first, second)] == ["4950\n"] * 2
    assert (tmp_path / "log").read_text() == "built"


@pytest.mark.slow
def test_a_filter_is_one_stored_pass_with_an_exact_length(corpus, tmp_path):
    log = str(tmp_path / "seen")

    def is_odd(record):
        with open(log, "a") as file:
            print(record["id"], file=file)
        return record["id"] % 2

    for _ in range(2):
        data = fl.jsonl(corpus).shuffle().filter(is_odd).select("id")
        assert len(data) == 100
    assert (tmp_path / "seen").read_text().split().count("101") == 1
    first, second = np.split(np.array([row["id"] for row in flat(run(data.batch(10), epochs=2))]), 2)
    assert sorted(first) == sorted(second) == list(range(1, 200, 2))
    assert list(first) != list(second)


def test_a_state_notices_another_filter():
    state = fl.Loader(fl.sequence(range(20)).filter(lambda n: n < 10).batch(2)).state_dict()
    with pytest.raises(fl.StateError, match="filter"):
        fl.Loader(fl.sequence(range(20)).filter(lambda n: n >= 10).batch(2)).load_state_dict(state)


def test_an_error_in_a_pass_says_where_skip_errors_belongs(tmp_path):
    (tmp_path / "a.jsonl").write_text("1\n{oops\n")
    with pytest.raises(fl.DataError, match=r"must come before filter\(\)"):
        len(fl.jsonl(tmp_path / "a.jsonl").filter(bool).skip_errors())


def test_a_bad_cached_record_fails_its_own_batch_and_no_earlier_one(tmp_path):
    path = tmp_path / "records.jsonl"
    path.write_text('{"a": 1}\n' * 40 + '{"b": 1}\n')
    batches = iter(fl.Loader(fl.jsonl(path).cache().select("a").batch(4)))
    assert [next(batches)["a"].tolist() for _ in range(10)] == [[1] * 4] * 10
    with pytest.raises(fl.DataError, match="line 41"):
        next(batches)
