"""Tokenising, token budgets and loss weights on real ranks."""

import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist

import feedline as fl
from feedline.torch import Loader
from tests.ranks.launch import launch
from tests.text.gradients import CASES, bigram, mean_loss, whole_step
from tests.tokens import random_documents, word_tokenizer, write_corpus

pytestmark = pytest.mark.slow


def ddp_gradients(case):
    data, by = CASES[case]
    model, loader, gradients = torch.nn.parallel.DistributedDataParallel(bigram()), Loader(data, loss_weight=by), []
    if dist.get_rank() == 0:
        next(iter(loader))  # A peek by one rank must wait for nobody.
    dist.barrier()
    for batch in loader:
        model.zero_grad()
        (mean_loss(model, batch, by) * batch["loss_weight"]).backward()
        gradients.append(model.module[1].weight.grad.tolist())
    return gradients


def slowly(record):
    time.sleep(0.5 if record["id"] % 4 == 2 else 0)  # Few of these are among the probes.
    return record


def job(folder):
    dist.init_process_group("gloo")
    impatient = dist.new_group(timeout=timedelta(seconds=4))
    tokens = fl.jsonl(f"{folder}/*.jsonl").map(slowly).map(fl.Tokenize(word_tokenizer())).cache(workers=1)
    loader, records = Loader(tokens.shuffle().batch_by_tokens(100), shard=impatient), []
    for batch in loader:
        dist.all_reduce(size := torch.tensor(len(batch["id"])), group=impatient)
        records.append(int(size))
    return {"len": len(loader), "records": records, "gradients": {case: ddp_gradients(case) for case in CASES}}


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    folder = tmp_path_factory.mktemp("corpus")
    for size in (100, 7, 1):
        write_corpus(folder / f"{size}.jsonl", random_documents(size, seed=size))
    return launch(job, 2, str(folder))


def test_after_a_build_longer_than_the_groups_timeout_all_ranks_take_len_steps(reports):
    for report in reports:
        assert (len(report["records"]), sum(report["records"])) == (report["len"], 108)


@pytest.mark.parametrize("case", CASES)
def test_ddp_gradients_equal_those_of_one_batch(reports, case):
    expected = [whole_step(case, step) for step in range(len(CASES[case][0]))]
    torch.testing.assert_close(list(torch.tensor(reports[1]["gradients"][case])), expected)
