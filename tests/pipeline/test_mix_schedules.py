import itertools
import json
import warnings
from collections import Counter

import numpy as np
import pytest

import feedline as fl
from feedline._plan.keys import derive
from feedline._plan.mixing import deal, whole_weights
from feedline._plan.permutation import permute
from tests.jobs import Job, flat

LANES = 4
KINDS = ["lanes", "stream", *(pytest.param(kind, marks=pytest.mark.slow) for kind in ("dataset", "sized", "streamed"))]
PLAN = {0: {"a": 3, "b": 1, "c": 0}, 37: {"a": 1, "b": 2, "c": 2}, 90: {"a": 0, "b": 0.3, "c": 0.7}}


def source(name, kind):
    data = fl.sequence([f"{name}{n}" for n in range(120)])
    data = data.shuffle(window=1, lanes=LANES) if kind == "lanes" else data.shuffle()
    return data.stream(LANES) if kind == "stream" else data


def mixed(kind, weights, **options):
    data = fl.mix({name: source(name, kind) for name in "abc"}, weights, 48 if kind == "sized" else None, **options)
    return data.stream(LANES) if kind == "streamed" else data


def take(data, steps, **options):
    with Job(data, **options) as job:
        return list(itertools.islice(job.steps(10**6), steps)), job.loaders[0].state_dict()


def assert_each_goes_on(records, kind):
    """Each lane of each source has given its first records, once each."""
    lanes = 1 if kind in ("dataset", "sized") else LANES
    assert len(set(records)) == len(records)
    for name in "abc":
        own = list(source(name, "lanes" if kind == "lanes" else "dataset"))
        for lane in range(lanes):
            given = [record in records for record in own[lane::lanes]]
            assert given == sorted(given, reverse=True)


