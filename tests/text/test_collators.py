import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import feedline as fl
from feedline._records.ragged import Ragged
from feedline._text import rectangle
from tests.tokens import random_documents, records_of, word_tokenizer

TWO = [{"input_ids": [5, 6, 7]}, {"input_ids": np.array([8], np.uint16)}]


def lists(batch):
    return {name: np.asarray(value).tolist() for name, value in batch.items()}


def test_causal_labels_leave_out_padding_and_first_tokens():
    assert lists(fl.Pad(9, labels="causal", multiple_of=4)(TWO)) == {
        "input_ids": [[5, 6, 7, 9], [8, 9, 9, 9]],
        "attention_mask": [[1, 1, 1, 0], [1, 0, 0, 0]],
        "labels": [[-100, 6, 7, -100], [-100] * 4],
    }
    assert lists(fl.Pad(6, labels="causal", side="left")([[5, 6, 7], [6, 6]])) == {
        "input_ids": [[5, 6, 7], [6, 6, 6]],
        "attention_mask": [[1, 1, 1], [0, 1, 1]],
        "labels": [[-100, 6, 7], [-100, -100, 6]],
    }


def test_a_masked_prompt_stays_masked_and_other_fields_collate_as_usual():
    records = [
        {"input_ids": [5, 6, 7], "labels": [5, -100, 7], "token_type_ids": [0, 1, 1], "id": 0, "name": "a"},
        {"input_ids": [8], "labels": [8], "token_type_ids": [1], "id": 1, "name": "b"},
    ]
    batch = lists(fl.Pad(0, labels="causal")(records))
    assert batch["labels"] == [[-100, -100, 7], [-100] * 3]
    assert (batch["token_type_ids"], batch["id"], batch["name"]) == ([[0, 1, 1], [1, 0, 0]], [0, 1], ["a", "b"])


def test_labels_of_a_target_or_a_class_keep_their_own_shape():
    assert lists(fl.Pad(0)([{**TWO[0], "labels": [1]}, {**TWO[1], "labels": [2, 3]}]))["labels"] == [[1, -100], [2, 3]]
    assert lists(fl.Pad(0)([{**TWO[0], "labels": 1}, {**TWO[1], "labels": 0}]))["labels"] == [1, 0]


@given(
    st.lists(st.lists(st.integers(0, 127), max_size=9), min_size=1, max_size=5),
    st.sampled_from(["u1", "i1", "u2", "i2", "u4", "i4", "i8"]),
    st.booleans(),
)
def test_the_native_padding_equals_numpys(rows, dtype, left):
    flat = Ragged.of(rows)
    values = flat.joined().astype(dtype)
    rows = Ragged.flat(~values, flat.lengths)  # Sets the high bits, where the sign shows.
    native, portable = np.empty((2, 2, len(rows), 9), np.int64)
    rectangle.pad(rows, -7, left, *native)
    rectangle.pad_with_numpy(rows, -7, left, *portable)
    assert native.tolist() == portable.tolist()


def test_the_native_padding_refuses_a_row_outside_its_array():
    native = pytest.importorskip("feedline._records._rows")
    with pytest.raises(ValueError, match="outside"):
        native.pad(Ragged.flat(np.arange(3), np.array([4])), 0, False, *np.empty((2, 1, 4), np.int64))


def test_records_without_tokens_are_named():
    with pytest.raises(fl.DataError, match=r"record 0.*no field 'input_ids'.*\n.*Tokenize"):
        fl.sequence([{"text": "a"}]).batch(1, collate=fl.Pad(0))[0]
    with pytest.raises(fl.DataError, match=r"record 1.*flat list of integers.*\(1, 2\)"):
        fl.sequence([[1], np.ones((1, 2), int)]).batch(2, collate=fl.Pad(0))[0]
    with pytest.raises(fl.DataError, match="Pad"):
        fl.sequence(TWO).batch(2)[0]


def test_varlen_gives_the_bounds_of_documents_and_of_packed_ones():
    expected = {
        "input_ids": [[5, 6, 7, 8]],
        "position_ids": [[0, 1, 2, 0]],
        "labels": [[-100, 6, 7, -100]],
        **dict.fromkeys(["cu_seq_lens_q", "cu_seq_lens_k"], [0, 3, 4]),  # noqa: RUF024
        **dict.fromkeys(["max_length_q", "max_length_k"], 3),
    }
    assert lists(fl.Varlen()(TWO)) == expected
    assert lists(fl.sequence(TWO).pack(4).batch(1, collate=fl.Varlen())[0]) == expected


@pytest.mark.slow
def test_hugging_face_collators_work_and_their_masks_are_reproducible():
    from transformers import DataCollatorForLanguageModeling, PreTrainedTokenizerFast

    from feedline.torch import Loader

    tokenizer = PreTrainedTokenizerFast(tokenizer_object=word_tokenizer(), pad_token="<unk>", mask_token="<eos>")
    collator = DataCollatorForLanguageModeling(tokenizer, pad_to_multiple_of=16)
    data = fl.sequence(records_of(random_documents(40))).cache(version="hf").batch_by_tokens(100, collate=collator)
    here, there = ([batch["labels"].tolist() for batch in Loader(data, workers=workers)] for workers in (0, 1))
    assert here == there
    assert max(np.size(labels) for labels in here) == 96
    assert (np.array(here[0]) != -100).any()
