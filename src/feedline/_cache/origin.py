"""Tells the user's own code, which a key follows, from a library's, which it takes by name and version."""

import functools
import os
import sys
import sysconfig
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec, resolve_name
from types import FunctionType, ModuleType
from typing import Any

from feedline._cache.bytecode import Import

_LIBRARIES = tuple({sysconfig.get_path(name) + os.sep for name in ("stdlib", "purelib", "platlib")})


def package_of(kind: type) -> str:
    return str(kind.__module__).partition(".")[0]


def is_users(module: str | None) -> bool:
    package = (module or "").partition(".")[0]
    return _is_users_package(package, str(getattr(sys.modules.get(package), "__file__", "")))


def users_module(statement: Import, function: FunctionType) -> ModuleType | None:
    """Imports what a statement inside the function names, unless that is a library."""
    with suppress(Exception):  # The function may never get there, and reports the fault itself if it does.
        name = resolve_name("." * statement.level + statement.name, function.__globals__.get("__package__"))
        package = name.partition(".")[0]
        spec = find_spec(package)
        if spec and _is_users_package(package, spec.origin or str(spec.submodule_search_locations)):
            __import__(name, fromlist=statement.members or ())
            return import_module(name)
    return None


def unwrapped(member: Any) -> Any:
    """The function inside a property, a static or class method, or a `functools.cache`."""
    if isinstance(member, property):
        return member.fget
    if isinstance(member, functools.cached_property):
        return member.func
    return member.__wrapped__ if hasattr(type(member), "cache_info") else getattr(member, "__func__", member)


def _is_users_package(package: str, file: str) -> bool:
    if package in sys.stdlib_module_names or package == "feedline":
        return False
    return package == "__main__" or not (file.startswith(_LIBRARIES) or f"{os.sep}site-packages{os.sep}" in file)
