"""`feedline cache verify`: reads all that a cache folder holds, and removes what is damaged."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from feedline._cache import chunk_file
from feedline._cache.summary import CHUNKS_CHECKSUM, SUMMARY
from feedline._cli.caches import BLOCKS, Entry, entry_table, list_entries
from feedline._cli.output import FOUND_FAULTS, Report, counted
from feedline._storage import array_file, block_cache, cache_quota
from feedline._storage.array_file import ArrayFile
from feedline._storage.checksum import Verdict
from feedline._storage.mapping import map_to_read
from feedline._storage.progress import Progress

Verdicts = dict[Path, Verdict]

_VERIFIERS = {".arrays": array_file.verify, ".arrow": chunk_file.verify}


@dataclass(frozen=True)
class CacheVerified(Report):
    folder: str
    items: int
    damaged: list[str]
    """The paths of files."""
    without_checksum: list[Entry]
    dry_run: bool

    def lines(self) -> Iterator[str]:
        for path in self.damaged:
            yield f"Damaged{'' if self.dry_run else ', and removed'}: {path}"
        if self.without_checksum:
            yield "These items have files with no checksum, from release 0.1.0 or from an unfinished build."
            yield "Only their structure was checked, so a flipped bit would not show. To rebuild one, prune it by name."
            yield from entry_table(self.without_checksum)
        yield (
            f"Read {counted(self.items, 'item')} in {self.folder}: {counted(len(self.damaged), 'damaged file')}, "
            f"and {counted(len(self.without_checksum), 'item')} checked only in structure."
        )

    @property
    def status(self) -> int:
        return FOUND_FAULTS if self.damaged else 0


def verify(folder: Path | None, dry_run: bool) -> CacheVerified:
    listed = list_entries(folder)
    all_damaged, without_checksum, done = list[str](), list[Entry](), 0
    with Progress("verifying the cache", listed.bytes) as progress:
        for entry in listed.entries:
            verdicts = _verdicts(entry)
            damaged = [path for path, verdict in verdicts.items() if verdict is Verdict.DAMAGED]
            for path in () if dry_run else damaged:
                if path.parent == Path(entry.path) and entry.kind != BLOCKS:
                    (path.parent / SUMMARY).unlink(missing_ok=True)  # First, so that the rest never passes for whole.
                path.unlink(missing_ok=True)
            all_damaged += map(str, damaged)
            if any(verdict is Verdict.NO_CHECKSUM and path.exists() for path, verdict in verdicts.items()):
                without_checksum.append(entry)
            progress.update(done := done + entry.bytes)
    return CacheVerified(listed.folder, len(listed.entries), sorted(all_damaged), without_checksum, dry_run)


def _verdicts(entry: Entry) -> Verdicts:
    path = Path(entry.path)
    if entry.kind == BLOCKS:
        return _each(cache_quota.finished_in(path), block_cache.verify)
    if not path.is_dir():
        return _each([path], array_file.verify)
    files = [each for each in path.glob("*") if each.suffix in _VERIFIERS]
    verdicts = _each(files, lambda each: _VERIFIERS[each.suffix](each))
    unchecked = [*path.glob("*.int32"), *path.glob("*.values")]
    if (summary_verdict := verdicts.get(path / SUMMARY)) is Verdict.DAMAGED:  # It held the only check of these.
        return verdicts | dict.fromkeys(unchecked, Verdict.DAMAGED)
    verdicts |= dict.fromkeys(unchecked, Verdict.NO_CHECKSUM)
    with suppress(FileNotFoundError):
        if summary_verdict and (summary := ArrayFile.open(path / SUMMARY)):
            verdicts |= _against_summary(path, summary)
    return verdicts


def _each(paths: list[Path], check: Callable[[Path], Verdict]) -> Verdicts:
    verdicts = {}
    for path in paths:
        with suppress(FileNotFoundError):  # A running job has evicted or replaced it.
            verdicts[path] = check(path)
    return verdicts


def _against_summary(folder: Path, summary: ArrayFile) -> Verdicts:
    """Checks the chunks' sizes, and their checksum if the summary holds it."""
    from xxhash import xxh3_64

    if not isinstance(listed := summary.metadata.get("pieces"), dict):
        return {folder / SUMMARY: Verdict.DAMAGED}
    sizes = {folder / Path(name).name: size for name, size in listed.items()}
    if wrong := [path for path, size in sizes.items() if not path.is_file() or path.stat().st_size != size]:
        return dict.fromkeys(wrong, Verdict.DAMAGED)
    if (stored := summary.metadata.get(CHUNKS_CHECKSUM)) is None:
        return {}
    checksum = xxh3_64()
    for path in sizes:
        checksum.update(map_to_read(path))
    return dict.fromkeys(sizes, Verdict.INTACT if checksum.hexdigest() == stored else Verdict.DAMAGED)
