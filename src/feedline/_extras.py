"""Optional packages: whether they are installed, and in a version that the adapters were written for."""

import re
from importlib import import_module, metadata
from importlib.util import find_spec
from itertools import takewhile

SUPPORTED = {
    "torch": ("2.4", None),
    "tokenizers": ("0.20.3", "1"),
    "jinja2": ("3.1.6", None),  # Templates can escape the sandbox of older ones.
    "transformers": ("4.57.1", "6"),
    "accelerate": ("1.10.1", "2"),
    "lightning": ("2.5.6", "3"),
    "pytorch_lightning": ("2.5.6", "3"),
    "obstore": ("0.12", None),
    "av": ("18.1.1", None),  # 17.0 crashes when it opens an FLV file with options.
    "deepspeed": ("0.20", "1"),
    "ray": ("2.40", None),
    "nvidia.dali": ("2.4", "3"),
    "trl": ("1.20", "2"),
}
"""The first version that works, and the first that is not known to: adapters lean on a few private names."""


def require(module: str, extra: str, distribution: str | None = None) -> None:
    """Raises `ImportError` with the remedy unless `module`, of this distribution, can be used."""
    if find_spec(module.partition(".")[0]) is None or find_spec(module) is None:
        raise ImportError(f"This part of feedline needs {module}.\nInstall it, or feedline with its `{extra}` extra.")
    if (name := distribution or module) in SUPPORTED and not is_within(name, *SUPPORTED[name]):
        first, beyond = SUPPORTED[name]
        wanted = f"{name}>={first}" + (f",<{beyond}" if beyond else "")
        remedy = "Install such a build for your CUDA." if name == "nvidia.dali" else f'Run: pip install "{wanted}"'
        raise ImportError(f"feedline supports {wanted}, and {_version(name)} is installed.\n{remedy}")


def is_within(name: str, first: str, beyond: str | None) -> bool:
    """Whether the installed version is, or is not known."""
    if not (found := _numbers(_version(name))):
        return True
    return found >= _numbers(first) and not (beyond and found >= _numbers(beyond))


def _version(name: str) -> str:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:  # A checkout on the path, or a build under another name, as all DALI's are.
        return str(getattr(import_module(name), "__version__", ""))


def _numbers(version: str) -> list[int]:
    return [int(part) for part in takewhile(str.isdecimal, re.split(r"[.+a-z]", version))]
