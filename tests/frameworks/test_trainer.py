"""Trainer on 2 real ranks and on 1, against plain loops."""

import pytest
import torch

from feedline.torch import Loader
from tests.frameworks.regression import Regression, plain_weights, records, weights
from tests.ranks.launch import launch

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

RUNS = ["64 ids", "a record a rank", "uneven batches", "a loader", "endless", "tokens", "11 and 101 tokens"]


def close(values):
    return pytest.approx(values, abs=1e-5)


@pytest.fixture(scope="module")
def jobs():
    from tests.frameworks import trainer_jobs

    return trainer_jobs


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    return tmp_path_factory.mktemp("two")


@pytest.fixture(scope="module")
def two(jobs, saved):
    return launch(jobs.job, 2, saved, saved)


@pytest.fixture(scope="module")
def one(jobs, saved, two, tmp_path_factory):
    return launch(jobs.job, 1, tmp_path_factory.mktemp("one"), saved)[0]


def test_every_record_is_trained_on_once_an_epoch(two):
    for seen in ([rank["unbroken"]["64 ids"]["seen"] for rank in two], [rank["stock"] for rank in two]):
        assert sorted(seen[0][:32] + seen[1][:32]) == sorted(seen[0][32:] + seen[1][32:]) == list(range(64))
        assert seen[0][:32] != seen[0][32:]


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("64 ids", records(64).shuffle(42).batch(8)),
        ("a record a rank", records(21).shuffle(42).batch(4)),
        ("uneven batches", records(19).shuffle().batch(7)),
    ],
)
def test_weights_equal_a_plain_loops(two, name, data):
    assert two[0]["unbroken"][name]["weights"] == close(plain_weights(data, epochs=2))


@pytest.mark.parametrize("name", RUNS)
def test_a_resume_on_2_ranks_or_1_ends_with_the_unbroken_weights(two, one, name):
    unbroken = two[0]["unbroken"][name]
    assert two[0]["resumed"][name]["weights"] == unbroken["weights"]
    assert one["resumed"][name]["weights"] == close(unbroken["weights"])
    assert one["unbroken"][name]["weights"] == close(unbroken["weights"])


def test_a_resume_reads_nothing_again(two):
    assert two[1]["resumed"]["64 ids"]["seen"] == two[1]["unbroken"]["64 ids"]["seen"][3 * 4 :]


def test_one_batch_two_accumulation_steps_and_two_ranks_agree(one):
    assert one["accumulated"] == close(one["unbroken"]["11 and 101 tokens"]["weights"])


@pytest.mark.parametrize(
    "name", ["tagger", "ignores the count", "needs the count", "a function", "ranks count alone", "varlen"]
)
def test_the_gradient_is_the_steps_mean_whoever_computes_the_loss(jobs, two, one, name):
    model, data = jobs.tagger() if name == "tagger" else jobs.language_model(), jobs.DOCUMENTS.select("input_ids")
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for batch in Loader(data.batch(10, collate=jobs.CAUSAL), shard=(0, 1)):
        optimizer.zero_grad()
        model(**batch).loss.backward()
        optimizer.step()
    (everything,) = Loader(data.batch(21, collate=jobs.CAUSAL), shard=(0, 1))
    for report in (rank["by loss"][name] for rank in (one, *two)):
        assert report["weights"] == close(weights(model))
        assert report["eval_loss"] == close(model(**everything).loss.item())
        for loop in ("train", "eval"):
            assert round(report[f"{loop}_samples_per_second"] * report[f"{loop}_runtime"]) == 21


def test_ranks_with_batches_of_other_shapes_train(two):
    assert two[0]["shapes"] == 2


def test_a_data_collator_gets_the_records_under_their_own_names(one):
    assert one["collated"] == close(one["unbroken"]["64 ids"]["weights"])


def test_throughput_counts_the_records_trained_on(two):
    for run, count in (("unbroken", 2 * 19), ("resumed", 19)):
        metrics = two[0][run]["uneven batches"]["metrics"]
        assert metrics["train_samples_per_second"] * metrics["train_runtime"] == pytest.approx(count, abs=0.01)


@pytest.mark.parametrize(("name", "size"), [("21 records", 21), ("padded", 21), ("label_ids", 21), ("1 record", 1)])
def test_predictions_and_loss_are_those_of_one_batch(two, one, name, size):
    (batch,) = Loader(records(size).batch(size), shard=(0, 1))
    expected = Regression()(batch["image"], batch["label"])
    for report in (rank["evaluated"][name] for rank in (one, *two)):
        assert report["first"] == close(expected["logits"].tolist())
        assert [report["eval_a_loss"], report["test_loss"]] == close([expected["loss"].item()] * 2)
        assert (report["eval_a_count"], report["eval_a_last"]) == (size, close(batch["label"][-1].item()))


@pytest.mark.parametrize("name", ["documents", "tokens"])
def test_a_language_models_results_are_in_order_and_its_loss_is_over_all_tokens(jobs, two, one, name):
    (batch,) = Loader(jobs.DOCUMENTS.select("input_ids").batch(21, collate=jobs.CAUSAL), shard=(0, 1))
    with torch.no_grad():
        expected = jobs.language_model()(**batch)
    for report in (rank["evaluated"][name] for rank in (one, *two)):
        assert report["first"] == close(expected.logits[:, 1, 0].tolist())
        assert report["eval_a_loss"] == close(expected.loss.item())
        assert report["eval_a_last"] == batch["labels"][-1].max()


def test_records_are_counted_whatever_shape_a_collator_gives_their_fields(jobs, two, one):
    model, rows = jobs.OnPatches(), [{"patches": patches, "label": 1.0} for patches in jobs.PATCHES]
    loss, optimizer = model(**jobs.join_patches(rows))["loss"].item(), torch.optim.SGD(model.parameters(), 1e-3)
    for step in (rows[:4], rows[4:]):
        optimizer.zero_grad()
        model(**jobs.join_patches(step))["loss"].backward()
        optimizer.step()
    for report in (rank["patches"] for rank in (one, *two)):
        assert (report["sums"], report["patches"]) == ([sum(each) for each in jobs.PATCHES], list(range(1, 12)))
        assert (report["test_losses"], report["test_loss"]) == (5, close(loss))
        assert report["scale"] == close(model.scale.item())


def test_metrics_by_batch_get_their_last_call(two):
    assert two[0]["evaluated"]["by batch"]["eval_count"] == 21


def test_the_mixin_generates_under_seq2seq_trainer(two, one):
    assert len(one["generated"]["tokens"]) == 5
    assert two[0]["generated"] == {"tokens": one["generated"]["tokens"], "loss": close(one["generated"]["loss"])}


def test_a_wrong_set_up_says_what_to_change(one):
    assert {remedy: error for remedy, error in one["errors"].items() if remedy not in error} == {}
