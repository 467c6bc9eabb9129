import json
import os
import pickle
import warnings

import pytest

import feedline as fl
from tests.cli.data import write_images
from tests.contract import file_pipelines as encode
from tests.layouts.writing import names, write
from tests.token_files.writing import write_flat, write_shards

ONE = "-00000-of-00001.jsonl"
BY_NAME = [
    f"data/train{ONE} data/test{ONE}",
    "data/train-00000-of-00002-9f.jsonl data/train-00001-of-00002-0a.jsonl data/val-00000-of-00001-77.jsonl",
    f"data/train_sft{ONE} data/train_gen{ONE} data/unsupervised{ONE} test.jsonl",
    f"train/shard{ONE} test/shard{ONE}",
    f"en/train{ONE} en/test{ONE} de/train{ONE}",
    "train.jsonl test.jsonl dev.jsonl val.jsonl pretrain.jsonl",
    "my_training_0.jsonl my-train.1.jsonl a/b/eval2.jsonl contest.jsonl",
    "data/train2017/a.jsonl data/val2017/test.jsonl x_testing/y/z.jsonl train.jsonl",
    "en/c4-train.00000-of-01024.jsonl en/c4-validation.00000-of-00008.jsonl",
    f"a.jsonl b/part{ONE}",
]
CARDS = [
    "- config_name: default\n  data_files:\n  - {split: train, path: [a.jsonl, 'en/t*']}\n  - {split: x, path: de/**}",
    "- {config_name: en, data_dir: en}\n- {config_name: de, data_dir: de, default: true}",
    "- {config_name: 'no', data_files: '**/test.jsonl'}\n- {config_name: b, data_files: [./a.jsonl, de/train.jsonl]}",
    "- {config_name: only, data_dir: en, data_files: [{split: hard, path: '*.jsonl'}]}",
]
UNDER_CARDS = "a.jsonl en/train.jsonl en/test.jsonl de/train.jsonl de/deep/test.jsonl"


def files_of(folder, config=None):
    import datasets

    builder = datasets.load_dataset_builder(str(folder), config, cache_dir=str(folder / ".datasets"))
    found = builder.config.data_files
    return {str(split): sorted(os.path.relpath(path, folder) for path in found[split]) for split in found}


@pytest.mark.slow
@pytest.mark.parametrize("layout", BY_NAME)
def test_names_give_the_splits_that_datasets_finds(tmp_path, layout):
    expected = files_of(write(tmp_path, layout))
    assert {split: names(fl.jsonl(tmp_path, split=split)) for split in expected} == expected
    assert {split: [each["path"] for each in fl.files(tmp_path, split=split)] for split in expected} == expected
    with pytest.raises(fl.DataError, match=f'no split "other".\nChoose among {", ".join(sorted(expected))}.$'):
        fl.jsonl(tmp_path, split="other")


@pytest.mark.slow
@pytest.mark.parametrize("card", CARDS)
def test_a_card_gives_the_splits_that_datasets_finds(tmp_path, card):
    import datasets

    write(tmp_path, UNDER_CARDS, card)
    for config in datasets.get_dataset_config_names(str(tmp_path)):
        for split, expected in files_of(tmp_path, config).items():
            assert names(fl.jsonl(tmp_path, split=f"{config}/{split}")) == expected
    if card is CARDS[2]:
        with pytest.raises(fl.DataError, match=r"Choose among no/train, b/train\."):
            fl.jsonl(tmp_path, split="train")
    else:
        default = files_of(tmp_path)
        assert {split: names(fl.jsonl(tmp_path, split=split)) for split in default} == default


@pytest.mark.slow
def test_what_save_to_disk_wrote_has_its_splits(tmp_path):
    import datasets

    rows = {"train": [0, 1, 2], "train_extra": [3, 4], "unlabelled": [5, 6]}
    saved = datasets.DatasetDict({split: datasets.Dataset.from_dict({"n": each}) for split, each in rows.items()})
    saved.save_to_disk(tmp_path, num_shards=dict.fromkeys(rows, 2))
    assert {split: [record["n"] for record in fl.arrow(tmp_path, split=split)] for split in rows} == rows
    with pytest.warns(UserWarning, match="train, train_extra, unlabelled"):
        assert len(fl.arrow(tmp_path)) == 7
    assert len(fl.arrow(tmp_path / "train")) == 3


def test_a_repository_without_split_is_read_as_one_with_a_warning(tmp_path):
    files = ["data/test-00000-of-00001.parquet", "data/train-00000-of-00001.parquet"]
    write(tmp_path, files)
    for path in (tmp_path, tmp_path / "data", tmp_path / "data/*.parquet"):
        with pytest.warns(UserWarning, match='the splits test, train.*split="train"') as caught:
            assert names(fl.parquet(path)) == files
        assert [each.filename for each in caught] == [__file__]
        assert names(fl.parquet(path, split="train")) == files[1:]
    for _ in ("built", "reused"):
        with pytest.warns(UserWarning, match="split="):
            assert len(fl.files(tmp_path)) == 2


