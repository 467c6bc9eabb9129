"""A data loader for distributed training: the same batches on any number of ranks, resumable at any step."""

from feedline._errors import DataError, StateError
from feedline._loader.loader import Loader
from feedline._loader.shard import Shard
from feedline._loader.stats import Stats
from feedline._pipeline.dataset import Dataset
from feedline._pipeline.sources import file_list, files, image_folder, jsonl, lines, sequence
from feedline._sources.source import Source

__version__ = "0.1.0"

__all__ = [
    "DataError",
    "Dataset",
    "Loader",
    "Shard",
    "Source",
    "StateError",
    "Stats",
    "file_list",
    "files",
    "image_folder",
    "jsonl",
    "lines",
    "sequence",
]
