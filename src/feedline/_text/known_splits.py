"""The pre-tokenizers that the fast engine splits as `tokenizers` does, and the characters on which the two differ."""

from collections.abc import Mapping
from typing import Any

_CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_SPACE = r"\s*[\r\n]+|\s+(?!\S)|\s+"

PATTERNS = {
    "Llama 3": [rf"{_CONTRACTION}|{_LEAD}\p{{L}}+|\p{{N}}{{1,3}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{_SPACE}"],
    "Qwen 2": [rf"{_CONTRACTION}|{_LEAD}\p{{L}}+|\p{{N}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{_SPACE}"],
    "Qwen 3.5": [rf"{_CONTRACTION}|{_LEAD}[\p{{L}}\p{{M}}]+|\p{{N}}| ?[^\s\p{{L}}\p{{M}}\p{{N}}]+[\r\n]*|{_SPACE}"],
    "gpt-oss": [
        rf"{_LEAD}{_UPPER}*{_LOWER}+{_CONTRACTION}?|{_LEAD}{_UPPER}+{_LOWER}*{_CONTRACTION}?"
        rf"|\p{{N}}{{1,3}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{_SPACE}"
    ],
    "DeepSeek V3": [
        r"\p{N}{1,3}",
        "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+",
        r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+"""
        "|[^\r\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+| ?[\\p{P}\\p{S}]+[\r\n]*|\\s*[\r\n]+|\\s+(?!\\S)|\\s+",
    ],
}
"""Each model's `Split` steps. GPT-2's pattern is built into `ByteLevel`."""

DISPUTED = """
17F 897 CF3 ECE 1B4E-1B4F 1B7F 1C89-1C8A 2427-2429 2FFC-2FFF 31E4-31E5 31EF A7CB-A7CD A7DA-A7DC 105C0-105F3 10D40-10D8F
10EC2-10EC4 10EFC-10EFF 1123F-11241 11380-113E2 116D0-116E3 11B00-11B09 11BC0-11BF9 11DE0-11DE9 11F00-11F5A
1342F 13440-143FA 16100-16139 16D40-16D79 16FF4-16FF6 18CFF 1B132 1B155 1CC00-1CEB3 1D2C0-1D2D3 1DF25-1DF2A 1E030-1E08F
1E4D0-1E4F9 1E5D0-1E5FF 1F6DC 1F774-1F776 1F77B-1F77F 1F7D9 1F8B2-1F8C1 1FA75-1FA77 1FA87-1FA89 1FA8F 1FAAD-1FAAF
1FABB-1FABF 1FAC6 1FACE-1FACF 1FADA-1FADC 1FADF 1FAE8-1FAE9 1FAF7-1FAF8 1FBCB-1FBEF 2B739 2EBF0-2EE5D 31350-323AF
"""
"""Code points in hex: the long s, which only `tokenizers` takes for an s, and what is new since Unicode 14."""


def is_known(pre_tokenizer: Mapping[str, Any] | None) -> bool:
    *splits, last = _steps(pre_tokenizer) or [{"type": None}]
    if last["type"] != "ByteLevel" or last["add_prefix_space"]:
        return False
    patterns = [step["pattern"].get("Regex") if _isolates(step) else None for step in splits]
    return not splits if last["use_regex"] else patterns in PATTERNS.values()


def without_digits(pre_tokenizer: Mapping[str, Any] | None) -> tuple[Mapping[str, Any] | None, bool]:
    """What follows a first step that puts each digit apart, as SmolLM2's does, and whether there is such a step."""
    steps = _steps(pre_tokenizer)
    has_digits = len(steps) == 2 and steps[0] == {"type": "Digits", "individual_digits": True}
    return steps[1] if has_digits else pre_tokenizer, has_digits


def _steps(pre_tokenizer: Mapping[str, Any] | None) -> list[Any]:
    return [] if pre_tokenizer is None else list(pre_tokenizer.get("pretokenizers", [pre_tokenizer]))


def _isolates(step: Mapping[str, Any]) -> bool:
    return bool(step["type"] == "Split" and step["behavior"] == "Isolated" and not step["invert"])
