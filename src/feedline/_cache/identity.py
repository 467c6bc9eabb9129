"""A digest of a function or a value that is the same in every process, and changes when the behaviour may.

Pickles will not do: they hold memory layouts, caches and the order of sets. This follows a function's code and the
values that it names. It is a best effort, and errs towards a needless change.
"""

import dis
import enum
import functools
import itertools
import os
import re
import sys
import sysconfig
import warnings
from collections.abc import Iterator, Mapping
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec, resolve_name
from types import CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np

from feedline._ops.operation import BuiltInOperation
from feedline._pickling import without_cached
from feedline._text.tokenizer import is_tokenizer, tokenizer_identity

_DEEPEST = 40
_PLAIN = frozenset({type(None), bool, int, float, complex, str, bytes, range, type(...)})
_BY_TEXT = frozenset({"datetime", "decimal", "fractions", "pathlib", "uuid"})
_AMBIENT = frozenset({"_io", "_thread", "logging", "multiprocessing", "os", "socket", "threading", "tqdm"})
_MUTATORS = frozenset({"add", "append", "appendleft", "extend", "put", "setdefault", "update"})
_IMPLIED = frozenset({"__call__", "__getattr__", "__getitem__", "__iter__"})
_WEIGHTS = frozenset({"_buffers", "_modules", "_parameters"})  # Where a torch module keeps some of its attributes.
_EVERYTHING = frozenset({"<everything>"})
_LIBRARIES = tuple({sysconfig.get_path(name) + os.sep for name in ("stdlib", "purelib", "platlib")})

# A function that captures a feedline object has that object's modules in its key. These keep the names of 0.1.0.
_MODULE_TAGS = {
    f"feedline.{package}.{name}": f"feedline.{tag}.{name}"
    for package, tag, names in (
        ("_ops", "_pipeline", "fields maps reader skipping"),
        ("_text", "_pipeline.tokens", "pad tokenize tokenizer varlen"),
        ("_cache", "_pipeline.stored", "cached measured passes table"),
    )
    for name in names.split()
} | {"feedline._ops.chain": "feedline._pipeline.reader"}


def identity_of(*values: Any) -> str:
    walk = _Walk()
    walk.visit(values, frozenset(), 0)
    return walk.digest.hexdigest()


