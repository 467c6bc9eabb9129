"""A mix tells its sources apart: `tag=`, and the statistics by source."""

import itertools
from collections import Counter

import numpy as np
import pytest

import feedline as fl
from tests.jobs import Job, flat

NAMES = {1: "a", 2: "b"}
WEIGHTS = {"a": 2, "b": 1}
KINDS = ["dataset", *(pytest.param(kind, marks=pytest.mark.slow) for kind in ("sized", "stream"))]


def documents(token):
    """Each token tells its source, and is ten times as large at the start of a document."""
    return fl.sequence([{"input_ids": [10 * token] + [token] * (n * token % 7)} for n in range(23)]).shuffle()


def mixed(kind, each=lambda data: data, **options):
    sources = {name: documents(token) for token, name in NAMES.items()}
    sources = {name: each(data.stream(2) if kind == "stream" else data) for name, data in sources.items()}
    return fl.mix(sources, WEIGHTS, **options, **({"size": 21} if kind == "sized" else {}))


def take(data, steps, **options):
    with Job(data, **options) as job:
        return flat(itertools.islice(job.steps(10**6), steps)), job.loaders


def name_of(tokens):
    return NAMES[int(str(tokens[0])[0])]


def doubled(record):
    return {"input_ids": record["input_ids"] * 2}


def same(record):
    return record


def two_lanes(data):
    return data.stream(2)


