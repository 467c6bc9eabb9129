"""`fastokens`, for the tokenizers and texts on which it is known to give the ids of `tokenizers`.

The engine is trusted with as little as possible: it finds plain added tokens, splits by a known pattern, and merges
bytes. tests/text/engines.py has the sweep and the fuzz that hold it to that. Run them in full before a rule here
changes, or a bound in `_VERSIONS`.
"""

from __future__ import annotations

import os
import unicodedata
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline._extras import is_within
from feedline._log import announce
from feedline._records.ragged import Ragged
from feedline._text.known_splits import DISPUTED, is_known, without_digits

_VERSIONS = {"fastokens": ("0.3.5", "0.3.6"), "tokenizers": ("0.20.3", "0.24")}
"""Each release has its own Unicode tables. The first that was compared, and the first that was not."""

_PROBE = [
    "",
    " The loader's 1,234.50 rows weren't READ; they'LL be\r\n\r\n\tre-read (twice)!!  \n ",
    "def f(x_1):\n        return {'a': x_1 ** 2}  # camelCase/HTTPServer\n\n",
    "Ärger, naïve, Ελληνικά, русский, العربية, हिन्दी, 中文, ひらがな, 한국어 \u00a0\u2003— “quoted” 🙂👍🏽",
    "a" * 300 + " " * 40 + "=" * 90,
]

Encode = Callable[[list[str]], Ragged]


class FastEngine:
    """One tokenizer's model, with no special tokens added and nothing cut off."""

    def __init__(self, tokenizer: Mapping[str, Any], splits_special: bool) -> None:
        from msgspec import json

        vocabulary, added = json.decode(tokenizer["model"]["vocab"]), tokenizer["added_tokens"]
        missing = _missing_bytes(vocabulary, added)
        vocabulary |= missing
        # The engine is ten times slower where digits are split off first. As added tokens they are split off too.
        splitter, self._has_digits = without_digits(tokenizer["pre_tokenizer"])
        found = {digit: vocabulary[digit] for digit in "0123456789" * self._has_digits}
        found |= {token["content"]: token["id"] for token in added}
        self._doubtful_ids = [number for entry, number in missing.items() if len(entry) == 1]
        self._doubtful_ids += _with_rules(added, splits_special)
        self._is_normalised = bool(_normalizers(tokenizer))

        plain = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized", "special"), False)
        reduced = {
            "model": tokenizer["model"] | {"vocab": vocabulary, "unk_token": None, "byte_fallback": False},
            "pre_tokenizer": splitter,
            "added_tokens": [{"id": number, "content": text} | plain for text, number in found.items()],
        }
        os.environ.setdefault("FASTOKENS_BPE_THREADS", "1")  # Workers run side by side already.
        self._engine = import_module("fastokens").Tokenizer.from_json_str(json.encode(reduced).decode())

    def encode(self, texts: list[str], otherwise: Encode) -> Ragged:
        """The texts that it is not trusted with go to `otherwise`."""
        values, bounds = self._engine.encode_batch_flat(texts)
        ids, bounds = np.frombuffer(values, "<u4"), np.frombuffer(bounds, "<i8")
        tokens, doubtful = Ragged.flat(ids, np.diff(bounds)), self._doubtful_texts(texts)
        if self._doubtful_ids:
            doubtful += (bounds.searchsorted(np.flatnonzero(np.isin(ids, self._doubtful_ids)), "right") - 1).tolist()
        if not doubtful:
            return tokens
        rows = np.unique(doubtful)
        again = otherwise([texts[row] for row in rows.tolist()])
        which, starts, lengths = np.zeros(len(texts), np.int64), bounds[:-1].copy(), np.diff(bounds)
        which[rows], starts[rows], lengths[rows] = 1, again.lengths.cumsum() - again.lengths, again.lengths
        return Ragged({0: ids, 1: again.joined()}, which, starts, lengths, "list")

    def _doubtful_texts(self, texts: list[str]) -> list[int]:
        if not (rows := [row for row, text in enumerate(texts) if not text.isascii()]):
            return []
        some = [texts[row] for row in rows]
        points = np.frombuffer("".join(some).encode("utf-32-le"), "<u4")
        places = np.flatnonzero(points > 127)
        places = places[_doubtful_points(self._has_digits)[points[places]]]
        found = np.cumsum(list(map(len, some))).searchsorted(places, "right").tolist()
        if self._is_normalised:  # Normalising leaves the others as they are, in every version of Unicode.
            found += [n for n, text in enumerate(some) if not unicodedata.is_normalized("NFC", text)]
        return [rows[n] for n in found]


