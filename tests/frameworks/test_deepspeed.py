"""ZeRO 1 to 3 on 2 real ranks and on 1, on the bare engine and under Trainer, against plain loops."""

from types import SimpleNamespace

import pytest

from feedline.torch import Loader
from tests.frameworks.regression import Regression, records
from tests.ranks.launch import launch

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

JOB = SimpleNamespace(__module__="tests.frameworks.deepspeed_jobs", __name__="job")  # Only ranks import DeepSpeed.
SET_UPS = [f"{way} {stage}" for way in ("engine", "trainer") for stage in (1, 2, 3)]
RUNS = ["records", "labels"]


def close(values):
    return pytest.approx(values, abs=1e-5)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    return tmp_path_factory.mktemp("two")


@pytest.fixture(scope="module")
def two(saved):
    return launch(JOB, 2, saved)


@pytest.fixture(scope="module")
def one(saved, two):
    return launch(JOB, 1, saved)[0]


@pytest.mark.parametrize("set_up", SET_UPS)
def test_every_record_is_trained_on_once_an_epoch(two, set_up):
    left, right = (rank[f"{set_up} records"]["unbroken"]["seen"] for rank in two)
    first, second = left[:10] + right[:11], left[10:] + right[11:]  # The ranks have 10 and 11 records an epoch.
    assert sorted(first) == sorted(second) == list(range(21))
    assert first != second


@pytest.mark.parametrize("name", RUNS)
@pytest.mark.parametrize("set_up", SET_UPS)
def test_weights_equal_a_plain_loops(two, set_up, name):
    assert two[0][f"{set_up} {name}"]["unbroken"]["weights"] == close(two[0]["plain"][name])


@pytest.mark.parametrize("name", RUNS)
@pytest.mark.parametrize("set_up", SET_UPS)
def test_a_resume_on_2_ranks_or_1_ends_with_the_unbroken_weights(two, one, set_up, name):
    run = two[0][f"{set_up} {name}"]
    assert run["resumed"]["weights"] == run["unbroken"]["weights"]
    assert one[f"{set_up} {name}"]["resumed"]["weights"] == close(run["unbroken"]["weights"])


@pytest.mark.parametrize("set_up", SET_UPS)
def test_a_resume_reads_only_what_is_left(two, one, set_up):
    runs = [rank[f"{set_up} records"] for rank in two]
    left = runs[0]["unbroken"]["seen"][10 + 4 :] + runs[1]["unbroken"]["seen"][11 + 4 :]  # An epoch and a step.
    assert runs[0]["resumed"]["seen"] + runs[1]["resumed"]["seen"] == left
    assert sorted(one[f"{set_up} records"]["resumed"]["seen"]) == sorted(left)


def test_a_loader_works_unprepared(two):
    assert [run["weights"] for run in two[0]["unprepared"]] == [close(two[0]["plain"]["records"])] * 3


def test_a_ramp_with_a_skipped_step_trains_as_a_plain_loop(two):
    found, expected = two[0]["ramped"]
    assert found == close(expected)


def test_a_last_step_too_short_for_the_ranks_counts_its_record_once_under_zero_3(two):
    assert two[0]["short"]["weights"] == close(two[0]["plain"]["short"])


def test_21_records_give_21_results_under_zero_3(two):
    (batch,) = Loader(records(21).batch(21), shard=(0, 1))
    expected = Regression()(batch["image"], batch["label"])
    logits = close(expected["logits"].tolist())
    for rank in two:
        assert rank["evaluated"] == {"trainer": logits, "engine": logits, "loss": close(expected["loss"].item())}


def test_model_parallel_peers_get_the_same_batches(two):
    assert two[0]["peers"] == two[1]["peers"] == [f"{n}.jpg" for n in range(8)]


def test_a_wrong_set_up_says_what_to_change(two):
    assert {remedy: error for remedy, error in two[0]["errors"]["wrong"].items() if remedy not in error} == {}


def test_uneven_steps_and_token_batches_are_accepted(two):
    assert two[0]["errors"]["right"] == [2, 2, 2]


def test_under_accelerate_an_automatic_micro_batch_size_is_filled_in(two):
    assert two[0]["accelerate"]["size"] == 2
    assert two[0]["accelerate"]["weights"] == close(two[0]["plain"]["records"])


def test_under_accelerate_tensor_parallel_peers_get_the_same_records(two):
    assert [rank["accelerate"]["peers"] for rank in two] == [[f"{n}.jpg" for n in range(8)]] * 2


def test_under_accelerate_sequence_parallelism_is_refused(two):
    pytest.importorskip("accelerate", "1.12", reason="Sequence parallelism came with accelerate 1.12")
    assert "Use context parallelism" in two[0]["accelerate"]["refused"]
