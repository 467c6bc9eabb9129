"""`pack(keep=)`: a row brings these fields of its documents along."""

import io

import numpy as np
import pytest
from PIL import Image

import feedline as fl
from feedline.vision import Decode
from tests.text.test_roles import both_kinds

RECORDS = [
    {"input_ids": [n + 1] * (1 + n % 7), "id": n, "source": f"s{n}", "image_ids": [n] * (n % 3), "other": 0}
    for n in range(30)
]
KEEP = ["id", "source", "image_ids"]


def documents_in(tokens, positions):
    """Their numbers, which the tokens tell."""
    return [int(token) - 1 for token, position in zip(tokens, positions, strict=True) if token and not position]


@both_kinds
@pytest.mark.parametrize("collate", [None, fl.Pad(0, "causal", multiple_of=4), fl.Varlen()], ids=str)
def test_each_row_has_an_item_for_each_of_its_documents_in_order(kind, collate):
    seen = []
    for batch in kind(fl.sequence(RECORDS).shuffle()).pack(6, "whole", keep=KEEP).batch(4, collate=collate):
        assert "other" not in batch
        rows = [documents_in(*row) for row in zip(batch["input_ids"], batch["position_ids"], strict=True)]
        for name in KEEP:
            assert batch[name] == [[RECORDS[n][name] for n in row] for row in rows]
        seen += [n for row in rows for n in row]
    assert sorted(seen) == sorted([*range(30), *range(6, 30, 7)])  # Those of 7 tokens are in two rows.


@both_kinds
def test_lists_of_one_length_stay_lists_through_a_users_function(kind):
    rows = kind(fl.sequence([{"input_ids": [2, 3], "id": n} for n in range(2)])).pack(2, "whole", keep=["id"])
    (batch,) = fl.Loader(rows.map(lambda row: {"id": [2 * n for n in row["id"]]}).batch(2), workers=0)
    assert sorted(batch["id"]) == [[0], [2]]


@pytest.mark.slow
def test_cached_rows_hold_what_was_asked_for():
    data = fl.sequence(RECORDS).cache(version="kept")
    for keep in (["id"], KEEP):
        rows = data.pack(8, "whole", keep=keep)
        np.testing.assert_equal(rows.cache().batch(4)[0], rows.batch(4)[0])


def png(shade):
    Image.new("RGB", (6, 5), (shade,) * 3).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


@both_kinds
@pytest.mark.slow
def test_decoded_images_reach_torch_from_worker_processes(kind):
    from feedline.torch import Loader

    data = kind(fl.sequence([{**record, "image": png(record["id"])} for record in RECORDS]).shuffle())
    rows, count = data.map(Decode(4)).pack(12, "whole", keep=["image"]), 0
    for batch in Loader(rows.batch(3), workers=2, executor="process"):
        for tokens, positions, images in zip(batch["input_ids"], batch["position_ids"], batch["image"], strict=True):
            assert [image.unique().item() for image in images] == documents_in(tokens, positions)
            assert {(image.shape, str(image.dtype)) for image in images} == {((3, 4, 4), "torch.uint8")}
            count += len(images)
    assert count == 30


@both_kinds
def test_a_record_without_a_kept_field_is_named(kind):
    data = kind(fl.sequence([{"input_ids": [2], "image": None}, {"input_ids": [3]}]))
    with pytest.raises(fl.DataError, match=r"record 1: the record has no field 'image'.*\n.*as None"):
        list(data.pack(4, "whole", keep=["image"]))


@pytest.mark.parametrize(("mode", "name", "remedy"), [("split", "id", "whole"), ("whole", "labels", "rename")])
def test_what_cannot_be_kept_is_refused_at_the_call(mode, name, remedy):
    with pytest.raises(ValueError, match=remedy):
        fl.sequence(RECORDS).pack(8, mode, keep=[name])
