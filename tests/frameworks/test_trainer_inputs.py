"""What Trainer makes of records on one rank: packed rows, bad labels, collators and the search for a batch size."""

import itertools
import json
import os
import sys
import time
import warnings

import pytest
import torch

import feedline as fl
from feedline.torch import Loader
from feedline.vision import Decode, Views
from tests.frameworks.regression import Regression, plain_weights, records, weights
from tests.tokens import WORDS, random_documents

pytestmark = pytest.mark.slow

TOKENS = [[2, *tokens] for tokens in random_documents(12, longest=10)]
DOCUMENTS = fl.sequence([{"input_ids": tokens} for tokens in TOKENS])
PACKED = DOCUMENTS.pack(24, "whole")


@pytest.fixture(scope="module")
def jobs():
    from tests.frameworks import trainer_jobs

    return trainer_jobs


@pytest.fixture(scope="module")
def tokenizer():
    import tokenizers
    import transformers

    words = tokenizers.models.WordLevel({str(number): number for number in range(WORDS)}, "1")
    return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizers.Tokenizer(words), pad_token="0")


@pytest.fixture
def trainer_of(jobs, tmp_path):
    def make(model, data=None, tokenizer=None, collator=None, kind=jobs.Trainer, **options):
        args = jobs.arguments(tmp_path, **{"num_train_epochs": 1, "save_strategy": "no"} | options)
        return kind(model, args, collator, data, processing_class=tokenizer)

    return make


def sharp_model(jobs, attention="sdpa"):
    """Its large weights make the loss depend on what each token attends to."""
    return jobs.language_model(initializer_range=0.5, attn_implementation=attention)


def separate_loss(model):
    """The mean over all labels, with each document in a call of its own."""
    rows = [torch.tensor([tokens]) for tokens in TOKENS]
    return sum(model(row, labels=row).loss * (row.numel() - 1) for row in rows) / sum(row.numel() - 1 for row in rows)


PACKINGS = {
    "a dataset": PACKED,
    "a stream": DOCUMENTS.stream(1).pack(24, "whole"),
    "one row": DOCUMENTS.pack(200),
    "a mix": fl.mix({"a": PACKED}, size=len(PACKED)),
    "a cache": PACKED.cache(version="1"),
    "a map": PACKED.map(lambda row: {**row, "name": "x"}),
    "stored rows": fl.sequence([{name: values.tolist() for name, values in row.items()} for row in PACKED]),
    "batched": PACKED.batch(64),
    "varlen": DOCUMENTS.batch(64, collate=fl.Varlen()),
}


@pytest.mark.parametrize("name", PACKINGS)
def test_packed_documents_have_the_loss_of_separate_ones(jobs, trainer_of, tokenizer, name):
    expected = separate_loss(sharp_model(jobs)).item()
    for attention, has_cache in itertools.product(("eager", "sdpa"), (False, True)):
        trainer = trainer_of(model := sharp_model(jobs, attention), tokenizer=tokenizer)
        model.config.use_cache = has_cache  # Trainer turns it off by default only from transformers 5.
        assert trainer.evaluate(PACKINGS[name])["eval_loss"] == pytest.approx(expected, abs=1e-5)
        assert model.config.use_cache is has_cache


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
def test_packed_documents_train_as_separate_ones_whatever_columns_a_subclass_keeps(
    jobs, trainer_of, tokenizer, attention
):
    class OwnColumns(jobs.Trainer):
        def _set_signature_columns_if_needed(self):
            self._signature_columns = ["input_ids", "labels"]

    plain = sharp_model(jobs, attention)
    separate_loss(plain).backward()
    torch.optim.SGD(plain.parameters(), 0.1).step()
    for kind in (jobs.Trainer, OwnColumns):
        trainer = trainer_of(model := sharp_model(jobs, attention), PACKED, tokenizer, kind=kind)
        model.config.use_cache = True
        assert trainer.train().global_step == 1
        assert weights(model) == pytest.approx(weights(plain), abs=1e-5)


def flash_attention(module, query, key, value, mask, cu_seq_lens_q=None, **_):
    """As transformers calls the GPU kernel for several rows: it heeds the documents' bounds, and not the positions."""
    rows, _, width, _ = query.shape
    bounds = torch.arange(rows + 1) * width if cu_seq_lens_q is None else cu_seq_lens_q
    documents = [each.transpose(0, 1).flatten(1, 2).split(bounds.diff().tolist(), 1) for each in (query, key, value)]
    attend = torch.nn.functional.scaled_dot_product_attention
    attended = torch.cat([attend(*each, is_causal=True) for each in zip(*documents, strict=True)], 1)
    return attended.transpose(0, 1).unflatten(0, (rows, width)), None


