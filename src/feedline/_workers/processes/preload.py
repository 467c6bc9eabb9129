"""What to import once, before workers are forked."""

import sys
from collections.abc import Iterable
from types import FunctionType, ModuleType

_WITHOUT_TORCH = sys.stdlib_module_names | {"PIL", "cloudpickle", "feedline", "numpy", "pyarrow", "tokenizers"}


def worth_preloading(modules: Iterable[str]) -> list[str]:
    """Lists torch if `modules` import it. Importing torch takes seconds and 100 MB, which each worker would pay.

    Imports are traced through the modules' globals. A missed import costs only time.
    """
    waiting, seen = (list(modules) if "torch" in sys.modules else []), set()
    while waiting:
        name = waiting.pop()
        package = name.partition(".")[0]
        if package == "torch":
            return ["torch"]
        if name not in seen and package not in _WITHOUT_TORCH and name in sys.modules:
            seen.add(name)
            waiting.extend(filter(None, map(_home, list(vars(sys.modules[name]).values()))))
    return []


def _home(value: object) -> str | None:
    # Not `isinstance`, which would wake lazy proxies.
    if issubclass(type(value), ModuleType):
        return str(vars(value).get("__name__"))
    return str(getattr(value, "__module__", "")) if issubclass(type(value), type | FunctionType) else None
