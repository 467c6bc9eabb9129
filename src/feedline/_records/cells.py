"""Any plain value as MessagePack, with extensions for what that lacks. Reading never runs code that a file names."""

import json
from collections.abc import Mapping
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from feedline._records import named_types
from feedline._records.columns import Unstacked, UnstackedList

_TUPLE, _ARRAY, _SCALAR, _TENSOR, _JSON, _SET, _NAMED, _UNSTACKED = range(8)
_DEEPEST = 256
_PLAIN = frozenset({type(None), bool, float, bytes})


class Unstorable(TypeError):
    """Its argument says what the value is."""


def pack(value: Any) -> bytes:
    from msgspec import msgpack

    return msgpack.encode(_plain(value, 0))


def unpack(data: Any, copy: bool = True) -> Any:
    """Without `copy`, arrays are read-only views of `data`."""
    from msgspec import msgpack

    return msgpack.decode(data, ext_hook=partial(_extension, copy))


def dtype_name(dtype: np.dtype[Any]) -> str:
    if dtype.hasobject or dtype.names:
        raise Unstorable(f"an array of type {dtype}")
    return dtype.name if dtype.type.__module__ == "ml_dtypes" else dtype.str


def dtype_named(name: str) -> np.dtype[Any]:
    if name[0] not in "<>|":
        import ml_dtypes  # noqa: F401  (Importing it registers the names.)
    return np.dtype(name)


def _plain(value: Any, depth: int) -> Any:
    from msgspec.msgpack import Ext, encode

    def inside(part: Any) -> Any:
        return _plain(part, depth + 1)

    if type(value) in _PLAIN:
        return value
    if depth > _DEEPEST:
        raise Unstorable(f"a value nested more than {_DEEPEST} deep")
    if isinstance(value, Unstacked | UnstackedList):
        return Ext(_UNSTACKED, encode(inside(list(value) if isinstance(value, list) else np.asarray(value))))
    if isinstance(value, np.ndarray | np.generic):
        parts = dtype_name(value.dtype), value.shape, value.tobytes()
        return Ext(_ARRAY if isinstance(value, np.ndarray) else _SCALAR, encode(parts))
    if isinstance(value, int | str):
        try:
            encode(plain := int(value) if isinstance(value, int) else str.__str__(value))
        except (OverflowError, UnicodeEncodeError):  # Past 64 bits, or half a surrogate pair.
            return Ext(_JSON, json.dumps(value).encode())
        return plain
    if isinstance(value, Mapping):
        return {key if type(key) is tuple else inside(key): inside(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(inside, value))
    if isinstance(value, tuple | set):
        return Ext(_TUPLE if isinstance(value, tuple) else _SET, encode(list(map(inside, value))))
    if isinstance(value, bytearray | memoryview):
        return bytes(value)
    if type(value).__module__ == "torch" and hasattr(value, "detach"):
        return Ext(_TENSOR, encode([str(value.dtype), inside(tensor_as_array(value.detach().cpu()))]))
    if named := named_types.taken_apart(value):
        return Ext(_NAMED, encode(named))
    raise Unstorable(f"a {type(value).__name__}")


def _extension(copy: bool, code: int, data: memoryview) -> Any:
    from msgspec import msgpack

    if code in (_ARRAY, _SCALAR):
        dtype, shape, values = msgpack.decode(data, type=tuple[str, list[int], memoryview])
        array = np.frombuffer(values, dtype_named(dtype)).reshape(shape)
        return array[()] if code == _SCALAR else array.copy() if copy else array
    if code == _JSON:
        return json.loads(bytes(data))
    parts = unpack(data)
    if code in (_TUPLE, _SET):
        return tuple(parts) if code == _TUPLE else set(parts)
    if code == _UNSTACKED:
        return UnstackedList(parts) if isinstance(parts, list) else parts.view(Unstacked)
    if code == _NAMED:
        return named_types.put_together(*parts)
    if code == _TENSOR:
        torch = import_module("torch")
        is_bfloat16 = parts[0] == "torch.bfloat16"
        return (
            torch.from_numpy(parts[1].view(np.int16)).view(torch.bfloat16)
            if is_bfloat16
            else torch.from_numpy(parts[1])
        )
    raise ValueError(f"Unknown kind of stored value: {code}.")


def tensor_as_array(tensor: Any) -> np.ndarray[Any, Any]:
    if str(tensor.dtype) == "torch.bfloat16":
        import ml_dtypes

        return np.asarray(tensor.float()).astype(ml_dtypes.bfloat16)
    return np.asarray(tensor.numpy())
