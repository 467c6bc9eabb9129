"""Shared memory with no name, which needs no room in /dev/shm and cannot outlive its users."""

import mmap
import os
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from feedline._storage.mapping import map_whole

_ALIGNMENT = 64


def unnamed_file(size: int) -> int:
    """A descriptor for `size` zero bytes."""
    if hasattr(os, "memfd_create"):
        descriptor = os.memfd_create("feedline")
    else:
        from tempfile import TemporaryFile

        with TemporaryFile() as file:
            descriptor = os.dup(file.fileno())
    os.ftruncate(descriptor, size)
    return descriptor


def map_file(descriptor: int, *, private: bool = False) -> NDArray[np.uint8]:
    """The file's bytes, mapped until the last view is gone. Writes to a private map stay in this process.

    Python's own `mmap` would hold a descriptor for each map, and so for each batch that a caller keeps.
    """
    flags = mmap.MAP_PRIVATE if private else mmap.MAP_SHARED | getattr(mmap, "MAP_POPULATE", 0)
    return np.frombuffer(map_whole(descriptor, mmap.PROT_READ | mmap.PROT_WRITE, flags), np.uint8)


def lay_out(pieces: Sequence[NDArray[np.uint8]]) -> tuple[list[slice], int]:
    """An aligned span of bytes for each piece, and the size that holds them all."""
    spans, size = [], 0
    for piece in pieces:
        spans.append(slice(size, size + piece.nbytes))
        size += -(-piece.nbytes // _ALIGNMENT) * _ALIGNMENT
    return spans, size
