"""The page on token files runs, and its recipe trains on two ranks as one process would on each document alone."""

import os

import pytest
import torch
from torch.nn.functional import cross_entropy

import feedline as fl
from examples.tiny import language_model
from tests.manual.pages import blocks_of
from tests.manual.running import run
from tests.ranks.launch import launch
from tests.token_files.writing import joined, write_pair
from tests.tokens import random_documents

pytestmark = pytest.mark.slow

RECIPE, *OTHERS = blocks_of("tokens")
LENGTH, ROWS = 16, 8
# Each starts with its number, and its other tokens are larger.
DOCUMENTS = [[number, *(50 + token % 200 for token in each)] for number, each in enumerate(random_documents(20, 30), 1)]


def on_a_rank(folder):
    """Each step's loss, and its rows on this rank."""
    os.chdir(folder)
    code = (
        RECIPE.code.replace("pack(2048)", f"pack({LENGTH})")
        + "    steps.append((loss.item(), batch['input_ids'].tolist()))"
    )
    run("tokens", {"steps": (steps := [])}, [RECIPE._replace(code=code)])
    return steps


def losses_of(model, documents):
    """Each step's mean loss, from one call of the model for each piece of a document that lies in one row."""
    tokens, optimizer = (
        [(each[0], token) for each in documents for token in each],
        torch.optim.AdamW(model.parameters(), lr=3e-4),
    )
    for start in range(0, len(tokens), LENGTH * ROWS):
        pieces = {}
        for at, (document, token) in enumerate(tokens[start : start + LENGTH * ROWS]):
            pieces.setdefault((at // LENGTH, document), []).append(token)
        ids = [torch.tensor(piece) for piece in pieces.values()]
        loss = cross_entropy(
            torch.cat([model(each[None]).logits[0, :-1] for each in ids]), torch.cat([each[1:] for each in ids])
        )
        yield loss.item()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()


def test_the_recipe_has_the_loss_of_its_documents_taken_one_by_one(tmp_path):
    assert len(RECIPE.code.splitlines()) < 15
    write_pair(tmp_path / "data/web_text_document", DOCUMENTS, sentence=5)
    torch.manual_seed(0)
    model = language_model()
    for parameter in model.parameters():  # Or the loss would hardly depend on what a token attends to.
        torch.nn.init.normal_(parameter, std=0.5)
    model.save_pretrained(tmp_path / "HuggingFaceTB/SmolLM2-135M")

    steps = list(zip(*launch(on_a_rank, 2, tmp_path), strict=True))
    seen = [token for step in steps for _, rows in step for row in rows for token in row]
    order = list(dict.fromkeys(token for token in seen if 0 < token < 50))
    assert sorted(order) == [each[0] for each in DOCUMENTS] != order
    expected = list(losses_of(model, [DOCUMENTS[number - 1] for number in order]))
    assert len(expected) > 2
    assert [(first + second) / 2 for (first, _), (second, _) in steps] == pytest.approx(expected, rel=1e-4)


def test_the_rest_of_the_page_runs(folder, request):
    documents = [[*each, 50256] for each in random_documents(200)]
    for prefix in ("data/web_text_document", "data/code_text_document", "bucket/tokens/web_text_document"):
        write_pair(folder / prefix, documents)
    joined(documents).tofile(folder / "train.bin")
    request.getfixturevalue("bucket")
    run("tokens", {"fl": fl}, OTHERS)
