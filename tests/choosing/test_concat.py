"""`concat` gives its parts' records end to end, and keeps what they know."""

import pickle

import numpy as np
import pytest
from PIL import Image

import feedline as fl
from feedline._pipeline.pipeline import program_of
from feedline.vision import Decode, Mixup
from tests.choosing.data import add_noise, epochs_of, ids_of, jsonl, labelled, resumes, state_of
from tests.jobs import flat, run
from tests.tokens import random_documents, records_of

A, B = labelled("aaab"), labelled("cccccccccb")[4:]


def folder(root, classes):
    for number, name in enumerate(classes):
        (root / name).mkdir(parents=True)
        Image.new("RGB", (6, 5), (40 * number, len(root.name), 0)).save(root / name / "a.png")
    return fl.image_folder(root)


def test_the_records_are_the_parts_end_to_end():
    parts = [A[:0], A, fl.sequence(["x", "y"]), B[:0], fl.concat([B.rename(label="other"), A.repeat(2)])]
    data, expected = fl.concat(parts), [record for part in parts for record in part]
    assert (len(data), list(data)) == (20, expected)
    assert list(data.shuffle()) == [expected[number] for number in fl.sequence(range(20)).shuffle()]


def test_each_part_keeps_its_own_epochs():
    parts = [A.shuffle(1), B.balance()]
    assert epochs_of(fl.concat(parts), 3) == [a + b for a, b in zip(*(epochs_of(p, 3) for p in parts), strict=True)]


def test_parts_draw_apart():
    twice = fl.concat([A.random_map(add_noise)] * 2)
    assert len(set(flat(epochs_of(fl.concat([twice, twice]), 2, "noise")))) == 32


def test_images_decode_inside_it_and_after_it(tmp_path):
    parts, decode = [folder(tmp_path / name, "abc") for name in ("one", "three")], Decode(4)
    expected = run(fl.sequence([record for part in parts for record in part]).shuffle().map(decode).batch(6))
    assert run(fl.concat(parts).shuffle().map(decode).batch(6)) == expected
    assert run(fl.concat([part.map(decode) for part in parts]).shuffle().batch(6)) == expected
    mixed = fl.concat(parts).shuffle().map(decode).map(Mixup(3)).batch(6)
    assert run(mixed, shards=3) == run(mixed)
    assert fl.concat(parts).source.classes == ["a", "b", "c"]


def test_folders_whose_labels_differ_are_named(tmp_path):
    whole, first, gap = (folder(tmp_path / names, names) for names in ("abc", "ab", "ac"))
    with pytest.warns(UserWarning, match="label 1 is 'b' in dataset 2, and 'c' in dataset 1") as caught:
        assert not hasattr(fl.concat([gap, whole]).source, "classes")
    assert caught[0].filename == __file__
    assert program_of(fl.concat([first, whole, gap.map(dict)])).reader.source.clash_of_classes() is None


def test_labels_of_parts_need_no_image(tmp_path, monkeypatch):
    (tmp_path / "a.txt").write_text("x.jpg 0\n" * 5 + "y.jpg 1\n")
    images = fl.file_list(tmp_path / "a.txt").map(Decode(4, crop="random"))
    monkeypatch.setattr("feedline._sources.listing.stamp", None)
    data = fl.concat([images, images[:2], labelled([2]).map(Decode(4))]).balance()
    explained = fl.Loader(data.batch(9), workers=0).explain(step=0).records
    assert sorted([0, 0, 0, 0, 0, 1, 0, 0, 2][record.id] for record in explained) == [0, 0, 0, 1, 1, 1, 2, 2, 2]
    assert {record.where for record in explained} == {f"{tmp_path}/x.jpg", f"{tmp_path}/y.jpg", "record 0"}


