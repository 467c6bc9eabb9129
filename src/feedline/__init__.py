"""A data loader for distributed training: the same batches on any number of ranks, resumable at any step."""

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
