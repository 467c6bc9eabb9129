"""The digest of a function or a value that release 0.1.0 keyed its caches by. What it hashes must never change.

Pickles will not do: they hold memory layouts, caches and the order of sets. This follows a function's code, and the
attributes that the code on the way to an object names. It notes what it holds, so that `reach` can add the rest.
"""

import dis
import enum
import functools
import itertools
import re
import sys
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from types import CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np

from feedline._cache.bytecode import Import, nested
from feedline._cache.origin import is_users, package_of, unwrapped, users_module
from feedline._cache.stored_names import stored_attributes, stored_name
from feedline._ops.operation import BuiltInOperation
from feedline._pickling import without_cached
from feedline._sources.listing import ListedSource
from feedline._text.tokenizer import is_tokenizer, tokenizer_identity

PLAIN = frozenset({type(None), bool, int, float, complex, str, bytes, range, type(...)})
BY_TEXT = frozenset({"datetime", "decimal", "fractions", "pathlib", "uuid"})
AMBIENT = frozenset({"_io", "_thread", "logging", "loguru", "multiprocessing", "os", "socket", "threading", "tqdm"})
CODE = "<code>"
"""Stands for a function's code and defaults, as if they were one attribute."""

_DEEPEST = 40
_MOST_FUNCTIONS = 5000  # Each counts once for every way to it, and in a large program those multiply.
_MUTATORS = frozenset({"add", "append", "appendleft", "extend", "put", "setdefault", "update"})
_IMPLIED = frozenset({"__call__", "__getattr__", "__getitem__", "__iter__"})
_WEIGHTS = frozenset({"_buffers", "_modules", "_parameters"})  # Where a torch module keeps some of its attributes.
_EVERYTHING = frozenset({"<everything>"})

_by_code = functools.lru_cache(maxsize=4096)


class _TooLarge(Exception):
    pass


def digest_of(*values: Any) -> str:
    return Digest(values).text


