"""`feedline.trl` against TRL on a Hugging Face dataset, and against plain loops."""

import json
from contextlib import nullcontext

import pytest

import feedline as fl
from tests.manual.running import run
from tests.manual.stand_ins import for_page
from tests.ranks.launch import launch

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::FutureWarning")]


@pytest.fixture(scope="module")
def jobs():
    pytest.importorskip("accelerate", minversion="1.12")  # As TRL asks.
    from tests.frameworks import trl_jobs

    with trl_jobs.quickly():
        yield trl_jobs


@pytest.fixture(autouse=True)
def _in_the_caller(jobs, request):
    with nullcontext() if "workers" in request.node.name else jobs.no_workers():
        yield


@pytest.fixture(scope="module")
def two_ranks(jobs, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trl")
    return folder, launch(jobs.on_two_ranks, 2, folder)


def close(expected):
    return pytest.approx(expected, rel=1e-4, abs=2e-5)


def batches(loader):
    return [{name: getattr(value, "tolist", lambda v=value: v)() for name, value in batch.items()} for batch in loader]


def shout(record):
    return f"w9 {record['body']}"


SAME_BATCHES = [
    ("SFT", "text", {}),
    ("SFT", "text", {"max_length": 4, "pad_to_multiple_of": 3, "eos_token": "w299"}),
    ("SFT", "text", {"max_length": 4, "truncation_mode": "keep_end"}),
    ("SFT", "text", {"max_length": None, "padding_free": True}),
    ("SFT", "body", {"dataset_text_field": "body"}),
    ("SFT", "body", {"options": {"formatting_func": shout}}),
    ("SFT", "messages", {}),
    ("SFT", "messages", {"assistant_only_loss": True, "max_length": 6}),
    ("SFT", "tools", {}),
    ("SFT", "sharegpt", {}),
    ("SFT", "text of conversations", {}),
    ("SFT", "text of JSON", {}),
    ("SFT", "completion", {}),
    ("SFT", "completion", {"max_length": 6}),
    ("SFT", "completion", {"completion_only_loss": False}),
    ("SFT", "merging", {}),
    ("SFT", "chat completion", {}),
    ("SFT", "chat completion", {"assistant_only_loss": True, "completion_only_loss": False}),
    ("SFT", "tokens", {}),
    ("SFT", "labels", {"max_length": 5}),
    ("SFT", "labels", {"max_length": 5, "dataset_kwargs": {"skip_prepare_dataset": True}}),
    ("SFT", "completion_mask", {}),
    ("SFT", "completion_mask", {"completion_only_loss": True}),
    ("SFT", "assistant_masks", {}),
    ("DPO", "pairs", {"pad_to_multiple_of": 8}),
    ("DPO", "pairs", {"max_length": 6}),
    ("DPO", "pairs", {"max_length": 6, "truncation_mode": "keep_end"}),
    ("DPO", "chat pairs", {}),
    ("DPO", "bare pairs", {}),
    ("DPO", "bare chat pairs", {}),
]


@pytest.mark.filterwarnings("ignore:A prompt is tokenised otherwise")
@pytest.mark.parametrize(("method", "kind", "config"), SAME_BATCHES, ids=lambda value: str(value)[:50].split("<")[0])
def test_batches_are_trls_own(jobs, tmp_path, method, kind, config):
    data = jobs.records(kind, 16)
    config = config | {"per_device_train_batch_size": 1 + 2 * ("padding_free" in config)}
    ours, theirs = (jobs.trainer(method, tmp_path, data, data, stock, **config) for stock in (False, True))
    assert batches(ours.get_train_dataloader()) == batches(theirs.get_train_dataloader()) != []
    assert batches(ours.get_eval_dataloader()) == batches(theirs.get_eval_dataloader())


@pytest.mark.parametrize(("method", "kind"), [("SFT", "chat completion"), ("SFT", "text"), ("DPO", "chat pairs")])
def test_a_processor_gives_trls_batches_of_text(jobs, tmp_path, method, kind):
    import transformers

    images = getattr(transformers, "CLIPImageProcessorPil", None) or transformers.CLIPImageProcessor

    def made(stock):
        processor = transformers.LlavaProcessor(images(), jobs.tokenizer(), chat_template=jobs.TEMPLATE)
        return jobs.trainer(method, tmp_path, jobs.records(kind), None, stock, {"processing_class": processor})

    assert batches(made(False).get_train_dataloader()) == batches(made(True).get_train_dataloader()) != []


@pytest.mark.parametrize("with_lora", [False, True])
@pytest.mark.parametrize(("method", "kind"), [("SFT", "completion"), ("DPO", "pairs")])
def test_training_is_that_of_trl_and_of_a_plain_loop(jobs, tmp_path, method, kind, with_lora):
    data = jobs.records(kind)
    ours, theirs = (
        jobs.trainer(method, tmp_path, data, data[:4], stock, {"peft_config": jobs.lora()} if with_lora else {})
        for stock in (False, True)
    )
    before, plain = jobs.weights_of(ours.model), jobs.plain_loop(method, [data[:4], data[4:]], with_lora)
    assert jobs.trained(ours) == close(jobs.trained(theirs)) != before
    assert jobs.weights_of(ours.model) == close(plain)
    for made in (ours, theirs):
        made.evaluate()
    assert list(map(jobs.figures, ours.state.log_history)) == [
        close(jobs.figures(logs)) for logs in theirs.state.log_history
    ]


@pytest.mark.parametrize(("method", "kind"), [("SFT", "completion"), ("DPO", "pairs")])
def test_hugging_face_datasets_are_handled_as_before(jobs, tmp_path, method, kind):
    from datasets import Dataset

    data = jobs.records(kind)
    ours = jobs.trainer(method, tmp_path, Dataset.from_list(data))
    assert jobs.trained(ours) == jobs.trained(jobs.trainer(method, tmp_path, data, stock=True))
    found = ours.evaluate({"a": Dataset.from_list(data[:4]), "b": fl.sequence(data[:4])})
    assert found["eval_b_loss"] == close(found["eval_a_loss"])


def forms(data):
    import feedline.torch

    return {
        "batched": lambda: data.batch(4),
        "padded": lambda: data.batch(4, "pad"),
        "loader": lambda: feedline.torch.Loader(data.batch(4), loss_weight="labels"),
        "stream": lambda: data.stream(1),
        "batched stream": lambda: data.stream(1).batch(4),
    }


@pytest.mark.parametrize("form", ["batched", "padded", "loader", "stream", "batched stream"])
@pytest.mark.parametrize(("method", "kind"), [("SFT", "completion"), ("DPO", "pairs")])
def test_every_form_of_data_trains_and_evaluates_alike(jobs, tmp_path, method, kind, form):
    records = jobs.records(kind, 7)
    data = forms(fl.sequence(records))[form]()
    config = {"max_steps": 2, "gradient_accumulation_steps": 2, "per_device_train_batch_size": 2}
    ours = jobs.trainer(method, tmp_path, data, data, **config)
    assert jobs.trained(ours) == close(jobs.plain_loop(method, [records[:4], records[4:]]))
    assert jobs.figures(ours.evaluate()) == close(jobs.figures(ours.evaluate(fl.sequence(records).batch(7))))


def tokenised(jobs, records):
    rows = [([jobs.BOS, *jobs.ids(each["prompt"])], [*jobs.ids(each["completion"]), jobs.EOS]) for each in records]
    return fl.sequence([{"input_ids": a + b, "completion_mask": [0] * len(a) + [1] * len(b)} for a, b in rows])


def own_collator(records):
    return fl.Pad(0, "causal")(
        [
            {
                "input_ids": (ids := each["input_ids"]),
                "labels": [i if on else -100 for i, on in zip(ids, each["completion_mask"], strict=True)],
            }
            for each in records
        ]
    )


MASKED = {"completion_only_loss": True}
ONE_STEP = {
    "packing": (lambda data: data, MASKED | {"packing": True, "max_length": 32}),
    "packing, padding_free": (lambda data: data, MASKED | {"packing": True, "max_length": 32, "padding_free": True}),
    "packing a stream": (lambda data: data.stream(1).batch(8), MASKED | {"packing": True, "max_length": 32}),
    "pack": (lambda data: data.pack(32, "whole"), MASKED),
    "pack, which reads the mask itself": (lambda data: data.pack(32, "whole"), {}),
    "pack, batch": (lambda data: data.pack(32, "whole").batch(8), MASKED),
    "Pad": (lambda data: data.batch(8, collate=fl.Pad(0, "causal", 8)), MASKED),
    "Varlen": (lambda data: data.batch(8, collate=fl.Varlen()), MASKED),
    "token batches": (lambda data: data.batch_by_tokens(64, per_step=8), MASKED | {"gradient_accumulation_steps": 8}),
    "own collator": (lambda data: data.batch(8, collate=own_collator), {"max_length": None}),
}


@pytest.mark.parametrize("name", ONE_STEP)
def test_documents_that_share_a_row_or_a_batch_train_as_if_alone(jobs, tmp_path, name):
    records, (arrange, config) = jobs.records("completion"), ONE_STEP[name]
    data = arrange(tokenised(jobs, records))
    ours = jobs.trainer("SFT", tmp_path, data, max_steps=1, per_device_train_batch_size=8, **config)
    assert jobs.trained(ours) == close(jobs.plain_loop("SFT", [records]))


def documents_in(loader):
    found = []
    for batch in batches(loader):
        assert "attention_mask" not in batch
        for row in zip(batch["input_ids"], batch["labels"], batch["position_ids"], strict=True):
            for token, label, position in zip(*row, strict=True):
                found += [[]] * (position == 0)
                found[-1].append((token, label))
    return sorted(document for document in found if set(document) != {(1, -100)})  # Less the padding.


@pytest.mark.parametrize("strategy", ["bfd", "bfd_split"])
def test_packed_rows_hold_trls_documents(jobs, tmp_path, strategy):
    data, config = jobs.records("completion", 20), {"packing": True, "packing_strategy": strategy, "max_length": 12}
    ours, theirs = (jobs.trainer("SFT", tmp_path, data, data, s, eval_packing=False, **config) for s in (False, True))
    assert documents_in(ours.get_train_dataloader()) == documents_in(theirs.get_train_dataloader())
    assert len(ours.get_train_dataloader()) == len(theirs.get_train_dataloader())
    assert batches(ours.get_eval_dataloader()) == batches(theirs.get_eval_dataloader())


def test_wrapped_rows_are_trls_with_their_documents_kept_apart(jobs, tmp_path):
    data, config = jobs.records("tokens"), {"packing": True, "packing_strategy": "wrapped", "max_length": 12}
    config["per_device_train_batch_size"] = 1
    ours, theirs = (
        batches(jobs.trainer("SFT", tmp_path, data, None, s, **config).get_train_dataloader()) for s in (False, True)
    )
    assert [batch["input_ids"] for batch in ours] == [batch["input_ids"] for batch in theirs]
    for batch in ours:
        starts = [place == 0 or token == jobs.BOS for place, token in enumerate(batch["input_ids"][0])]
        assert [position == 0 for position in batch["position_ids"][0]] == starts


def test_the_auxiliary_loss_of_experts_has_trls_weight(jobs, tmp_path, two_ranks):
    theirs = jobs.experts(tmp_path, 1, stock=True)
    assert jobs.experts(tmp_path, 1) == close(theirs)
    assert [results["experts"] for results in two_ranks[1]] == [close(theirs)] * 2


@pytest.mark.parametrize("name", ["3 pairs, shared 2 and 1", "3 pairs, and a filler", "5 completions, and a filler"])
def test_two_ranks_with_uneven_shares_give_the_results_of_one(jobs, tmp_path, two_ranks, name):
    method, kind, count, step = jobs.UNEVEN[name]
    data, alone = jobs.records(kind, count), jobs.uneven(tmp_path, name, 1)
    plain = jobs.plain_loop(method, [data[start : start + step] for start in range(0, count, step)])
    for found in (*(results[name] for results in two_ranks[1]), jobs.uneven(tmp_path, name, 1, accumulate=2)):
        assert found["weights"] == close(plain)
        assert found["logs"] == list(map(close, alone["logs"]))


@pytest.mark.parametrize("name", ["packed", "stream", "pairs"])
def test_lora_stopped_on_two_ranks_resumes_on_one(jobs, tmp_path, two_ranks, name):
    checkpoint = str(two_ranks[0] / name / "checkpoint-2")
    resumed = jobs.with_lora(tmp_path, name, 1, steps=7, resume_from_checkpoint=checkpoint)
    assert resumed == close(jobs.with_lora(tmp_path, name, 1, steps=7))


@pytest.mark.parametrize(
    "config",
    [
        {"loss_type": "dft"},
        {"label_smoothing_factor": 0.1},
        {
            "options": {
                "compute_loss_func": lambda outputs, labels, num_items_in_batch: (
                    outputs.logits[labels >= 0].square().sum() / num_items_in_batch / 99
                )
            }
        },
    ],
    ids=["dft", "smoothing", "compute_loss_func"],
)
def test_other_losses_are_trls_under_accumulation(jobs, tmp_path, config):
    if "label_smoothing_factor" in config:
        pytest.importorskip("transformers", minversion="5.15")  # Before, TRL sums the micro-batches' means.
    data, sizes = jobs.records("completion", 4), {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 2}
    ours, theirs = (jobs.trainer("SFT", tmp_path, data, None, stock, **sizes, **config) for stock in (False, True))
    assert jobs.trained(ours) == close(jobs.trained(theirs))


@pytest.mark.filterwarnings("ignore:The key of pack")  # Of the look at sys.modules.
def test_workers_tokenise_files_without_importing_trl(jobs, tmp_path):
    def format_elsewhere(record):
        import sys

        assert "trl" not in sys.modules
        return record["body"]

    data = jobs.records("body")
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, data)))
    options, config = {"formatting_func": format_elsewhere}, {"packing": True, "max_length": 64}
    ours = jobs.trainer("SFT", tmp_path, fl.jsonl(tmp_path / "a.jsonl"), options=options, dataset_num_proc=1, **config)
    theirs = jobs.trainer("SFT", tmp_path, data, stock=True, dataset_text_field="body", **config)
    assert jobs.trained(ours) == close(jobs.trained(theirs))


