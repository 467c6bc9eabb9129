"""A data loader for distributed training: the same batches on any number of ranks, resumable at any step."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from feedline._errors import DataError, StateError
    from feedline._loader.loader import Loader
    from feedline._loader.shard import Shard
    from feedline._loader.stats import Stats
    from feedline._pipeline.composing import mix, shared, stream
    from feedline._pipeline.dataset import Dataset
    from feedline._pipeline.sources import (
        arrow,
        csv,
        file_list,
        files,
        image_folder,
        jsonl,
        lines,
        parquet,
        sequence,
        tar,
        write_index,
    )
    from feedline._pipeline.stream import Stream
    from feedline._pipeline.tokens.pad import Pad
    from feedline._pipeline.tokens.tokenize import Tokenize
    from feedline._pipeline.tokens.varlen import Varlen
    from feedline._sources.source import Source

__version__ = "0.1.0"

__all__ = [
    "DataError",
    "Dataset",
    "Loader",
    "Pad",
    "Shard",
    "Source",
    "StateError",
    "Stats",
    "Stream",
    "Tokenize",
    "Varlen",
    "arrow",
    "csv",
    "file_list",
    "files",
    "image_folder",
    "jsonl",
    "lines",
    "mix",
    "parquet",
    "sequence",
    "shared",
    "stream",
    "tar",
    "write_index",
]

# Imported at first use, so that a worker, or a program that reads one format, loads only what it runs.
_HOMES = {
    "_errors": ("DataError", "StateError"),
    "_loader.loader": ("Loader",),
    "_loader.shard": ("Shard",),
    "_loader.stats": ("Stats",),
    "_pipeline.composing": ("mix", "shared", "stream"),
    "_pipeline.dataset": ("Dataset",),
    "_pipeline.sources": (
        "arrow",
        "csv",
        "file_list",
        "files",
        "image_folder",
        "jsonl",
        "lines",
        "parquet",
        "sequence",
        "tar",
        "write_index",
    ),
    "_pipeline.stream": ("Stream",),
    "_pipeline.tokens.pad": ("Pad",),
    "_pipeline.tokens.tokenize": ("Tokenize",),
    "_pipeline.tokens.varlen": ("Varlen",),
    "_sources.source": ("Source",),
}

if not TYPE_CHECKING:  # A type checker would let any misspelt name through.

    def __getattr__(name):
        for module, names in _HOMES.items():
            if name in names:
                globals()[name] = getattr(_import_module(f"{__name__}.{module}"), name)
                return globals()[name]
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return sorted({*globals(), *__all__})
