"""Small corpora and tokenizers that need no download."""

import json
import random

from tokenizers import Tokenizer, models, pre_tokenizers

WORDS = 300
EOS = 1


def word_tokenizer(**renamed):
    """The word "w7" is token 7."""
    vocabulary = {"<unk>": 0, "<eos>": EOS} | {renamed.get(f"w{n}", f"w{n}"): n for n in range(2, WORDS)}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, unk_token="<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return tokenizer


def random_documents(count, longest=40, seed=0):
    dice = random.Random(seed)
    return [[dice.randrange(2, WORDS) for _ in range(dice.randint(1, longest))] for _ in range(count)]


def as_text(tokens):
    return " ".join(f"w{token}" for token in tokens)


def write_corpus(path, documents):
    path.write_text("".join(json.dumps({"id": n, "text": as_text(d)}) + "\n" for n, d in enumerate(documents)))
    return path


def records_of(documents):
    return [{"id": number, "input_ids": tokens} for number, tokens in enumerate(documents)]
