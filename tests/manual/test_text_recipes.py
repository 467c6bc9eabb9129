"""The text recipes run on two ranks, and their first step has the loss and the gradient of a plain loop."""

import json
import os
import random

import pytest
from tokenizers import processors

from tests.manual.pages import blocks_of
from tests.manual.running import run
from tests.ranks.launch import launch
from tests.tokens import EOS, WORDS, as_text, random_documents, word_tokenizer

INPUTS = ["input_ids", "token_type_ids", "attention_mask"]
T5, BERT = "google-t5/t5-small", "google-bert/bert-base-uncased"  # Folders of these names come before the Hub.


def on_a_rank(folder):
    os.chdir(folder)
    steps = []
    for block in blocks_of("text-recipes"):
        run("text-recipes", names := {}, [block])
        steps.append((names["trainer"].state.log_history[0], names["trainer"].state.global_step))
    return steps


def saved(folder, model, post_processor):
    from transformers import PreTrainedTokenizerFast

    words = word_tokenizer()
    words.post_processor = post_processor
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<unk>", model_input_names=INPUTS)
    for part in (model, tokenizer):
        part.save_pretrained(folder)
    return tokenizer


def loss_and_norm(model, loss):
    import torch

    loss.backward()
    norm = torch.cat([weight.grad.flatten() for weight in model.parameters() if weight.grad is not None]).norm()
    return {"loss": loss.item(), "grad_norm": norm.item()}


def translation(folder):
    import torch
    from transformers import T5Config, T5ForConditionalGeneration

    sizes = {"d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 1, "num_heads": 2}
    model = T5ForConditionalGeneration(T5Config(vocab_size=WORDS, dropout_rate=0, decoder_start_token_id=0, **sizes))
    tokenizer = saved(folder / T5, model, processors.TemplateProcessing("$A <eos>", special_tokens=[("<eos>", EOS)]))
    sides = {side: list(map(as_text, random_documents(9, 20, seed))) for seed, side in enumerate(("de", "en"))}
    for side, lines in sides.items():
        (folder / f"train.{side}").write_text("\n".join(lines) + "\n")
    pairs = [tokenizer(de, text_target=en, return_tensors="pt") for de, en in zip(*sides.values(), strict=True)]
    sums = [model(pair.input_ids, labels=pair.labels).loss * pair.labels.numel() for pair in pairs]
    return loss_and_norm(model, torch.stack(sums).sum() / sum(pair.labels.numel() for pair in pairs))


def question_answering(folder):
    """Each word is a token, so the oracle counts words and uses no offsets."""
    import torch
    from transformers import BertConfig, BertForQuestionAnswering

    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    calm = {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0, "initializer_range": 0.5}
    model = BertForQuestionAnswering(BertConfig(vocab_size=WORDS, **sizes, **calm))
    saved(folder / BERT, model, processors.BertProcessing(("w9", 9), ("w8", 8)))
    dice, records, windows = random.Random(0), [], []
    for length, answer in [(20, range(1)), (700, range(376, 380)), (900, range(898, 900)), (30, range(0))]:
        question, context = ([dice.randrange(10, WORDS) for _ in range(n)] for n in (3, length))
        at, text = len(as_text([*context[: answer.start], ""])) - 1, as_text(context[answer.start : answer.stop])
        answers = {"text": [text] * bool(answer), "answer_start": [at] * bool(answer)}
        records.append({"id": "a", "question": as_text(question), "context": as_text(context), "answers": answers})
        for start in range(0, max(length - 128, 1), 378 - 128):
            part = context[start : start + 378]
            has_it = answer and start <= answer[0] and answer[-1] < start + 378
            first, last = (torch.tensor([5 + answer[end] - start if has_it else 0]) for end in (0, -1))
            ids, types = torch.tensor([[8, *question, 9, *part, 9]]), torch.tensor([[0] * 5 + [1] * (len(part) + 1)])
            windows.append((ids, types, first, last))
    (folder / "squad.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))

    # The model's softmax runs over padding too, so each window is padded as in its batch: to the longest there is.
    padded = torch.nn.utils.rnn.pad_sequence
    ids, types = (padded([window[n][0] for window in windows], batch_first=True) for n in (0, 1))
    first, last = (torch.cat([window[n] for window in windows]) for n in (2, 3))
    loss = model(ids, attention_mask=ids != 0, token_type_ids=types, start_positions=first, end_positions=last).loss
    return loss_and_norm(model, loss)


def test_the_recipes_are_short():
    assert all(len(list(filter(None, block.code.splitlines()))) < 15 for block in blocks_of("text-recipes"))


@pytest.mark.slow
def test_the_recipes_have_the_loss_of_a_plain_loop_on_two_ranks(tmp_path):
    import torch

    torch.manual_seed(0)
    expected = [translation(tmp_path), question_answering(tmp_path)]
    for steps in launch(on_a_rank, 2, tmp_path):
        for (first, count), wanted in zip(steps, expected, strict=True):
            assert count == 3  # One step an epoch, which holds all the records.
            assert {name: first[name] for name in wanted} == pytest.approx(wanted, rel=1e-4)