TAGGED = {
    "padded": lambda kind: mixed(kind, tag="source").batch(6, collate=fl.Pad(0)),
    "packed before": lambda kind: mixed(kind, lambda data: data.pack(8), tag="source").batch(6),
    "mapped after": lambda kind: mixed(kind, tag="source").map(same).batch(6, collate=list),
    "by tokens": lambda kind: two_lanes(mixed(kind, tag="source")).batch_by_tokens(16),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", TAGGED)
def test_a_tag_names_each_records_source(kind, name):
    records, _ = take(TAGGED[name](kind), 4)
    assert [record["source"] for record in records] == [name_of(record["input_ids"]) for record in records]


@pytest.mark.parametrize("kind", ["dataset", "stream"])
def test_packing_keeps_a_tag_if_asked_to(kind):
    data = two_lanes(mixed(kind, tag="source"))
    assert "source" not in next(iter(data.pack(8)))
    for row in itertools.islice(data.pack(16, "whole", keep=["source"]), 8):
        assert row["source"] == [NAMES[token // 10] for token in row["input_ids"] if token >= 10]


@pytest.mark.parametrize("kind", ["dataset", "stream"])
def test_a_tag_changes_neither_the_sources_nor_the_state(kind):
    (plain, [first]), (tagged, [second]) = (take(mixed(kind, tag=tag).batch(6, collate=list), 9) for tag in (None, "s"))
    assert first.state_dict() == second.state_dict()
    assert plain == [{"input_ids": record["input_ids"]} for record in tagged]


@pytest.mark.parametrize("then", [same, two_lanes])
@pytest.mark.parametrize(("record", "message"), [({"source": 1}, "already has a field 'source'"), (3, "type int")])
def test_a_record_that_cannot_take_a_tag_is_named(then, record, message):
    with pytest.raises(fl.DataError, match=f"record 0, in 'a': .*{message}"):
        next(iter(fl.mix({"a": then(fl.sequence([record]))}, {"a": 1}, tag="source")))
    with pytest.raises(TypeError, match="name of a field"):
        mixed("dataset", tag=True)


COUNTED = {
    "padded": lambda kind: mixed(kind).batch(6, "pad", collate=fl.Pad(0)),
    "longer after": lambda kind: mixed(kind).map(doubled).batch(6, collate=fl.Pad(0)),
    "padded before": lambda kind: mixed(kind, lambda data: data.map(with_padding)).batch(6),
    "split before": lambda kind: mixed(kind, lambda data: data.pack(32)).batch(6),
    "whole before": lambda kind: mixed(kind, lambda data: data.pack(30, "whole").select("input_ids")).batch(6),
    "whole before, streamed": lambda kind: two_lanes(mixed(kind, lambda data: data.pack(30, "whole"))).batch(6),
    "by tokens": lambda kind: two_lanes(mixed(kind)).batch_by_tokens(16),
    "truncated": lambda kind: two_lanes(mixed(kind)).batch_by_tokens(4, too_long="truncate"),
    "filtered": lambda kind: two_lanes(mixed(kind)).filter(lambda row: len(row["input_ids"]) == 3).batch(6),
    "split after": lambda kind: two_lanes(mixed(kind)).pack(5).batch(6),
    "whole after": lambda kind: two_lanes(mixed(kind)).pack(30, "whole").map(same).shuffle(buffer=4).batch(6),
}


def with_padding(record):
    tokens = (record["input_ids"] + [0] * 7)[:7]
    return {"input_ids": tokens, "attention_mask": [int(token > 0) for token in tokens]}


def assert_counts_what_came(data, by_documents, **options):
    rows, loaders = take(data, 7, **options)
    rows = [row["input_ids"] for row in rows if row.get("valid", True)]
    tokens = [token for token in flat(rows) if token]
    records = [[token] for token in tokens if token >= 10] if by_documents else rows
    stats = [loader.stats() for loader in loaders]
    assert sum((Counter(each.records_by_source) for each in stats), Counter()) == Counter(map(name_of, records))
    assert sum((Counter(each.tokens_by_source) for each in stats), Counter()) == Counter(name_of([t]) for t in tokens)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", COUNTED)
def test_statistics_count_what_each_source_has_delivered(kind, name):
    assert_counts_what_came(COUNTED[name](kind), name in ("split after", "whole after"), shards=2, workers=1)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["sized", "stream"])
def test_statistics_and_tags_come_from_worker_processes(kind):
    data = mixed(kind, lambda data: data.pack(30, "whole"), tag="source").map(same).batch(6)
    assert_counts_what_came(data, False, workers=1, executor="process")


def test_a_stand_in_counts_for_its_own_source_and_an_inner_mix_for_its_name():
    bad = fl.sequence([0]).map(lambda n: 1 // n)
    inner = fl.mix({"x": fl.sequence([1]), "y": fl.sequence([1])})
    data = fl.mix({"bad": bad, "inner": inner}, {"bad": 1, "inner": 1}, size=8).skip_errors().batch(8)
    assert take(data, 1)[1][0].stats().records_by_source == {"inner": 8}


@pytest.mark.parametrize("then", [same, two_lanes])
def test_a_loader_without_a_mix_has_no_sources(then):
    stats = take(then(documents(1)).pack(8, "whole").batch(2), 3)[1][0].stats()
    assert (stats.records_by_source, stats.tokens_by_source) == ({}, {})
    assert "source" not in str(stats)
    assert fl.Stats(2, 4, 1.0, 0.5, 0.1, {"read": 1.0}, 0, 0, 0, "caller").records_by_source == {}


def test_printed_statistics_shorten_many_sources():
    sources = {f"s{n}\x1b": fl.sequence([{"input_ids": np.ones(n + 1, int)}]) for n in range(100)}
    text = " ".join(str(take(fl.mix(sources).batch(100, collate=list), 2)[1][0].stats()).split())
    assert r"By source: s99\x1b 2 records 1.0% 200 tokens 2.0% s98" in text
    assert "89 others 178 records 89.0% 8,010 tokens 79.3% Workers" in text


@pytest.mark.parametrize("then", [same, two_lanes, lambda data: two_lanes(data).pack(16)])
def test_a_mix_inside_concat_is_not_counted_by_source(then):
    rows, [loader] = take(then(fl.concat([mixed("sized"), documents(3)])).batch(8, collate=fl.Pad(0)), 6)
    assert any(30 in row["input_ids"] for row in rows)
    assert loader.stats().records_by_source == {}


def test_a_mask_for_each_of_several_choices_does_not_stop_a_mix():
    choices = fl.sequence([{"input_ids": [np.arange(3)] * 2, "attention_mask": [np.ones(3)] * 2}])
    assert take(fl.mix({"a": choices}).batch(4, collate=list), 1)[1][0].stats().records_by_source == {"a": 4}
