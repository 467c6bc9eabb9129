"""Token files give what the same documents give from a list."""

import itertools

import pytest

import feedline as fl
from feedline._cache.measured import Measured
from feedline._records.ragged import Ragged
from tests.jobs import Job, flat, run
from tests.token_files.writing import ids_of, write_flat, write_shards
from tests.tokens import EOS, random_documents

pytestmark = pytest.mark.slow

DOCUMENTS = [[*each, EOS] for each in random_documents(120)]
LISTED = fl.sequence([{"input_ids": each} for each in DOCUMENTS])
PLANS = {
    "padded": lambda data: data.shuffle(1).batch(16, collate=fl.Pad(0)),
    "split": lambda data: data.shuffle(2).pack(32).batch(8),
    "whole": lambda data: data.shuffle(3).pack(32, "whole").batch(8),
    "by tokens": lambda data: data.shuffle(4).batch_by_tokens(200),
    "planned stream": lambda data: data.shuffle(5).stream(lanes=2).pack(32).batch(8),
}


@pytest.fixture(params=["megatron", "tokens"])
def data(request, tmp_path):
    if request.param == "megatron":
        return fl.megatron(write_shards(tmp_path, DOCUMENTS))
    return fl.tokens(write_flat(tmp_path, DOCUMENTS), eos=EOS)


@pytest.mark.parametrize("plan", PLANS)
def test_batches_take_no_pass_for_lengths_and_no_object_for_a_token(data, plan, monkeypatch):
    expected = run(PLANS[plan](LISTED))
    monkeypatch.delattr(Measured, "values")
    monkeypatch.delattr(Ragged, "item")
    assert run(PLANS[plan](data)) == expected
    assert data.count_tokens() == sum(map(len, DOCUMENTS))


def test_windows_streams_and_caches_give_every_document_once(data):
    assert ids_of(data.stream(lanes=1)) == ids_of(data.cache()) == DOCUMENTS
    for shuffled in (windowed := data.shuffle(window=2, lanes=3), windowed.stream()):
        assert sorted(found := ids_of(shuffled)) == sorted(DOCUMENTS)
        assert found != DOCUMENTS


def test_a_mix_takes_from_token_files(data):
    mixed = fl.mix({"files": data, "list": fl.sequence([{"input_ids": [0]}])}, {"files": 1, "list": 1})
    assert [each for each in ids_of(itertools.islice(mixed, 20)) if each != [0]] == DOCUMENTS[:10]


def test_batches_that_are_only_copied_start_no_workers(data, monkeypatch):
    monkeypatch.setattr("feedline._indexed.feed._SLOW_IN_A_ROW", 1000)
    monkeypatch.delattr("feedline._indexed.feed.Workers")
    with fl.Loader(PLANS["padded"](data)) as loader:
        assert sum(int(batch["attention_mask"].sum()) for batch in loader) == sum(map(len, DOCUMENTS))


def test_a_state_resumes_where_the_files_lie_elsewhere_and_not_with_other_rows(tmp_path):
    here, there = (fl.megatron(write_shards(tmp_path / name, DOCUMENTS)) for name in "ab")
    with Job(PLANS["split"](here), shards=2) as job:
        head, state = list(itertools.islice(job.steps(1), 3)), job.loaders[1].state_dict()
    assert flat(head + run(PLANS["split"](there), state=state)) == flat(run(PLANS["split"](LISTED)))

    first, second = (fl.Loader(fl.tokens(tmp_path / "a/part-0.bin", length=n).stream().batch(2)) for n in (8, 9))
    with pytest.raises(fl.StateError):
        second.load_state_dict(first.state_dict())


def test_worker_processes_give_the_same_steps(tmp_path, monkeypatch):
    monkeypatch.undo()  # Workers would not see the smaller blocks.
    pairs = fl.megatron(write_shards(tmp_path / "pairs", DOCUMENTS))
    bare = fl.tokens(write_flat(tmp_path / "flat", DOCUMENTS), eos=EOS)
    for pipeline in (PLANS["split"](pairs), bare.shuffle(window=2, lanes=4).stream().pack(32).batch(8)):
        assert run(pipeline, workers=1, executor="process") == run(pipeline)
