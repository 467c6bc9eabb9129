"""Array files whose parts are computed by all processes together, and then joined by one."""

import os
import threading
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline._storage.array_file import ArrayFile, ArrayWriter, Metadata
from feedline._storage.atomic import remove
from feedline._storage.background import DaemonPool
from feedline._storage.build_once import build_once, cached_path, open_cached
from feedline._storage.cache_errors import explained, removed, with_retries
from feedline._storage.chunked_build import PROGRESS_IS_KEPT, ChunkedBuild, publish
from feedline._storage.progress import Progress

Append = tuple[str, NDArray[Any]]
"""An array's name, and values to append to it."""
Part = Callable[[], Iterable[Append]]

_THREADS = min(4, os.cpu_count() or 1)


def build_together(
    kind: str,
    key: object,
    *,
    plan: Callable[[], Sequence[Part]],
    task: str,
    root: Path | None = None,
    cumulative: Collection[str] = (),
) -> ArrayFile:
    """Map the cached file for `key`, which must cover all that it depends on. Memory stays flat while it is built.

    Its arrays are what the parts yield, in order, or for the names in `cumulative` the running totals of that. Every
    process must plan the same parts. Finished parts outlive a kill, and are removed once they are joined.
    """
    path = cached_path(kind, key, root)

    def attempt() -> ArrayFile:
        if file := open_cached(path):
            return file
        parts = plan()
        chunks = ChunkedBuild(path.with_suffix(".pieces"), len(parts), ".arrays")
        _run_parts(chunks, parts, path, task)
        return build_once(kind, key, build=partial(_join, chunks, cumulative, task), task=task, root=root)

    # The first process to finish removes the chunks from under the others, whose next attempt finds the joined file.
    file = with_retries(path.parent, task, attempt)
    remove(path.with_suffix(".pieces"))
    return file


def _run_parts(chunks: ChunkedBuild, parts: Sequence[Part], joined: Path, task: str) -> None:
    is_abandoned = threading.Event()

    def write(part: Part, path: Path) -> None:
        with explained(chunks.folder, task, PROGRESS_IS_KEPT), ArrayWriter(path) as writer:
            for name, values in part():
                if is_abandoned.is_set():
                    return
                writer.append(name, values)
            publish(path, writer.contents({}), task)

    def start(number: int) -> Callable[[], None]:
        if ArrayFile.open(joined):
            raise removed(chunks.folder)
        return pool.submit(write, parts[number], chunks.path(number)).result

    with DaemonPool(_THREADS, "feedline-index") as pool:
        try:
            chunks.build(start, at_once=_THREADS, task=task)
        finally:
            is_abandoned.set()


def _join(chunks: ChunkedBuild, cumulative: Collection[str], task: str, writer: ArrayWriter) -> Metadata:
    totals = dict.fromkeys(cumulative, 0)
    with Progress(f"{task}, joining the pieces", chunks.count) as progress:
        for number in range(chunks.count):
            if (chunk := ArrayFile.open(path := chunks.path(number))) is None:
                remove(path)  # If it is damaged, the next attempt makes it again.
                raise removed(path)
            for name, values in chunk.arrays.items():
                if name in totals:
                    writer.append(name, totals[name] + values.cumsum(dtype=np.int64))
                    totals[name] += int(values.sum(dtype=np.int64))
                else:
                    writer.append(name, values)
            progress.update(number + 1)
    return {}