def test_splits_that_only_the_card_tells_are_warned_of(tmp_path):
    write(tmp_path, "a.jsonl b.jsonl", "- {config_name: a, data_files: a.*}\n- {config_name: b, data_files: b.*}")
    with pytest.warns(UserWarning, match='split="a/train"'):
        assert len(fl.jsonl(tmp_path)) == 2


@pytest.mark.parametrize(
    "layout",
    [
        "part-0.jsonl part-1.jsonl",
        "train-0.jsonl training-1.jsonl",
        "pretrain.jsonl latest.jsonl devices.jsonl values.jsonl",
        f"web{ONE} books{ONE}",
        "train/0.jsonl test_tube/0.jsonl cat/0.jsonl dog/0.jsonl ship/0.jsonl",
        "train/test-0.jsonl train/train-0.jsonl",
        "train_test_split.jsonl",
        "math-train.jsonl unit-test-train.jsonl web-dev-train.jsonl",
    ],
)
def test_an_ordinary_folder_gives_no_warning(tmp_path, layout):
    folder = write(tmp_path / "train_and_test", layout)
    assert len(fl.jsonl(folder)) == len(fl.files(folder)) == len(layout.split())


def test_splits_that_are_named_one_by_one_give_no_warning(tmp_path):
    write(tmp_path, "train/0.jsonl test/0.jsonl")
    for paths in ([tmp_path / "train", tmp_path / "test"], list(tmp_path.glob("*/*")), tmp_path / "{train,test}/*"):
        assert len(fl.jsonl(paths)) == len(fl.files(paths)) == 2


@pytest.mark.parametrize("kind", ["lines", "jsonl", "csv", "parquet", "arrow", "tar"])
def test_every_format_reads_a_split_as_it_reads_that_file(tmp_path, kind):
    for split, ids in {"train": range(3), "test": range(3, 5)}.items():
        (tmp_path / f"{split}.{kind}").write_bytes(getattr(encode, f"as_{kind}")(ids))
    chosen, named = getattr(fl, kind)(tmp_path, split="test"), getattr(fl, kind)(tmp_path / f"test.{kind}")
    assert (len(chosen), list(chosen)) == (2, list(named))
    assert chosen.source.fingerprint() == named.source.fingerprint()


def test_token_files_have_splits(tmp_path):
    for split, document in {"train": [5, 1], "val": [6, 1]}.items():
        write_shards(tmp_path / "pairs" / split, [document])
        write_flat(tmp_path / "flat" / split, [document])
    flat = tmp_path / "flat"
    for data in (fl.megatron(tmp_path / "pairs", split="val"), fl.tokens(flat, eos=1, split="validation")):
        assert [list(record["input_ids"]) for record in data] == [[6, 1]]
    assert [list(record["input_ids"]) for record in fl.tokens(flat, length=2, split="train")] == [[5, 1]]


def test_class_folders_have_splits(tmp_path):
    write_images(tmp_path / "train", 2)
    write_images(tmp_path / "val", 1)
    assert list(fl.image_folder(tmp_path, split="train")) == list(fl.image_folder(tmp_path / "train"))
    assert len(fl.image_folder(tmp_path, split="validation")) == len(fl.image_folder(tmp_path, split="val")) == 2
    with pytest.raises(fl.DataError, match="Choose among train, val"):
        fl.image_folder(tmp_path, split="test")


@pytest.mark.parametrize(
    ("layout", "path", "split", "expected"),
    [
        ("Train.jsonl Test.jsonl", "", "train", "Train.jsonl"),
        ("train.jsonl val.jsonl dev.jsonl", "", "dev", "dev.jsonl"),
        (f"en/train_a{ONE} en/train_b{ONE}", "en", "train_b", f"en/train_b{ONE}"),
        ("split=train/0.jsonl split=test/0.jsonl", "", "train", "split=train/0.jsonl"),
        ("test/0.jsonl", "test", "test", "test/0.jsonl"),
        ("train.jsonl test.jsonl train/0.csv test/0.csv", "", "train", "train.jsonl"),
    ],
)
def test_names_that_datasets_would_merge_are_kept_apart(tmp_path, layout, path, split, expected):
    assert names(fl.jsonl(write(tmp_path, layout) / path, split=split)) == [expected]


def test_test_data_is_never_given_as_training_data(tmp_path):
    write(tmp_path, "train_test/train.jsonl train_test/test.jsonl test/0.jsonl")
    with pytest.raises(fl.DataError, match=r"train_test/test\.jsonl is named for both train and test"):
        fl.jsonl(tmp_path, split="train")
    with pytest.warns(UserWarning, match="the splits test, train"):
        fl.jsonl(tmp_path / "train_*/*")
    for path in ("test", "train_test/test.jsonl"):
        with pytest.raises(fl.DataError, match=r"Choose among test\."):
            fl.jsonl(tmp_path / path, split="train")


