"""The `configs:` in the header of a dataset card, which is the README.md of a Hugging Face repository."""

import io
import posixpath
import re
from typing import Any, NamedTuple

from feedline._errors import DataError
from feedline._storage.data_file import DataFile

CARD = "README.md"

_MOST_BYTES, _MOST_DEPTH, _MOST_ITEMS, _MOST_CHARACTERS = 4 << 20, 100, 100_000, 1024
_OPENING = re.compile(r"\s*---[ \t]*\n")
_CLOSING = re.compile(r"^---[ \t]*$", re.MULTILINE)
_CONFIGS = re.compile(r"""^["']?configs["']? *:""", re.MULTILINE)
_REMEDY = 'Correct the card, or name the files with a glob, as in "data/*", which reads no card.'


class _Unsupported(Exception):
    """What a header has that is valid YAML, and is not read."""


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
        entries = _loaded(header)["configs"]
        _require_few(entries)
        return [_configuration(entry, is_alone=len(entries) == 1) for entry in entries]
    except _Unsupported as error:
        raise DataError(f"{card}: its header has {error}.\n{_REMEDY}") from None
    except (yaml.YAMLError, ValueError, LookupError, TypeError, AttributeError, OverflowError):
        raise DataError(
            f"{card}: its configs: are not valid YAML with config_name and data_files.\n{_REMEDY}"
        ) from None


def _loaded(header: str) -> Any:
    """Only strings, so that a language "no" is not False."""
    import yaml

    loader, depth = getattr(yaml, "CBaseLoader", yaml.BaseLoader), 0
    for event in yaml.parse(header, loader):  # Loading recurses, in C and with no limit.
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > _MOST_DEPTH:
            raise _Unsupported(f"more than {_MOST_DEPTH} levels")
    return yaml.load(header, loader)


def _require_few(entries: Any) -> None:
    """Aliases let a few kB stand for billions of globs."""
    count = 0
    for entry in entries:
        count += 1 + sum(1 + len(_listed(each["path"])) for each in _splits(entry))
        if count > _MOST_ITEMS:
            raise _Unsupported(f"more than {_MOST_ITEMS:,} configurations, splits and globs")


def _configuration(entry: Any, is_alone: bool) -> Configuration:
    if "<<" in entry:
        raise _Unsupported("a configuration with a merge key, <<")
    name, folder = _short(entry["config_name"]).strip(), entry.get("data_dir", "")
    globs = {
        _short(each["split"]).strip(): [_joined(folder, glob) for glob in _listed(each["path"])]
        for each in _splits(entry)
    }
    is_default = is_alone or name == "default" or _short(entry.get("default", "")).lower() in ("true", "yes", "on")
    return Configuration(name, is_default, _joined(folder, "*").removesuffix("*"), globs)


def _splits(entry: Any) -> list[Any]:
    files = _listed(entry.get("data_files", []))
    return [{"split": "train", "path": files}] if files and isinstance(files[0], str) else files


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _short(text: str) -> str:
    if len(text) > _MOST_CHARACTERS:
        raise _Unsupported(f"a name or a path of more than {_MOST_CHARACTERS:,} characters")
    return text


def _joined(folder: str, glob: str) -> str:
    path = posixpath.normpath(_short(posixpath.join(folder, glob)))
    return f"{path}/*" if posixpath.basename(path) == "**" else path
