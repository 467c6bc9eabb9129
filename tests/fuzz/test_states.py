"""What fuzz/states.py has found."""

from functools import reduce

import pytest

import feedline as fl

NUMBERS = fl.sequence(range(20))
MIX = fl.mix({"a": NUMBERS, "b": NUMBERS[:5]}, {"a": 2, "b": 1}, size=14, may_change=True)


def refusal(data, edit, **options):
    loader = fl.Loader(data.batch(4), shard=(0, 1), **options)
    state = loader.state_dict()
    with pytest.raises(fl.StateError) as caught:
        loader.load_state_dict(state | edit(state))
    assert len(str(caught.value)) < 500
    return str(caught.value)


def nested(depth):
    return reduce(lambda inner, _: [inner], range(depth - 1), [])


@pytest.mark.parametrize("key", ["version", "epoch", "lanes", "data"])
@pytest.mark.parametrize("value", [lambda: 10**5000, lambda: "\ud800" * 999, lambda: [0] * 10**5, lambda: nested(199)])
def test_any_value_can_be_shown(key, value):
    assert key in refusal(NUMBERS, lambda _: {key: value()})


@pytest.mark.parametrize("text", ["", "[]", "{}", '{"sources": 1}', "[" * 10**4, "1" * 10**4], ids=range(6))
def test_damaged_json_text_is_refused(text):
    assert "'lanes'" in refusal(MIX, lambda _: {"lanes": text})
    assert "'lanes'" in refusal(NUMBERS.stream(2), lambda _: {"lanes": {"shards": {"0": text}}})


def test_nesting_has_a_limit():
    assert "200 levels" in refusal(NUMBERS, lambda _: {"epoch": nested(200)})


def test_a_streams_lap_must_fit_its_epoch():
    assert "lap" in refusal(NUMBERS.stream(2), lambda _: {"lap": 1 << 40}, steps=3)


@pytest.mark.parametrize(("a", "b", "gone"), [(0, 0, 1), (1 << 61, 1 << 61, 0), (2, 1, 1)])
def test_weights_that_no_mix_has_are_refused(a, b, gone):
    def edit(state):
        was = state["mix"]["sources"]
        sources = {"a": [a, *was["a"][1:]], "b": [b, *was["b"][1:]], "gone": [gone, "", 0]}
        return {"mix": {"start": 0, "sources": sources}}

    assert "damaged" in refusal(MIX, edit)


def test_a_mix_cannot_change_past_the_largest_position():
    changed = {"start": 0, "sources": {"a": [1, "other", 0]}}
    assert "damaged" in refusal(MIX, lambda _: {"lap": 1 << 61, "mix": changed})


def test_a_long_name_is_cut_short():
    changed = {"start": 0, "sources": {"x" * 10**5: [1, "other", 0]}}
    assert "its sources were" in refusal(fl.mix({"a": NUMBERS}, size=8), lambda _: {"mix": changed})
