"""A user's tokenizer, frozen at one moment: its owner goes on switching its padding and truncation on and off."""

from __future__ import annotations

import os
import threading
from abc import ABC, abstractmethod
from array import array
from collections.abc import Iterable
from functools import cached_property
from importlib import import_module
from importlib.util import find_spec
from typing import Any, Literal

import numpy as np

from feedline._pickling import without_cached
from feedline._records.ragged import Ragged
from feedline._text.fast_engine import FastEngine, fast_engine, report_missing
from feedline._text.framing import Frame, Piece, ended

Backend = Literal["auto", "tokenizers"]

_END_TOKENS = ("<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>", "[EOS]", "<EOS>")
_MARKS = (1 << 31, (1 << 31) + 1)  # Ids that stand for the texts of a pair.
_KEPT_ENGINES = 4

_engines: dict[tuple[bytes, bool], FastEngine | None] = {}
"""By tokenizer, since one takes up to a few seconds to load."""
_loading = threading.Lock()
os.register_at_fork(before=_loading.acquire, after_in_parent=_loading.release, after_in_child=_loading.release)


def is_tokenizer(value: Any) -> bool:
    return any(
        (cls.__module__.partition(".")[0], cls.__name__)
        in {("tokenizers", "Tokenizer"), ("tokenizers", "BaseTokenizer"), ("transformers", "PreTrainedTokenizerBase")}
        for cls in type(value).__mro__
    )


def tokenizer_identity(tokenizer: Any) -> list[Any]:
    """All that its output depends on, a chat template included."""
    names: tuple[str, ...] = (
        "chat_template",
        "special_tokens_map",
        "model_max_length",
        "padding_side",
        "truncation_side",
    )
    # A `tokenizers` tokenizer obeys these. One of transformers has neither, and sets its back end's at each call.
    names += ("padding", "truncation")
    return [encoder_for(tokenizer, None).identity, *(getattr(tokenizer, name, None) for name in names)]


def load(name: str | os.PathLike[str]) -> Any:
    """From a tokenizer.json, a folder or the Hugging Face Hub. Never runs code that comes with it."""
    name = os.fspath(name)
    if find_spec("tokenizers") is None:
        raise ImportError("A tokenizer by name needs `tokenizers`.\nInstall feedline with its `text` extra.")
    if not os.path.isfile(name) and find_spec("transformers"):  # It applies the settings beside tokenizer.json.
        return import_module("transformers").AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    kind = import_module("tokenizers").Tokenizer
    path = os.path.join(name, "tokenizer.json") if os.path.isdir(name) else name
    return kind.from_file(path) if os.path.exists(path) else kind.from_pretrained(name)


def end_token(tokenizer: Any, eos: bool | int | str) -> int | None:
    if isinstance(eos, int) and not isinstance(eos, bool):
        return eos
    if eos is False:
        return None
    if eos is True and (known := getattr(tokenizer, "eos_token_id", None)) is not None:
        return int(known)
    look_up = getattr(tokenizer, "token_to_id", None) or tokenizer.get_vocab().get
    found = [number for number in map(look_up, _END_TOKENS if eos is True else [eos]) if number is not None]
    if len(found) != 1:
        what = "does not say which token ends a text" if eos is True else f"has no token {eos!r}"
        raise ValueError(f'This tokenizer {what}.\nPass that token or its id, as in eos="</s>".')
    return int(found[0])


def target_frame(tokenizer: Any) -> Frame | None:
    """The special tokens around a translation, for tokenizers such as NLLB's that mark its language."""
    if not (getattr(tokenizer, "tgt_lang", None) and hasattr(tokenizer, "backend_tokenizer")):
        return None
    found = tokenizer(text_target="a", return_special_tokens_mask=True)
    start, ids = found["special_tokens_mask"].index(0), found["input_ids"]
    stop = start + found["special_tokens_mask"].count(0)
    return *(Piece(None, token) for token in ids[:start]), Piece(0), *(Piece(None, token) for token in ids[stop:])


def pair_frame(tokenizer: Any, frame: Frame) -> Frame:
    """The frame, with its types only if the model takes them. GPT-2 would look them up as tokens."""
    names = getattr(tokenizer, "model_input_names", None)
    is_typed = "token_type_ids" in names if names else any(piece.text is None and piece.type_id for piece in frame)
    return frame if is_typed else tuple(piece._replace(type_id=0) for piece in frame)


class Encoder(ABC):
    @property
    @abstractmethod
    def identity(self) -> list[Any]:
        """All that its ids depend on."""


def encoder_for(tokenizer: Any, max_length: int | None) -> RustEncoder | PythonEncoder:
    backend = tokenizer if hasattr(tokenizer, "to_str") else getattr(tokenizer, "backend_tokenizer", None)
    return PythonEncoder(tokenizer, max_length) if backend is None else RustEncoder(tokenizer, backend, max_length)


