"""The page on chat runs on two ranks, and its recipe has the loss and the gradient of a plain loop."""

import json
import os

import pytest

from tests.manual.pages import blocks_of
from tests.manual.running import run
from tests.ranks.launch import launch
from tests.text.chats import RECORDS, applied, source_of, stock, turns

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"  # A folder of that name is taken before the Hub is asked.


def on_a_rank(folder):
    os.chdir(folder)
    run("chat", names := {})
    return names["trainer"].state.log_history[0]


def test_the_recipe_is_short():
    assert len(blocks_of("chat")[0].code.splitlines()) < 15


@pytest.mark.slow
def test_the_recipe_has_the_loss_of_the_assistants_tokens_on_two_ranks(tmp_path):
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM

    tokenizer = stock("smollm2")
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=len(tokenizer), initializer_range=0.5, **sizes))
    for part in (model, tokenizer):
        part.save_pretrained(tmp_path / NAME)
    records = [json.loads(blocks_of("chat", "json")[0].code), RECORDS["system"], RECORDS["echo"], RECORDS["empty"]]
    records += [{"messages": turns(f"Count to {n}.", " ".join(map(str, range(n))))} for n in range(1, 40, 8)]
    (tmp_path / "sft.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))

    losses = []
    marked = source_of("smollm2_training")
    for record in records:
        made = applied(tokenizer, record, chat_template=marked, return_assistant_tokens_mask=True, return_tensors="pt")
        ids, mask = made["input_ids"][0], made["assistant_masks"][0].bool()
        counts = mask[1:] & (ids[:-1] != tokenizer.convert_tokens_to_ids("<|im_end|>"))  # TRL marks the line end too.
        losses.append(
            torch.nn.functional.cross_entropy(model(ids[None]).logits[0, :-1], ids[1:], reduction="none")[counts]
        )
    (loss := torch.cat(losses).mean()).backward()
    norm = torch.cat([weight.grad.flatten() for weight in model.parameters()]).norm()

    for first_step in launch(on_a_rank, 2, tmp_path):  # All the rows make one step.
        assert first_step["loss"] == pytest.approx(loss.item(), rel=1e-4)
        assert first_step["grad_norm"] == pytest.approx(norm.item(), rel=1e-4)
