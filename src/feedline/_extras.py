"""Optional packages: whether they are installed, and in a version that the adapters were written for."""

import re
from importlib import metadata
from importlib.util import find_spec
from itertools import takewhile

SUPPORTED = {
    "torch": ("2.4", None),
    "tokenizers": ("0.20.3", "1"),
    "transformers": ("5.27", "6"),
    "accelerate": ("1.16", "2"),
    "lightning": ("2.6", "3"),
    "pytorch_lightning": ("2.6", "3"),
    "obstore": ("0.12", None),
    "deepspeed": ("0.20", "1"),
    "ray": ("2.40", None),
    "nvidia-dali-cuda130": ("2.4", "3"),
}
"""The first version that works, and the first that is not known to: adapters lean on a few private names."""


def require(module: str, extra: str, distribution: str | None = None) -> None:
    """Raises `ImportError` with the remedy unless `module`, of this distribution, can be used."""
    if find_spec(module.partition(".")[0]) is None or find_spec(module) is None:
        raise ImportError(f"This part of feedline needs {module}.\nInstall it, or feedline with its `{extra}` extra.")
    first, beyond = SUPPORTED.get(name := distribution or module, ("0", None))
    try:
        found = metadata.version(name)
    except metadata.PackageNotFoundError:  # A checkout on the path, or a vendor's build under another name.
        return
    if _numbers(found) < _numbers(first) or (beyond and _numbers(found) >= _numbers(beyond)):
        wanted = f"{name}>={first}" + (f",<{beyond}" if beyond else "")
        raise ImportError(f'feedline supports {wanted}, and {found} is installed.\nRun: pip install "{wanted}"')


def _numbers(version: str) -> list[int]:
    return [int(part) for part in takewhile(str.isdecimal, re.split(r"[.+a-z]", version))]