class RustEncoder(Encoder):
    """A tokenizer of the `tokenizers` library. It gives bare tokens, and says what special tokens go around them."""

    def __init__(self, tokenizer: Any, backend: Any, max_length: int | None) -> None:
        from msgspec import Raw, json

        parts = json.decode(backend.to_str(), type=dict[str, Raw])
        if json.decode(parts["model"], type=dict[str, Raw]).get("dropout", Raw(b"null")) not in map(
            Raw, (b"null", b"0.0")
        ):
            raise ValueError("This tokenizer has BPE dropout, whose draws cannot be seeded.\nSet its dropout to None.")
        self._serialised = json.encode({**parts, "padding": None, "truncation": None})
        self._truncation = (max_length, getattr(tokenizer, "truncation_side", "right")) if max_length else None
        self._splits_special = getattr(
            tokenizer, "split_special_tokens", getattr(backend, "encode_special_tokens", False)
        )

    @property
    def identity(self) -> list[Any]:
        from xxhash import xxh3_128_hexdigest

        return [xxh3_128_hexdigest(self._serialised), self._truncation, self._splits_special]

    @property
    def keeps_end(self) -> bool:
        """Whether a text that is too long loses its start."""
        return self._truncation is not None and self._truncation[1] == "left"

    def frame(self, texts: int) -> Frame:
        """Runs the post-processor on one text or a pair, behind a model of two words."""
        from msgspec import Raw, json

        processor = json.decode(self._serialised, type=dict[str, Raw])["post_processor"]
        model = {"type": "WordLevel", "vocab": dict(zip("ab", _MARKS, strict=True)), "unk_token": "a"}
        found = _from_json(json.encode({"model": model, "post_processor": processor})).encode(*"ab"[:texts])
        return tuple(
            Piece(_MARKS.index(token), 0, type_id) if token in _MARKS else Piece(None, token, type_id)
            for token, type_id in zip(found.ids, found.type_ids, strict=True)
        )

    def report_missing_engine(self) -> None:
        report_missing(self._serialised)

    def encode(self, texts: list[str], backend: Backend) -> Ragged:
        engine = self._engine if backend == "auto" else None
        return engine.encode(texts, self._with_tokenizers) if engine else self._with_tokenizers(texts)

    def encode_with_offsets(self, texts: list[str]) -> tuple[Ragged, Ragged]:
        """Also each token's start and end in its text, as the two halves of an int64."""
        encodings = self._copy.encode_batch(texts, add_special_tokens=False)
        tokens, offsets = _ragged(each.ids for each in encodings), [span for each in encodings for span in each.offsets]
        return tokens, Ragged.flat(np.array(offsets, np.int32).reshape(-1).view(np.int64), tokens.lengths)

    __getstate__ = without_cached

    def _with_tokenizers(self, texts: list[str]) -> Ragged:
        return _ragged(each.ids for each in self._copy.encode_batch_fast(texts, add_special_tokens=False))

    @cached_property
    def _copy(self) -> Any:
        copy = _from_json(self._serialised)
        copy.encode_special_tokens = self._splits_special
        return copy

    @cached_property
    def _engine(self) -> FastEngine | None:
        with _loading:
            if (key := (self._serialised, self._splits_special)) not in _engines:
                for old in list(_engines)[: 1 - _KEPT_ENGINES]:
                    del _engines[old]
                _engines[key] = fast_engine(*key, self._with_tokenizers)
            return _engines[key]


class PythonEncoder(Encoder):
    """A transformers tokenizer that is written in Python. It truncates and adds special tokens itself."""

    def __init__(self, tokenizer: Any, max_length: int | None) -> None:
        self._tokenizer = tokenizer
        self._max_length = max_length

    @property
    def identity(self) -> list[Any]:
        tokenizer = self._tokenizer
        options = {name: str(value) for name, value in tokenizer.init_kwargs.items() if "file" not in name}
        merges = sorted(getattr(tokenizer, "bpe_ranks", {}).items())
        return [type(tokenizer).__name__, tokenizer.get_vocab(), merges, options, self._max_length]

    def encode(self, texts: list[str], eos: int | None, is_target: bool) -> Ragged:
        options = {"max_length": self._max_length, "truncation": self._max_length is not None, "verbose": False}
        tokens = _ragged(self._tokenizer(**{"text_target" if is_target else "text": texts}, **options)["input_ids"])
        return tokens if eos is None else ended(tokens, eos, self._max_length)


def _from_json(serialised: bytes) -> Any:
    return import_module("tokenizers").Tokenizer.from_buffer(serialised)


def _ragged(rows: Iterable[list[int]]) -> Ragged:
    values, lengths = array("I"), []
    for row in rows:
        values.fromlist(row)
        lengths.append(len(row))
    return Ragged.flat(np.frombuffer(values, np.uint32), np.array(lengths, np.int64))
