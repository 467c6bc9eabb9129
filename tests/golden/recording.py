"""What a case gives, as JSON. To record a release, run this with that release installed:

python -m tests.golden.recording tests/fixtures/golden-N
"""

import hashlib
import itertools
import json
import os
import shutil
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pytest

import feedline as fl
from tests.golden.cases import CASES
from tests.test_stored_formats import DATA, pretend_nothing_has_moved

BATCHES = 12
STOP = 2


def enter(folder, monkeypatch):
    """Makes the files in `folder` look the same on every machine, to this process and to its workers."""
    pretend_nothing_has_moved(folder, monkeypatch)
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).with_name("in_workers")), prepend=os.pathsep)


def exactly(value):
    """Tells apart all that a user could: types, dtypes, shapes and the order of fields."""
    if isinstance(value, dict):
        return [(name, exactly(item)) for name, item in value.items()]
    if isinstance(value, list | tuple):
        return type(value).__name__, list(map(exactly, value))
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.name, value.shape, value.tobytes()
    return value


def digests(loader, count=BATCHES):
    """Of the next batches, over the ends of epochs."""
    batches = itertools.islice(itertools.chain.from_iterable(itertools.repeat(loader)), count)
    return [hashlib.sha256(repr(exactly(batch)).encode()).hexdigest()[:10] for batch in batches]


def runs(name):
    """A stream makes one pass without `steps`, and cycles with it."""
    return {"whole": {}, "shard": {"shard": (1, 2)}} | ({"cycling": {"steps": 5}} if name.startswith("stream") else {})


def observe(name, **workers):
    data, found = CASES[name](Path(DATA)), {}
    for run, options in runs(name).items():
        with fl.Loader(data, **options, **workers) as loader:
            digests(loader, STOP * loader.accumulate)
            state = loader.state_dict()
        with fl.Loader(data, **options, **workers) as loader:
            found[run] = {"batches": digests(loader), "skipped": loader.stats().skipped, "state": state}
        with fl.Loader(data, **options, **workers) as loader:
            loader.load_state_dict(state)
            found[run]["resumed"] = digests(loader, STOP)
    stored = (path for kind in ("caches", "passes", "plans", "shared") for path in Path("cache", kind).glob("*"))
    return found | {"keys": sorted(path.as_posix() for path in stored if path.suffix != ".lock")}


def record(fixture):
    fixture.mkdir()
    found = {}
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        enter(Path(folder), patch)
        Path("data").mkdir()
        for name in CASES:
            found[name] = observe(name, workers=0)
            for kind in ("caches", "passes", "plans", "shared"):
                shutil.rmtree(Path("cache", kind), ignore_errors=True)
        shutil.copytree("data", fixture / "data")
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(each)}" for name, each in found.items())
    (fixture / "golden.json").write_text(f"{{\n{lines}\n}}\n")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    record(Path(sys.argv[1]).absolute())
