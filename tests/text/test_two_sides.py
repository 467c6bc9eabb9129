"""`batch_by_tokens` with a budget on each of several fields."""

import numpy as np
import pytest

import feedline as fl
from feedline.testing import check
from tests.jobs import flat, run
from tests.text.test_roles import both_kinds

KEYS = ("input_ids", "labels")


def translations(count, keys=KEYS):
    """Sentences of about 25 tokens, with targets that are usually within a fifth of their source's length."""
    dice = np.random.default_rng(0)
    source = dice.lognormal(3.2, 0.6, count).clip(2, 150)
    lengths = np.array([source, *(source * dice.lognormal(0.05, 0.2, count) for _ in keys[1:])], int).T.tolist()
    return [
        {"id": n, **{key: [2] * size for key, size in zip(keys, row, strict=True)}} for n, row in enumerate(lengths)
    ]


@both_kinds
@pytest.mark.parametrize(
    ("keys", "collate"),
    [
        (KEYS, fl.Pad(0, multiple_of=8)),
        (("chosen_input_ids", "rejected_input_ids"), fl.Pad(0)),
        (["anchor", "positive", "negative"], None),
    ],
)
@pytest.mark.slow
def test_every_record_comes_once_and_whole_within_the_budget_on_each_side(kind, keys, collate):
    records, found = translations(200, keys), []
    for batch in kind(fl.sequence(records).shuffle()).batch_by_tokens(300, max_records=12, key=keys, collate=collate):
        assert max(batch[key].size for key in keys) <= 300
        assert len(batch["id"]) <= 12
        found += [
            {"id": n, **{key: [2] * (batch[key][row] == 2).sum() for key in keys}} for row, n in enumerate(batch["id"])
        ]
    assert sorted(found, key=lambda record: record["id"]) == records


@both_kinds
@pytest.mark.slow
def test_both_sides_have_little_padding_and_batches_are_nearly_full(kind):
    records = translations(3000)
    batches = list(kind(fl.sequence(records).shuffle()).batch_by_tokens(512, key=KEYS))
    for key in KEYS:
        assert sum(len(record[key]) for record in records) / sum(batch[key].size for batch in batches) > 0.88
    assert np.mean([max(batch[key].size for key in KEYS) for batch in batches]) > 0.9 * 512


@both_kinds
def test_a_record_that_is_too_long_on_either_side_raises_unless_truncated_or_dropped(kind):
    def shapes(**options):
        return sorted(
            tuple(batch[key].shape for key in KEYS) for batch in data.batch_by_tokens(10, key=KEYS, **options)
        )

    data = kind(fl.sequence([{"input_ids": [5] * a, "labels": [6] * b} for a, b in [(6, 0), (3, 13), (12, 4)]]))
    with pytest.raises(fl.DataError, match=r"record 1: 13 tokens in 'labels'.*\n.*too_long"):
        shapes()
    assert shapes(too_long="drop") == [((1, 6), (1, 1))]
    assert shapes(too_long="truncate") == [((1, 3), (1, 10)), ((1, 6), (1, 1)), ((1, 10), (1, 4))]


@pytest.mark.parametrize(("key", "mask"), [("labels", [[1, 0], [1, 1]]), (KEYS[::-1], [[1], [1]])])
def test_labels_that_come_first_are_not_padded_as_tokens(key, mask):
    data = fl.sequence([{"input_ids": [5], "labels": [6, 7]}, {"input_ids": [5], "labels": [6]}])
    batch = data.batch_by_tokens(10, key=key)[0]
    assert (sorted(batch["labels"].tolist()), sorted(batch["attention_mask"].tolist())) == ([[6, -100], [6, 7]], mask)


def test_data_whose_records_are_all_dropped_has_no_batch():
    assert len(fl.sequence(translations(3)).batch_by_tokens(1, key=KEYS, too_long="drop")) == 0


@pytest.mark.slow
def test_steps_are_the_same_on_any_shards_and_batches_are_new_each_epoch():
    data = fl.sequence(translations(150)).shuffle().batch_by_tokens(300, per_step=4, key=KEYS, collate=list, last="pad")
    steps = run(data, epochs=2, accumulate=4)
    assert run(data, epochs=2, shards=2, accumulate=None) == steps
    first, second = steps[: len(steps) // 2], steps[len(steps) // 2 :]
    assert first != second
    for epoch in (first, second):
        assert sorted(row["data"]["id"] for row in flat(epoch) if row["valid"]) == list(range(150))


@pytest.mark.slow
def test_the_public_check_passes_on_a_cache():
    check(fl.sequence(translations(300)).cache(version="pairs").shuffle().batch_by_tokens(300, key=KEYS), workers=2)


@both_kinds
def test_a_state_notices_a_second_key_and_one_key_in_a_tuple_is_that_key(kind):
    data = kind(fl.sequence(translations(20)))
    state = fl.Loader(data.batch_by_tokens(300)).state_dict()
    assert fl.Loader(data.batch_by_tokens(300, key=KEYS[:1])).state_dict() == state
    with pytest.raises(fl.StateError, match="batch_by_tokens"):
        fl.Loader(data.batch_by_tokens(300, key=KEYS)).load_state_dict(state)


def test_a_datasets_plan_and_state_follow_the_second_sides_lengths():
    records = translations(20)
    longer = [{**record, "labels": record["labels"] * 2} for record in records]
    first, second = (fl.sequence(each).batch_by_tokens(400, key=KEYS) for each in (records, longer))
    state = fl.Loader(first).state_dict()
    assert max(batch["labels"].size for batch in [*first, *second]) <= 400
    with pytest.raises(fl.StateError, match="batch_by_tokens"):
        fl.Loader(second).load_state_dict(state)
