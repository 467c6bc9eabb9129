"""`feedline index`: the work of a first run, done ahead of it."""

from collections.abc import Iterator
from dataclasses import dataclass

from feedline._cli.opening import FileSource, Opened
from feedline._cli.output import Report, counted
from feedline._sources.indexed import IndexedSource
from feedline._sources.tokens.files import FIELD
from feedline._sources.tokens.source import TokenSource
from feedline._storage.cache_folder import cache_folder
from feedline._storage.paths import absolute
from feedline._storage.urls import is_url, parse_url


@dataclass(frozen=True)
class Indexed(Report):
    format: str
    records: int
    files: int
    index: str
    """The published file, or else the cache folder."""

    def lines(self) -> Iterator[str]:
        yield f"Indexed {counted(self.records, 'record')} in {counted(self.files, 'file')}, into {self.index}"


def index(opened: Opened, output: str | None) -> Indexed:
    source = opened.data.source
    files = len(source.file_set.files) if isinstance(source, FileSource) else len(source)
    if isinstance(source, TokenSource):
        if output is not None:
            raise ValueError(f"{opened.kind} takes no published index.\nLeave --output out.")
        source.lengths(FIELD)
    if output is None:
        return Indexed(opened.kind, len(source), files, str(cache_folder()))
    if not isinstance(source, IndexedSource):
        raise ValueError(f"{opened.kind} has one record a file, and so no index to publish.\nLeave --output out.")
    where = str(parse_url(output)) if is_url(output) else absolute(output)
    if any(file.path == where for file in source.file_set.files):
        raise ValueError(f"{where} is among the data's own files.\nKeep the index outside the folder that is read.")
    return Indexed(opened.kind, source.write_index(output, None, None), files, where)
