"""The array in a flat file of tokens: after NumPy's header, after llm.c's, or from the first byte."""

import io
import math
import struct
import warnings
from typing import Any, NamedTuple

import numpy as np

from feedline._errors import DataError, shortened
from feedline._sources.tokens.megatron import MAGIC as MEGATRON_MAGIC
from feedline._storage.compression import compression_of
from feedline._storage.data_file import DataFile
from feedline._storage.file_array import FileArray

_NPY_MAGIC = b"\x93NUMPY"
_LLM_C_HEADER = struct.Struct("<III1012x")
_LLM_C_TYPES: dict[tuple[int, int], np.dtype[Any]] = {(20240520, 1): np.dtype("<u2"), (20240801, 7): np.dtype("<u4")}
_USUAL_TYPE = np.dtype("<u2")
_HEAD_BYTES = 1 << 14
_LEAST_ID, _MOST_ID = -100, 1 << 24
_HIGH_HALF = 8  # No vocabulary reaches this many times 65,536.
_FEWEST_PAIRS = 32
_AGAIN = "Copy it again, or write it again."


class Flat(NamedTuple):
    tokens: FileArray
    width: int | None = None
    """The length of its rows, if it is a table."""


def array_in(file: DataFile, type_name: str | None) -> Flat:
    """The first bytes decide, and not the name. `type_name` is the user's, which a header must agree with."""
    head, dtype = file.within().read(0, _HEAD_BYTES), None if type_name is None else np.dtype(type_name)
    if head.startswith(_NPY_MAGIC):
        found = _npy(file, head)
    elif any(head.startswith(struct.pack("<I", magic)) for magic, _ in _LLM_C_TYPES):
        found = _llm_c(file, head)
    else:
        return _headerless(file, head, dtype)
    tokens = found.tokens
    if dtype is not None and dtype.name != tokens.dtype.name:
        raise DataError(f"{file}: its header says {tokens.dtype.name}, and dtype= is {dtype.name}.\nLeave dtype= out.")
    if tokens.end != file.size:
        whole = max(file.size - tokens.offset, 0) // tokens.dtype.itemsize
        where = f"row {whole // found.width}" if found.width else f"token {whole}"
        fault = f", {where}: cut short" if file.size < tokens.end else ": more follows its array"
        raise DataError(
            f"{file}{fault}. It has {file.size:,} bytes, and its header describes {tokens.end:,}.\n{_AGAIN}"
        )
    return found


def _npy(file: DataFile, head: bytes) -> Flat:
    stream, npy = io.BytesIO(head), np.lib.format
    try:
        with warnings.catch_warnings(action="ignore"):
            read = {1: npy.read_array_header_1_0, 2: npy.read_array_header_2_0, 3: npy.read_array_header_2_0}
            shape, is_by_column, dtype = read[npy.read_magic(stream)[0]](stream)
    except Exception:  # NumPy parses it as a Python literal, which fails in many ways.
        raise DataError(f"{file}: its .npy header is damaged or cut short.\n{_AGAIN}") from None
    if dtype.kind not in "iuf" or len(shape) not in (1, 2) or not all(0 <= size < 1 << 62 for size in shape):
        held = (
            "Python objects, which are never unpickled" if dtype.hasobject else shortened(f"{dtype} of shape {shape}")
        )
        raise DataError(f"{file}: holds {held}.\nSave the tokens as integers, in one or two dimensions.")
    if is_by_column and len(shape) == 2 and min(shape) > 1:
        raise DataError(f"{file}: stored column by column.\nSave np.ascontiguousarray() of the array.")
    return Flat(FileArray(file, dtype, stream.tell(), math.prod(shape)), int(shape[1]) if len(shape) == 2 else None)


def _llm_c(file: DataFile, head: bytes) -> Flat:
    if len(head) < _LLM_C_HEADER.size:
        raise DataError(f"{file}: cut short inside its llm.c header, after {len(head)} bytes.\n{_AGAIN}")
    magic, version, count = _LLM_C_HEADER.unpack_from(head)
    if (magic, version) not in _LLM_C_TYPES:
        raise DataError(f"{file}: has an llm.c header of an unknown version ({version}).\nSave the tokens as .npy.")
    return Flat(FileArray(file, _LLM_C_TYPES[magic, version], _LLM_C_HEADER.size, count))


def _headerless(file: DataFile, head: bytes, dtype: np.dtype[Any] | None) -> Flat:
    if head.startswith((MEGATRON_MAGIC, b"TNTIDX")):
        raise DataError(f"{file}: a Megatron index.\nRead it with megatron().")
    # gzip's two-byte mark is also one token, 35615, so here its third byte must match too.
    if (kind := compression_of(file.within())) and (kind != "gzip" or head[2:3] == b"\x08"):
        raise DataError(f"{file}: packed with {kind}, and tokens are read in place.\nUnpack it.")
    if dtype is None and file.path.lower().endswith(".npy"):
        raise DataError(f"{file}: has no .npy header.\nIf it is a bare array, as np.memmap writes, pass its dtype=.")
    dtype = _USUAL_TYPE if dtype is None else dtype
    count, rest = divmod(file.size, dtype.itemsize)
    if rest:
        raise DataError(
            f"{file}, token {count}: its {file.size:,} bytes are no whole number of {dtype.name} tokens.\n"
            "Pass the dtype= that it was written with, or copy it again."
        )
    if doubt := _doubt(np.frombuffer(head, dtype)):
        raise DataError(
            f"{file}: read as {dtype.name}, {doubt}.\n"
            "Pass the dtype= that it was written with. If the type is right, save the array as .npy, which states it."
        )
    return Flat(FileArray(file, dtype, 0, count))


def _doubt(sample: np.ndarray[Any, Any]) -> str | None:
    """Why the first tokens look like the halves of wider ones, or like pairs of narrower ones."""
    for index in np.flatnonzero((sample.astype(float) < _LEAST_ID) | (sample.astype(float) >= _MOST_ID))[:1]:
        return f"its token {index} is {sample[index]}, which is in no vocabulary"
    low, high = sample[::2], sample[1::2]
    if len(high) >= _FEWEST_PAIRS and high.max() < _HIGH_HALF and (low >= _HIGH_HALF).mean() > 0.25:
        return "every other token is 0 or nearly so, as if its type were wider"
    return None