def test_flash_attention_gets_the_bounds_of_packed_documents(jobs, trainer_of, monkeypatch):
    from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

    class Closed(torch.nn.Module):
        def __init__(self, inner):
            super().__init__()
            self.inner = inner

        def forward(self, input_ids, position_ids, labels):
            return self.inner(input_ids, position_ids=position_ids, labels=labels)

    expected = separate_loss(model := sharp_model(jobs)).item()
    monkeypatch.setitem(ALL_ATTENTION_FUNCTIONS._global_mapping, "flash_attention_2", flash_attention)
    model.config._attn_implementation = "flash_attention_2"
    with pytest.warns(UserWarning, match="Flash attention needs the bounds"):
        assert trainer_of(Closed(model)).evaluate(PACKED)["eval_loss"] != pytest.approx(expected, abs=1e-3)
    assert trainer_of(model).evaluate(PACKED)["eval_loss"] == pytest.approx(expected, abs=1e-5)
    assert trainer_of(model, PACKED).train().training_loss == pytest.approx(expected, abs=1e-5)


def test_a_decoder_whose_name_does_not_tell_its_loss_gets_the_mean_over_shifted_labels(jobs, trainer_of):
    import transformers

    class Tuned(transformers.LlamaForCausalLM):
        pass

    gpt2 = transformers.GPT2LMHeadModel(transformers.GPT2Config(vocab_size=WORDS, n_embd=8, n_layer=1, n_head=2))
    data = fl.sequence([{"input_ids": tokens, "labels": tokens} for tokens in TOKENS]).batch(5, collate=fl.Pad(0))
    for model in (gpt2.eval(), Tuned(sharp_model(jobs).config)):
        assert trainer_of(model).evaluate(data)["eval_loss"] == pytest.approx(separate_loss(model).item(), abs=1e-5)


def test_plain_documents_are_still_padded_by_the_tokenizer(jobs, trainer_of, tokenizer):
    model = jobs.tagger()
    predicted = trainer_of(model, tokenizer=tokenizer, per_device_eval_batch_size=12).predict(DOCUMENTS).predictions
    assert predicted == pytest.approx(model(**tokenizer.pad(list(DOCUMENTS), return_tensors="pt")).logits.detach())


def test_packed_documents_that_would_attend_to_each_other_get_a_warning(jobs, trainer_of, tokenizer):
    import transformers

    class NoPositions(Regression):
        def forward(self, input_ids, labels):
            return {"loss": self.line.bias.sum()}

    masking = transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False)
    with pytest.warns(UserWarning, match="have an attention_mask"):
        trainer_of(sharp_model(jobs), collator=masking).evaluate(PACKED)
    first_is_long = fl.sequence([{"input_ids": [3] * length} for length in (8, 4, 4)]).pack(8)
    with pytest.warns(UserWarning, match="have an attention_mask"):
        trainer_of(sharp_model(jobs), collator=masking, per_device_eval_batch_size=1).evaluate(first_is_long)
    for each in (None, tokenizer):
        with pytest.warns(UserWarning, match="no position_ids argument"):
            trainer_of(NoPositions(), tokenizer=each).evaluate(PACKED)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*attend to each other")
        trainer_of(sharp_model(jobs), tokenizer=tokenizer).evaluate(PACKED)


def classifier():
    import transformers

    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    return transformers.BertForSequenceClassification(transformers.BertConfig(vocab_size=WORDS, **sizes, num_labels=3))