@pytest.mark.parametrize("lanes", [1, 6])
@pytest.mark.parametrize("equal", [True, False])
def test_many_sources_are_dealt_by_the_first_releases_rule(lanes, equal):
    weights = whole_weights([1] * 200 if equal else np.random.default_rng(0).random(200).tolist())
    turns = sorted(range(200), key=lambda source: -weights[source])
    orders = [permute(np.arange(lanes), lanes, derive("mix", source)).tolist() for source in range(200)]

    def expected(position):
        (nth, lane), total = divmod(position, lanes), sum(weights)
        for source in turns:
            rounding = (2 * orders[source][lane] + 1) * total // (2 * lanes)
            before, after = ((n * weights[source] + rounding) // total for n in (nth, nth + 1))
            if after > before:
                break
            nth, total = nth - before, total - weights[source]
        return source, before * lanes + lane

    for positions in (np.arange(4), 10**15 + 7 * np.arange(120)):
        dealt = deal(positions, weights, lanes)
        found = {index: (source, n) for source, indexes, own in dealt for index, n in zip(indexes, own, strict=True)}
        assert found == dict(enumerate(map(expected, positions.tolist())))


@pytest.mark.parametrize("kind", KINDS)
def test_each_source_goes_on_at_a_change_on_any_ranks(kind):
    data = mixed(kind, PLAN).batch(12)
    steps, _ = take(data, 12)
    assert_each_goes_on(flat(steps), kind)
    for first, last, weights in ((0, 3, PLAN[0]), (4, 7, PLAN[37]), (8, 12, PLAN[90])):
        counts = Counter(record[0] for record in flat(steps[first:last]))
        assert set(counts) == {name for name in weights if weights[name]}
        assert all(abs(counts[name] - counts.total() * w / sum(weights.values())) < 3 for name, w in weights.items())
    assert take(data, 12, shards=2)[0] == steps
    assert take(data, 7, shards=3, state=take(data, 5)[1])[0] == steps[5:]


@pytest.mark.parametrize("kind", ["dataset", "stream"])
def test_the_weights_change_at_the_very_record(kind):
    plan = {0: {"a": 1, "b": 0, "c": 0}, 5: {"a": 0, "b": 1, "c": 0}, 6: {"a": 0, "b": 0, "c": 1}}
    assert "".join(record[0] for record in flat(take(mixed(kind, plan).batch(1), 9)[0])) == "aaaaabccc"


def test_the_order_of_a_schedule_is_pinned():
    sources = {"a": fl.sequence(range(9)), "b": fl.sequence(range(10, 19)).shuffle(window=1, lanes=2)}
    data = fl.mix(sources, {0: {"a": 2, "b": 1}, 5: {"a": 1, "b": 3}, 11: {"a": 1, "b": 1}}, size=16)
    assert list(data) == [13, 1, 0, 3, 2, 18, 14, 5, 11, 15, 4, 17, 12, 7, 6, 16]


def test_an_anneal_of_short_entries_reaches_light_sources_and_can_be_sought():
    plan = {5 * n: {"a": 100 + n, "b": 400 - n, "c": 25} for n in range(300)}
    data = fl.mix({name: fl.sequence([f"{name}{n}" for n in range(1500)]) for name in "abc"}, plan, size=1500)
    last, records = data[1499], data.batch(1500)[0]
    assert last == records[-1]
    for name in "abc":
        own = [record for record in records if record[0] == name]
        assert own == [f"{name}{n}" for n in range(len(own))]
        assert abs(len(own) - sum(5 * weights[name] / 525 for weights in plan.values())) < 12


def test_explain_names_the_records_that_come():
    sources = {name: fl.sequence([f"record {n}, in {name!r}" for n in range(50)]).shuffle() for name in "abc"}
    loader = fl.Loader(fl.mix(sources, PLAN).batch(12), steps=10, workers=0)
    assert [[record.where for record in loader.explain(step).records] for step in range(10)] == list(loader)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("before", [PLAN[0], {0: PLAN[0], 36: PLAN[90], 500: PLAN[37]}], ids=["plain", "schedule"])
def test_a_schedule_may_differ_in_the_future(kind, before):
    head, state = take(mixed(kind, before).batch(12), 3)
    for after in (PLAN, PLAN[0], {0: PLAN[0], 36: PLAN[37]}):
        data = mixed(kind, after).batch(12)
        assert head + take(data, 6, state=state)[0] == take(data, 9)[0]
    with pytest.raises(fl.StateError, match=r"weights from record 35 on were.*\n.*may_change"):
        take(mixed(kind, {0: PLAN[0], 35: PLAN[37]}).batch(12), 1, state=state)


@pytest.mark.parametrize("kind", KINDS)
def test_a_schedule_that_differs_in_the_past_goes_on_if_allowed(kind):
    other = {0: PLAN[37], 20: {"a": 1, "b": 0, "c": 0}, 72: {"a": 0, "b": 1, "c": 1}}
    steps, state = [], None
    for weights, count in ((PLAN, 9), (other, 2), (other, 4), (PLAN, 3), (PLAN[0], 2)):
        more, state = take(mixed(kind, weights, may_change=True).batch(6), count, state=state)
        steps += more
    assert_each_goes_on(flat(steps), kind)
    assert {record[0] for record in flat(steps[9:12])} == {"a"}
    assert {record[0] for record in flat(steps[12:18])} == {"b", "c"}


def test_a_shuffled_mix_has_drawn_its_whole_epoch():
    def data(start):
        return mixed("sized", {0: PLAN[0], start: PLAN[37]}).shuffle().batch(12)

    head, state = take(data(1000), 1)
    assert head + take(data(48), 7, state=state)[0] == take(data(48), 8)[0]
    with pytest.raises(fl.StateError, match="from record 47"):
        take(data(47), 1, state=state)


def documents(first, length):
    return fl.sequence([{"input_ids": [first + n] * length} for n in range(200)])


@pytest.mark.parametrize(("length", "past", "future"), [(2, 60, 100), (40, 2, 12)])
def test_a_packed_mix_counts_the_documents_that_it_has_drawn(length, past, future):
    def data(start):
        plan = {0: {"a": 1, "b": 1}, start: {"a": 0, "b": 1}}
        return fl.mix({"a": documents(1, length), "b": documents(500, length)}, plan).stream(2).pack(8).batch(4)

    head, state = take(data(10**6), 5)
    assert head + take(data(future), 15, state=state)[0] == take(data(future), 20)[0]
    with pytest.raises(fl.StateError, match=f"from record {past}"):
        take(data(past), 1, state=state)


def test_a_change_within_reach_of_a_buffer_is_warned_of():
    def data(start):
        return mixed("stream", {0: PLAN[0], start: PLAN[37]}).shuffle(buffer=64).batch(12)

    head, state = take(data(10**6), 1)
    with pytest.warns(UserWarning, match="record 40 on, and a buffer"):
        take(data(40), 1, state=state)
    with warnings.catch_warnings(action="error"):
        assert head + take(data(80), 12, state=state)[0] == take(data(80), 13)[0]


@pytest.mark.parametrize("kind", ["dataset", "stream"])
@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ({5: PLAN[0]}, "must start at 0"),
        ({0: PLAN[0], -1: PLAN[0]}, "at least 0"),
        ({0: PLAN[0], 1 << 62: PLAN[0]}, "past the limit"),
        ({0: PLAN[0], 9: {"a": 1, "b": -1, "c": 1}}, r"weights\[9\]\['b'\] is -1"),
        ({0: PLAN[0], 9: {"a": 0, "b": 0, "c": 0}}, r"all in weights\[9\] are 0"),
        ({0: PLAN[0], 9: {"a": 1, "b": 1}}, r"weights\[9\].*none for \['c'\]"),
        ({0: PLAN[0] | {"d": 1}}, "names 'd'"),
        ({0: 1}, r"weights\[0\] must be a dict"),
    ],
)
def test_a_bad_schedule_is_refused_at_the_call(kind, weights, message):
    with pytest.raises(ValueError, match=message):
        mixed(kind, weights)


