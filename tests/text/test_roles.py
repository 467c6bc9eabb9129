"""Padding, packing, truncation and the loss weights agree on what each field is."""

import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import feedline as fl
from tests.text.test_collators import lists

both_kinds = pytest.mark.parametrize(
    "kind", [lambda data: data, lambda data: data.stream(1)], ids=["dataset", "stream"]
)


def only(data):
    (batch,) = data
    return lists({name: value for name, value in batch.items() if name != "valid"})


@pytest.mark.parametrize("name", ["label_ids", "chosen_labels", "labels_rejected", "shift_labels"])
def test_labels_of_any_name_are_padded_so_that_losses_ignore_it(name):
    records = [{"input_ids": [5, 6], name: [3, 4]}, {"input_ids": [7], name: [2]}]
    assert lists(fl.Pad(9, multiple_of=3)(records))[name] == [[3, 4, -100], [2, -100, -100]]


@pytest.mark.parametrize("pattern", ["{side}_{name}", "{name}_{side}"])
@pytest.mark.parametrize("has_key", [False, True])
@pytest.mark.filterwarnings("ignore:.*is all 0")
def test_each_side_of_a_pair_is_padded_as_it_would_be_alone(pattern, has_key):
    sides = {
        "chosen": [{"input_ids": [5, 6, 7], "labels": [-100, -100, 7]}, {"input_ids": [8, 4], "labels": [8, 4]}],
        "rejected": [
            {"input_ids": [5], "completion_mask": [0]},
            {"input_ids": [8, 2, 3, 4], "completion_mask": [0, 0, 1, 1]},
        ],
    }
    pairs = [
        {pattern.format(side=side, name=name): value for side in sides for name, value in sides[side][n].items()}
        for n in range(2)
    ]
    key = {"key": pattern.format(side="chosen", name="input_ids")} if has_key else {}
    batch = lists(fl.Pad(9, "causal", **key)(pairs))
    expected = {
        ("chosen", "input_ids"): [[5, 6, 7], [8, 4, 9]],
        ("chosen", "attention_mask"): [[1, 1, 1], [1, 1, 0]],
        ("chosen", "labels"): [[-100, -100, 7], [-100, 4, -100]],
        ("rejected", "input_ids"): [[5, 9, 9, 9], [8, 2, 3, 4]],
        ("rejected", "attention_mask"): [[1, 0, 0, 0], [1, 1, 1, 1]],
        ("rejected", "completion_mask"): [[0, 0, 0, 0], [0, 0, 1, 1]],
        ("rejected", "labels"): [[-100] * 4, [-100, -100, 3, 4]],
    }
    plain = {name: expected["chosen", name] for name in ("attention_mask", "labels") if has_key}
    assert batch == {pattern.format(side=side, name=name): rows for (side, name), rows in expected.items()} | plain


def test_a_decoder_gets_the_padding_token_and_no_new_argument():
    records = [{"input_ids": [5], "decoder_input_ids": [1, 2]}, {"input_ids": [6], "decoder_input_ids": [1]}]
    expected = {"input_ids": [[5], [6]], "attention_mask": [[1], [1]], "decoder_input_ids": [[1, 2], [1, 9]]}
    assert lists(fl.Pad(9)(records)) == expected


