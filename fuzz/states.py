"""Damaged states of datasets, mixes and streams, through `load_state_dict` and the first batches after it.

A state is refused, or gives the batches of the sound one. Its position and its mix have no checksum, so where an edit
has made another well-formed one, it only has to run.
"""

import json
from copy import deepcopy
from functools import cache
from itertools import islice

import feedline as fl
from feedline._loader.state import with_cursors_as_text
from fuzz.harness import knobs, pick

WORDS = [b"\xff"]
VALUES = [None, True, False, 0, 1, 2, 3, 7, -1, 1.0, float("nan"), float("inf"), "", "a", "1", "\ud800", [], {}, [1, 2]]
VALUES += [[0, 0], [1, "a", 1], {"a": 1}, {"0": [0, None]}, *(2**n - 1 for n in (20, 31, 32, 33, 53, 61, 62, 63, 64))]
VALUES += [10**5000, "x" * 10**5, "{}", "[" * 10**4, '{"sources": {"a": 1}}', '{"cursors": {"0": 1}, "check": ""}']
VALUES += ["0:1 5:1", "0:0 5:0", "0:2 0:1", "0:2 6:9999999999", "0:2 9999999999999999999:1", "0:2 6:", "0:\u0663 6:1"]
VALUES += ["batch({0: 2})", "batch(2)", "{", [2**62 - 1, 0], [1, 2, 3], [[1], 2]]
_DEEP, _DELETE, _ADD, _NEXT = range(len(VALUES), len(VALUES) + 4)
_BATCHES = 3
_POSITION = ("epoch", "step", "lap", "offset", "micro")


def _numbers(size, start=0):
    return fl.sequence(range(start, start + size)).shuffle()


def _documents(lane, lanes):
    return ({"input_ids": [lane] * (1 + number % 5)} for number in range(40))


def _mix(**options):
    return fl.mix({"a": _numbers(9), "b": _numbers(5, 100)}, {"a": 2, "b": 1}, **options)


def _annealed(first=2, **options):
    sources = {"a": _numbers(9), "b": fl.sequence(range(100, 108)).shuffle(window=1, lanes=2)}
    return fl.mix(sources, {0: {"a": first, "b": 1}, 6: {"a": 1, "b": 3}, 30: {"a": 1, "b": 0}}, **options)


PIPELINES = [
    (_numbers(23).batch(4), {}),
    (_numbers(23).batch(per_shard=4, last="pad"), {"accumulate": 2}),
    (_numbers(23)[2:].repeat(3).batch(4, last="drop").repeat(2), {"steps": 3}),
    (_numbers(23).repeat().batch(4), {}),
    (_mix(size=14).batch(4), {}),
    (_mix(may_change=True).batch(4), {"steps": 5}),
    (_mix(size=14, may_change=True).shuffle().batch(4), {}),
    (_numbers(23).stream(2).batch(4), {"accumulate": 2}),
    (fl.stream(_documents, 2).shuffle(0, 8).pack(4).batch(2), {"steps": 4}),
    (_mix(may_change=True).stream(2).batch(4), {}),
    (_mix().stream(2).batch(4), {"steps": 3}),
    (_numbers(23).batch({0: 2, 5: 4, 30: 6}), {"steps": 3}),
    (_annealed().batch({0: 2, 5: 4}), {"steps": 5, "accumulate": 2}),
    (_annealed(size=14, may_change=True).batch(4), {}),
    (_annealed(may_change=True).stream(2).shuffle(0, 4).batch({0: 2, 5: 4}), {"steps": 4}),
    (_CHANGED := _annealed(may_change=True).batch(3), {"steps": 5}),
]


def seeds():
    return [bytes([number, stop, 3 + stop, 4]) for number in range(len(PIPELINES)) for stop in (0, 3, 6, 11)]


def check(data, folder):
    number, stop, edits = knobs(data, 2)
    saved, expected = _unbroken(number % len(PIPELINES), stop % 8)
    pipeline, options = pick(PIPELINES, number)
    state = json.loads(saved)
    if stop & 8 and isinstance(state["lanes"], dict):
        state = with_cursors_as_text(state, "0")
    for place, value in islice(zip(edits[::2], edits[1::2], strict=False), 6):
        _edit(state, place, value)
    if isinstance(pipeline, fl.Stream) and _is_count(offset := state.get("offset")) and offset > 1000:
        return  # With no cursors there, a stream reads up to its offset, however far that is.
    try:
        found = _resumed(pipeline, options, state)
    except (fl.DataError, fl.StateError) as error:
        if len(str(error)) > 2000:
            raise AssertionError("the message has no bound") from None
        return
    sound = json.loads(saved)
    assert all(_is_count(state[key]) for key in _POSITION), "a malformed position has passed"
    is_in_place = all(state.get(key) == sound.get(key) for key in _POSITION)
    free = {"steps"} if is_in_place else {"steps", "batching"}  # A run may grow, and a ramp's text goes by its place.
    assert all(state["data"][key] == sound["data"][key] for key in sound["data"].keys() - free), "other data has passed"
    if (steps := state["data"]["steps"]) != sound["data"]["steps"]:
        assert steps in range(1, options["steps"]), "other steps have passed"
    elif is_in_place and all(state.get(key) == sound.get(key) for key in ("finished", "mix")):
        assert found == expected, "a damaged state gives other batches"


def _is_count(value):
    return type(value) is int and 0 <= value < 1 << 62


def _resumed(pipeline, options, state):
    with fl.Loader(pipeline, shard=(0, 1), workers=0, **options) as loader:
        loader.load_state_dict(state)
        batches = repr(list(islice(loader, _BATCHES)))
        json.dumps(loader.state_dict())
        return batches


@cache
def _unbroken(number, stop):
    """The state after `stop` batches, and the batches that follow it."""
    pipeline, options = PIPELINES[number]
    with fl.Loader(pipeline, shard=(0, 1), workers=0, **options) as loader:
        if pipeline is _CHANGED:  # Its state then has a count for each lane.
            with fl.Loader(_annealed(1).batch(3), shard=(0, 1), **options) as before:
                before.skip(3)
                loader.load_state_dict(before.state_dict())
        list(islice((batch for _ in range(9) for batch in loader), stop))
        saved = json.dumps(loader.state_dict())
    return saved, _resumed(pipeline, options, json.loads(saved))


def _edit(state, place, knob):
    if not (slots := list(_slots(state))):
        return
    (holder, key), choice = pick(slots, place), knob % (_NEXT + 1)
    if choice == _DELETE:
        del holder[key]
    elif choice == _ADD:
        holder.append(holder[key]) if isinstance(holder, list) else holder.update({f"{key}0": holder[key]})
    elif choice == _NEXT:
        holder[key] = holder[key] + 1 if isinstance(holder[key], int) else [holder[key]]
    elif choice == _DEEP:
        for _ in range(3000):
            holder[key] = [holder[key]]
    else:
        holder[key] = deepcopy(VALUES[choice])


def _slots(holder, depth=0):
    for key in list(holder) if isinstance(holder, dict) else range(len(holder)):
        yield holder, key
        if isinstance(holder[key], dict | list) and depth < 8:
            yield from _slots(holder[key], depth + 1)
