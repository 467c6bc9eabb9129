import pytest

import feedline as fl
from tests.jobs import flat, run
from tests.tokens import word_tokenizer


@pytest.fixture(autouse=True)
def _passes_run_here(monkeypatch):
    """The contract suite runs them in workers."""
    monkeypatch.setattr("feedline._engine.workers.Workers.see_our_code", lambda _: False)


@pytest.fixture
def sides(tmp_path):
    def write(count=30, other=None):
        (tmp_path / "train.de").write_text("".join(f"de {n}\u2028x\n" if n else "\n" for n in range(count)))
        (tmp_path / "train.en").write_text("\r\n".join(f"en {n}" for n in range(count if other is None else other)))
        return [fl.lines(tmp_path / f"train.{side}").rename(text=side) for side in ("de", "en")]

    return write


PAIRS = [{"de": f"de {n}\u2028x" if n else "", "en": f"en {n}"} for n in range(30)]


def test_lines_stay_with_their_partners_however_they_are_read(sides):
    pairs = fl.zip(*sides())
    assert list(pairs) == list(pairs.cache()) == list(pairs.stream(lanes=1)) == PAIRS
    for data in (pairs.shuffle(), pairs.shuffle(window=2, lanes=2), pairs.stream(lanes=2).shuffle()):
        found = [{"de": row["de"], "en": row["en"]} for row in flat(run(data.batch(6), shards=2))]
        assert found != PAIRS
        assert sorted(found, key=lambda pair: int(pair["en"][3:])) == PAIRS


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (
            28,
            r"train.de, line 29: has no partner in dataset 2 of zip\(\), which ends at .*train.en, line 28.*30 and 28",
        ),
        (31, r"train.en, line 31: has no partner in dataset 1 of zip\(\), which ends at .*train.de, line 30"),
    ],
)
def test_unequal_lengths_name_both_files_before_any_record_is_given(sides, other, message):
    pairs = fl.zip(*sides(other=other))
    for data in (pairs, pairs.stream(), pairs.skip_errors().cache()):
        with pytest.raises(fl.DataError, match=message):
            next(iter(data))


def test_a_name_in_two_parts_is_refused(sides):
    de, en = sides()
    with pytest.raises(fl.DataError, match=r"train.de, line 1 and .*train.en, line 1: .*'de'.\n.*rename"):
        fl.zip(de, en.rename(en="de"))[0]


def test_records_may_differ_in_their_fields_but_must_be_dicts():
    first = fl.sequence([{"a": 1}, {"a": 2, "b": 3}])
    assert list(fl.zip(first, fl.sequence([{"c": 4}] * 2))) == [{"a": 1, "c": 4}, {"a": 2, "b": 3, "c": 4}]
    with pytest.raises(fl.DataError, match="of type int"):
        list(fl.zip(first, fl.sequence([1, 2])))


def test_skipping_a_bad_line_never_shifts_a_pair(sides, tmp_path):
    sides()
    (path := tmp_path / "train.en").write_bytes(path.read_bytes().replace(b"en 7", b"en \xff"))
    de, en = (fl.lines(tmp_path / f"train.{side}", encoding="utf-8").rename(text=side) for side in ("de", "en"))
    assert list(fl.zip(de, en).skip_errors().cache()) == PAIRS[:7] + PAIRS[8:]
    with pytest.raises(ValueError, match="Move it after zip"):
        fl.zip(de, en.skip_errors())


def test_a_cache_follows_each_file_and_each_function(sides):
    de, en = sides()
    assert fl.zip(de, en.map(lambda record: {"en": 1})).cache()[3]["en"] == 1
    assert fl.zip(de, en.map(lambda record: {"en": 2})).cache()[3]["en"] == 2
    assert len(fl.zip(de, en).cache()) == 30
    assert len(fl.zip(*sides(20)).cache()) == 20
    with pytest.raises(ValueError, match="new each epoch"):
        fl.zip(*(side.shuffle() for side in sides())).cache()


@pytest.mark.parametrize("change", [lambda d: d.stream(), lambda d: d.batch(2), lambda d: d.repeat()])
def test_what_has_no_positions_is_refused(sides, change):
    de, en = sides()
    with pytest.raises((TypeError, ValueError), match="after it"):
        fl.zip(de, change(en))


def test_a_star_import_leaves_the_built_in_alone():
    exec("from feedline import *", names := {})
    assert "mix" in names
    assert "zip" not in names


def test_a_part_whose_cache_left_out_a_record_is_refused():
    def side(name, bad):
        records = fl.sequence([{name: None if n == bad else "w2"} for n in range(5)])
        return records.map(fl.Tokenize(word_tokenizer(), name, into=name)).skip_errors().cache(version="1")

    with pytest.raises(fl.DataError, match="left out 1 bad records"):
        len(fl.zip(side("de", 1), side("en", 3)))


def test_shards_of_unequal_length_are_named_even_if_the_totals_agree(tmp_path):
    for name, count in {"0.de": 3, "1.de": 2, "0.en": 2, "1.en": 3}.items():
        (tmp_path / name).write_text("x\n" * count)
    with pytest.warns(UserWarning, match=r"0.de has 3 and .*0.en has 2"):
        len(fl.zip(*(fl.lines(tmp_path / f"*.{side}").rename(text=side) for side in ("de", "en"))))


def test_a_cache_follows_a_file_beside_records_in_memory(tmp_path):
    for word in ("old", "newer"):
        (tmp_path / "a.txt").write_text(f"x\n{word}\n" + "x\n" * 998)
        assert fl.zip(fl.lines(tmp_path / "a.txt"), fl.sequence([{}] * 1000)).cache(version="1")[1] == {"text": word}


def test_each_part_has_draws_of_its_own():
    def drawing(name):
        return lambda record, rng: record | {name: rng.random()}

    parts = (fl.sequence([{}]).random_map(drawing(name)) for name in "ab")
    assert len({*fl.zip(*parts).random_map(drawing("c"))[0].values()}) == 3


def test_a_shuffle_of_one_side_warns(sides):
    de, en = sides()
    with pytest.warns(UserWarning, match="paired at random"):
        fl.zip(de.shuffle(), en)