@pytest.mark.parametrize(
    ("name", "values"), [("labels", [0, 1, 0]), ("labels", [0.5, 1.0, 0.0]), ("aspect_labels", [2, 0, 4])]
)
def test_a_value_for_each_class_keeps_its_width(name, values):
    batch = fl.Pad(0, multiple_of=8)([{"input_ids": [5] * length, name: values} for length in (3, 4)])
    assert (batch["input_ids"].shape, batch[name].tolist()) == ((2, 8), [values] * 2)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("labels", [0.5, 1.0, 0.0]),
        ("label_ids", np.array([1, 0, 1], np.float32)),
        ("topic_labels", [True, False, True]),
        ("aspect_labels", np.array([2, 0, 4], np.uint8)),
        ("label_mask", [1.0, 1.0, 0.0]),
    ],
)
def test_a_value_for_each_class_keeps_its_width_and_type_beside_as_many_tokens(name, values):
    records, stacked = [{"input_ids": [5, 6, 7], name: values}] * 2, np.stack([values] * 2)
    with pytest.warns(UserWarning, match=rf"keeps its width.\nPass fields=\{{'{name}': None\}}"):
        np.testing.assert_array_equal(fl.Pad(0, multiple_of=8)(records)[name], stacked, strict=True)
    with warnings.catch_warnings(action="error"):
        for pad in (fl.Pad(0), fl.Pad(0, multiple_of=8, fields={name: None})):
            np.testing.assert_array_equal(pad(records)[name], stacked, strict=True)
        assert fl.Pad(0, multiple_of=8, fields={name: 0})(records)[name].shape == (2, 8)


@pytest.mark.parametrize(
    ("key", "name", "values"),
    [
        ("chosen_input_ids", "chosen_labels", [0, 1, 0]),
        ("input_ids", "completion_mask", [0.0, 1.0, 1.0]),
        ("input_ids", "attention_mask", [1.0, 1.0, 1.0]),
    ],
)
def test_fields_whose_names_tie_them_to_the_tokens_get_the_tokens_width(key, name, values):
    with warnings.catch_warnings(action="error"):
        assert fl.Pad(0, multiple_of=8)([{key: [5, 6, 7], name: values}])[name].shape == (1, 8)


def test_labels_that_may_be_classes_or_tags_are_padded_with_a_warning_until_declared():
    records = [{"input_ids": [5, 6, 7], "labels": [0, 1, 0]}]
    with pytest.warns(UserWarning, match=r"fields=\{'labels': None\}"):
        assert fl.Pad(0, multiple_of=8)(records)["labels"].shape == (1, 8)
    with warnings.catch_warnings(action="error"):
        for fill, width in ((None, 3), (-100, 8)):
            assert fl.Pad(0, multiple_of=8, fields={"labels": fill})(records)["labels"].shape == (1, width)
        assert fl.Pad(0, multiple_of=8)([{"input_ids": [5], "labels": [7, 8, 1]}])["labels"].shape == (1, 8)


@both_kinds
def test_declared_fields_are_padded_each_to_its_own_longest(kind):
    records = [
        {"input_ids": [5, 6], "tags": [1], "weights": [0.5, 2, 1], "doc_ids": [7, 8], "loss_mask": [0.5, 1.0]},
        {"input_ids": [7], "tags": [2, 3], "weights": [], "doc_ids": [9], "loss_mask": [1.0]},
    ]
    pad = fl.Pad(4, fields={"tags": -1, "weights": 0.25, "doc_ids": None})
    (batch,) = kind(fl.sequence(records)).batch(2, collate=pad)
    assert batch.pop("doc_ids") == [[7, 8], [9]]
    assert only([batch]) == {
        "input_ids": [[5, 6], [7, 4]],
        "attention_mask": [[1, 1], [1, 0]],
        "tags": [[1, -1], [2, 3]],
        "weights": [[0.5, 2, 1], [0.25] * 3],
        "loss_mask": [[0.5, 1.0], [1.0, 0.0]],
    }


