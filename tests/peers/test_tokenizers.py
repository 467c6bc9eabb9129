"""The fast engine against `tokenizers`: every code point, a long fuzz, and real vocabularies."""

import random

import pytest
from tokenizers import Tokenizer

from tests.text.engines import FAMILIES, POINTS, differences, fuzz, has_fast_engine, mutated, revealing, sweep

pytestmark = pytest.mark.timeout(1800)

REAL = ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct", "FacebookAI/roberta-base"]


@pytest.mark.parametrize("family", [family for family in FAMILIES if family != "RoBERTa"])  # It splits as GPT-2 does.
def test_every_code_point_is_split_alike(family):
    assert sweep(revealing(family, -1), POINTS) == []
    assert sweep(revealing(family, 1), [point for point in POINTS if point < 0x20000]) == []


@pytest.mark.parametrize("name", REAL)
def test_a_real_tokenizer_gives_its_own_ids_for_every_code_point_and_random_text(name):
    from huggingface_hub import hf_hub_download

    tokenizer, dice = Tokenizer.from_file(hf_hub_download(name, "tokenizer.json")), random.Random(name)
    for start in range(0, len(POINTS), 1 << 16):
        assert differences(tokenizer, [f"a{c} {c}1" for c in map(chr, POINTS[start : start + (1 << 16)])]) == []
    assert [text for _ in range(10) for text in fuzz(tokenizer, dice, 3000)] == []


@pytest.mark.parametrize("family", FAMILIES)
def test_random_tokenizers_give_their_own_ids_for_random_text(family):
    dice = random.Random(family)
    tokenizers = filter(has_fast_engine, (mutated(family, dice) for _ in range(50)))
    found = [fuzz(tokenizer, dice, 500) for tokenizer in tokenizers]
    assert len(found) > 25
    assert [text for texts in found for text in texts] == []