def test_it_is_said_when_all_files_are_taken_for_training(tmp_path, caplog):
    write(tmp_path, "train/0.jsonl train/1.jsonl sets/trainset.jsonl sets/testset.jsonl")
    assert (len(fl.jsonl(tmp_path / "train", split="train")), caplog.text) == (2, "")
    assert len(fl.jsonl(tmp_path / "sets", split="train")) == 2
    assert "all 2 files are read as train" in caplog.text


def test_files_of_no_split_and_merged_configurations_are_mentioned(tmp_path, caplog):
    fl.jsonl(write(tmp_path, "en/train.jsonl en/test.jsonl de/train.jsonl de/test.jsonl more.jsonl"), split="train")
    assert "left out 1 of 5 files, such as more.jsonl" in caplog.text
    assert "the folders de, en each have a split train" in caplog.text


@pytest.mark.parametrize(
    "card",
    [
        "- [",
        '- "\\U99999999"',
        "- &a [*a]",
        "- data_files: a",
        "  7",
        "- {config_name: a, data_files: [{split: train}]}",
    ],
)
def test_a_damaged_card_matters_only_with_split(tmp_path, card):
    assert len(fl.jsonl(write(tmp_path, "train.jsonl", card))) == len(fl.jsonl(tmp_path / "*", split="train")) == 1
    with pytest.raises(fl.DataError, match=r"README\.md: its configs"):
        fl.jsonl(tmp_path, split="train")


@pytest.mark.parametrize(
    ("card", "problem"),
    [
        (
            f"- &c {{config_name: a, data_files: [&s {{split: x, path: [{'a,' * 99}]}}, {'*s,' * 99}]}}"
            + "\n- *c" * 99,
            "more than 100,000",
        ),
        ("- " + "[" * 200 + "]" * 200, "more than 100 levels"),
        (f"- {{config_name: a, data_files: '{'**/' * 2000}a'}}", "more than 1,024 characters"),
        ("- &a {config_name: a, data_files: b}\n- {<<: *a, config_name: default}", "merge key"),
    ],
    ids=["aliases", "nesting", "stars", "merge"],
)
def test_a_card_past_the_limits_is_refused_only_with_split(tmp_path, card, problem):
    assert len(fl.jsonl(write(tmp_path, "train.jsonl", card))) == 1
    with pytest.raises(fl.DataError, match=f"its header has .*{problem}"):
        fl.jsonl(tmp_path, split="train")


def test_a_card_may_have_aliases(tmp_path):
    card = "- {config_name: a, data_files: &files [a.jsonl]}\n- {config_name: default, data_files: *files}"
    assert names(fl.jsonl(write(tmp_path, "a.jsonl train.jsonl", card), split="train")) == ["a.jsonl"]


@pytest.mark.parametrize("end", ["\r\n", "\r"])
def test_a_card_may_have_a_byte_order_mark_and_any_line_ends(tmp_path, end):
    card = write(tmp_path, "a.jsonl train.jsonl", "- {config_name: default, data_files: a.jsonl}") / "README.md"
    card.write_text(card.read_text(), "utf-8-sig", newline=end)
    assert names(fl.jsonl(tmp_path, split="train")) == ["a.jsonl"]


def test_files_that_the_card_names_must_be_there(tmp_path):
    write(tmp_path, "a.jsonl", "- {config_name: default, data_files: [a.jsonl, ../b.jsonl]}")
    with pytest.raises(fl.DataError, match=r"puts \.\./b\.jsonl in the split train"):
        fl.jsonl(tmp_path, split="train")


def test_a_split_is_one_name(tmp_path):
    for source in (fl.jsonl, fl.files, fl.image_folder):
        with pytest.raises(TypeError, match="split takes one name"):
            source(write(tmp_path, "train.jsonl"), split=["train"])


def test_a_listing_follows_its_split_and_the_card(tmp_path):
    for name in ("a", "bb"):
        write(tmp_path, "a bb", f"- {{config_name: default, data_files: {name}}}")
        data = pickle.loads(pickle.dumps(fl.files(tmp_path, split="train")))
        assert [json.loads(record["data"])["name"] for record in data] == [name]
    assert len(fl.files(tmp_path)) == 3


def test_a_state_of_one_split_is_refused_by_another(tmp_path):
    write(tmp_path, "train/0.jsonl test/0.jsonl")
    train, test = (fl.Loader(fl.jsonl(tmp_path, split=each).batch(1), workers=0) for each in ("train", "test"))
    with pytest.raises(fl.StateError):
        test.load_state_dict(train.state_dict())


def test_a_split_that_lacks_a_class_is_told_of_classes(tmp_path):
    for name in ("train/a", "train/b", "train/c", "test/b", "test/c"):
        (tmp_path / name).mkdir(parents=True)
        (tmp_path / name / "0.jpg").write_bytes(b"0")
    with pytest.warns(UserWarning, match="lacks the class 'a', which train has.*\n.*classes="):
        fl.image_folder(tmp_path, split="test")
    with warnings.catch_warnings(action="error"):
        classes = fl.image_folder(tmp_path, split="train").source.classes
        assert [record["label"] for record in fl.image_folder(tmp_path, split="test", classes=classes)] == [1, 2]
