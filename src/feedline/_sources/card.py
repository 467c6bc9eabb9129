"""The `configs:` in the header of a dataset card, which is the README.md of a Hugging Face repository."""

import io
import posixpath
import re
from typing import Any, NamedTuple

from feedline._errors import DataError
from feedline._storage.data_file import DataFile

CARD = "README.md"

_MOST_BYTES = 4 << 20
_OPENING = re.compile(r"\s*---[ \t]*\n")
_CLOSING = re.compile(r"^---[ \t]*$", re.MULTILINE)
_CONFIGS = re.compile(r"""^["']?configs["']? *:""", re.MULTILINE)
_REMEDY = 'Correct the card, or name the files with a glob, as in "data/*", which reads no card.'


class Configuration(NamedTuple):
    name: str
    is_default: bool
    folder: str
    """Relative to the card, and either empty or with a slash at its end."""
    globs: dict[str, list[str]]
    """Those of each split, relative to the card. Empty if the files' names tell the splits."""


def configurations(card: DataFile) -> list[Configuration]:
    """Empty if the file has no header, or the header has no `configs:`."""
    text = io.TextIOWrapper(io.BytesIO(card.read(0, min(card.size, _MOST_BYTES))), "utf-8-sig", "replace").read()
    if not (opening := _OPENING.match(text)):
        return []
    header, *rest = _CLOSING.split(text[opening.end() :], maxsplit=1)
    if not _CONFIGS.search(header):
        return []
    if not rest:
        raise DataError(f'{card}: no line of "---" ends its header within {_MOST_BYTES >> 20} MiB.\n{_REMEDY}')
    import yaml

    try:
        entries = yaml.load(header, yaml.BaseLoader)["configs"]  # Only strings, so that a language "no" is not False.
        return [_configuration(entry, is_alone=len(entries) == 1) for entry in entries]
    except (yaml.YAMLError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise DataError(
            f"{card}: its configs: are not valid YAML with config_name and data_files.\n{_REMEDY}"
        ) from None


def _configuration(entry: Any, is_alone: bool) -> Configuration:
    name, folder, files = entry["config_name"].strip(), entry.get("data_dir", ""), _listed(entry.get("data_files", []))
    if files and isinstance(files[0], str):
        files = [{"split": "train", "path": files}]
    globs = {each["split"].strip(): [_joined(folder, glob) for glob in _listed(each["path"])] for each in files}
    is_default = is_alone or name == "default" or entry.get("default", "").lower() in ("true", "yes", "on")
    return Configuration(name, is_default, _joined(folder, "*").removesuffix("*"), globs)


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _joined(folder: str, glob: str) -> str:
    path = posixpath.normpath(posixpath.join(folder, glob))
    return f"{path}/*" if posixpath.basename(path) == "**" else path