@pytest.mark.parametrize(("label", "found"), [(None, "a null"), ("cat", "the text 'cat'")])
@pytest.mark.parametrize("way", ["unbatched", "alone", "tokenizer", "batched", "tokens", "stream"])
def test_a_label_that_is_no_number_is_an_error_that_names_its_record(
    trainer_of, tokenizer, tmp_path, way, label, found
):
    rows = [{"input_ids": [2, 3, 4], "label": label if number == 2 else 1, "name": None} for number in range(4)]
    (path := tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    data = fl.jsonl(path)
    data = {
        "batched": data.batch(4),
        "tokens": data.batch_by_tokens(64),
        "stream": Loader(data.stream(1).batch(4), workers=0),
    }.get(way, data)
    sizes = {f"per_device_{loop}_batch_size": 1 if way == "alone" else 8 for loop in ("train", "eval")}
    trainer = trainer_of(classifier(), data, tokenizer if way == "tokenizer" else None, max_steps=4, **sizes)
    for run in (trainer.train, lambda: trainer.predict(data)):
        with pytest.raises(fl.DataError, match=rf"rows\.jsonl, line 3: 'labels?' holds {found}, .*\n.*filter\(\)"):
            run()


def test_a_model_that_takes_text_labels_still_gets_them(trainer_of):
    class OnText(Regression):
        def forward(self, pixel_values, labels):
            return super().forward(pixel_values, torch.tensor([float(label) for label in labels]))

    data = fl.sequence([{**record, "label": str(record["label"])} for record in records(8)]).batch(4)
    trainer_of(model := OnText(), data).train()
    assert weights(model) == pytest.approx(plain_weights(records(8).batch(4), epochs=1), abs=1e-6)


class OutOfMemoryAbove5(Regression):
    def __init__(self):
        super().__init__()
        self.sizes = []

    def forward(self, pixel_values, labels=None):
        self.sizes.append(len(labels))
        if len(labels) > 5:
            raise RuntimeError("CUDA out of memory.")
        return super().forward(pixel_values, labels)


def test_auto_find_batch_size_shrinks_the_batch(trainer_of):
    trainer_of(model := OutOfMemoryAbove5(), records(20), auto_find_batch_size=True).train()
    assert model.sizes == [8, 7, 6, 5, 5, 5, 5]
    assert weights(model) == pytest.approx(plain_weights(records(20).shuffle(42).batch(5), epochs=1), abs=1e-6)


def test_auto_find_batch_size_says_that_it_cannot_shrink_batched_data(trainer_of):
    with pytest.raises(ValueError, match="leave the data unbatched"):
        trainer_of(model := OutOfMemoryAbove5(), records(20).batch(8), auto_find_batch_size=True).train()
    assert model.sizes == [8]


class Reporting(Regression):
    """Predicts where each record was collated, and whether that process had imported Trainer."""

    def forward(self, pixel_values, labels=None):
        self.seen += pixel_values.long().tolist()
        return {"loss": self.line.bias.sum()}


def reporting_collator(seconds):
    def collate(rows):
        import numpy as np

        time.sleep(seconds)
        facts = [[row["image"][0], os.getpid(), "transformers.trainer" in sys.modules] for row in rows]
        return {"pixel_values": np.array(facts, np.int64), "labels": np.zeros(len(rows))}

    return collate


def test_a_short_evaluation_with_a_collator_starts_no_process(trainer_of):
    trainer_of(model := Reporting(), collator=reporting_collator(0), per_device_eval_batch_size=2).evaluate(records(12))
    assert model.seen == [[number, os.getpid(), True] for number in range(12)]


def test_a_long_evaluation_moves_to_workers_which_do_not_import_trainer(trainer_of, monkeypatch):
    monkeypatch.setattr("feedline.hf._batches._WORTH_WORKERS", 0.01, raising=False)
    trainer = trainer_of(model := Reporting(), collator=reporting_collator(0.01), per_device_eval_batch_size=2)
    trainer.evaluate(records(12))
    assert [number for number, _, _ in model.seen] == list(range(12))
    assert all(process != os.getpid() and not has_trainer for _, process, has_trainer in model.seen[4:])


def test_the_copies_that_pad_a_step_are_taken_out_of_views_and_their_boxes(trainer_of):
    class Counting(torch.nn.Linear):
        def forward(self, pixel_values, boxes, labels):
            assert {len(part) for part in (*pixel_values, *boxes)} == {len(labels)}
            return {"loss": self.weight.sum(), "logits": pixel_values[1].flatten(1)}

    record = {"image": torch.zeros(8, 8, 3, dtype=torch.uint8), "boxes": [[1, 1, 4, 4]], "label": 0}
    data = fl.sequence([record] * 6).map(Views(*[Decode(4, boxes="boxes")] * 2)).batch(4, last="pad")
    assert len(trainer_of(Counting(1, 1)).predict(data).predictions) == 6
