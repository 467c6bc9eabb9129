"""Bad files get the errors and the stand-ins of the other back ends."""

from itertools import islice

import pytest

import feedline as fl
from feedline.vision import Decode
from tests.dali.data import joined, write_list

pytestmark = pytest.mark.slow

DAMAGE = {
    "empty": lambda data: b"",
    "truncated": lambda data: data[: len(data) * 3 // 4],
    "damaged": lambda data: data.replace(b"\xff\xdb", b"\xff\xfe"),  # With no quantisation tables: only decoding tells.
}
BAD = dict(zip((7, 23, 24), DAMAGE, strict=True))


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    listing = write_list(tmp_path_factory.mktemp("bad"), 50)
    for number, cause in BAD.items():
        file = listing.with_name(f"{number}.jpg")
        file.write_bytes(DAMAGE[cause](file.read_bytes()))
    listing.with_name("40.jpg").unlink()
    return fl.file_list(listing)


@pytest.mark.parametrize(("number", "cause"), [*BAD.items(), (40, "cannot open")])
def test_an_error_names_the_file_each_time_that_it_is_asked_for(dali, records, number, cause):
    batches = iter(dali.Loader(records[number : number + 1].map(Decode(8)).batch(1)))
    for _ in range(2):
        with pytest.raises(fl.DataError, match=rf"(?s){number}\.jpg.*{cause}.*skip_errors"):
            next(batches)


def test_an_oversized_image_is_refused_from_its_header(dali, records):
    with pytest.raises(fl.DataError, match=r"0\.jpg.*40 x 36 pixels"):
        list(dali.Loader(records[:1].map(Decode(8, max_pixels=1000)).batch(1)))


def test_stand_ins_are_those_of_the_other_back_ends_on_any_split_and_after_a_resume(dali, records):
    data = records.shuffle().map(Decode(8, crop="random")).skip_errors().batch(10)
    loader = dali.Loader(data)
    whole = list(loader)
    assert joined(whole, "label") == joined(fl.Loader(data), "label")
    assert loader.stats().skipped == 4

    list(islice(stopped := dali.Loader(data), 1))
    shards = [dali.Loader(data, shard=(n, 2)) for n in range(2)]
    for shard in shards:
        shard.load_state_dict(stopped.state_dict())
    assert joined([batch for step in zip(*shards, strict=True) for batch in step], "image") == joined(
        whole[1:], "image"
    )


def test_the_limit_holds_for_what_only_dali_finds(dali, records):
    with pytest.raises(fl.DataError, match="limit"):
        list(dali.Loader(records[20:30].map(Decode(8)).skip_errors(limit=1).batch(10)))


def test_a_users_graph_names_and_skips_what_it_fails_on(dali, records):
    from nvidia.dali import fn

    def graph(image):
        return {"image": fn.resize(fn.decoders.image(image), size=[8, 8])}

    with pytest.raises(fl.DataError, match=r"7\.jpg.*DALI fails on it"):
        list(dali.Loader(records[:10].batch(10), graph))
    expected = fl.Loader(records.map(Decode(8)).skip_errors().batch(10))
    assert joined(dali.Loader(records.skip_errors().batch(10), graph), "label") == joined(expected, "label")