def test_a_stored_pass_follows_the_options_and_the_template(jobs, tmp_path):
    data = jobs.records("chat completion", 40)
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, data)))
    counts = set()
    for length, prefix in [(16, ""), (18, ""), (18, "w9 w9 w9 ")]:
        (tmp_path / "chat.jinja").write_text(prefix + jobs.TEMPLATE)
        config = {"max_length": length, "chat_template_path": str(tmp_path / "chat.jinja")}
        ours = jobs.trainer("SFT", tmp_path, fl.jsonl(tmp_path / "a.jsonl"), **config)
        found = batches(ours.get_train_dataloader())
        assert found == batches(jobs.trainer("SFT", tmp_path, data, stock=True, **config).get_train_dataloader())
        counts.add(sum(len(batch["labels"]) for batch in found))
    assert len(counts) == 3


def test_a_mix_masks_each_kind_of_record_by_its_own_rule(jobs, tmp_path):
    kinds = {kind: jobs.records(kind, 2) for kind in ("text", "completion", "messages")}
    mixed = fl.mix({kind: fl.sequence(records) for kind, records in kinds.items()}, size=6)

    def labels(data, stock=False):
        loader = jobs.trainer("SFT", tmp_path, data, stock=stock, per_device_train_batch_size=1).get_train_dataloader()
        return [batch["labels"] for batch in batches(loader)]

    assert sorted(labels(mixed)) == sorted(row for records in kinds.values() for row in labels(records, stock=True))


