"""A user's tokenizer, frozen at one moment: its owner goes on switching its padding and truncation on and off."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable
from functools import cached_property
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from feedline._pickling import without_cached

_END_TOKENS = ("<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>", "[EOS]", "<EOS>")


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


class Encoder(ABC):
    is_native: bool
    """Whether it releases the GIL."""

    @property
    @abstractmethod
    def identity(self) -> list[Any]: ...

    @abstractmethod
    def encode(self, texts: list[str]) -> Iterable[list[int]]: ...


def encoder_for(tokenizer: Any, max_length: int | None) -> Encoder:
    backend = tokenizer if hasattr(tokenizer, "to_str") else getattr(tokenizer, "backend_tokenizer", None)
    return _Slow(tokenizer, max_length) if backend is None else _Fast(tokenizer, backend, max_length)


class _Fast(Encoder):
    is_native = True

    def __init__(self, tokenizer: Any, backend: Any, max_length: int | None) -> None:
        from msgspec import Raw, json

        parts = json.decode(backend.to_str(), type=dict[str, Raw])
        if json.decode(parts["model"], type=dict[str, Raw]).get("dropout", Raw(b"null")) not in map(
            Raw, (b"null", b"0.0")
        ):
            raise ValueError("This tokenizer has BPE dropout, whose draws cannot be seeded.\nSet its dropout to None.")
        self._serialised = json.encode({**parts, "padding": None, "truncation": None})
        self._truncation = max_length and (max_length, getattr(tokenizer, "truncation_side", "right"))
        self._splits_special = getattr(
            tokenizer, "split_special_tokens", getattr(backend, "encode_special_tokens", False)
        )

    @property
    def identity(self) -> list[Any]:
        from xxhash import xxh3_128_hexdigest

        return [xxh3_128_hexdigest(self._serialised), self._truncation, self._splits_special]

    def encode(self, texts: list[str]) -> Iterable[list[int]]:
        return (encoding.ids for encoding in self._copy.encode_batch_fast(texts))

    __getstate__ = without_cached

    @cached_property
    def _copy(self) -> Any:
        copy = import_module("tokenizers").Tokenizer.from_buffer(self._serialised)
        copy.encode_special_tokens = self._splits_special
        if self._truncation:
            copy.enable_truncation(self._truncation[0], direction=self._truncation[1])
        return copy


class _Slow(Encoder):
    """A transformers tokenizer that is written in Python, and keeps no state between calls."""

    is_native = False

    def __init__(self, tokenizer: Any, max_length: int | None) -> None:
        self._tokenizer = tokenizer
        self._max_length = max_length

    @property
    def identity(self) -> list[Any]:
        tokenizer = self._tokenizer
        options = {name: str(value) for name, value in tokenizer.init_kwargs.items() if "file" not in name}
        merges = sorted(getattr(tokenizer, "bpe_ranks", {}).items())
        return [type(tokenizer).__name__, tokenizer.get_vocab(), merges, options, self._max_length]

    def encode(self, texts: list[str]) -> Iterable[list[int]]:
        options = {"max_length": self._max_length, "truncation": self._max_length is not None, "verbose": False}
        return list(self._tokenizer(texts, **options)["input_ids"])