@given(
    st.lists(st.integers(0, 5), min_size=1, max_size=4).filter(any),
    st.sampled_from([(), (3,), (2, 2)]),
    st.sampled_from(["f2", "f4", "i8"]),
    st.sampled_from(["left", "right"]),
)
@pytest.mark.slow
def test_floats_and_features_are_padded_as_numpy_pads_them(lengths, features, dtype, side):
    rows = [np.random.default_rng(n).uniform(1, 9, (n, *features)).astype(dtype) for n in lengths]
    batch = fl.Pad(-1.0, multiple_of=2, side=side, key="audio")([{"audio": row} for row in rows])
    spare = [max(lengths) + max(lengths) % 2 - n for n in lengths]
    widths = [[(n, 0) if side == "left" else (0, n), *[(0, 0)] * len(features)] for n in spare]
    expected = np.stack([np.pad(row, width, constant_values=-1) for row, width in zip(rows, widths, strict=True)])
    np.testing.assert_array_equal(batch["audio"], expected, strict=True)
    assert batch["attention_mask"].tolist() == (expected.reshape(*expected.shape[:2], -1)[..., 0] > 0).tolist()


@both_kinds
def test_features_are_budgeted_and_truncated_along_time(kind):
    data = fl.sequence([{"features": np.ones((n, 3), np.float32)} for n in (2, 9, 3)])
    batches = kind(data).batch_by_tokens(6, key="features", too_long="truncate")
    assert sorted(batch["features"].shape for batch in batches) == [(1, 6, 3), (2, 3, 3)]


def test_fields_are_padded_in_records_that_have_no_tokens():
    assert lists(fl.Pad(fields={"x": 0.5})([{"x": [1.0]}, {"x": (2, 3)}])) == {"x": [[1, 0.5], [2, 3]]}


@pytest.mark.parametrize(
    ("second", "fields", "message"),
    [
        (np.ones((3, 4), np.uint8), {"x": 0}, r"record 1: 'x' has shape \(3, 4\).*\n.*Transpose"),
        (None, {"x": 0}, "record 1: 'x' must be a list or an array of numbers"),
        (np.ones((3, 2), np.uint8), {"x": -1}, "the type of 'x' cannot hold -1"),
        (np.ones((3, 2), np.uint8), {"y": 0}, r"record 0: the record has no field 'y'.*\n.*fields="),
    ],
)
def test_what_cannot_be_padded_is_named(second, fields, message):
    data = fl.sequence([{"x": np.ones((1, 2), np.uint8)}, {"x": second}])
    with pytest.raises(fl.DataError, match=message):
        data.batch(2, collate=fl.Pad(fields=fields))[0]


@both_kinds
@pytest.mark.parametrize(
    "fields",
    [
        {"assistant_masks": [0, 0, 1, 0]},
        {"completion_mask": np.array([False, False, True, False])},
        {"assistant_masks": [0, 1, 1, 0], "completion_mask": [0, 0, 1, 1]},
        {"label_ids": [-100, -100, 7, -100]},
        {"labels": [-100, -100, 7, -100], "completion_mask": [1] * 4},
    ],
    ids=" and ".join,
)
def test_only_the_marked_tokens_are_labelled(kind, fields):
    data, labels = kind(fl.sequence([{"input_ids": [5, 6, 7, 8], **fields}] * 2)), [-100, -100, 7, -100]
    for mode in ("split", "whole"):
        assert only(data.pack(9, mode).batch(1))["labels"] == [[*labels, *labels, -100]]
    assert only(data.batch(2, collate=fl.Varlen()))["labels"] == [labels * 2]
    assert only(data.batch(2, collate=fl.Pad(0, "causal")))["labels"] == [labels] * 2


@both_kinds
def test_labels_of_something_else_change_no_tokens_labels(kind):
    records = [{"input_ids": [5, 6], "label_ids": 1, "topic_labels": [0, 1]}, {"input_ids": [7, 8], "label_ids": 0}]
    expected = {"input_ids": [[5, 6, 7, 8]], "position_ids": [[0, 1, 0, 1]], "labels": [[-100, 6, -100, 8]]}
    assert only(kind(fl.sequence(records)).pack(4).batch(1)) == expected
    assert fl.Pad(0, "causal")(records[:1])["labels"].tolist() == [[-100, 6]]