def test_pairs_of_a_mix_that_truncation_would_empty_count_for_nothing(jobs, tmp_path):
    pairs = jobs.records("pairs", 2)
    long = [pairs[0] | {"prompt": "w9 " * 40}] * 2
    mixed = fl.mix({"short": fl.sequence(pairs), "long": fl.sequence(long)}, size=4)
    sizes = {"per_device_train_batch_size": 1, "gradient_accumulation_steps": 4}
    ours = jobs.trainer("DPO", tmp_path, mixed, max_length=32, **sizes)
    assert jobs.trained(ours) == close(jobs.plain_loop("DPO", [pairs]))


@pytest.mark.parametrize("form", [lambda data: data, lambda data: data.batch(1), lambda data: data.stream(1)])
def test_shuffle_dataset_shuffles(jobs, tmp_path, form):
    data = form(fl.sequence(jobs.records("text")))
    config = {"per_device_train_batch_size": 1, "max_steps": 8}
    plain, shuffled = (
        [batch["input_ids"] for batch in batches(made.get_train_dataloader())]
        for made in (jobs.trainer("SFT", tmp_path, data, shuffle_dataset=on, **config) for on in (False, True))
    )
    assert plain != shuffled
    assert sorted(plain) == sorted(shuffled)


@pytest.mark.parametrize("removes", [True, False])
def test_a_data_collator_gets_trls_records(jobs, tmp_path, removes):
    data, config = jobs.records("completion"), {"remove_unused_columns": removes}

    def collator(records):
        return {name: [record.get(name) for record in records] for name in ("input_ids", "labels", "prompt")}

    ours, theirs = (jobs.trainer("SFT", tmp_path, data, None, stock, **config) for stock in (False, True))
    ours.data_collator = theirs.data_collator = collator
    assert batches(ours.get_train_dataloader()) == batches(theirs.get_train_dataloader())