class _Walk:
    def __init__(self) -> None:
        from xxhash import xxh3_128

        self.digest = xxh3_128()
        self._seen: dict[tuple[int, frozenset[str]], tuple[int, object]] = {}

    def visit(self, value: Any, names: frozenset[str], depth: int) -> None:
        """Adds a value to the digest. Of its attributes, only `names` count: those that the code so far mentions."""
        if issubclass(type(value), BuiltInOperation):
            value = value.public
        kind = type(value)
        if kind is bytes:
            self._add(f"{len(value)} bytes")
            self.digest.update(value)
        elif kind in _PLAIN or _package(kind) in _BY_TEXT:
            self._add(repr(value))
        elif isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
            self._add(f"{value.dtype} {value.shape}")
            self.digest.update(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
        elif depth < _DEEPEST and _package(kind) not in _AMBIENT:
            self._add(kind.__qualname__)
            if not isinstance(value, tuple | frozenset | str):  # Whether equal ones are one object is chance.
                if seen := self._seen.get((id(value), names)):
                    self._add(f"as {seen[0]}")
                    return
                self._seen[id(value), names] = len(self._seen), value
            for part, named in _parts(value, names):
                self.visit(part, named, depth + 1)
            self._add("end")

    def _add(self, text: str) -> None:
        self.digest.update(f"{len(text)}:{text}".encode(errors="surrogatepass"))


def _parts(value: Any, names: frozenset[str]) -> Iterator[tuple[Any, frozenset[str]]]:
    if isinstance(value, FunctionType) and _is_users(value.__module__):
        names = (_names_in(value.__code__) | names) - _EVERYTHING
        parts: Any = [value.__code__, value.__defaults__, value.__kwdefaults__, _captured(value)]
        parts += _imported(value)
    elif isinstance(value, type | FunctionType | ModuleType):
        parts = _definition(value, names)
    elif (parts := _contents(value)) is None:
        is_users = _is_users(type(value).__module__)
        for method in _methods(type(value)):
            names |= _names_in(method.__code__) | _WEIGHTS
        # A library's code is not followed, so where it runs on an object, all of the object may matter.
        if not is_users and _runs_code(type(value), names):
            names |= _EVERYTHING
        is_whole = not names or names >= _EVERYTHING
        state: Any = _state(value) if names >= _EVERYTHING else None
        state = state or {name: item for name, item in _attributes(value) if is_whole or name in names}
        parts = [type(value), getattr(value, "__name__", None) if callable(value) else None, state]
    return ((part, names) for part in parts)


def _runs_code(cls: type, names: frozenset[str]) -> bool:
    """Whether code with these names may reach a method or a property of the class."""
    return any(
        (name in _IMPLIED or name in names)
        and hasattr(member, "__get__")
        and not isinstance(member, MemberDescriptorType)
        for base in cls.__mro__[:-1]
        for name, member in vars(base).items()
    )


def _state(value: Any) -> list[Any] | None:
    """The object's pickled state, which reaches into native code and leaves out most caches."""
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        if isinstance(reduced := value.__reduce_ex__(4), tuple):
            state = [without_cached(value, part) if isinstance(part, dict) else part for part in reduced[1:3]]
            return [*state, *(list(items or ()) for items in reduced[3:5])]
    return None


def _contents(value: Any) -> Any:
    """What stands for a container or another well-known kind of value; None for other objects."""
    if isinstance(value, list | tuple):
        return [repr(value)] if _PLAIN.issuperset(map(type, value)) else value
    if isinstance(value, set | frozenset):
        return [repr(sorted(map(repr if _PLAIN.issuperset(map(type, value)) else identity_of, value)))]
    if isinstance(value, dict):
        # A vocabulary comes from Rust in another order in each process. Replacements are made in their order.
        is_unordered = {*map(type, value)} <= {str} and {*map(type, value.values())} != {str}
        items = sorted(value.items()) if is_unordered else value.items()
        return [[key for key, _ in items], [item for _, item in items]]
    if isinstance(value, CodeType):
        return [value.co_code, value.co_consts, value.co_names]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, re.Pattern):
        return [value.pattern, value.flags]
    if isinstance(value, enum.Enum | np.dtype | str | int | float | bytearray):
        return [repr(value)]
    if is_tokenizer(value):
        return [tokenizer_identity(value)]
    if _package(type(value)) == "torch" and hasattr(value, "detach"):
        return [str(value.dtype), value.detach().cpu().double().numpy()]
    if isinstance(value, np.ndarray):
        return [value.tolist()]
    if _package(type(value)) == "PIL" and hasattr(value, "tobytes"):
        return [np.asarray(value)]
    if type(value).__name__ == "builtin_function_or_method":
        return [value.__qualname__, value.__self__]
    if isinstance(value, Mapping):
        return [dict(value)]
    return [value.__wrapped__] if hasattr(type(value), "cache_info") else None


def _definition(value: Any, names: frozenset[str]) -> list[Any]:
    module = value.__name__ if isinstance(value, ModuleType) else str(value.__module__)
    if not _is_users(module):
        package = sys.modules.get(module.partition(".")[0])
        version = vars(package).get("__version__") if package and package.__name__ != "feedline" else None
        return [
            _MODULE_TAGS.get(module, module),
            getattr(value, "__qualname__", None),
            version,
            vars(value).get("__wrapped__"),
        ]
    named = {name: item for name, item in vars(value).items() if name in names and not name.startswith("__")}
    return [named, _methods(value) if isinstance(value, type) else None]


