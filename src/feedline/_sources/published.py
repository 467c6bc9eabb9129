"""An index that is built once and published, so that other machines need not read the data to learn its length.

It is JSON with the counts of each block. A file is known by its relative name, its size and its version, so the index
holds no address and no credential.
"""

import json
from collections.abc import Iterator
from concurrent.futures import Executor
from pathlib import Path
from typing import Any

import numpy as np

from feedline._errors import DataError, printable
from feedline._sources.file_set import FileSet
from feedline._sources.formats.format import VERSION
from feedline._sources.index import BLOCK, Index, count_blocks
from feedline._storage.atomic import atomic_write
from feedline._storage.build_once import digest
from feedline._storage.build_together import Append
from feedline._storage.data_file import DataFile
from feedline._storage.paths import PathLike, absolute
from feedline._storage.remote.tree import Options
from feedline._storage.resolve import one_file, stores_of

_KIND, _FORM = "feedline index", 1
_AGAIN = "Write the index again with write_index(), or leave index= out."


def find(path: PathLike, options: Options) -> DataFile:
    name, file = one_file(path, options)
    if file is None:
        raise DataError(f"{printable(name)}: no such index.\nWrite it with write_index(), or leave index= out.")
    return file


def write(data: FileSet, path: PathLike, executor: Executor | None, options: Options) -> int:
    """Counts the records, writes the index to `path`, and returns their number."""
    stores = stores_of([path], options)
    blocks: list[list[list[int]]] = [[] for _ in data.by_name()]
    for file, *block in count_blocks(data, executor).tolist():
        blocks[file].append(block)
    files = [
        {"name": name, "size": file.size, "version": file.version, "blocks": own}
        for (name, file), own in zip(data.by_name().items(), blocks, strict=True)
    ]
    index = {"kind": _KIND, "version": [_FORM, VERSION], "format": data.format.layout, "files": files}
    text = json.dumps(index | {"check": _checksum(files)}, separators=(",", ":")).encode()
    if stores:
        store, key = stores.find(stores.urls[0])
        store.put(key, text)
    else:
        with atomic_write(Path(absolute(path))) as out:
            out.write(text)
    return sum(records for own in blocks for _, _, records, _ in own)


def read(data: FileSet, published: DataFile) -> Index:
    """Loads a published index. One process of a machine checks it against the files, and all map the result."""

    def load() -> Iterator[Append]:
        try:
            blocks = _checked(data, published, _parsed(published))
        except DataError:
            raise
        except (ValueError, LookupError, TypeError, OverflowError, RecursionError):
            raise DataError(f"{published}: not an index, or a damaged one.\n{_AGAIN}") from None
        yield "blocks", blocks.view(np.uint8)

    return Index(data, published.identity, lambda: [load])


def _parsed(published: DataFile) -> Any:
    chunks = published.chunks()
    if _KIND.encode() not in (head := next(chunks, b"")):  # It may be the data itself, and larger than memory.
        raise ValueError
    return json.loads(b"".join([head, *chunks]))


def _checksum(files: Any) -> str:
    """Detects a block that is lost or wrongly empty, which is never read and so would pass every other check."""
    return digest([[file[key] for key in ("name", "size", "version", "blocks")] for file in files], size=8)


def _checked(data: FileSet, published: DataFile, index: Any) -> Any:
    if index["kind"] != _KIND:
        raise ValueError
    if index["version"] != [_FORM, VERSION]:
        raise DataError(f"{published}: written by a release of feedline that indexes files otherwise.\n{_AGAIN}")
    if index["format"] != data.format.layout:
        theirs = printable(str(index["format"]))
        raise DataError(f"{published}: made for {theirs}, not {data.format.layout}.\n{_AGAIN}")
    if index["check"] != _checksum(index["files"]):
        raise ValueError
    known, blocks = {entry["name"]: entry for entry in index["files"]}, []
    for number, (name, file) in enumerate(data.by_name().items()):
        if (entry := known.pop(name, None)) is None:
            raise _outdated(published, name, "is new")
        # Local files have no versions to compare. Each block's count is checked again when it is read.
        if entry["size"] != file.size or (entry["version"] and file.version not in (entry["version"], "")):
            raise _outdated(published, name, "has changed")
        blocks += [(number, *block) for block in entry["blocks"]]
    if known:
        raise _outdated(published, next(iter(known)), "is gone")
    return np.array(blocks, BLOCK)


def _outdated(published: DataFile, name: str, change: str) -> DataError:
    return DataError(f"{published}: does not fit the data, since {printable(name)} {change}.\n{_AGAIN}")
