"""Tokenizers shaped like well-known ones, and the sweep and the fuzz that compare the fast engine with `tokenizers`.

The suite runs a sample of each. `make test-peers` runs them in full, and on the real tokenizers too.
"""

import json
import random
import unicodedata
from functools import cache
from itertools import product

from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

import feedline as fl
from feedline._text.known_splits import PATTERNS
from feedline._text.tokenizer import encoder_for

FAMILIES = ("GPT-2", "RoBERTa", "SmolLM2", *PATTERNS)
BYTES = sorted(pre_tokenizers.ByteLevel.alphabet())
POINTS = [point for point in range(0x110000) if not 0xD800 <= point < 0xE000]

WORDS = """
the loader reads Rows READ camelCase HTTPServer x_1 a I don t s re ve ll d m S T LL 0 7 12 345 6789 3.14 1,000
' ' 's 't 'RE 'Ll " . , ! ?! ... / // \\ - _ = # $ { } <| |> < > ` ~
² ½ ٣ \uff17 Ⅷ 一 二 \u2019s € © “ ” — … é e\u0301 \u0301 \u0323\u0307 Å \u212b ß \u017f '\u017f ǅ İ ʰ
naïve Ελλάς привет العربية हिन्दी ไทย 한국어 \u1100\u1161 中文 漢字 ひらがな カタカナ ー ・ 。 々 \u9fa6 𠀀 🙂 👍🏽 🇩🇪
\0 \x13 \x7f \u200b \u200d \ufeff \ufffd \u180e \U000f0000
"""
SPACES = [*"      \n\n\r\t\v\f\x1c\x85\xa0\u2003\u2028\u3000", "  ", "   ", " " * 9, "\n\n", "\r\n"]
PIECES = [*WORDS.split(), *SPACES]
PLAIN = [piece for piece in PIECES if piece.isascii()]


def shaped(family, model):
    """The family's normaliser and pre-tokenizer around a model."""
    tokenizer = Tokenizer(model)
    steps = [pre_tokenizers.Split(Regex(pattern), "isolated") for pattern in PATTERNS.get(family, ())]
    last = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=not steps)
    steps += [pre_tokenizers.Digits(individual_digits=True)] * (family == "SmolLM2")
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*steps, last]) if steps else last
    if family.startswith(("Qwen", "DeepSeek")):
        tokenizer.normalizer = normalizers.NFC() if family.startswith("Qwen") else normalizers.Sequence([])
    return tokenizer


def revealing(family, order):
    """Any byte merges with a neighbour in ASCII, so the ids show where a text was split.

    One merge can hide the next, so `order`, 1 or -1, says which come first.
    """
    merges = [(a, b) for a, b in product(BYTES, BYTES) if {a, b} & set("aA1!'ĠĊ")][::order]
    vocabulary = {token: n for n, token in enumerate([*BYTES, *map("".join, merges)])}
    return shaped(family, models.BPE(vocabulary, merges))


def sweep(tokenizer, points):
    """The code points that the engines treat differently beside letters, digits, punctuation or white space."""
    found = set()
    for start in range(0, len(points), 1 << 14):
        characters = list(map(chr, points[start : start + (1 << 14)]))
        texts = [f"a{c}a\nA{c}A\nA{c}a\n1{c}1\n!{c}!\n {c} \n'{c}a\na'{c}\n{c}\n!{c}a" for c in characters]
        texts += [f"a{c}\u0301 {c}{c}\u0323" for c in characters if unicodedata.category(c)[0] == "M"]
        found |= {f"U+{ord(text[1]):04X}" for text in differences(tokenizer, texts)}
    return sorted(found)


def edges():
    """The code points beside each change of category, which is where Unicode's versions differ."""
    categories = [unicodedata.category(chr(point)) for point in POINTS]
    changes = [n for n in range(1, len(POINTS)) if categories[n] != categories[n - 1]]
    return sorted({*range(256), *(POINTS[n - side] for n in changes for side in (0, 1))})


def random_text(dice, more=(), most=40):
    pool = dice.choice([PIECES, PLAIN, dice.sample(PIECES, 4)])
    count = dice.randrange(most)
    parts = [dice.choice(more if more and dice.random() < 0.1 else pool) for _ in range(count)]
    if dice.random() < 0.1:
        parts.insert(dice.randint(0, count), dice.choice([chr(dice.choice(POINTS)), dice.choice(PIECES) * 70]))
    return "".join(parts)