class Digest:
    """`edit` gives what to hash in the place of each container, and of each object's attributes as a dict."""

    def __init__(self, values: tuple[Any, ...], edit: Callable[[Any], Any] = lambda value: value) -> None:
        from xxhash import xxh3_128

        self._hash, self._edit = xxh3_128(), edit
        self._seen: dict[tuple[int, frozenset[str]], tuple[int, object]] = {}
        self._held: defaultdict[int, set[str]] = defaultdict(set)
        self._functions = 0
        self.is_whole = True
        """If not, it went past a limit, and nothing can be taken for held."""
        self.states: dict[int, list[Any]] = {}
        """By `id`, the pickled state of each object that counts whole."""
        try:
            self._visit(values, frozenset(), 0)
        except _TooLarge:
            self.is_whole = False
        self.text: str = self._hash.hexdigest()

    def holds(self, owner: object, name: str) -> bool:
        """Whether it covers this name in an object, a class, a cell or a module's dict, or else the lack of it."""
        return self.is_whole and (id(owner) in self.states or name in self._held.get(id(owner), ()))

    def _visit(self, value: Any, names: frozenset[str], depth: int) -> None:
        """Adds a value to the digest. Of its attributes, only `names` count: those that the code so far mentions."""
        if issubclass(type(value), BuiltInOperation):
            value = value.public
        kind = type(value)
        if kind is bytes:
            self._add(f"{len(value)} bytes")
            self._hash.update(value)
        elif kind in PLAIN or package_of(kind) in BY_TEXT:
            self._add(repr(value))
        elif isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
            self._add(f"{value.dtype} {value.shape}")
            self._hash.update(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
        elif depth >= _DEEPEST:
            self.is_whole = False
        elif package_of(kind) not in AMBIENT:
            self._add(str(stored_name(str(kind.__module__), kind.__qualname__)[1]))
            if not isinstance(value, tuple | frozenset | str):  # Whether equal ones are one object is chance.
                if seen := self._seen.get((id(value), names)):
                    self._add(f"as {seen[0]}")
                    return
                self._seen[id(value), names] = len(self._seen), value
            parts, names = self._parts(value, names)
            for part in parts:
                self._visit(part, names, depth + 1)
            self._add("end")

    def _add(self, text: str) -> None:
        self._hash.update(f"{len(text)}:{text}".encode(errors="surrogatepass"))

    def _parts(self, value: Any, names: frozenset[str]) -> tuple[Any, frozenset[str]]:
        if isinstance(value, FunctionType) and is_users(value.__module__):
            self._held[id(value)].add(CODE)
            self._functions += 1
            if self._functions > _MOST_FUNCTIONS:
                raise _TooLarge
            parts = [value.__code__, value.__defaults__, value.__kwdefaults__, self._captured(value), *_imported(value)]
            return parts, (names_in(value.__code__) | names) - _EVERYTHING
        if isinstance(value, type | FunctionType | ModuleType):
            return self._definition(value, names), names
        if (contents := _contents(self._edit(value))) is not None:
            return contents, names
        for method in _methods(type(value)):
            names |= names_in(method.__code__) | _WEIGHTS
        # A library's code is not followed, so where it runs on an object, all of the object may matter.
        if not is_users(type(value).__module__) and _runs_code(type(value), names):
            names |= _EVERYTHING
        return [
            type(value),
            getattr(value, "__name__", None) if callable(value) else None,
            self._of(value, names),
        ], names

    def _of(self, value: Any, names: frozenset[str]) -> Any:
        if names >= _EVERYTHING and (state := state_of(value)):
            self.states[id(value)] = state
            return state
        is_whole = not names or names >= _EVERYTHING
        attributes = {name: item for name, item in _attributes(value) if is_whole or name in names}
        attributes = stored_attributes(type(value), attributes)
        self._held[id(value)].update(attributes, names - _inherited_slots(type(value)))
        return attributes

    def _definition(self, value: Any, names: frozenset[str]) -> list[Any]:
        module = value.__name__ if isinstance(value, ModuleType) else str(value.__module__)
        if not is_users(module):
            package = sys.modules.get(module.partition(".")[0])
            version = vars(package).get("__version__") if package and package.__name__ != "feedline" else None
            return [*stored_name(module, getattr(value, "__qualname__", None)), version, vars(value).get("__wrapped__")]
        names = frozenset(name for name in names if not name.startswith("__"))
        self._held[id(value if isinstance(value, type) else vars(value))] |= names
        named = {name: item for name, item in vars(value).items() if name in names}
        return [named, _methods(value) if isinstance(value, type) else None]

    def _captured(self, function: FunctionType) -> dict[str, Any]:
        code, module = function.__code__, function.__globals__
        found: dict[str, tuple[object, Any]] = {
            name: (module, module[name]) for name in sorted(_globals_in(code)) if name in module
        }
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # Not assigned yet.
                found[name] = cell, cell.cell_contents
        # What the function itself changes is a counter or a memo, and says nothing about its results.
        changed, values = _changed_in(code), {}
        for name, (owner, value) in found.items():
            if name not in changed or _is_code(value):
                self._held[id(owner)].add(name)
                values[name] = value
        return values


def _runs_code(cls: type, names: frozenset[str]) -> bool:
    """Whether code with these names may reach a method or a property of the class."""
    return any(
        (name in _IMPLIED or name in names)
        and hasattr(member, "__get__")
        and not isinstance(member, MemberDescriptorType)
        for base in cls.__mro__[:-1]
        for name, member in vars(base).items()
    )


def state_of(value: Any) -> list[Any] | None:
    """The object's pickled state, which reaches into native code and leaves out most caches."""
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        if isinstance(reduced := value.__reduce_ex__(4), tuple):
            state = [
                stored_attributes(type(value), without_cached(value, part)) if isinstance(part, dict) else part
                for part in reduced[1:3]
            ]
            return [*state, *(list(items or ()) for items in reduced[3:5])]
    return None


def _contents(value: Any) -> Any:
    """What stands for a container or another well-known kind of value; None for other objects."""
    if isinstance(value, list | tuple):
        return [repr(value)] if PLAIN.issuperset(map(type, value)) else value
    if isinstance(value, set | frozenset):
        return [repr(sorted(map(repr if PLAIN.issuperset(map(type, value)) else digest_of, value)))]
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
    if package_of(type(value)) == "torch" and hasattr(value, "detach"):
        return [str(value.dtype), value.detach().cpu().double().numpy()]
    if isinstance(value, np.ndarray):
        return [value.tolist()]
    if package_of(type(value)) == "PIL" and hasattr(value, "tobytes"):
        return [np.asarray(value)]
    if type(value).__name__ == "builtin_function_or_method":
        return [value.__qualname__, value.__self__]
    if isinstance(value, ListedSource):  # Its attributes hold the time of day, and not the files' own.
        return [value.stamp()]
    if isinstance(value, Mapping):
        with suppress(Exception):  # A config may have a value that is still to be set.
            return [dict(value)]
    return [value.__wrapped__] if hasattr(type(value), "cache_info") else None


def _is_code(value: Any) -> bool:
    """Whether it is code, or an object of the user's own class, whose `add` or `update` may do anything."""
    return isinstance(value, ModuleType | type | FunctionType) or bool(_methods(type(value)))


def _imported(function: FunctionType) -> list[ModuleType]:
    """The user's own modules that the function imports as it runs."""
    return list(filter(None, (users_module(statement, function) for statement in _imports_in(function.__code__))))


@_by_code
def _imports_in(code: CodeType) -> list[Import]:
    imports = []
    for inner in nested(code):
        steps = [step for step in dis.get_instructions(inner) if step.opname != "EXTENDED_ARG"]
        for level, members, step in zip(steps, steps[1:], steps[2:], strict=False):
            if step.opname == "IMPORT_NAME":
                imports.append(Import(step.argval, level.argval, members.argval))
    return imports


def _methods(cls: type) -> list[FunctionType]:
    members = [member for base in cls.__mro__ if is_users(base.__module__) for member in vars(base).values()]
    return [function for function in map(unwrapped, members) if isinstance(function, FunctionType)]


def _attributes(value: Any) -> Iterator[tuple[str, Any]]:
    yield from getattr(value, "__dict__", {}).items()
    for name in getattr(type(value), "__slots__", ()):
        if not name.startswith("__"):
            yield name, getattr(value, name, None)


def _inherited_slots(cls: type) -> set[str]:
    slots = {
        name for base in cls.__mro__ for name, member in vars(base).items() if type(member) is MemberDescriptorType
    }
    return slots.difference(getattr(cls, "__slots__", ()))


@_by_code
def names_in(code: CodeType) -> frozenset[str]:
    """The names that the code may look up. String constants count too, for `getattr`."""
    return frozenset(
        name for inner in nested(code) for name in (*inner.co_names, *inner.co_consts) if type(name) is str
    )


@_by_code
def _globals_in(code: CodeType) -> set[str]:
    return {
        step.argval for inner in nested(code) for step in dis.get_instructions(inner) if step.opname == "LOAD_GLOBAL"
    }


@_by_code
def _changed_in(code: CodeType) -> set[str]:
    """The variables from outside that the code assigns, assigns an item of, or adds to."""
    changed = set()
    for inner in nested(code):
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