def fast_engine(serialised: bytes, splits_special: bool, reference: Encode) -> FastEngine | None:
    """None unless it can stand in for the tokenizer, and gives the ids of `reference` on a fixed probe."""
    if _what_to_install() or not _is_supported(tokenizer := _parsed(serialised)):
        return None
    probe = [*_PROBE, *(f"a {token['content']} b" for token in tokenizer["added_tokens"][:8])]
    with suppress(ValueError):
        engine = FastEngine(tokenizer, splits_special)
        if list(engine.encode(probe, reference)) == list(reference(probe)):
            return engine
    announce("fastokens does not give this tokenizer's ids on a probe, so Tokenize uses `tokenizers`, which is slower.")
    return None


def report_missing(serialised: bytes) -> None:
    """Logs it if only the installed packages keep this tokenizer from the fast engine."""
    if (wanted := _what_to_install()) and _is_supported(_parsed(serialised)):
        announce(f'Tokenize is much faster with {wanted}. Install that, or pass backend="tokenizers" to do without.')


@cache
def _what_to_install() -> str | None:
    for name, (first, beyond) in _VERSIONS.items():
        if find_spec(name) is None or not is_within(name, first, beyond):
            return f"{name}>={first},<{beyond}"
    return None


def _parsed(serialised: bytes) -> dict[str, Any]:
    """A tokenizer's JSON, with its vocabulary and merges left as text."""
    from msgspec import Raw, json

    parts = json.decode(serialised, type=dict[str, Raw])
    model = json.decode(parts.pop("model"), type=dict[str, Raw])
    options = {name: json.decode(raw) for name, raw in model.items() if name not in ("vocab", "merges")}
    return {name: json.decode(raw) for name, raw in parts.items()} | {"model": model | options}


def _is_supported(tokenizer: Mapping[str, Any]) -> bool:
    model, normalizers = tokenizer["model"], _normalizers(tokenizer)
    return (
        model["type"] == "BPE"
        and not (model["continuing_subword_prefix"] or model["end_of_word_suffix"])
        and is_known(without_digits(tokenizer["pre_tokenizer"])[0])
        and all(normalizer["type"] == "NFC" for normalizer in normalizers)
        and not (normalizers and any(_is_changed_by_nfc(token) for token in tokenizer["added_tokens"]))
    )


def _normalizers(tokenizer: Mapping[str, Any]) -> list[Any]:
    normalizer = tokenizer["normalizer"]
    return [] if normalizer is None else normalizer.get("normalizers", [normalizer])


def _is_changed_by_nfc(token: Mapping[str, Any]) -> bool:
    return not unicodedata.is_normalized("NFC", token["content"])


def _missing_bytes(vocabulary: Mapping[str, int], added: list[Any]) -> dict[str, int]:
    """Ids for the bytes that the vocabulary lacks. The engine would raise on one, and now shows it in the result."""
    from tokenizers.pre_tokenizers import ByteLevel

    if not (missing := sorted({*ByteLevel.alphabet()} - vocabulary.keys())):
        return {}
    # It allows no gap in the ids. No text reaches an entry with a space, which is a byte that has another name.
    fillers = [f" {token['id']}" for token in added if token["id"] >= len(vocabulary)]
    return {entry: number for number, entry in enumerate(fillers + missing, len(vocabulary))}


def _with_rules(added: list[Any], splits_special: bool) -> list[int]:
    """The added tokens that `tokenizers` does not simply take wherever they stand.

    It looks for the normalised ones last, so one of those loses to any other token that starts inside it.
    """
    sooner = tuple(token["content"] for token in added if not token["normalized"])
    initials = {content[0] for content in sooner}

    def may_lose(content: str) -> bool:
        return content.startswith(sooner) or not initials.isdisjoint(content[1:])

    return [
        token["id"]
        for token in added
        if any(map(token.get, ["single_word", "lstrip", "rstrip"] + ["special"] * splits_special))
        or (token["normalized"] and may_lose(token["content"]))
    ]


@cache
def _doubtful_points(with_numbers: bool) -> NDArray[np.bool_]:
    table = np.zeros(0x110000, np.bool_)
    for first, _, last in (span.partition("-") for span in DISPUTED.split()):
        table[int(first, 16) : int(last or first, 16) + 1] = True
    if with_numbers:  # All lie in the first two planes.
        table[[point for point in range(0x20000) if unicodedata.category(chr(point))[0] == "N"]] = True
    return table
