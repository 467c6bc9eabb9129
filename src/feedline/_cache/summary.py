"""The summary file, which marks a folder of chunks as finished and lists their sizes."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from feedline._storage.array_file import ArrayFile, ArrayWriter, Metadata
from feedline._storage.build_once import open_or_build
from feedline._storage.cache_errors import removed
from feedline._storage.cache_folder import mark_used

SUMMARY = "summary.arrays"
CHUNKS_CHECKSUM = "checksum of pieces"
"""In a summary's metadata: the XXH3-64 of all chunks end to end, if their format has no room for one of their own."""


def open_summary(folder: Path) -> ArrayFile | None:
    """The summary, or None unless it and all its chunks exist. A chunk of the wrong size is damaged, and removed."""
    summary = ArrayFile.open(folder / SUMMARY)
    if summary is None:
        return None
    sizes = summary.metadata["pieces"]
    damaged = {name: found for name, size in sizes.items() if (found := _size(f"{folder}/{name}")) != size}
    if damaged:
        for name in (SUMMARY, *(name for name, found in damaged.items() if found is not None)):
            (folder / os.path.basename(name)).unlink(missing_ok=True)
    mark_used(folder)
    return None if damaged else summary


def reopen_summary(folder: Path) -> ArrayFile:
    """Opens the summary in a worker, which cannot build it."""
    if (summary := ArrayFile.open(folder / SUMMARY)) is None:
        raise removed(folder)
    return summary


def write_summary(
    folder: Path, chunks: Sequence[Path], about: str, build: Callable[[ArrayWriter], Metadata]
) -> ArrayFile:
    """Writes the summary on one process, so that all map the same pages."""

    def write() -> ArrayFile | None:
        with ArrayWriter(folder / SUMMARY) as writer:
            sizes = {chunk.name: chunk.stat().st_size for chunk in chunks}
            writer.publish({**build(writer), "about": about, "pieces": sizes})
        return open_summary(folder)

    return open_or_build(lambda: open_summary(folder), write, folder / "summary.lock", about)


def _size(path: str) -> int | None:
    try:
        return os.stat(path).st_size
    except FileNotFoundError:
        return None