@cache
def _trained(family):
    dice, tokenizer = random.Random(family), shaped(family, models.BPE())
    alphabet = BYTES if family != "SmolLM2" else list("0123456789")
    texts = [random_text(dice).replace("\x13", "") for _ in range(600)]
    tokenizer.train_from_iterator(
        texts, trainers.BpeTrainer(vocab_size=1500, initial_alphabet=alphabet, show_progress=False)
    )
    return tokenizer.to_str()


def trained(family):
    """A small tokenizer with the family's special tokens and post-processor. SmolLM2's lacks some bytes."""
    tokenizer = Tokenizer.from_str(_trained(family))
    tokenizer.add_special_tokens(["<s>", "</s>", "<|endoftext|>", "<|im_start|>", "<|reserved_12|>"])
    start, end = (("<s>", tokenizer.token_to_id("<s>")), ("</s>", tokenizer.token_to_id("</s>")))
    if family == "RoBERTa":
        tokenizer.add_special_tokens([AddedToken("<mask>", lstrip=True)])
        tokenizer.post_processor = processors.RobertaProcessing(end, start)
    elif family == "Llama 3":
        template = processors.TemplateProcessing("<s> $A", "<s> $A <s>:1 $B:1", [start])
        tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), template])
    return tokenizer


def mutated(family, dice):
    """As people and converters change them: other added tokens, merges out of order or left out, whole words."""
    parts = json.loads(trained(family).to_str())
    model, merges = parts["model"], parts["model"]["merges"]
    model["ignore_merges"] = dice.random() < 0.5
    if dice.random() < 0.5:  # Every way to make a token, as converters from tiktoken list them.
        splits = ((token[:n], token[n:]) for token in model["vocab"] for n in range(1, len(token)))
        merges[:] = [[a, b] for a, b in splits if a in model["vocab"] and b in model["vocab"]]
    for _ in range(dice.choice([0, 0, 30, 3000])):
        merges.insert(dice.randrange(len(merges)), merges.pop(dice.randrange(len(merges))))
    for _ in range(dice.choice([0, 0, 100])):
        merges.pop(dice.randrange(len(merges)))
    merges += dice.sample(merges, dice.choice([0, 0, 50]))
    tokenizer = Tokenizer.from_str(json.dumps(parts))
    for _ in range(dice.choice([0, 3, 12])):
        flags = {name: dice.random() < 0.15 for name in ("single_word", "lstrip", "rstrip", "special")}
        content = "".join(dice.choices(dice.choice([PIECES, PLAIN]), k=dice.randint(1, 2)))
        if content.isspace():  # `tokenizers` panics on white space that strips itself.
            flags |= {"lstrip": False, "rstrip": False}
        tokenizer.add_tokens([AddedToken(content, normalized=dice.random() < 0.5, **flags)])
    # A token that was added as special and again as plain stays special in memory, but not once it is saved.
    tokenizer = Tokenizer.from_str(tokenizer.to_str())
    tokenizer.encode_special_tokens = dice.random() < 0.3
    return tokenizer


def has_fast_engine(tokenizer):
    return encoder_for(tokenizer, None)._engine is not None


def differences(tokenizer, texts, max_length=None):
    """The texts for which `Tokenize` gives other ids than the tokenizer itself."""
    assert has_fast_engine(tokenizer)
    ours = fl.sequence(texts).map(fl.Tokenize(tokenizer, max_length=max_length)).__getitems__(range(len(texts)))
    tokenizer.enable_truncation(max_length) if max_length else tokenizer.no_truncation()
    theirs = tokenizer.encode_batch_fast(texts)
    return [text for text, a, b in zip(texts, ours, theirs, strict=True) if a["input_ids"] != b.ids]


def fuzz(tokenizer, dice, count):
    added = [token.content for token in tokenizer.get_added_tokens_decoder().values()]
    texts = [random_text(dice, added, most=dice.choice([5, 40, 40, 400])) for _ in range(count)]
    return differences(tokenizer, texts, dice.choice([None, None, 3, 30]))