@both_kinds
@pytest.mark.parametrize(
    "fields", [{"labels": [-100] * 4 + [6]}, {"assistant_masks": [0] * 4 + [1]}, {"chosen_labels": [-100] * 4 + [6]}]
)
def test_truncation_names_a_record_that_it_leaves_no_label(kind, fields):
    short = {name: values[-2:] for name, values in fields.items()}
    data = kind(fl.sequence([{"input_ids": [5, 6], **short}, {"input_ids": [5] * 4 + [6], **fields}]))
    with pytest.warns(UserWarning, match=f"record 1: truncating it to 4 tokens leaves no label in '{min(fields)}'"):
        list(data.batch_by_tokens(4, too_long="truncate"))


@both_kinds
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["labels", "decoder_input_ids", "target_ids", "declared"])
def test_truncation_cuts_a_target_whatever_its_length(kind, name):
    records = [{"input_ids": [5] * 20, name: [7] * n, "topic_labels": [0, 1] * 6} for n in (19, 20, 21)]
    pad = fl.Pad(0, fields={name: 0} if name == "declared" else None)
    batches = list(kind(fl.sequence(records)).batch_by_tokens(10, collate=pad, too_long="truncate"))
    assert [(batch[name].tolist(), batch["topic_labels"].shape) for batch in batches] == [([[7] * 10], (1, 12))] * 3


@pytest.mark.slow
@pytest.mark.parametrize("names", [["label_ids"], ["chosen_labels", "rejected_labels"]])
def test_loss_weights_count_labels_of_any_name_and_take_them_off_copies(names):
    from feedline.torch import Loader

    records = [{"input_ids": [5], **{name: [7] * (n + i) for i, name in enumerate(names)}} for n in (1, 2, 4)]
    data = fl.sequence(records).batch(4, "pad", fl.Pad(0))
    first, second = Loader(data, accumulate=2, loss_weight="labels", workers=0)
    counts = [sum(len(record[name]) for name in names) for record in records]
    assert float(second["loss_weight"]) == pytest.approx(counts[2] / sum(counts))
    assert float(first["loss_weight"] + second["loss_weight"]) == pytest.approx(1)
    assert all((second[name][1] == -100).all() for name in names)


@pytest.mark.parametrize("finish", [lambda data: data.pack(4), lambda data: data.batch(2, collate=fl.Pad(0, "causal"))])
def test_a_mask_that_marks_nothing_is_named(finish):
    records = [{"input_ids": [5, 6], "assistant_masks": mask} for mask in ([0, 1], [0, 0])]
    with pytest.warns(UserWarning, match=r"record 1: 'assistant_masks' is all 0.*\n.*Chat"):
        list(finish(fl.sequence(records)))


@pytest.mark.parametrize("other", [{"label_ids": [3]}, {"input_ids_chosen": [3]}])
def test_a_field_that_is_not_per_token_after_all_is_left_out_of_packed_rows(other):
    assert fl.sequence([{"input_ids": [5, 6, 7]} | other]).pack(3)[0]["labels"].tolist() == [-100, 6, 7]


@pytest.mark.parametrize(
    ("other", "labels"),
    [
        ({"label_ids": [3]}, [-100, 6, 7]),
        ({"completion_ids": [9], "completion_mask": [1]}, [-100, 6, 7]),
        ({"completion_mask": [0.0, 0.0, 1.0]}, [-100, -100, 7]),
    ],
)
def test_causal_labels_follow_only_what_runs_beside_the_tokens(other, labels):
    assert fl.Pad(0, "causal")([{"input_ids": [5, 6, 7]} | other])["labels"].tolist() == [labels]


def test_labels_of_something_else_keep_their_type_and_labels_alone_get_a_mask():
    assert fl.Pad(0)([{"input_ids": [5, 6, 7], "topic_labels": [True, False]}])["topic_labels"].dtype == bool
    assert fl.sequence([[5, 6]]).batch_by_tokens(8, key="labels")[0]["attention_mask"].tolist() == [[1, 1]]
