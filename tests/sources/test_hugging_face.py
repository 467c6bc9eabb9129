import random

import pytest

import feedline as fl
from tests.sources.reading import assert_reads

pytestmark = pytest.mark.slow


@pytest.fixture
def datasets():
    import datasets

    return datasets


@pytest.fixture
def rows(datasets):
    columns = {"id": [None, *range(19)], "meta": [{"tokens": [n] * (n % 3)} for n in range(20)]}
    return datasets.Dataset.from_dict(columns).shuffle(seed=0)


@pytest.mark.parametrize("format", [{}, {"columns": ["meta"]}, {"type": "numpy"}, {"type": "torch"}])
def test_rows_equal_the_datasets_own(rows, format):
    rows = rows.with_format(**format)
    assert_reads(fl.sequence(rows), [rows[number] for number in range(len(rows))])


def test_a_batch_is_one_read(datasets, rows, monkeypatch):
    asked, read = [], datasets.Dataset.__getitem__
    monkeypatch.setattr(datasets.Dataset, "__getitem__", lambda self, key: asked.append(key) or read(self, key))
    fl.sequence(rows).shuffle().batch(8, collate=list)[0]
    assert [len(key) for key in asked] == [8]


def test_the_stamp_follows_the_rows(rows):
    changed = [rows, rows.select(range(5)), rows.shuffle(seed=1), rows.with_format("numpy")]
    assert len({fl.sequence(each).source.stamp() for each in changed}) == len(changed)
    assert fl.sequence(rows).source.stamp() == fl.sequence(rows).source.stamp()


def test_a_transforms_draws_do_not_depend_on_the_batch(rows):
    data = fl.sequence(rows.with_transform(lambda batch: {"draw": [random.random() for _ in batch["id"]]}))
    assert list(data) == [data[number] for number in range(len(data))]


def test_the_other_kinds_are_refused_with_a_remedy(datasets, rows):
    with pytest.raises(TypeError, match=r"one split.*'train'"):
        fl.sequence(datasets.DatasetDict(train=rows))
    with pytest.raises(TypeError, match="streaming=True"):
        fl.sequence(rows.to_iterable_dataset())


def test_a_saved_dataset_is_read_as_arrow_without_its_notes_and_caches(datasets, rows, tmp_path):
    rows.save_to_disk(tmp_path / "saved", num_shards=3)
    datasets.load_from_disk(tmp_path / "saved").map(lambda row: {"id": 0})
    assert_reads(fl.arrow(tmp_path / "saved"), list(rows))
