"""`feedline cache`: what the cache folder holds, and clearing it out."""

import re
import shutil
import stat
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from feedline._cache.summary import SUMMARY
from feedline._cli.output import Report, counted, table
from feedline._storage import cache_quota
from feedline._storage.array_file import ArrayFile
from feedline._storage.block_folder import machines_folders
from feedline._storage.cache_errors import explained
from feedline._storage.cache_folder import cache_folder
from feedline._storage.cache_quota import in_units

BLOCKS = "blocks"

_KINDS = ("caches", "shared", "passes", "plans", "indexes", "listings")
_ENTRY = re.compile(r"[0-9a-f]{32}(?:\.arrays|\.pieces|\.[0-9a-f]{16}\.partial)?")
_CHUNK_FILE = re.compile(r"\d{6,}\.(?:of-\d+\.|arrow|arrays|piece|lock).*|summary\.(?:arrays|lock).*")
_AGE = re.compile(r"(\d+(?:\.\d+)?) ?([mhdw])")
_SECONDS = {"m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_SHOWN_OF_A_NAME = 8


@dataclass(frozen=True)
class Entry:
    name: str
    kind: str
    bytes: int
    last_used: str
    """In ISO 8601."""
    about: str
    path: str


@dataclass(frozen=True)
class Listed(Report):
    folder: str
    bytes: int
    entries: list[Entry]

    def lines(self) -> Iterator[str]:
        yield from entry_table(self.entries)
        yield f"{self.folder} holds {in_units(self.bytes)}."


@dataclass(frozen=True)
class Pruned(Report):
    folder: str
    bytes: int
    entries: list[Entry]
    dry_run: bool

    def lines(self) -> Iterator[str]:
        yield from entry_table(self.entries)
        verb = "Would free" if self.dry_run else "Freed"
        yield f"{verb} {in_units(self.bytes)} in {self.folder}, from {counted(len(self.entries), 'item')}."


def list_entries(folder: Path | None) -> Listed:
    """Lists only what feedline wrote, so that a folder which holds other things too is safe to prune."""
    root = folder.absolute() if folder else cache_folder()
    folders = {root: "caches"} | {root / kind: kind for kind in _KINDS if (root / kind).is_dir()}
    found = [_blocks(path) for path in (root / BLOCKS, *machines_folders(root / BLOCKS))]
    for parent, kind in folders.items():
        for path in parent.iterdir():
            with suppress(FileNotFoundError):  # A running job has just removed it.
                found.append(_entry(path, kind, is_ours=parent != root))
    entries = sorted(filter(None, found), key=lambda entry: entry.last_used, reverse=True)
    return Listed(str(root), sum(entry.bytes for entry in entries), entries)


def prune(folder: Path | None, names: Sequence[str], older_than: str | None, everything: bool, dry_run: bool) -> Pruned:
    if bool(names) + everything + (older_than is not None) > 1:
        raise ValueError("Names, --older-than and --all each say what to remove.\nPass one of them.")
    listed = list_entries(folder)
    if names:
        chosen = list(dict.fromkeys(_named(name, listed.entries) for name in names))
    else:
        before = _moment(time.time() - _seconds(older_than or "30d"))
        chosen = [entry for entry in listed.entries if everything or entry.last_used < before]
    for entry in () if dry_run else chosen:
        _remove(entry)
    return Pruned(listed.folder, sum(entry.bytes for entry in chosen), chosen, dry_run)


def _entry(path: Path, kind: str, is_ours: bool) -> Entry | None:
    """`is_ours` says that the path is in one of feedline's own subfolders, and not among a user's files."""
    if not _ENTRY.fullmatch(path.name) or path.is_symlink():
        return None
    is_folder = path.is_dir()
    inside = list(path.iterdir()) if is_folder else []
    file = ArrayFile.open(path / SUMMARY if is_folder else path)
    is_damaged = not file and is_ours and path.suffix == ".arrays" and path.is_file()
    if not (file or is_damaged or (inside and all(_CHUNK_FILE.fullmatch(each.name) for each in inside))):
        return None
    size, used = _measured([path, *inside])
    about = str(file.metadata.get("about", "")) if file else "a damaged file" if is_damaged else "an unfinished build"
    return Entry(path.name.removesuffix(".arrays"), kind, size, _moment(used), about, str(path))


def _blocks(folder: Path) -> Entry | None:
    if not (paths := cache_quota.finished_in(folder)):
        return None
    size, used = _measured(paths)
    about = f"{counted(len(paths), 'piece')} of fetched, unpacked or scanned files"
    return Entry(folder.name, BLOCKS, size, _moment(used), about, str(folder))


def _measured(paths: Sequence[Path]) -> tuple[int, float]:
    """The files' total size and latest modification time, which each use renews."""
    size, used = 0, 0.0
    for path in paths:
        with suppress(FileNotFoundError):
            status = path.stat()
            size, used = size + status.st_size * (not stat.S_ISDIR(status.st_mode)), max(used, status.st_mtime)
    return size, used


def _remove(entry: Entry) -> None:
    path = Path(entry.path)
    with explained(path, "pruning the cache"), suppress(FileNotFoundError):
        if entry.kind == BLOCKS:
            cache_quota.clear(path)
        elif path.is_dir():
            (path / SUMMARY).unlink(missing_ok=True)  # First, so that a half-removed cache never passes for whole.
            shutil.rmtree(path)
        else:
            path.unlink()


def _named(name: str, entries: Sequence[Entry]) -> Entry:
    exact = [entry for entry in entries if entry.name == name]  # One host's name may start with another's.
    matches = exact or [entry for entry in entries if name and entry.name.startswith(name)]
    if len(matches) != 1:
        raise ValueError(f"{len(matches)} names start with {name!r}.\nCopy one from `feedline cache list`.")
    return matches[0]


def _seconds(age: str) -> float:
    if not (match := _AGE.fullmatch(age)):
        raise ValueError(f"{age!r} is not an age.\nWrite it as in 90m, 12h, 30d or 2w.")
    return min(float(match[1]) * _SECONDS[match[2]], time.time())


def _moment(seconds: float) -> str:
    return datetime.fromtimestamp(max(seconds, 0), UTC).isoformat(timespec="milliseconds")


def entry_table(entries: Sequence[Entry]) -> Iterator[str]:
    rows = [
        (
            entry.name if entry.kind == BLOCKS else entry.name[:_SHOWN_OF_A_NAME],
            entry.kind,
            in_units(entry.bytes),
            f"{datetime.fromisoformat(entry.last_used).astimezone():%Y-%m-%d %H:%M}",
            entry.about,
        )
        for entry in entries
    ]
    return table([("Name", "Kind", "Size", "Last used", "From"), *rows] if rows else [], right=[2])
