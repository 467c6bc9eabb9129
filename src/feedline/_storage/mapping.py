"""Memory maps that hold no descriptor. Python's own `mmap` keeps one open for as long as the map lives."""

import ctypes
import mmap
import os
import weakref
from pathlib import Path

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_ssize_t
_libc.mmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_int64)
_libc.munmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t)
_libc.madvise.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)


def map_to_read(path: Path) -> memoryview:
    with open(path, "rb", buffering=0) as file:
        return map_whole(file.fileno(), mmap.PROT_READ, mmap.MAP_SHARED).toreadonly()


def map_whole(descriptor: int, protection: int, flags: int) -> memoryview:
    """The file's bytes, mapped until the last view is gone. The options are those of `mmap.mmap`."""
    if not (size := os.fstat(descriptor).st_size):
        return memoryview(b"")
    address = _libc.mmap(None, size, protection, flags, descriptor, 0)
    if address == -1:
        raise OSError(ctypes.get_errno(), f"Cannot map {size} bytes: {os.strerror(ctypes.get_errno())}")
    memory = (ctypes.c_ubyte * size).from_address(address)
    weakref.finalize(memory, _libc.munmap, address, size).atexit = False
    return memoryview(memory).cast("B")


def release_pages(address: int, size: int) -> None:
    """Takes a mapped file's pages out of this process's resident memory. They come back from the page cache if read.

    It must be a read-only map of a file, from its start: any other memory would lose its contents.
    """
    _libc.madvise(address, size, mmap.MADV_DONTNEED)