def test_packed_rows_become_one_row_for_recurrent_layers(jobs, tmp_path):
    model = jobs.model()
    model.config.layer_types = ["linear_attention"]
    rows = fl.sequence(jobs.records("tokens")).pack(8, "whole")
    loader = jobs.trainer("SFT", tmp_path, rows, options={"model": model}).get_train_dataloader()
    assert len(batches(loader)[0]["input_ids"]) == 1 < len(rows)


@pytest.mark.parametrize(("method", "kind", "rows"), [("SFT", "completion", 3), ("DPO", "pairs", 6)])
def test_predictions_have_a_row_for_each_sequence(jobs, tmp_path, method, kind, rows):
    data = jobs.records(kind, 3)
    found = jobs.trainer(method, tmp_path, data).predict(fl.sequence(data))
    [batch] = batches(jobs.trainer(method, tmp_path, data, stock=True).get_train_dataloader())
    assert found.label_ids.tolist() == batch["labels" if method == "SFT" else "input_ids"]
    assert len(found.predictions) == rows


def test_the_page_of_the_manual_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "eval_loss" in run("trl", for_page("trl"))
    assert [path.parts[-3] for path in sorted(tmp_path.glob("*/checkpoint-*/trainer_state.json"))] == ["dpo", "sft"]


def as_is(data):
    return data