def _captured(function: FunctionType) -> dict[str, Any]:
    code = function.__code__
    values = {name: function.__globals__[name] for name in sorted(_globals_in(code)) if name in function.__globals__}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # Not assigned yet.
            values[name] = cell.cell_contents
    # What the function itself changes is a counter or a memo, and says nothing about its results.
    changed = _changed_in(code)
    return {name: value for name, value in values.items() if name not in changed or _is_code(value)}


def _is_code(value: Any) -> bool:
    """Whether it is code, or an object of the user's own class, whose `add` or `update` may do anything."""
    return isinstance(value, ModuleType | type | FunctionType) or bool(_methods(type(value)))


def _imported(function: FunctionType) -> list[ModuleType]:
    """The user's own modules that the function imports as it runs."""
    modules = []
    for code in _nested(function.__code__):
        steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
        for level, members, step in zip(steps, steps[1:], steps[2:], strict=False):
            if step.opname != "IMPORT_NAME":
                continue
            with suppress(Exception):  # The function may never get there, and reports the fault itself if it does.
                name = resolve_name("." * level.argval + step.argval, function.__globals__.get("__package__"))
                package = name.partition(".")[0]
                spec = find_spec(package)
                if spec and _is_users_package(package, spec.origin or str(spec.submodule_search_locations)):
                    modules.append(import_module(name))
                    __import__(name, fromlist=members.argval)
    return modules


def _methods(cls: type) -> list[FunctionType]:
    members = [member for base in cls.__mro__ if _is_users(base.__module__) for member in vars(base).values()]
    return [function for function in map(_unwrapped, members) if isinstance(function, FunctionType)]


def _unwrapped(member: Any) -> Any:
    if isinstance(member, property):
        return member.fget
    if isinstance(member, functools.cached_property):
        return member.func
    return member.__wrapped__ if hasattr(type(member), "cache_info") else getattr(member, "__func__", member)


def _attributes(value: Any) -> Iterator[tuple[str, Any]]:
    yield from getattr(value, "__dict__", {}).items()
    for name in getattr(type(value), "__slots__", ()):
        if not name.startswith("__"):
            yield name, getattr(value, name, None)


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _names_in(code: CodeType) -> frozenset[str]:
    """The names that the code may look up. String constants count too, for `getattr`."""
    return frozenset(
        name for inner in _nested(code) for name in (*inner.co_names, *inner.co_consts) if type(name) is str
    )


def _globals_in(code: CodeType) -> set[str]:
    return {
        step.argval for inner in _nested(code) for step in dis.get_instructions(inner) if step.opname == "LOAD_GLOBAL"
    }


def _changed_in(code: CodeType) -> set[str]:
    """The variables from outside that the code assigns, assigns an item of, or adds to."""
    changed = set()
    for inner in _nested(code):
        steps = list(dis.get_instructions(inner))
        stores = {_start(step) for step in steps if step.opname == "STORE_SUBSCR"} - {(None, None)}
        for step, following in itertools.pairwise(steps):
            is_mutated = following.opname in ("LOAD_ATTR", "LOAD_METHOD") and following.argval in _MUTATORS
            if step.opname in ("STORE_GLOBAL", "STORE_DEREF") or (
                step.opname in ("LOAD_GLOBAL", "LOAD_DEREF") and (is_mutated or _start(step) in stores)
            ):
                changed.add(step.argval)
    return changed


def _start(step: dis.Instruction) -> tuple[int | None, int | None]:
    place = step.positions
    return (place.lineno, place.col_offset) if place and place.col_offset is not None else (None, None)


def _package(kind: type) -> str:
    return str(kind.__module__).partition(".")[0]


def _is_users(module: str | None) -> bool:
    package = (module or "").partition(".")[0]
    return _is_users_package(package, str(getattr(sys.modules.get(package), "__file__", "")))


def _is_users_package(package: str, file: str) -> bool:
    if package in sys.stdlib_module_names or package == "feedline":
        return False
    return package == "__main__" or not (file.startswith(_LIBRARIES) or f"{os.sep}site-packages{os.sep}" in file)
