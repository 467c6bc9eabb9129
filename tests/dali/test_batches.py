"""`Batches`, around an iterator with DALI's own reader."""

from itertools import islice

import pytest

from tests.dali.data import joined, own_reader

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("auto_reset", [False, True])
@pytest.mark.parametrize("policy", ["PARTIAL", "FILL"])
def test_every_loop_is_a_whole_epoch_however_the_last_one_ended(dali, listing, policy, auto_reset):
    batches = dali.Batches(own_reader(listing, 16, policy, auto_reset))
    assert len(batches) == 4
    for stop in (None, 0, 1, 4, None, 3, None):
        assert joined(islice(batches, stop), "label") == list(range(50))[: stop and 16 * stop]
    assert str(next(iter(batches))["label"].dtype) == "torch.int64"


@pytest.mark.parametrize("size", [5, 16])  # With 16, the shard of 16 records has none for the second batch.
@pytest.mark.parametrize("policy", ["PARTIAL", "FILL"])
def test_shards_take_as_many_steps_and_every_record_once(dali, listing, policy, size):
    options = {"num_shards": 3, "random_shuffle": True, "initial_fill": 8}
    shards = [dali.Batches(own_reader(listing, size, policy, shard_id=n, **options)) for n in range(3)]
    for _ in range(4):
        batches = [batch for step in zip(*shards, strict=True) for batch in step]
        assert all(len(batch["label"]) for batch in batches)
        real = [batch for batch in batches if "valid" not in batch or batch["valid"].all()]
        assert sorted(joined(real, "label")) == list(range(50))


@pytest.mark.parametrize("pads", [False, True])
def test_a_dropped_remainder_leaves_full_batches_with_no_repeat(dali, listing, pads):
    batches = dali.Batches(own_reader(listing, 16, "DROP", pad_last_batch=pads))
    for stop in (None, 1, 3, None):
        assert len(set(joined(islice(batches, stop), "label"))) == 16 * (stop or 3)


def test_a_reader_whose_repeats_cannot_be_told_is_refused(dali, listing):
    with pytest.raises(ValueError, match="pad_last_batch=True"):
        dali.Batches(own_reader(listing, 16, "FILL", pad_last_batch=False))
    with pytest.raises(ValueError, match=r"LastBatchPolicy\.PARTIAL"):
        dali.Batches(own_reader(listing, 16, "DROP", num_shards=3))


def test_an_unsharded_reader_among_ranks_gets_a_warning(dali, listing, monkeypatch):
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.warns(UserWarning, match="num_shards"):
        next(iter(dali.Batches(own_reader(listing, 16))))
