"""Small stand-ins for a corpus, a tokenizer and a model, so that the examples run in seconds with no download."""

import json
import random
from pathlib import Path

from tokenizers import Tokenizer, decoders, models, pre_tokenizers

END = 256


def write_sums(path: Path, count: int, sign: str = "+") -> Path:
    """Lines such as {"text": "3 + 14 + 2 = 19"}."""
    dice = random.Random(count)
    rows = ([dice.randrange(20) for _ in range(dice.randint(2, 12))] for _ in range(count))
    results = {"+": sum, "max": max}[sign]
    texts = (f"{f' {sign} '.join(map(str, row))} = {results(row)}" for row in rows)
    path.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    return path


def byte_tokenizer() -> Tokenizer:
    vocabulary = {piece: number for number, piece in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}
    tokenizer = Tokenizer(models.BPE(vocabulary | {"<eos>": END}, merges=[]))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def language_model():
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    return LlamaForCausalLM(LlamaConfig(vocab_size=END + 1, use_cache=False, **sizes))
