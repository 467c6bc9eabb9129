"""Against the files that Megatron itself writes, and what it reads from them."""

import json
import sys
from importlib.util import find_spec

import pytest

import feedline as fl
from tests.ranks.launch import run
from tests.token_files.writing import CODES, ids_of, pair_bytes
from tests.tokens import random_documents

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not find_spec("megatron"), reason="megatron-core is not installed")]

DOCUMENTS = [[token % 128 for token in each] for each in [*random_documents(20), [], *random_documents(9, seed=1), []]]


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    (folder := tmp_path_factory.mktemp("megatron")).joinpath("documents.json").write_text(json.dumps(DOCUMENTS))
    done = run(sys.executable, "-m", "tests.token_files.by_megatron", folder)
    assert done.returncode == 0, done.stdout
    return folder


@pytest.mark.parametrize("name", [*CODES, "multimodal", "whole", "merged"])
def test_documents_are_those_that_megatron_reads(written, name):
    expected, data = json.loads((written / "found.json").read_text())[name], fl.megatron(written / name)
    assert ids_of(data) == expected == DOCUMENTS * (2 if name == "merged" else 1)
    assert data.count_tokens() == sum(map(len, expected))


def test_sequences_that_were_never_ended_are_a_document_each(written):
    sequences = [each[at : at + 3] for each in DOCUMENTS[2:] for at in range(0, len(each), 3)]
    assert ids_of(fl.megatron(written / "unended")) == DOCUMENTS[:2] + sequences


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {"dtype": name, "sentence": 3}) for name in CODES),
        ("multimodal", {"sentence": 3, "modes": True}),
        ("whole", {}),
    ],
)
def test_the_other_tests_write_the_same_bytes(written, name, options):
    theirs = tuple((written / name).with_suffix(suffix).read_bytes() for suffix in (".bin", ".idx"))
    assert pair_bytes(DOCUMENTS, **options) == theirs