def test_an_empty_source_of_a_later_entry_is_an_error_at_once():
    with pytest.raises(fl.DataError, match="'b' of this mix is empty"):
        fl.mix({"a": fl.sequence([1]), "b": fl.sequence([])}, {0: {"a": 1, "b": 0}, 10**9: {"a": 1, "b": 1}})[0]


@pytest.mark.parametrize("kind", ["dataset", "stream"])
@pytest.mark.parametrize("text", ["0:3 37:1", "0:3 90:1 37:0", "0:3 37:x 90:0", "0:3 37:9999999999 90:0", ""])
def test_a_damaged_schedule_in_a_state_is_refused(kind, text):
    data = mixed(kind, PLAN, may_change=True).batch(4)
    saved = json.dumps(take(data, 1)[1])
    assert '"0:3 37:1 90:0"' in saved
    with pytest.raises(fl.StateError, match="damaged"):
        take(data, 1, state=json.loads(saved.replace('"0:3 37:1 90:0"', f'"{text}"')))


@pytest.mark.parametrize("kind", ["dataset", "stream", "nested"])
def test_a_source_that_starts_again_is_named(kind):
    def data(length, seed):
        sources = {"web": documents(1, 50), "code": documents(300, 50).shuffle(seed), "books": documents(600, 50)}
        rows = {name: each if kind == "dataset" else each.stream(2) for name, each in sources.items()}
        rows = {name: each.pack(length if name == "web" else 64) for name, each in rows.items()}
        inner = fl.mix(rows, dict.fromkeys(rows, 1), may_change=True)
        inner = fl.mix({"all": inner}, {"all": 1}, may_change=True) if kind == "nested" else inner
        return inner.batch(6, collate=lambda rows: [int(row["input_ids"][0]) for row in rows])

    _, state = take(data(64, 0), 3)
    with warnings.catch_warnings(action="error"):
        assert 1 not in flat(take(data(64, 0), 1, state=state)[0])
    with pytest.warns(UserWarning, match=r"start again: 'web'\."):
        steps, later = take(data(128, 0), 1, state=state)
    assert 1 in flat(steps)
    with pytest.warns(UserWarning, match=r"start again: 'code', 'web'\."):
        take(data(128, 1), 1, state=state)
    with warnings.catch_warnings(action="error"):
        take(data(128, 0), 1, state=later)


def test_one_ranks_state_of_a_packed_mix_warns_of_an_edit_that_another_rank_may_have_passed():
    documents = fl.stream(lambda lane, _: itertools.repeat({"input_ids": [1] * (4 if lane else 8)}), 2)

    def loader(start, shard=(0, 1)):
        data = fl.mix({"a": documents, "b": documents}, {0: {"a": 1, "b": 1}, start: {"a": 0, "b": 1}})
        return fl.Loader(data.pack(8).batch(2), steps=99, workers=0, shard=shard)

    def state_of(saver):
        assert len(list(itertools.islice(saver, 5))) == 5
        return saver.state_dict()

    with pytest.raises(fl.StateError, match="from record 16 on"):
        loader(16).load_state_dict(state_of(loader(1000)))
    with pytest.warns(UserWarning, match="lanes of other ranks"):
        loader(16).load_state_dict(state_of(loader(1000, (0, 2))))
    with warnings.catch_warnings(action="error"):
        loader(500).load_state_dict(state_of(loader(1000, (0, 2))))
