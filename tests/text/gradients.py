"""A bigram model, and the gradients that `loss_weight` must give it."""

import torch
from torch.nn.functional import cross_entropy

import feedline as fl
from tests.tokens import WORDS, random_documents

CAUSAL = fl.Pad(0, labels="causal")
DOCUMENTS = fl.sequence([[2, *tokens] for tokens in random_documents(11, seed=3)])
CASES = {
    "11 and 101 tokens": (fl.sequence([list(range(2, 13)), list(range(2, 103))]).batch(2, collate=CAUSAL), "labels"),
    "several steps": (DOCUMENTS.batch(4, collate=CAUSAL), "labels"),
    "a padded step": (DOCUMENTS.batch(4, last="pad", collate=CAUSAL), "labels"),
    "by records": (DOCUMENTS.batch(3, collate=CAUSAL), "records"),
}


def bigram():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Embedding(WORDS, 4), torch.nn.Linear(4, WORDS))


def mean_loss(model, batch, by):
    logits, labels = model(batch["input_ids"])[:, :-1], batch["labels"][:, 1:]
    if by == "records":
        return cross_entropy(logits[:, 0], labels[:, 0])
    return cross_entropy(logits.flatten(0, 1), labels.flatten())


def gradient(batches, by):
    model = bigram()
    for batch in batches:
        (mean_loss(model, batch, by) * batch.get("loss_weight", 1)).backward()
    return model[1].weight.grad


def whole_step(case, step):
    data, by = CASES[case]
    batch = {name: torch.from_numpy(value) for name, value in data[step].items()}
    return gradient([{name: value[batch.get("valid", slice(None))] for name, value in batch.items()}], by)
