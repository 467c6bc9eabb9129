"""DALI under Trainer and Lightning, and the example."""

import re
import sys
from types import SimpleNamespace

import pytest

from tests.ranks.launch import ROOT, launch, run

pytestmark = pytest.mark.slow


def job(name):
    """Names a function of `jobs` for `launch`, without importing its frameworks here."""
    return SimpleNamespace(__module__="tests.dali.jobs", __name__=name)


def test_trainer_takes_every_record_once_and_resumes_on_one_rank(dali, listing, tmp_path):
    first, second = launch(job("under_trainer"), 2, listing, tmp_path, None)
    for kind in ("seen", "reader"):
        assert sorted(first[kind] + second[kind]) == sorted([*range(50)] * 2)
    assert sorted(first["predicted"]) == list(range(50))

    (resumed,) = launch(job("under_trainer"), 1, listing, tmp_path / "resumed", tmp_path / "loader" / "checkpoint-3")
    assert len(resumed["seen"]) == 100 - 3 * 12
    assert resumed["weights"] == pytest.approx(first["weights"], abs=1e-5)


def test_under_lightning_every_epoch_has_its_length_and_a_fresh_order(dali, tmp_path):
    (report,) = launch(job("under_lightning"), 1, tmp_path)
    assert len(report) == 8
    for case, epochs in report.items():
        _, count, limit = case.split()
        length = 64 if limit == "1" else int(count)
        assert [(len(labels), len(set(labels))) for labels in epochs["train"]] == [(length, length)] * 3, case
        assert len(set(map(tuple, epochs["train"]))) == 3, case
        assert list(map(sorted, epochs["val"])) == [list(range(int(count)))] * 3, case


def test_the_example_learns(dali):
    finished = run(sys.executable, ROOT / "examples" / "with_dali.py")
    assert finished.returncode == 0, finished.stdout
    first, *_, last = map(float, re.findall(r"loss (\S+)", finished.stdout))
    assert last < 0.8 * first
