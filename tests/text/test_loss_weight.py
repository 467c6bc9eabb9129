import pytest
import torch

import feedline as fl
from feedline.torch import Loader
from tests.text.gradients import CASES, gradient, whole_step


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(("shards", "accumulate"), [(1, 1), (1, 2), (2, 1)])
def test_gradients_equal_those_of_one_batch(case, shards, accumulate):
    data, by = CASES[case]
    ranks = [list(Loader(data, shard=(n, shards), accumulate=accumulate, loss_weight=by)) for n in range(shards)]
    for step in range(len(data)):
        parts = [batches[step * accumulate : (step + 1) * accumulate] for batches in ranks]
        torch.testing.assert_close(sum(gradient(part, by) for part in parts) / shards, whole_step(case, step))


def test_a_resume_inside_a_step_has_the_same_weights():
    data, by = CASES["several steps"]
    first, second = (Loader(data, accumulate=2, loss_weight=by) for _ in range(2))
    weights = [float(batch["loss_weight"]) for batch in Loader(data, accumulate=2, loss_weight=by)]
    next(iter(first))
    second.load_state_dict(first.state_dict())
    assert [float(batch["loss_weight"]) for batch in second] == weights[1:]


def test_token_batches_weigh_by_their_records():
    data = fl.sequence([[1] * 10] + [[1]] * 3).batch_by_tokens(10, per_step=2)
    assert [float(batch["loss_weight"]) for batch in Loader(data, loss_weight="records")] == [0.25, 0.75]


def test_missing_labels_name_the_remedy():
    with pytest.raises(fl.DataError, match='labels="causal"'):
        list(Loader(fl.sequence([[1]]).batch(1, collate=fl.Pad(0)), loss_weight="labels"))


def test_the_tokens_of_copies_stay_when_they_are_also_the_labels():
    def collate(records):
        return dict.fromkeys(("input_ids", "labels"), torch.tensor(records))

    data = fl.sequence([[5, 6]]).batch(2, last="pad", collate=collate)
    (batch,) = Loader(data, loss_weight="labels", workers=0)
    assert batch["input_ids"].tolist() == [[5, 6], [5, 6]]
    assert batch["labels"].tolist() == [[5, 6], [-100, -100]]


@pytest.mark.parametrize("is_packed", [False, True])
def test_copies_that_lie_end_to_end_lose_their_labels(is_packed):
    data = fl.sequence([[2, 3, 4], [5, 6], [7, 8, 9]])
    data = data.pack(5) if is_packed else data
    (padded,) = Loader(data.batch(4, last="pad", collate=fl.Varlen()), loss_weight="labels", workers=0)
    assert padded["labels"][padded["labels"] != -100].tolist() == [3, 4, 6, 8, 9]
