import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import feedline as fl
from tests.jobs import flat, run
from tests.tokens import random_documents, records_of

corpora = st.builds(random_documents, st.sampled_from([1, 5, 300]), st.sampled_from([1, 9, 40]), st.integers(0, 9))


def pieces(rows):
    """The runs of tokens between restarts of the positions, less the padding. It checks their labels."""
    found = []
    for row in rows:
        ids, positions, labels = (np.array(row[name]) for name in ("input_ids", "position_ids", "labels"))
        assert labels.tolist() == np.where((positions == 0) | (ids == 0), -100, ids).tolist()
        for run_ in np.split(np.arange(len(ids)), np.flatnonzero(positions == 0)[1:]):
            assert positions[run_].tolist() == list(range(len(run_)))
            found += [ids[run_].tolist()] * bool(ids[run_[0]])
    return found


@given(corpora, st.integers(1, 30))
@pytest.mark.slow
def test_split_rows_are_each_epochs_documents_end_to_end(documents, length):
    data = fl.sequence([[], *documents, []]).shuffle(5)
    packed = data.pack(length)
    assert len(packed) == -(-sum(map(len, documents)) // length)
    rows = flat(run(packed.batch(64), epochs=2))
    plain = flat(run(data.batch(64, collate=list), epochs=2))
    assert flat(pieces(rows)) == flat(plain)
    assert {len(row["input_ids"]) for row in rows} == {length}
    starts = set(np.cumsum(list(map(len, pieces(rows[: len(packed)])))))
    assert starts >= set(np.cumsum(list(map(len, plain[: len(data)])))) - {0}


@given(corpora, st.integers(1, 30))
def test_whole_rows_cut_only_what_cannot_fit(documents, length):
    rows = fl.sequence(documents).shuffle().pack(length, "whole")
    expected = [document[start : start + length] for document in documents for start in range(0, len(document), length)]
    assert sorted(pieces(rows)) == sorted(expected)


def test_whole_rows_are_full_and_shuffled_as_rows():
    documents = [[2] * length for length in np.random.default_rng(0).integers(50, 400, 3000)]
    data = fl.sequence(documents).shuffle().pack(2048, "whole")
    assert sum(map(len, documents)) / (len(data) * 2048) > 0.99
    first, second = np.split(np.array([row["position_ids"] for row in flat(run(data.batch(64), epochs=2))]), 2)
    assert first.tolist() != second.tolist()
    assert sorted(first.tolist()) == sorted(second.tolist())


def test_labels_and_masks_are_cut_with_their_tokens():
    records = [{"input_ids": [2, 3, 4], "labels": [2, -100, 4], "loss_mask": [0, 0, 1], "attention_mask": [1] * 3}] * 2
    assert {name: value.tolist() for name, value in fl.sequence(records).pack(4, pad_id=9).batch(2)[0].items()} == {
        "input_ids": [[2, 3, 4, 2], [3, 4, 9, 9]],
        "labels": [[-100, -100, 4, -100], [-100, 4, -100, -100]],
        "loss_mask": [[0, 0, 1, 0], [0, 1, 0, 0]],
        "position_ids": [[0, 1, 2, 0], [0, 1, 0, 1]],
    }


@pytest.mark.parametrize("mode", ["split", "whole"])
def test_repeats_before_packing_hold(mode):
    data = fl.sequence(random_documents(20)).shuffle()
    assert sorted(flat(pieces(data.repeat(3).pack(16, mode)))) == sorted(flat(list(data)) * 3)
    once = data.pack(16, mode)
    assert pieces(data.repeat().pack(16, mode)[: len(once)]) == pieces(once)


def test_a_large_corpus_seeks_by_stored_counts(monkeypatch):
    data = fl.sequence(random_documents(300)).shuffle()
    expected = run(data.pack(16).batch(64), epochs=2)
    monkeypatch.setattr("feedline._indexed.packing.LARGE_CORPUS", 1)
    assert run(data.pack(16).batch(64), epochs=2) == expected


def test_rows_that_change_each_epoch_cannot_be_cached():
    data = fl.sequence(random_documents(20)).cache(version="pack")
    assert pieces(data.pack(16).cache()) == pieces(data.pack(16))
    with pytest.raises(ValueError, match="new each epoch"):
        data.shuffle().pack(16).cache()


@pytest.mark.slow
def test_packed_documents_do_not_see_each_other_in_a_real_model():
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM

    from feedline.torch import Loader

    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=20, use_cache=False, **sizes))

    def through(documents, **options):
        (batch,) = Loader(fl.sequence(records_of(documents)).pack(10).batch(1, **options))
        return model(**batch)

    first, second = [2, 3, 4], [5, 6, 7, 8, 9]
    alone = [model(input_ids=torch.tensor([ids]), labels=torch.tensor([ids])).loss for ids in (first, second)]
    packed = through([first, second])
    torch.testing.assert_close(packed.loss, (2 * alone[0] + 4 * alone[1]) / 6)
    torch.testing.assert_close(through([[9, 9, 9], second]).logits[:, 3:8], packed.logits[:, 3:8])
    torch.testing.assert_close(through([first, second], collate=fl.Varlen()).loss, packed.loss)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("labels", [-100, 7], "'labels' is not one integer for each of the 3 tokens"),
        ("loss_mask", [0.0, 1.0, 1.0], "'loss_mask' is not one integer"),
        ("attention_mask", [1, 1, 0], "is already padded"),
    ],
)
def test_labels_and_masks_that_cannot_be_packed_are_refused(name, value, message):
    data = fl.sequence([{"input_ids": [2, 3], name: [1, 1]}, {"input_ids": [5, 6, 7], name: value}])
    for joined in (data.pack(8), data.batch(2, collate=fl.Varlen())):
        with pytest.raises(fl.DataError, match=f"record 1: {message}"):
            joined[0]


def test_padding_packed_rows_adds_no_mask_to_join_their_documents():
    rows = fl.sequence([[2, 3], [5, 6, 7]]).pack(8)
    for batches in (rows.batch(1, collate=fl.Pad(0, labels="causal")), rows.batch_by_tokens(8)):
        np.testing.assert_equal(batches[0], rows.batch(1)[0])