def own(data):
    return data.batch(2, collate=own_collator)


SKIPS = {"dataset_kwargs": {"skip_prepare_dataset": True}}
COLLATOR = {"options": {"data_collator": own_collator}}
REFUSED = [
    ("SFT", "text", lambda data: data.map(lambda record: record | {"images": []}), {}, "no vision data"),
    ("DPO", "pairs", lambda data: data.map(lambda record: record | {"image": 1}), {}, "no vision data"),
    ("SFT", "text", as_is, {"completion_only_loss": True}, "completion_only_loss cannot"),
    ("SFT", "text", as_is, {"assistant_only_loss": True}, "assistant_only_loss=True"),
    ("SFT", "text", as_is, {"packing": True, "max_length": None}, "With packing, max_length"),
    ("SFT", "text", as_is, {"packing": True, "packing_strategy": "best"}, "packing_strategy must"),
    ("SFT", "text", as_is, {"truncation_mode": "middle"}, "truncation_mode must"),
    ("SFT", "text", as_is, {"packing": True, "packing_strategy": "wrapped"} | COLLATOR, "data_collator cannot"),
    ("SFT", "text", lambda data: data.repeat(), {"shuffle_dataset": True}, "shuffle_dataset cannot"),
    ("SFT", "text", lambda data: fl.mix({"a": data}), {"shuffle_dataset": True}, "shuffle_dataset cannot"),
    ("SFT", "text", lambda data: fl.Loader(data.batch(2)), {}, "feedline.torch.Loader"),
    ("SFT", "text", lambda data: data[:0], {}, "no records"),
    ("SFT", "text", lambda data: data.map(str), {}, "TRL takes dicts"),
    ("SFT", "tokens", as_is, {"options": {"formatting_func": shout}}, "formatting_func cannot"),
    ("SFT", "tokens", as_is, {"packing": True} | SKIPS, "packing cannot"),
    ("SFT", "completion_mask", as_is, SKIPS, "mask columns but no 'labels'"),
    ("SFT", "tokens", lambda data: data.pack(16), {"max_length": 8}, "max_length cannot"),
    ("SFT", "tokens", lambda data: data.pack(16), {"eval_packing": True}, "eval_packing cannot"),
    ("SFT", "completion_mask", lambda data: data.pack(16), {"completion_only_loss": False}, "=False cannot"),
    ("SFT", "tokens", lambda data: data.pack(16), COLLATOR, "data_collator cannot"),
    ("SFT", "tokens", lambda data: data.batch(2, collate=fl.Pad(0)), COLLATOR, "data_collator cannot"),
    ("SFT", "tokens", lambda data: data.batch_by_tokens(16), {"packing": True}, "packing cannot"),
    ("SFT", "tokens", own, {"pad_to_multiple_of": 8}, "max_length, pad_to_multiple_of cannot"),
    ("DPO", "pairs", own, {}, "max_length cannot"),
    ("DPO", "pairs", lambda data: data.batch(2, collate=fl.Pad(0)), {}, "a pair has two"),
    ("DPO", "pairs", as_is, {"precompute_ref_log_probs": True}, "precompute_ref_log_probs cannot"),
    ("DPO", "pairs", as_is, {"padding_free": True}, "padding_free cannot"),
]


