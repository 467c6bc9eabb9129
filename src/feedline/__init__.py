"""A data loader for distributed training: the same batches on any number of ranks, resumable at any step."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

__version__ = "0.2.0"

if TYPE_CHECKING:
    from feedline._errors import DataError as DataError
    from feedline._errors import StateError as StateError
    from feedline._loader.loader import Loader as Loader
    from feedline._loader.shard import Shard as Shard
    from feedline._loader.stats import Stats as Stats
    from feedline._pipeline.composing import concat as concat
    from feedline._pipeline.composing import mix as mix
    from feedline._pipeline.composing import shared as shared
    from feedline._pipeline.composing import stream as stream
    from feedline._pipeline.composing import zip as zip
    from feedline._pipeline.dataset import Dataset as Dataset
    from feedline._pipeline.sources import arrow as arrow
    from feedline._pipeline.sources import audio_folder as audio_folder
    from feedline._pipeline.sources import coco as coco
    from feedline._pipeline.sources import csv as csv
    from feedline._pipeline.sources import file_list as file_list
    from feedline._pipeline.sources import files as files
    from feedline._pipeline.sources import image_folder as image_folder
    from feedline._pipeline.sources import jsonl as jsonl
    from feedline._pipeline.sources import lines as lines
    from feedline._pipeline.sources import megatron as megatron
    from feedline._pipeline.sources import parquet as parquet
    from feedline._pipeline.sources import sequence as sequence
    from feedline._pipeline.sources import tar as tar
    from feedline._pipeline.sources import tokens as tokens
    from feedline._pipeline.sources import video_folder as video_folder
    from feedline._pipeline.sources import write_index as write_index
    from feedline._pipeline.stream import Stream as Stream
    from feedline._sources.source import Source as Source
    from feedline._text.chat import Chat as Chat
    from feedline._text.pad import Pad as Pad
    from feedline._text.tokenize import Tokenize as Tokenize
    from feedline._text.varlen import Varlen as Varlen
else:
    # Imported at first use, so that a worker, or a program that reads one format, loads only what it runs.
    _HOMES = {
        "_errors": "DataError StateError",
        "_loader.loader": "Loader",
        "_loader.shard": "Shard",
        "_loader.stats": "Stats",
        "_pipeline.composing": "concat mix shared stream zip",
        "_pipeline.dataset": "Dataset",
        "_pipeline.sources": (
            "arrow audio_folder coco csv file_list files image_folder jsonl lines megatron parquet sequence tar "
            "tokens video_folder write_index"
        ),
        "_pipeline.stream": "Stream",
        "_text.chat": "Chat",
        "_text.pad": "Pad",
        "_text.tokenize": "Tokenize",
        "_text.varlen": "Varlen",
        "_sources.source": "Source",
    }
    __all__ = sorted(name for names in _HOMES.values() for name in names.split())
    __all__.remove("zip")  # `from feedline import *` must not hide the built-in.

    def __getattr__(name):
        for module, names in _HOMES.items():
            if name in names.split():
                globals()[name] = getattr(_import_module(f"{__name__}.{module}"), name)
                return globals()[name]
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return [*__all__, "zip", "__version__"]