@pytest.mark.parametrize("mode", ["split", "whole"])
def test_caches_are_packed_with_no_further_pass(tmp_path, monkeypatch, mode):
    records = records_of(random_documents(30))
    first, second = jsonl(tmp_path, records[:12], "a").cache(), jsonl(tmp_path, records[12:], "b").cache()
    expected = run(fl.sequence(records[:12] * 2 + records[12:]).shuffle().pack(64, mode).batch(4), epochs=2)
    assert len(first) + len(second) == 30
    monkeypatch.setattr("feedline._cache.passes.Pass._started", None)
    packed = fl.concat([first.repeat(2), second]).shuffle().pack(64, mode).batch(4)
    assert run(packed, epochs=2) == expected


def test_a_copy_does_not_count_tokens_again(monkeypatch):
    part = fl.sequence(records_of(random_documents(9)))
    packed = fl.concat([part, part[2:]]).pack(64).batch(2)
    expected = run(packed)
    monkeypatch.setattr("feedline._cache.passes.Pass._started", None)
    assert run(pickle.loads(pickle.dumps(packed))) == expected


def test_a_cache_after_it_follows_each_parts_files(tmp_path):
    for last in (1, 22):
        parts = [jsonl(tmp_path, [{"id": 0}], "a"), jsonl(tmp_path, [{"id": last}], "b")]
        assert ids_of(fl.concat(parts).cache()) == [0, last]
    with pytest.raises(ValueError, match="cannot tell when these records change"):
        fl.concat([parts[0], A]).cache()


def test_a_bad_record_is_named_and_never_replaced_across_a_split(tmp_path):
    damaged = jsonl(tmp_path, [{"id": 100, "label": "z"}, "{"])
    with pytest.raises(fl.DataError, match=r"a\.jsonl, line 2"):
        list(fl.concat([A, damaged]))
    with pytest.raises(ValueError, match=r"Move it after concat\(\)"):
        fl.concat([A, damaged.skip_errors()])
    assert ids_of(fl.concat([A, damaged.skip_errors().cache()])) == [0, 1, 2, 3, 100]
    guarded = fl.concat([A, damaged]).skip_errors()
    assert set(flat(epochs_of(guarded.take([0, 5]), 4))) == {0}
    assert ids_of(guarded.cache(version="guarded")) == [0, 1, 2, 3, 100]


def test_a_windowed_shuffle_and_a_stream_see_every_record(tmp_path):
    parts = [jsonl(tmp_path, [{"id": n} for n in range(first, first + 6)], first) for first in (0, 6, 12)]
    data = fl.concat([parts[0], parts[1][:0], *parts[1:]])
    assert np.unique(program_of(data).order.block_starts()).tolist() == [0, 6, 12, 18]
    assert sorted(ids_of(data.shuffle(window=1, lanes=2))) == list(range(18))
    assert sorted(row["id"] for row in flat(run(data.shuffle().stream(2).batch(2)))) == list(range(18))


def test_passes_refuse_parts_that_vary():
    with pytest.raises(ValueError, match=r"cannot come after a shuffle\(\) inside concat"):
        fl.concat([A.shuffle(), B]).filter(bool)
    with pytest.raises(ValueError, match=r"cannot come after random_map\(add_noise\) inside concat"):
        fl.concat([A.random_map(add_noise), B]).balance()


def test_a_state_fits_only_the_same_parts():
    choices = [fl.concat(parts) for parts in ([A, B], [B, A], [A.shuffle(), B], [A.shuffle(1), B], [A[::-1], B])]
    assert [[resumes(data, state) for data in choices] for state in map(state_of, choices)] == np.eye(5).tolist()


@pytest.mark.parametrize(
    ("parts", "message"),
    [([], "a list"), (A, "a list"), ([A.batch(2)], "unbatched"), ([A.stream()], "stream"), ([A.repeat()], "an end")],
    ids=range(5),
)
def test_bad_parts_are_refused(parts, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fl.concat(parts)


@pytest.mark.parametrize("repeated", [A.repeat(2), A.repeat_each(2), fl.concat([B, A.repeat(2)])])
def test_a_split_that_would_part_the_copies_of_a_record_is_refused(repeated):
    with pytest.raises(ValueError, match="Split each dataset first"):
        fl.concat([repeated, B]).split(0.5)