@pytest.mark.parametrize(("method", "kind", "form", "config", "message"), REFUSED, ids=[row[-1] for row in REFUSED])
def test_what_cannot_be_honoured_is_refused_before_training(jobs, tmp_path, method, kind, form, config, message):
    data = form(fl.sequence(jobs.records(kind)))
    with pytest.raises((ValueError, TypeError, fl.DataError), match=message):
        jobs.trainer(method, tmp_path, data, data, **config)


def test_every_packed_row_must_fit_and_not_only_the_first(jobs, tmp_path):
    rows = [{"input_ids": [5] * length, "position_ids": list(range(length))} for length in (3, 9)]
    with pytest.raises(fl.DataError, match="row of 9 tokens is longer than max_length"):
        batches(jobs.trainer("SFT", tmp_path, rows, max_length=6).get_train_dataloader())


def test_data_given_to_evaluate_is_checked_too(jobs, tmp_path):
    made = jobs.trainer("SFT", tmp_path, jobs.records("labels"), **SKIPS)
    with pytest.raises(ValueError, match="completion_mask cannot"):
        made.evaluate(fl.sequence(jobs.records("completion_mask")))


@pytest.mark.parametrize(
    ("method", "kind", "bad", "config", "message"),
    [
        ("SFT", "text", {"text": None}, {}, "no field 'text'"),
        ("SFT", "completion", {"prompt": "w5", "completion": [{"role": "user"}]}, {}, "not some of each"),
        ("SFT", "messages", {"text": "w5"}, {"assistant_only_loss": True}, "no assistant's tokens"),
        ("SFT", "labels", {"input_ids": [5, 6], "labels": [6]}, {}, "'labels' has 1 values for 2 tokens"),
        ("SFT", "tokens", {"input_ids": [[5]]}, {}, "flat list of integers"),
        ("SFT", "text", {"messages": "[]"}, {}, "no field 'text'"),
        ("SFT", "tokens", {"input_ids": [5] * 10, "seq_lengths": [4, 6]}, {"max_length": 9}, "longer than max_length"),
        ("DPO", "pairs", {"prompt": "w5", "chosen": "w6"}, {}, "no field 'rejected'"),
    ],
)
def test_a_bad_record_is_named(jobs, tmp_path, method, kind, bad, config, message):
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, [*jobs.records(kind, 2), bad])))
    with pytest.raises(fl.DataError, match=rf"(?s){message}.*a\.jsonl, line 3"):
        batches(jobs.trainer(method, tmp_path, fl.jsonl(tmp_path / "a.jsonl"), **config).get_train_dataloader())


@pytest.mark.parametrize(
    ("method", "kind", "form", "config"),
    [
        ("SFT", "completion", as_is, {}),
        ("SFT", "completion", as_is, {"packing": True, "max_length": 20}),
        ("SFT", "completion", lambda data: data.stream(1).repeat(1), {"max_steps": 2}),
        ("DPO", "pairs", as_is, {}),
    ],
)
def test_a_last_skip_errors_covers_tokenising(jobs, tmp_path, method, kind, form, config):
    def loaded(data):
        return batches(jobs.trainer(method, tmp_path, form(data), **config).get_train_dataloader())

    good = jobs.records(kind)
    data = fl.sequence([*good[:3], {"prompt": "w5"}, *good[3:]])
    assert loaded(data.skip_errors()) == loaded(fl.sequence(good)) != []
    with pytest.raises(fl.DataError, match=r"past skip_errors\(limit=0\)"):
        loaded(data.skip_errors(limit=0))


def test_an_earlier_skip_errors_is_told_where_it_belongs(jobs, tmp_path):
    data = fl.sequence([*jobs.records("completion"), {"prompt": "w5"}]).skip_errors().map(dict)
    with pytest.raises(fl.DataError, match=r"skip_errors\(\) on the trainer's data, after its maps"):
        batches(jobs.trainer("SFT", tmp_path, data, packing=True).get_train_dataloader())
