"""Rules for what a key must not hold or cannot hold: a rank's number, credentials, files and connections."""

import io
import os
import re
import sys
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

from feedline._cache.bytecode import Call, Constant, Import, Path
from feedline._cache.digest import names_in
from feedline._cache.lookup import constant, resolve
from feedline._cache.origin import is_users, package_of, users_module
from feedline._ranks import global_rank, local_rank

_LOCAL_RANK = re.compile(r"(ompi_comm_world_)?(local|node|group)_rank|slurm_(local|node)id|local_process_index", re.I)
_RANK_FIELDS = frozenset(
    {"local_rank", "LOCAL_RANK", "node_rank", "global_rank", "process_index", "local_process_index"}
    | {"rank", "gpu", "gpu_id", "device_id", "device"}
)
_CREDENTIAL = re.compile(
    r"(.*_)?(secret|password|passwd|passphrase|credentials?|authorization|apikey|connection_string)(_.*)?"
    r"|(.*_)?(api|access|account|private)_key(_id)?|pgpassword|.+_pwd"
    r"|((.*_)?(hf|hub|auth|access|api|session|bearer|refresh|sas|github|gh)_)?token",
    re.I,
)
_PASSWORD_IN_URL = re.compile(r"(?<=://)[^/@\s]*:[^/@\s]*@")

_READERS = re.compile(
    r"open|urlopen|connect|load|read|imread|loadtxt|genfromtxt|fromfile|memmap|safe_open|listdir|scandir|i?glob"
    r"|load_(file|model|dataset|from_disk)|from_file|read_(csv|json|parquet|table|pickle|excel|feather|image)"
)
_PATH_READERS = frozenset({"glob", "iterdir", "read_bytes", "read_text", "rglob"})
_BUFFERS = frozenset({"BufferReader", "BytesIO", "StringIO"})
_OPENED_BY_THE_CALLER = frozenset({"json", "marshal", "pickle", "_pickle", "tomllib", "yaml"})
_REPORTING = frozenset({"logging", "loguru", "rich", "structlog", "tqdm"})
_PLUMBING = frozenset({"_queue", "_thread", "concurrent", "multiprocessing", "os", "queue", "threading", "weakref"})


def rank_fields(fields: dict[Any, Any]) -> dict[str, Any]:
    """Those of a config's fields that tell this rank from the first, with the values that the first has."""
    first = {name: _on_first_rank(name, fields[name]) for name in _RANK_FIELDS.intersection(fields)}
    return {name: value for name, value in first.items() if value is not fields[name]}


def _on_first_rank(name: str, value: Any) -> Any:
    if name == "device" and isinstance(value, str):
        return "cuda:0" if re.fullmatch(r"cuda:[1-9]\d*", value) else value
    if name == "device" and package_of(type(value)) == "torch":
        return type(value)(value.type, 0) if getattr(value, "index", None) else value
    # The short names have other meanings too, such as an adapter's rank.
    if type(value) is not int or value <= 0 or (name == "rank" and value != global_rank()):
        return value
    return 0 if "rank" in name.lower() or "index" in name or value == local_rank() else value


def is_local_rank(name: str) -> bool:
    return bool(_LOCAL_RANK.fullmatch(name))


def is_credential(name: object) -> bool:
    return isinstance(name, str) and bool(_CREDENTIAL.fullmatch(name))


def holds_credential(name: object, value: Any) -> bool:
    return isinstance(value, str | bytes) and bool(value) and is_credential(name)


def why_left_out(name: str) -> str:
    return "looks like a credential" if is_credential(name) else "differs between ranks"


def without_password(text: str) -> str:
    return _PASSWORD_IN_URL.sub("", text)


def unseen_input(call: Call, function: FunctionType) -> str | None:
    """What this call in the function reads that no key can hold, if anything. It judges by the callee's name."""
    root, name = call.callee.root, str(call.callee.last)
    owner = resolve(Path(root, call.callee.steps[:-1]), function, {})
    if owner is globals or owner is eval or owner is exec:
        return "may read any variable"
    if name == "from_pretrained":  # A name on the Hub counts as a library's does.
        source = constant(call.arguments.get(0), function, {})
        reads = isinstance(source, str | os.PathLike) and os.path.exists(source)
    elif isinstance(root, Import) and not users_module(root, function):
        reads = _is_reader(root.name, name)
    elif isinstance(owner, ModuleType | type | FunctionType | BuiltinFunctionType):
        module = owner.__name__ if isinstance(owner, ModuleType) else str(owner.__module__)
        reads = not is_users(module) and _is_reader(module, name)
    else:
        reads = name in _PATH_READERS or (name == "open" and not is_users(type(owner).__module__))
    is_builtin = owner is open
    places = (1, "mode") if is_builtin else (0, 1, "mode")
    modes = [mode.value for at in places if isinstance(mode := call.arguments.get(at), Constant)]
    only_writes = name == "open" and any(re.fullmatch("[wax][bt]?", str(mode)) for mode in modes)
    takes_buffers = not (is_builtin or name in _PATH_READERS)
    is_in_memory = takes_buffers and not _BUFFERS.isdisjoint(names_in(function.__code__))
    return "reads a file or a connection" if reads and not (only_writes or is_in_memory) else None


def _is_reader(module: str, name: str) -> bool:
    return module.partition(".")[0] not in _OPENED_BY_THE_CALLER and bool(_READERS.fullmatch(name))


def is_reporting(value: Any) -> bool:
    """Whether it is a logger or a progress bar, so that what it is given leaves no trace in the records."""
    return package_of(type(value)) in _REPORTING


def is_inert(value: Any) -> bool:
    """Whether no result depends on it, as on a logger, a lock or a file that is only written."""
    kind = type(value)
    if value is sys.stdout or value is sys.stderr:
        return True
    if isinstance(value, io.IOBase):
        return value.closed or not value.readable()
    is_shared_data = kind.__module__ in ("multiprocessing.managers", "multiprocessing.shared_memory")
    return is_reporting(value) or (package_of(kind) in _PLUMBING and not is_shared_data)
