"""Array files whose parts all processes work out together, and one of them joins."""

import json
import os
import shutil
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline._storage.array_file import ArrayFile, ArrayWriter, Metadata
from feedline._storage.build_once import build_once, cached_path
from feedline._storage.chunked_build import ChunkedBuild
from feedline._storage.ranges import CHUNK_BYTES
from feedline._storage.spill import Spill

Addition = tuple[str, NDArray[Any]]
"""Values for the end of the array with this name."""
Part = Callable[[], Iterable[Addition]]

_THREADS = min(4, os.cpu_count() or 1)


def build_together(kind: str, key: object, *, plan: Callable[[], Sequence[Part]], task: str) -> ArrayFile:
    """Map the cached file for `key`, which stands for all that it depends on. Memory stays flat while it is built.

    Its arrays are what the parts yield, in order. Every process must plan the same parts. Finished parts outlive a
    kill, and are removed once they are joined.
    """
    path = cached_path(kind, key)
    folder = path.with_suffix(".pieces")

    def join(writer: ArrayWriter) -> Metadata:
        for number in range(pieces.count):
            for name, values in _load(pieces.path(number)):
                writer.append(name, values)
        return {}

    file = ArrayFile.open(path)
    if file is None:
        parts = plan()
        pieces = ChunkedBuild(folder, len(parts), ".piece")
        try:
            _make(pieces, parts, path, task)
            file = build_once(kind, key, build=join, is_fresh=lambda _: True, task=task)
        except FileNotFoundError:  # The first to finish removes the pieces from under the others.
            if (file := ArrayFile.open(path)) is None:
                raise
        shutil.rmtree(folder, ignore_errors=True)
    with suppress(OSError):
        os.utime(path)  # Marks it as in use.
    return file


def _make(pieces: ChunkedBuild, parts: Sequence[Part], joined: Path, task: str) -> None:
    is_abandoned = threading.Event()

    def start(number: int) -> Callable[[], Iterator[bytes]]:
        if ArrayFile.open(joined):
            raise FileNotFoundError(pieces.path(number))
        return pool.submit(_dump, parts[number], is_abandoned).result

    with ThreadPoolExecutor(_THREADS, "feedline-index") as pool:
        try:
            pieces.build(start, at_once=_THREADS, task=task)
        finally:
            is_abandoned.set()


def _dump(part: Part, is_abandoned: threading.Event) -> Iterator[bytes]:
    """Runs the part now. Each addition becomes a line of JSON that describes it, and then its bytes."""
    spill = Spill()
    for name, values in part():
        if is_abandoned.is_set():
            break
        spill.write(json.dumps([name, values.dtype.str, values.nbytes]).encode() + b"\n" + values.tobytes())
    return (spill.between(start, start + CHUNK_BYTES) for start in range(0, spill.size, CHUNK_BYTES))


def _load(path: Path) -> Iterator[Addition]:
    with path.open("rb") as file:
        for name, dtype, size in map(json.loads, iter(partial(file.readline, 1 << 10), b"")):
            yield name, np.frombuffer(file.read(size), dtype)
